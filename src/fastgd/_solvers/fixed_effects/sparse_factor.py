"""A factor of a sparse, positive definite matrix, whose cost is known before it is made.

There are two ways, and the cheaper is taken: LAPACK's dense Cholesky factorisation, or SuperLU's
sparse elimination with the pivots on the diagonal.

SuperLU has orderings of its own, but SciPy shows their fill-in only by making the factor, which
cannot be interrupted and may not fit in memory. The solvers need the cost beforehand, to weigh it
against more steps of conjugate gradients. So the rows are put in reverse Cuthill-McKee order here.
A factor stays within the matrix's *envelope*, which runs in each row from the first entry to the
diagonal, so one reading of the matrix bounds both its size and its cost.

Reference: Cuthill and McKee (1969), "Reducing the bandwidth of sparse symmetric matrices".
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, factor_seconds
from fastgd._types import Array

# SuperLU's nominal operations per second.
_SUPERLU_FLOPS = 3e9
# A heuristic: the cost of storing one entry of SuperLU's factor, in operations.
_FLOPS_TO_STORE = 100
# The most entries in the envelope of a sparse factor.
_MAX_ENVELOPE = 5e7
# A heuristic: a matrix of at most this order is factored densely, without a look at its envelope.
_ALWAYS_DENSE = 400
# A heuristic: so is a matrix in which this share of the entries are not zero.
_DENSE_SHARE = 1 / 16

# Return a matrix's inverse times each row of a (k, size) array.
type Solve = Callable[[Array], Array]


class PricedFactor(NamedTuple):
    """A factorisation that has not been done yet."""

    seconds: float  # its nominal cost, or infinity if the factor would be too large
    make: Callable[[], Solve | None]  # returns None if the matrix is not positive definite


def full_rows(lengths: Array) -> Array:
    """Return a mask of the rows that have far more entries than the rest, given each one's count.

    In a Gram matrix those are the numeric columns and the levels of small categories, which share
    rows of X with most other columns. The thresholds are heuristics.
    """
    return np.asarray(lengths > max(8 * np.median(lengths), 4 * math.sqrt(len(lengths))))


def _narrow_order(matrix: Any) -> tuple[Array, Array]:
    """Return an order of the rows that makes the envelope narrow, and each row's width in it.

    The full rows go last, since they would otherwise widen the envelope of every row after them.
    """
    is_full = full_rows(np.diff(matrix.indptr))
    thin = np.flatnonzero(~is_full)
    thin = thin[csgraph.reverse_cuthill_mckee(matrix[thin][:, thin], symmetric_mode=True)]
    order = np.append(thin, np.flatnonzero(is_full))
    places = np.argsort(order)
    first_places = np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
    return order, places - first_places + 1.0


def _sparse_solver(matrix: Any, order: Array, flops: float) -> Solve | None:
    """Factor the matrix by SuperLU, in the given order and without pivoting."""
    with blas_threads(flops, 1):
        try:
            factor = splu(
                matrix[order][:, order].tocsc(),
                permc_spec="NATURAL",
                diag_pivot_thresh=0,
                options={"SymmetricMode": True},
            )
        except RuntimeError:  # The matrix is singular.
            return None
    if not (factor.U.diagonal() > 0).all():
        return None
    places = np.argsort(order)
    return lambda rows: factor.solve(rows[:, order].T).T[:, places]


def _substitute(lower: Array, rows: Array) -> Array:
    """Return (L·Lᵀ)⁻¹ times each row, for the Cholesky factor L = `lower`."""
    if len(rows) == 1:
        half = blas.dtrsv(lower, rows[0], lower=True)
        return np.asarray(blas.dtrsv(lower, half, lower=True, trans=True))[None]
    with blas_threads(lower.size + ANY_SOLVE_FLOPS, 1):
        return np.asarray(lapack.dpotrs(lower, rows.T, lower=True)[0]).T


def _dense_solver(matrix: Any, n_threads: int | None) -> Solve | None:
    """Factor a dense copy of the matrix by LAPACK."""
    with blas_threads(matrix.shape[0] ** 3 / 3, n_threads):
        lower, failed = lapack.dpotrf(matrix.toarray().T, lower=True, overwrite_a=True, clean=False)
    return None if failed else functools.partial(_substitute, lower)


def priced_factor(matrix: Any, n_threads: int | None) -> PricedFactor:
    """Choose the cheaper way to factor a symmetric CSR matrix, and return it with its cost."""
    size = matrix.shape[0]
    if not size:  # Elimination has left nothing, so a solve returns its empty argument.
        return PricedFactor(0.0, lambda: np.asarray)
    dense_seconds = factor_seconds(size)
    if size > _ALWAYS_DENSE and matrix.nnz < _DENSE_SHARE * size**2:
        order, widths = _narrow_order(matrix)
        # A row of width w costs about w² operations, but a full row costs only one for each entry
        # of the factor.
        flops = (widths * np.minimum(widths, widths.mean())).sum() + _FLOPS_TO_STORE * widths.sum()
        seconds = flops / _SUPERLU_FLOPS
        if widths.sum() <= _MAX_ENVELOPE and seconds < dense_seconds:
            return PricedFactor(seconds, functools.partial(_sparse_solver, matrix, order, flops))
    return PricedFactor(dense_seconds, functools.partial(_dense_solver, matrix, n_threads))
