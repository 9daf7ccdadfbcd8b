"""Calls to LAPACK, on no more threads than the caller allows and the work repays."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from fastgd._kernels.threads import thread_count
from fastgd._types import Array

_NEVER_THREADED_FLOPS = 1e5
# BLAS's threads spin for tens of milliseconds after a call, in the way of our next pass.
_WORTH_THREADS_FLOPS = 2e9


class _SharedLimit:
    """BLAS's thread count is the process's: the first fit in sets it, the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limit: Any = None


_shared: dict[int, _SharedLimit] = {}  # by process, so that a fork inherits no held lock


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def blas_threads(flops: float, n_threads: int | None) -> Iterator[None]:
    """Limit BLAS around calls that each take about `flops` operations."""
    if flops < _NEVER_THREADED_FLOPS:
        yield
        return
    shared = _shared.setdefault(os.getpid(), _SharedLimit())
    with shared.lock:
        if not shared.holders:
            count = thread_count(n_threads) if flops > _WORTH_THREADS_FLOPS else 1
            shared.limit = _libraries().limit(limits=count)
        shared.holders += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.holders -= 1
            if not shared.holders:
                shared.limit.restore_original_limits()


def upper_triangle(matrix: Array) -> Array:
    """The R of a QR factorisation, with min(shape) rows. May overwrite `matrix`."""
    from scipy.linalg.lapack import dgeqrt

    rows = min(matrix.shape)
    # Unlike dgeqrf, dgeqrt uses matrix products even on narrow blocks.
    return np.triu(dgeqrt(min(rows, 32), matrix, overwrite_a=True)[0][:rows]) if rows else matrix
