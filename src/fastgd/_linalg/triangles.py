"""Triangular factors by LAPACK: making and merging R factors, and what a factorisation costs.

The *R factor* of [X, y], for X with d columns and y with k, has the form

    [ R  C ]     RᵀR = XᵀX, with R upper triangular and of at most d rows,
    [ 0  e ]     RᵀC = Xᵀy,

where the one row e holds the norm of each target's least-squares residual, up to its sign. So each
target has what a QR factorisation of X and that target alone would give, and the products of two
different targets are not kept. The row e is absent if X has no more rows than columns.
"""

import numpy as np

from fastgd._linalg.threads import ANY_SOLVE_FLOPS, blas_threads
from fastgd._types import Array

# The most columns of a dense factor. A d × d float64 matrix then takes 3.2 GB.
MAX_FACTORED_COLUMNS = 20_000
# LAPACK's nominal operations per second, on two cores.
LAPACK_FLOPS = 7e10
# The nominal time to copy and scan one entry of a matrix, the few times that factoring it needs.
_SECONDS_PER_ENTRY = 3e-9
# A heuristic: from this many columns, Lanczos's method finds a condition number faster than an SVD.
_LANCZOS_COLUMNS = 300
# A heuristic: the columns that LAPACK takes at a time in merging two triangles.
_MERGE_BLOCK_SIZE = 24


def factor_seconds(size: float) -> float:
    """Return the nominal time of a dense Cholesky factorisation, or infinity if it is too large."""
    if size > MAX_FACTORED_COLUMNS:
        return np.inf
    return size**3 / 3 / LAPACK_FLOPS + _SECONDS_PER_ENTRY * size**2


def _block_size(n_columns: int) -> int:
    """Return how many columns a QR factorisation should take at a time, by a heuristic."""
    if n_columns <= 64:
        return min(n_columns, 8)
    return 32 if n_columns < 1000 else 64


def _assembled(triangle: Array, beside: Array, residuals: Array) -> Array:
    """Return [triangle, beside], over a row of the norms of the columns of any `residuals`."""
    n_rows, d = triangle.shape
    upper = np.zeros((n_rows + bool(residuals.size), d + beside.shape[1]), order="F")
    upper[:n_rows, :d] = triangle
    upper[:n_rows, d:] = beside
    if residuals.size:
        # Scaling by the largest entry keeps the squares from overflowing or underflowing.
        largest = np.maximum(abs(residuals).max(axis=0), np.finfo(float).tiny)
        upper[n_rows, d:] = largest * np.linalg.norm(residuals / largest, axis=0)
    return upper


def upper_triangle(matrix: Array, n_targets: int) -> Array:
    """Return the R factor of `matrix` = [X, y], by Householder QR. It may overwrite `matrix`.

    The last `n_targets` columns are y.
    """
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    # A single target is factored as one more column of X, which gives the same form.
    d = matrix.shape[1] - (n_targets if n_targets > 1 else 0)
    X, y = matrix[:, :d], matrix[:, d:]
    n_rows = min(len(matrix), d)
    if n_rows:
        # Unlike dgeqrf, dgeqrt uses matrix products even on narrow blocks.
        X, blocks, _ = dgeqrt(_block_size(n_rows), X, overwrite_a=True)
        if y.size:
            y = dgemqrt(X[:, :n_rows], blocks, y, trans="T", overwrite_c=True)[0]
    return _assembled(np.tril(X[:n_rows].T).T, y[:n_rows], y[n_rows:])


def merged_triangle(a: Array, b: Array, row: Array, n_targets: int, n_threads: int | None) -> Array:
    """Return the R factor of the R factors `a` and `b` and one more `row`, stacked.

    All have d + n_targets columns. LAPACK's triangular-pentagonal QR does no work on their zeros.
    """
    from scipy.linalg.lapack import dtpmqrt, dtpqrt

    d = len(row) - n_targets
    short, tall = sorted((a, b), key=len)
    with blas_threads((len(short) + 1) * d * len(row) / 4 + ANY_SOLVE_FLOPS, n_threads):
        if len(tall) < d:  # Neither has the whole triangle that dtpqrt needs.
            return upper_triangle(np.asfortranarray(np.vstack([a, b, row])), n_targets)
        below = np.vstack([row, short[:d]])
        n_triangular_rows = min(len(short), d)
        R, reflectors, blocks, _ = dtpqrt(
            n_triangular_rows, min(d, _MERGE_BLOCK_SIZE), tall[:d, :d], below[:, :d]
        )
        beside, rest, _ = dtpmqrt(
            n_triangular_rows, reflectors, blocks, tall[:d, d:], below[:, d:], trans="T"
        )
    return _assembled(R, beside, np.vstack([rest, a[d:, d:], b[d:, d:]]))


def condition_number(upper: Array, n_threads: int | None) -> float:
    """Return ‖R‖₂·‖R⁻¹‖₂ for a square, upper triangular R, to five digits or more.

    This figure is shown to users, so it is computed, by SciPy, rather than bounded as the norms of
    `norm_estimate` are.
    """
    from scipy.linalg import lapack
    from scipy.sparse.linalg import svds

    with blas_threads(len(upper) ** 3, n_threads):
        if len(upper) < _LANCZOS_COLUMNS:
            return float(np.linalg.cond(upper))
        start = np.random.default_rng(0).random(len(upper))
        inverse = lapack.dtrtri(upper)[0]
        norms = [
            svds(matrix, 1, v0=start, tol=3e-3, return_singular_vectors=False)
            for matrix in (upper, inverse)
        ]
    return float(np.prod(norms))
