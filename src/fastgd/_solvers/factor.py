"""Triangular factors of A, by Cholesky or by QR, with dependent columns left out by `rank.py`."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import bandwidth, lapack, solve_triangular

from fastgd._data.summaries import Moments, RFactor
from fastgd._kernels.fastgd_driver import scaled_triangle
from fastgd._limits import SUMMING_ERROR
from fastgd._linalg import (
    ANY_SOLVE_FLOPS,
    blas_threads,
    dots,
    merged_triangle,
    norms,
    upper_triangle,
)
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.inverse import (
    Explicit,
    InverseFactor,
    inverse_cholesky,
    inverse_of_triangle,
    probes,
)
from fastgd._solvers.rank import Dependence, back_substitute, find_dependence, plain_dependence
from fastgd._types import Array

# Heuristics.
_LARGE_MEAN = 30  # in standard deviations: past it, null vectors are measured in compensated passes
LEAST_PIVOT = 100  # times the Gram matrix's error
_CACHED_VECTORS = 32
# Within these, a Cholesky factor passes for QR's: a pessimistic bound on the error that it leaves
# in a solution, and y's sum of squares over the residuals'.
_QR_LIKE_ERROR, _MAX_EXPLAINED = 1e-12, 1e5


class Factorisation(NamedTuple):
    contraction: float  # a bound on ‖LᵀA·L − I‖
    inverse: InverseFactor
    optimum: Array  # u, as the factorisation itself gives it
    dependence: Dependence | None
    optimum_error: float = np.inf  # a bound on each entry's, relative to ‖u‖ + y's deviation


Factored = tuple[InverseFactor, Array, Dependence | None]


def _solved(Rc: Array, rank: int, n_threads: int | None) -> tuple[InverseFactor, Array] | None:
    """R⁻¹ and R⁻¹·c, from Rc = [R | c]. R has `rank` columns, and need not be triangular yet."""
    k = Rc.shape[1] - rank
    upper = (upper_triangle(np.array(Rc, order="F"), k) if Rc.size and bandwidth(Rc)[0] else Rc)[
        :rank
    ]
    inverse = inverse_of_triangle(upper[:, :rank].T.copy("F"), k, n_threads)
    return (inverse, back_substitute(upper, rank).T) if inverse else None


def _on_basis(
    basis: Array, inverse: InverseFactor, u: Array, dependence: Dependence | None
) -> Factored:
    return Explicit(inverse.whiten(basis), inverse.n_threads), u @ basis.T, dependence


def _from_r_factor(
    problem: Standardised, Rc: Array, merges: int, n_threads: int | None, omitted: float = 0.0
) -> Factored:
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
        penalty = np.pad(penalty, ((0, 0), (0, k)))
        if basis is None and not bandwidth(Rc)[0]:
            Rc = merged_triangle(Rc, penalty, np.zeros(d + k), k, n_threads)
        else:
            Rc = np.vstack([Rc, penalty])
    if dependence or problem.ridge.any():
        solved = _solved(Rc, Rc.shape[1] - k, n_threads)
    assert solved is not None  # What the rule keeps is far from singular.
    return (*solved, None) if basis is None else _on_basis(basis, *solved, dependence)


def qr_factorisation(problem: Standardised, n_threads: int | None) -> Factorisation:
    Rc, r_factor = problem.r_factor(), problem.loss.r_factor()
    with blas_threads(Rc.size * min(Rc.shape) + ANY_SOLVE_FLOPS, n_threads):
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


class _Deflated(NamedTuple):
    Rc: Array
    basic: Array  # the columns in which R's first rows are a triangle
    omitted: float  # at most, in column errors


def _deflated_cholesky(problem: Problem, gram: Array, error: float) -> _Deflated | None:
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
    return _Deflated(np.vstack([Rc, last_row]), basic, omitted)


def _from_deflated(problem: Problem, deflated: _Deflated) -> Factored:
    """Exactly dependent columns beside clearly independent ones need no SVD, nor another QR."""
    (Rc, basic, omitted), errors = deflated, problem.column_errors().total
    d, rank, n_threads = len(errors), len(basic), problem.loss.data.n_threads
    if len(Rc) - 1 == rank < d and rank <= problem.loss.max_rank and not problem.ridge.any():
        solved = _solved(np.hstack([Rc[:, basic], Rc[:, d:]]), rank, n_threads)
        dependence = plain_dependence(problem, Rc[:rank, :d], basic, errors, omitted)
        if dependence and solved and solved[0].sensitivity(errors[basic]) < 1:
            return _on_basis(dependence.least_norm_basis(problem.log_units), *solved, dependence)
    return _from_r_factor(problem, Rc, 0, n_threads, omitted)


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
        with blas_threads(d**3 / 3 + ANY_SOLVE_FLOPS, n_threads):
            if not (found := _deflated_cholesky(problem, problem.gram(moments), error)):
                return None
            inverse, optimum, dependence = _from_deflated(problem, found)
    contraction = error * inverse.norm**2
    # ‖A⁻¹‖ times the rounding in an entry of A·u − cross, which is the gradient too.
    optimum_error = np.inf if dependence else entry_error * inverse.amplification
    factor = Factorisation(contraction, inverse, optimum, dependence, optimum_error)
    return factor if contraction <= max_contraction else None


def sharpened(problem: Problem, factor: Factorisation, error: float) -> Factorisation | None:
    """A factor whose contraction is within `error`, as measured on X, or else None.

    If this one's is not, Cholesky QR's second round follows: LᵀA·L = C·Cᵀ gives L·C⁻ᵀ.
    """
    inverse, n_threads = factor.inverse.explicit(), problem.loss.data.n_threads
    contraction = SUMMING_ERROR * problem.max_rms * inverse.norm * np.sqrt(inverse.rank)
    if contraction > error:
        return None
    vectors = probes(inverse.rank)
    for _ in range(3):  # The power method on LᵀA·L − I comes from below, hence the 4.
        vectors = vectors / (norms(vectors)[:, None] + 1e-300)
        vectors = inverse.whiten(problem.hessp(inverse.colour(vectors))[0]) - vectors
    if (measured := 4 * norms(vectors).max()) <= error:
        return factor._replace(contraction=max(measured, contraction), inverse=inverse)
    columns = np.split(inverse.L.T, range(_CACHED_VECTORS, inverse.rank, _CACHED_VECTORS))
    nearly_identity = inverse.whiten(np.vstack([problem.hessp(part)[0] for part in columns]))
    if not (correction := inverse_cholesky(nearly_identity.T, 0, 1, n_threads)):
        return None
    inverse = Explicit(correction.whiten(inverse.L), n_threads)
    return factor._replace(contraction=contraction, inverse=inverse)


def cholesky_r_factor(moments: Moments, n_threads: int | None) -> RFactor | None:
    """None unless X is so well conditioned, and y so noisy, that squaring them costs no digit."""
    assert moments.gram is not None
    k, d = moments.cross.shape
    lengths, y_squares = np.sqrt(moments.squares[:d]), moments.squares[d:]
    scale = np.where(lengths, 1 / lengths, 0)
    lower = scaled_triangle(moments.gram, scale)
    if not (inverse := inverse_cholesky(lower, lengths == 0, k, n_threads)):
        return None
    beside = inverse.whiten(moments.cross * scale)
    unexplained = y_squares - dots(beside, beside)
    magnified = (
        np.where(moments.squares, moments.summed / moments.squares, 1).max() * inverse.norm**2
    )
    if (
        moments.relative_error * magnified > _QR_LIKE_ERROR
        or (unexplained * _MAX_EXPLAINED < y_squares).any()
    ):
        return None
    upper = np.zeros((d + 1, d + k), order="F")
    upper[:d, :d], upper[:d, d:], upper[d, d:] = lower.T * lengths, beside.T, np.sqrt(unexplained)
    return RFactor(moments.n_rows, moments.weight, moments.mean, upper, k, 1)
