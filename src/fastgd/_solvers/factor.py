"""Triangular factors of A, by Cholesky or by QR, with dependent columns left out by `rank.py`."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastgd._linalg import blas_threads, norms, upper_triangle
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.inverse import Explicit, InverseFactor, inverse_cholesky, inverse_of_triangle
from fastgd._solvers.rank import Dependence, back_substitute, find_dependence
from fastgd._types import Array

# Heuristics.
_LARGE_MEAN = 30  # in standard deviations: past it, null vectors are measured in compensated passes
LEAST_PIVOT = 100  # times the Gram matrix's error


class Factorisation(NamedTuple):
    contraction: float  # a bound on ‖LᵀA·L − I‖
    inverse: InverseFactor
    optimum: Array  # u, as the factorisation itself gives it
    dependence: Dependence | None
    optimum_error: float = np.inf  # a bound on each entry's, relative to ‖u‖ + y's deviation


def _solved(Rc: Array, rank: int, n_threads: int | None) -> tuple[InverseFactor, Array] | None:
    """R⁻¹ and R⁻¹·c, from Rc = [R | c]. R has `rank` columns, and need not be triangular yet."""
    k = Rc.shape[1] - rank
    upper = (upper_triangle(np.array(Rc, order="F"), k) if np.tril(Rc, -1).any() else Rc)[:rank]
    inverse = inverse_of_triangle(upper[:, :rank].T.copy("F"), k, n_threads)
    return (inverse, back_substitute(upper, rank).T) if inverse else None


def _from_r_factor(
    problem: Standardised, Rc: Array, merges: int, n_threads: int | None, omitted: float = 0.0
) -> tuple[InverseFactor, Array, Dependence | None]:
    """From [R | c] of any shape, by the rank rule.

    The rule comes before the penalty, since a ridge optimum has no part in the null space.
    """
    d, k, errors = len(problem.varying), len(problem.y_std), problem.column_errors(merges)
    solved = _solved(Rc, d, n_threads) if problem.is_tall and d <= len(Rc) else None
    dependence = None
    if not (solved and solved[0].sensitivity(errors.total) < 1):
        dependence = find_dependence(problem, Rc, errors, omitted)
    basis = dependence.least_norm_basis(problem.log_units) if dependence else None
    if basis is not None:
        Rc = np.hstack([Rc[:, :d] @ basis, Rc[:, d:]])
    if problem.ridge.any():
        penalty = np.sqrt(problem.ridge)[:, None] * (np.eye(d) if basis is None else basis)
        Rc = np.vstack([Rc, np.pad(penalty, ((0, 0), (0, k)))])
    if dependence or problem.ridge.any():
        solved = _solved(Rc, Rc.shape[1] - k, n_threads)
    assert solved is not None  # What the rule keeps is far from singular.
    if basis is None:
        return *solved, None
    return Explicit(solved[0].whiten(basis), n_threads), solved[1] @ basis.T, dependence


def qr_factorisation(problem: Standardised, n_threads: int | None) -> Factorisation:
    Rc, r_factor = problem.r_factor(), problem.loss.r_factor()
    with blas_threads(Rc.size * min(Rc.shape), n_threads):
        inverse, optimum, dependence = _from_r_factor(problem, Rc, r_factor.merges, n_threads)
    # Over all the columns. The cap is a heuristic: refinement checks that each step halves.
    error = r_factor.relative_error * np.sqrt(len(problem.varying))
    return Factorisation(min(error * inverse.norm, 0.5), inverse, optimum, dependence)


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


def _deflated_cholesky(problem: Problem, gram: Array, error: float) -> tuple[Array, float] | None:
    """[R | c] from a nearly singular Gram matrix, and the most that it omits, in column errors.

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
    return np.vstack([Rc, np.append(np.zeros(d), np.sqrt(np.maximum(loss, 0)))]), omitted


def cholesky_factorisation(problem: Problem, max_contraction: float) -> Factorisation | None:
    """None if squaring X has cost too many digits."""
    n_threads, k = problem.loss.data.n_threads, len(problem.y_std)
    if not (d := len(problem.varying)):
        return Factorisation(0, Explicit(np.empty((0, 0)), 1), problem.cross, None, 0)
    moments, dependence = problem.loss.moments_with_gram(), None
    # The norm of a matrix of errors of random sign is about √d times an entry.
    entry_error = problem.summing_error(moments)
    error = entry_error * np.sqrt(d)
    inverse = inverse_cholesky(problem.gram(moments), problem.ridge, k, n_threads)
    trusted = inverse and error * inverse.norm**2 <= max_contraction
    if inverse and trusted and inverse.sensitivity(problem.column_errors().total) < 1:
        optimum = inverse.apply(problem.cross)
    else:
        with blas_threads(d**3 / 3, n_threads):
            if not (found := _deflated_cholesky(problem, problem.gram(moments), error)):
                return None
            inverse, optimum, dependence = _from_r_factor(problem, found[0], 0, n_threads, found[1])
    contraction = error * inverse.norm**2
    # ‖A⁻¹‖ times the rounding in an entry of A·u − cross, which is the gradient too.
    optimum_error = np.inf if dependence else entry_error * inverse.amplification
    factor = Factorisation(contraction, inverse, optimum, dependence, optimum_error)
    return factor if contraction <= max_contraction else None
