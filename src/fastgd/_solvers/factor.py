"""Triangular factors of A, by Cholesky or by QR, with dependent columns left out by `rank.py`."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastgd._linalg import blas_threads, norms, upper_triangle
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.rank import Dependence, back_substitute, find_dependence
from fastgd._types import Array

# Heuristics.
_LARGE_MEAN = 30  # in standard deviations: past it, null vectors are measured in compensated passes
_LEAST_PIVOT = 100  # times the Gram matrix's error


class InverseFactor:
    """L, with LᵀA·L ≈ I outside X's null space. As a preconditioner it is L·Lᵀ."""

    null_metric: Array | None = None

    def __init__(self, L: Array) -> None:
        self.L, self.row_norms, size = L, norms(L), abs(L)
        mixed = size.sum(axis=0).max(initial=0) * size.sum(axis=1).max(initial=0)
        # ‖L‖₂² is at most ‖L‖₁·‖L‖∞, and at most the sum of its squares.
        self.norm = float(np.sqrt(min(mixed, (self.row_norms**2).sum())))
        self.max_row_norm = float(self.row_norms.max(initial=0))
        self.amplification = self.max_row_norm * self.norm  # for errors of random sign

    def whiten(self, gradient: Array) -> Array:
        with blas_threads(self.L.size, 1):
            return np.asarray(gradient @ self.L)

    def colour(self, whitened: Array) -> Array:
        with blas_threads(self.L.size, 1):
            return np.asarray(whitened @ self.L.T)

    def apply(self, gradient: Array) -> Array:
        return self.colour(self.whiten(gradient))

    def sensitivity(self, column_errors: Array) -> float:
        """Under 1, it proves that no direction is as small as the columns' errors."""
        return float(np.sqrt(((column_errors * self.row_norms) ** 2).sum()))


class Factorisation(NamedTuple):
    contraction: float  # a bound on ‖LᵀA·L − I‖
    inverse: InverseFactor
    optimum: Array  # u, as the factorisation itself gives it
    dependence: Dependence | None
    optimum_error: float = np.inf  # a bound on each entry's, relative to ‖u‖ + y's deviation


def _inverted(upper: Array) -> InverseFactor | None:
    L, singular = lapack.dtrtri(upper, overwrite_c=True) if len(upper) else (upper, False)
    return None if singular else InverseFactor(L)


def inverse_cholesky(gram: Array, ridge: Array) -> InverseFactor | None:
    """From the lower triangle of A without its ridge."""
    penalised = gram.copy()
    penalised.flat[:: len(gram) + 1] += ridge
    upper, failed = lapack.dpotrf(penalised.T, overwrite_a=True)
    return None if failed else _inverted(upper)


def _solved(Rc: Array, rank: int) -> tuple[InverseFactor, Array] | None:
    """R⁻¹ and R⁻¹·c, from Rc = [R | c]. R has `rank` columns, and need not be triangular yet."""
    upper = upper_triangle(np.array(Rc, order="F"))[:rank]
    inverse = _inverted(upper[:, :rank].copy("F"))
    return (inverse, back_substitute(upper, rank).T) if inverse else None


def _from_r_factor(
    problem: Standardised, Rc: Array, merges: int, omitted: float = 0.0
) -> tuple[InverseFactor, Array, Dependence | None]:
    """From [R | c] of any shape, by the rank rule.

    The rule comes before the penalty, since a ridge optimum has no part in the null space.
    """
    d, k, errors = len(problem.varying), len(problem.y_std), problem.column_errors(merges)
    solved, dependence = _solved(Rc, d) if problem.is_tall and d <= len(Rc) else None, None
    if not (solved and solved[0].sensitivity(errors.total) < 1):
        dependence = find_dependence(problem, Rc, errors, omitted)
    basis = dependence.least_norm_basis(problem.log_units) if dependence else None
    if basis is not None:
        Rc = np.hstack([Rc[:, :d] @ basis, Rc[:, d:]])
    if problem.ridge.any():
        penalty = np.sqrt(problem.ridge)[:, None] * (np.eye(d) if basis is None else basis)
        Rc = np.vstack([Rc, np.pad(penalty, ((0, 0), (0, k)))])
    if dependence or problem.ridge.any():
        solved = _solved(Rc, Rc.shape[1] - k)
    assert solved is not None  # What the rule keeps is far from singular.
    if basis is None:
        return *solved, None
    return InverseFactor(basis @ solved[0].L), solved[1] @ basis.T, dependence


