"""Cholesky factors of a sparse matrix: dense by LAPACK, or within an envelope by SuperLU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, factor_seconds
from fastgd._types import Array

_SUPERLU_FLOPS, _MAX_ENVELOPE, _ALWAYS_DENSE = 3e9, 5e7, 400  # heuristics

Solve = Callable[[Array], Array]  # for each row


def full_rows(lengths: Array) -> Array:
    """Those that touch most others, as the numbers and the small categories do."""
    return np.asarray(lengths > max(8 * np.median(lengths), 4 * math.sqrt(len(lengths))))


def _narrow_order(matrix: Any) -> tuple[Array, Array]:
    """Reverse Cuthill-McKee's, with the full rows last; and the most entries in each row of the
    factor, which stays within the envelope."""
    is_full = full_rows(np.diff(matrix.indptr))
    thin = np.flatnonzero(~is_full)
    thin = thin[csgraph.reverse_cuthill_mckee(matrix[thin][:, thin], symmetric_mode=True)]
    order = np.append(thin, np.flatnonzero(is_full))
    places = np.argsort(order)
    first = np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
    return order, places - first + 1.0


def _sparse_solver(matrix: Any, order: Array) -> Solve | None:
    options = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    try:
        factor, places = splu(matrix[order][:, order].tocsc(), **options), np.argsort(order)
    except RuntimeError:  # It is singular.
        return None
    is_definite = (factor.U.diagonal() > 0).all()
    return (lambda rows: factor.solve(rows[:, order].T).T[:, places]) if is_definite else None


def _substitute(lower: Array, rows: Array) -> Array:
    if len(rows) == 1:
        half = blas.dtrsv(lower, rows[0], lower=True)
        return np.asarray(blas.dtrsv(lower, half, lower=True, trans=True))[None]
    with blas_threads(lower.size + ANY_SOLVE_FLOPS, 1):
        return np.asarray(lapack.dpotrs(lower, rows.T, lower=True)[0]).T


def _dense_solver(matrix: Any, n_threads: int | None) -> Solve | None:
    with blas_threads(matrix.shape[0] ** 3 / 3, n_threads):
        lower, failed = lapack.dpotrf(matrix.toarray().T, lower=True, overwrite_a=True, clean=False)
    return None if failed else functools.partial(_substitute, lower)


def priced_factor(matrix: Any, n_threads: int | None) -> tuple[float, Callable[[], Solve | None]]:
    """The nominal seconds that the cheaper would take, and what makes it.

    That returns None if the matrix proves not to be positive definite.
    """
    seconds = factor_seconds(size := matrix.shape[0])
    if not size:
        return 0.0, lambda: np.asarray
    if size > _ALWAYS_DENSE and matrix.nnz < size**2 / 16:
        order, widths = _narrow_order(matrix)
        # A full row costs an operation for each entry of the factor.
        flops = (widths * np.minimum(widths, widths.mean())).sum() + 100 * widths.sum()

        def within_envelope() -> Solve | None:
            with blas_threads(flops, 1):
                return _sparse_solver(matrix, order)

        if widths.sum() <= _MAX_ENVELOPE and flops / _SUPERLU_FLOPS < seconds:
            return flops / _SUPERLU_FLOPS, within_envelope
    return seconds, functools.partial(_dense_solver, matrix, n_threads)
