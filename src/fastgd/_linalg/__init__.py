"""Calls to LAPACK and SciPy, on no more threads than the caller allows and the work repays."""

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from fastgd._kernels.fastgd_driver import Table
from fastgd._kernels.threads import on_main_thread, thread_count
from fastgd._types import Array

MAX_FACTORED_COLUMNS = 20_000  # a d × d float64 matrix then takes 3.2 GB
LAPACK_FLOPS = 7e10
_NEVER_THREADED_FLOPS = 1e5
ANY_SOLVE_FLOPS = _NEVER_THREADED_FLOPS  # OpenBLAS threads triangles of nearly any size.
# BLAS's threads spin for tens of milliseconds after a call, in the way of our next pass.
_WORTH_THREADS_FLOPS = 2e9
_PAIRS_AT_A_TIME, _LANCZOS_COLUMNS = 5e6, 300

_held: list[tuple[int, Any]] = []  # the counts and limits in force, innermost last


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _has_blas_to_itself() -> bool:
    """OpenBLAS has one thread count for the whole process.

    Another thread that began a limit during ours would take our count for the original, and later
    restore it for good. Daemons are overlooked, since notebooks and progress bars always run some.
    """
    return on_main_thread() and sum(not thread.daemon for thread in threading.enumerate()) <= 1


def blas_threads(flops: float, n_threads: int | None) -> contextlib.AbstractContextManager[None]:
    """Lower BLAS's thread count, if that is safe, around calls of about `flops` operations each."""
    if flops < _NEVER_THREADED_FLOPS:
        return contextlib.nullcontext()
    count = thread_count(n_threads) if flops > _WORTH_THREADS_FLOPS else 1
    if (_held and _held[-1][0] <= count) or not _has_blas_to_itself():
        return contextlib.nullcontext()
    return _limited(count)


@contextlib.contextmanager
def _limited(count: int) -> Iterator[None]:
    libraries = _libraries()
    above = [blas.filepath for blas in libraries.lib_controllers if (blas.num_threads or 0) > count]
    # Only `with` makes threadpoolctl give up this thread's claim on OpenBLAS afterwards.
    with libraries.select(filepath=above).limit(limits=count) as limit:
        _held.append((count, limit))
        try:
            yield
        finally:
            del _held[-1:]


def _lift_limits() -> None:
    """A child that a daemon thread forks has no fit to lift them."""
    while _held:
        _held.pop()[1].restore_original_limits()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_lift_limits)


def factor_seconds(size: float) -> float:
    """Nominal, for Cholesky's. Besides its d³ operations, it is copied and scanned a few times."""
    if size > MAX_FACTORED_COLUMNS:
        return np.inf
    return size**3 / 3 / LAPACK_FLOPS + 3e-9 * size**2


def _block_size(n_columns: int) -> int:
    return min(n_columns, 8 if n_columns <= 64 else 32 if n_columns < 1000 else 64)


def _assembled(triangle: Array, beside: Array, residuals: Array) -> Array:
    """[triangle | beside], and below that the lengths of the residuals, if there are any."""
    rows, d = triangle.shape
    upper = np.zeros((rows + bool(residuals.size), d + beside.shape[1]), order="F")
    upper[:rows, :d], upper[:rows, d:] = triangle, beside
    if residuals.size:
        largest = np.maximum(abs(residuals).max(axis=0), np.finfo(float).tiny)
        upper[rows, d:] = largest * np.linalg.norm(residuals / largest, axis=0)
    return upper


def upper_triangle(matrix: Array, n_targets: int) -> Array:
    """The R of a QR factorisation of [X, y], for each target as if it were the only one.

    So below X's triangle there is one row at most, of the lengths of the targets' residuals. It
    may overwrite `matrix`.
    """
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    d = matrix.shape[1] - n_targets * (n_targets > 1)  # One target is just one more column.
    rows, X, y = min(len(matrix), d), matrix[:, :d], matrix[:, d:]
    if rows:
        # Unlike dgeqrf, dgeqrt uses matrix products even on narrow blocks.
        X, blocks, _ = dgeqrt(_block_size(rows), X, overwrite_a=True)
        if y.size:
            y = dgemqrt(X[:, :rows], blocks, y, trans="T", overwrite_c=True)[0]
    return _assembled(np.tril(X[:rows].T).T, y[:rows], y[rows:])


def merged_triangle(a: Array, b: Array, row: Array, n_targets: int, n_threads: int | None) -> Array:
    """The `upper_triangle` of two of them and one more row, stacked. It spares their zeros."""
    from scipy.linalg.lapack import dtpmqrt, dtpqrt

    d, (short, tall) = len(row) - n_targets, sorted((a, b), key=len)
    with blas_threads((len(short) + 1) * d * len(row) / 4 + ANY_SOLVE_FLOPS, n_threads):
        if len(tall) < d:
            return upper_triangle(np.asfortranarray(np.vstack([a, b, row])), n_targets)
        below, sloping = np.vstack([row, short[:d]]), min(len(short), d)
        R, reflectors, blocks, _ = dtpqrt(sloping, min(d, 24), tall[:d, :d], below[:, :d])
        beside, rest, _ = dtpmqrt(
            sloping, reflectors, blocks, tall[:d, d:], below[:, d:], trans="T"
        )
    return _assembled(R, beside, np.vstack([rest, a[d:, d:], b[d:, d:]]))


def condition_number(upper: Array, n_threads: int | None) -> float:
    """Of a triangle. Lanczos's method finds its largest singular value, and its inverse's, to
    five digits or more."""
    from scipy.linalg import lapack
    from scipy.sparse.linalg import svds

    with blas_threads(len(upper) ** 3, n_threads):
        if len(upper) < _LANCZOS_COLUMNS:
            return float(np.linalg.cond(upper))
        start, both = np.random.default_rng(0).random(len(upper)), (upper, lapack.dtrtri(upper)[0])
        norms = [svds(R, 1, v0=start, tol=3e-3, return_singular_vectors=False) for R in both]
    return float(np.prod(norms))


def sparse_product(left: Any, right: Any) -> Any:
    """left @ right for CSR matrices, in pieces between which Ctrl-C is noticed."""
    from scipy import sparse

    work = left.indptr * (right.nnz / right.shape[0])
    starts = np.unique(np.searchsorted(work, np.arange(0, work[-1] + 1, _PAIRS_AT_A_TIME)))
    edges = itertools.pairwise([*starts, left.shape[0]])
    return sparse.vstack([left[start:stop] @ right for start, stop in edges], format="csr")


def products_of_rows(a: Array, b: Array, n_threads: int | None) -> Array:
    """a @ b.T. If it is large enough for threads they are fastgd's, which leave none spinning."""
    if a.size * len(b) < _NEVER_THREADED_FLOPS:
        return np.asarray(a @ b.T)
    if len(a) < len(b):
        return products_of_rows(b, a, n_threads).T
    a = a if a.itemsize in a.strides else np.ascontiguousarray(a)
    return Table(a, None, None, n_threads).predict(b, np.zeros(len(b)))[0]


def dots(a: Array, b: Array) -> Array:
    """Row by row."""
    return np.asarray(np.einsum("ij,ij->i", a, b))


def length(vector: Array) -> float:
    """np.linalg.norm would wake BLAS's threads."""
    return math.sqrt(np.einsum("i,i", vector, vector))


def norms(rows: Array) -> Array:
    return np.sqrt(dots(rows, rows))