def qr_factorisation(problem: Standardised, n_threads: int | None) -> Factorisation:
    Rc, r_factor = problem.r_factor(), problem.loss.r_factor()
    with blas_threads(Rc.size * min(Rc.shape), n_threads):
        inverse, optimum, dependence = _from_r_factor(problem, Rc, r_factor.merges)
    # Over all the columns. The cap is a heuristic: refinement checks that each step halves.
    error = r_factor.relative_error * np.sqrt(len(problem.varying))
    return Factorisation(min(error * inverse.norm, 0.5), inverse, optimum, dependence)


def _pivoted_cholesky(gram: Array, cross: Array, tol: float) -> tuple[Array, Array, Array]:
    """[R | c] by Cholesky with pivots above tol; the columns that were pivots; and the rest."""
    upper, order, rank, _ = lapack.dpstrf(gram.T, tol=tol)
    rank *= gram.diagonal().max() > tol  # LAPACK takes its first pivot whatever the tolerance.
    basic, free = order[:rank] - 1, order[rank:] - 1
    Rc = np.empty((rank, len(gram) + len(cross)))
    Rc[:, order - 1] = np.triu(upper[:rank])
    if rank:
        Rc[:, len(gram) :] = solve_triangular(Rc[:, basic], cross[:, basic].T, trans="T")
    return Rc, basic, free


def _deflated_cholesky(problem: Problem, gram: Array, error: float) -> tuple[Array, float] | None:
    """[R | c] from a nearly singular Gram matrix, and the most that it omits, in column errors.

    Squaring X loses what is left of each free column once the basic ones are taken out. One pass
    over X measures that. One-hot and repeated columns are common, and QR would cost them many.
    """
    d, errors, omitted = len(gram), problem.column_errors(), 0.0
    Rc, basic, free = _pivoted_cholesky(gram, problem.cross, _LEAST_PIVOT * error)
    if not len(basic):
        return None
    square, targets = Rc[:, basic], Rc[:, d:]
    if len(free):
        null = np.zeros((len(free), d))
        null[:, basic] = -solve_triangular(square, Rc[:, free]).T
        null[np.arange(len(free)), free] = 1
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
            corner = _pivoted_cholesky(schur, cross, 1)[0]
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
    if not (d := len(problem.varying)):
        return Factorisation(0, InverseFactor(np.empty((0, 0))), problem.cross, None, 0)
    moments = problem.loss.moments_with_gram()
    # The norm of a matrix of errors of random sign is about √d times an entry.
    gram, error = problem.gram(moments), problem.summing_error(moments) * np.sqrt(d)
    with blas_threads(d**3 / 3, problem.loss.data.n_threads):
        inverse, dependence = inverse_cholesky(gram, problem.ridge), None
        trusted = inverse and error * inverse.norm**2 <= max_contraction
        if inverse and trusted and inverse.sensitivity(problem.column_errors().total) < 1:
            optimum = inverse.apply(problem.cross)
        elif found := _deflated_cholesky(problem, gram, error):
            inverse, optimum, dependence = _from_r_factor(problem, found[0], 0, found[1])
        else:
            return None
    contraction = error * inverse.norm**2
    # ‖A⁻¹‖ times the rounding in an entry of A·u − cross, which is the gradient too.
    optimum_error = np.inf if dependence else contraction / np.sqrt(d)
    factor = Factorisation(contraction, inverse, optimum, dependence, optimum_error)
    return factor if contraction <= max_contraction else None
