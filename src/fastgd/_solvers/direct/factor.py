"""Triangular factors of A, by Cholesky or by QR, with dependent columns left out by `rank.py`."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import bandwidth

from fastgd._linalg import (
    ANY_SOLVE_FLOPS,
    blas_threads,
    merged_triangle,
    upper_triangle,
)
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.direct.deflation import Deflated, deflated_cholesky
from fastgd._solvers.direct.inverse import (
    Explicit,
    InverseFactor,
    inverse_cholesky,
    inverse_of_triangle,
)
from fastgd._solvers.direct.rank import (
    Dependence,
    back_substitute,
    find_dependence,
    plain_dependence,
)
from fastgd._types import Array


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
    is_triangular = not (Rc.size and bandwidth(Rc)[0])
    upper = (Rc if is_triangular else upper_triangle(np.array(Rc, order="F"), k))[:rank]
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
    d, errors = len(problem.varying), problem.column_errors(merges)
    solved = _solved(Rc, d, n_threads) if problem.is_tall and d <= len(Rc) else None
    dependence = None
    if not (solved and solved[0].sensitivity(errors.total) < 1):
        dependence = find_dependence(problem, Rc, errors, omitted)
    if dependence or problem.ridge.any():
        return _without_null_space(problem, Rc, dependence, n_threads)
    assert solved is not None  # What the rule keeps is far from singular.
    return *solved, None


def _without_null_space(
    problem: Standardised, Rc: Array, dependence: Dependence | None, n_threads: int | None
) -> Factored:
    """And with any ridge."""
    d, k = len(problem.varying), len(problem.y_std)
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
    solved = _solved(Rc, Rc.shape[1] - k, n_threads)
    assert solved is not None
    return (*solved, None) if basis is None else _on_basis(basis, *solved, dependence)


def qr_factorisation(problem: Standardised, n_threads: int | None) -> Factorisation:
    Rc, r_factor = problem.r_factor(), problem.loss.r_factor()
    with blas_threads(Rc.size * min(Rc.shape) + ANY_SOLVE_FLOPS, n_threads):
        inverse, optimum, dependence = _from_r_factor(problem, Rc, r_factor.merges, n_threads)
    # Over all the columns. The cap is a heuristic: refinement checks that each step halves.
    error = r_factor.relative_error * np.sqrt(len(problem.varying))
    return Factorisation(min(error * inverse.norm, 0.5), inverse, optimum, dependence)


def _from_deflated(problem: Problem, deflated: Deflated) -> Factored:
    """Exactly dependent columns beside clearly independent ones need no SVD, nor another QR."""
    (Rc, basic, omitted), errors = deflated, problem.column_errors().total
    d, rank, n_threads = len(errors), len(basic), problem.loss.data.n_threads
    if len(Rc) - 1 == rank < d and rank <= problem.loss.max_rank:
        solved = _solved(np.hstack([Rc[:, basic], Rc[:, d:]]), rank, n_threads)
        dependence = plain_dependence(problem, Rc[:rank, :d], basic, errors, omitted)
        if dependence and solved and solved[0].sensitivity(errors[basic]) < 1:
            if problem.ridge.any():
                return _without_null_space(problem, Rc, dependence, n_threads)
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
            if not (found := deflated_cholesky(problem, problem.gram(moments), error)):
                return None
            inverse, optimum, dependence = _from_deflated(problem, found)
    contraction = error * inverse.norm**2
    # ‖A⁻¹‖ times the rounding in an entry of A·u − cross, which is the gradient too.
    optimum_error = np.inf if dependence else entry_error * inverse.amplification
    factor = Factorisation(contraction, inverse, optimum, dependence, optimum_error)
    return factor if contraction <= max_contraction else None
