"""Limits on the threads of the BLAS libraries that NumPy and SciPy have loaded.

Wrap each call to BLAS or LAPACK in `blas_threads`. It honours the user's `n_threads`, and keeps
small calls on one thread, because BLAS's threads spin for tens of milliseconds after a call and so
slow down fastgd's next pass over X.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import threadpoolctl

from fastgd._kernels.threads import on_main_thread, thread_count

# BLAS keeps a product of fewer operations than this on one thread by itself.
NEVER_THREADED_FLOPS = 1e5
# OpenBLAS threads triangular solves of nearly any size. Add this to the operations of one, so that
# `blas_threads` limits it however small it is.
ANY_SOLVE_FLOPS = NEVER_THREADED_FLOPS
# A heuristic: above so many operations, a call gains more from threads than their spinning costs.
_WORTH_THREADS_FLOPS = 2e9


class _Limit(NamedTuple):
    n_threads: int
    limiter: Any  # threadpoolctl's, which can restore the counts that it replaced


# The limits that are in force, with the innermost last.
_limits: list[_Limit] = []


@functools.cache
def _libraries() -> Any:
    """Return threadpoolctl's controller of the BLAS libraries."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _has_blas_to_itself() -> bool:
    """Say whether this thread may change BLAS's thread count, which the whole process shares.

    Another thread that began a limit during ours would take our count for the original, and later
    restore it for good. Daemons are overlooked, since notebooks and progress bars always run some.
    """
    return on_main_thread() and sum(not thread.daemon for thread in threading.enumerate()) <= 1


def blas_threads(flops: float, n_threads: int | None) -> contextlib.AbstractContextManager[None]:
    """Return a context that limits BLAS's threads, for calls of about `flops` operations each.

    Large calls get the user's `n_threads`, and smaller ones get one thread. The count is never
    raised, and is left alone if another Python thread might be using BLAS too.
    """
    if flops < NEVER_THREADED_FLOPS:
        return contextlib.nullcontext()
    count = thread_count(n_threads) if flops > _WORTH_THREADS_FLOPS else 1
    is_already_limited = bool(_limits) and _limits[-1].n_threads <= count
    if is_already_limited or not _has_blas_to_itself():
        return contextlib.nullcontext()
    return _limited(count)


@contextlib.contextmanager
def _limited(count: int) -> Iterator[None]:
    """Lower each library that has more than `count` threads to that many, within the context."""
    libraries = _libraries()
    above = [blas.filepath for blas in libraries.lib_controllers if (blas.num_threads or 0) > count]
    # Only `with` makes threadpoolctl give up this thread's claim on OpenBLAS afterwards.
    with libraries.select(filepath=above).limit(limits=count) as limiter:
        _limits.append(_Limit(count, limiter))
        try:
            yield
        finally:
            del _limits[-1:]  # After a fork the list may be empty.


def _lift_limits() -> None:
    """Restore the original counts in a forked child.

    If a daemon thread forks during a fit, the child inherits the limits but not the fit that would
    have lifted them.
    """
    while _limits:
        _limits.pop().limiter.restore_original_limits()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_lift_limits)
