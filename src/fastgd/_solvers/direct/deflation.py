"""Cholesky with pivoting, for a Gram matrix that is singular or nearly so."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastgd._linalg import (
    norms,
)
from fastgd._model.problem import Problem
from fastgd._types import Array

# Heuristics.
_LARGE_MEAN = 30  # in standard deviations: past it, null vectors are measured in compensated passes
LEAST_PIVOT = 100  # times the Gram matrix's error


def pivoted_cholesky(lower: Array, tol: float) -> tuple[Array, Array, Array]:
    """R, by Cholesky with pivots above tol; the columns that were pivots; and the rest."""
    has_pivot = lower.diagonal().max() > tol  # LAPACK takes its first whatever the tolerance.
    factor, order, rank, _ = lapack.dpstrf(lower, tol=tol, lower=True, overwrite_a=True)
    R = np.empty((rank * has_pivot, len(lower)), order="F")
    R[:, order - 1] = np.triu(factor.T[: len(R)])
    return R, order[: len(R)] - 1, order[len(R) :] - 1


def null_vectors(R: Array, basic: Array, free: Array) -> Array:
    """Each free column, less its fit by the basic ones."""
    null = np.zeros((len(free), R.shape[1]))
    null[:, basic] = -solve_triangular(R[:, basic], R[:, free], check_finite=False).T
    null[np.arange(len(free)), free] = 1
    return null


def _pivoted_with_targets(lower: Array, cross: Array, tol: float) -> tuple[Array, Array, Array]:
    """As `pivoted_cholesky`, with [R | c] for R."""
    R, basic, free = pivoted_cholesky(lower, tol)
    c = solve_triangular(R[:, basic], cross[:, basic].T, trans="T") if len(R) else cross.T[:0]
    return np.hstack([R, c]), basic, free


class Deflated(NamedTuple):
    Rc: Array
    basic: Array  # the columns in which R's first rows are a triangle
    omitted: float  # at most, in column errors


def deflated_cholesky(problem: Problem, gram: Array, error: float) -> Deflated | None:
    """[R | c] from a nearly singular Gram matrix.

    Squaring X loses what is left of each free column once the basic ones are taken out. One pass
    over X measures that. One-hot and repeated columns are common, and QR would cost them many.
    """
    d, errors, omitted = len(gram), problem.column_errors(), 0.0
    Rc, basic, free = _pivoted_with_targets(gram, problem.cross, LEAST_PIVOT * error)
    if not len(basic):
        return None
    square, targets = Rc[:, basic], Rc[:, d:]
    if len(free):
        null = null_vectors(Rc[:, :d], basic, free)
        # A plain pass rounds in proportion to the columns' means.
        cancels = (norms(null * problem.rms) > _LARGE_MEAN * norms(null)).any()
        product, curvature = problem.hessp(null, penalised=slice(0), compensated=bool(cancels))
        correction = solve_triangular(square, product[:, basic].T, trans="T")
        Rc[:, free] += correction
        leftover = np.sqrt(np.maximum(curvature - (correction**2).sum(axis=0), 0))
        floor = norms(null * errors.factored)
        omitted = float((np.minimum(leftover, floor) / norms(null * errors.total)).max())
        if len(real := np.flatnonzero(leftover > floor)):
            null, correction, floor = null[real], correction[:, real], floor[real]
            schur = (null @ product[real].T - correction.T @ correction) / np.outer(floor, floor)
            cross = (problem.cross @ null.T - targets.T @ correction) / floor
            corner = _pivoted_with_targets(schur.T, cross, 1)[0]
            below = np.zeros((len(corner), Rc.shape[1]))
            below[:, free[real]] = corner[:, : len(real)] * floor
            below[:, d:] = corner[:, len(real) :]
            Rc = np.vstack([Rc, below])
    # A last row holds the least that the loss can be, so that rounding never passes for chance.
    loss = problem.y_std**2 - (Rc[:, d:] ** 2).sum(axis=0)
    loss -= error * (norms(solve_triangular(square, targets).T) + problem.y_std) ** 2
    last_row = np.append(np.zeros(d), np.sqrt(np.maximum(loss, 0)))
    return Deflated(np.vstack([Rc, last_row]), basic, omitted)
