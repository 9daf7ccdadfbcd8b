"""Factorisations of the Hessian of least squares or ridge, by Cholesky or by QR.

The unknowns are the standardised coefficients u, of shape (k, d) for k targets and d varying
columns. The optimum solves the normal equations A·u = cross, where `cross` holds the weighted mean
of each standardised column times the centred y. The Hessian A = RᵀR + diag(ridge) has a unit
diagonal.

`Rc` always stands for a matrix [R | c], with d + k columns, such that ‖R·u − c‖² is a target's mean
squared residual at u. R is usually upper triangular. QR gets it from X, and Cholesky from XᵀWX,
which is faster but squares the condition number.

Either way the outcome is an inverse factor L, of shape (d, rank), with LᵀA·L ≈ I. If the rule in
`rank.py` finds dependent columns, L spans only the u that have least norm for their fitted values.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import bandwidth

from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, merged_triangle, upper_triangle
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.direct.deflation import Deflated, deflated_cholesky
from fastgd._solvers.direct.dependence import Dependence, back_substitute
from fastgd._solvers.direct.inverse import (
    Explicit,
    InverseFactor,
    inverse_cholesky,
    inverse_of_triangle,
)
from fastgd._solvers.direct.rank import find_dependence, plain_dependence
from fastgd._types import Array

# A heuristic cap on the contraction of a QR factor, whose bound is pessimistic. It is safe because
# iterative refinement gives up unless each step is under half of the one before.
_MAX_QR_CONTRACTION = 0.5


class Factorisation(NamedTuple):
    """An inverse factor L of the Hessian A, the optimum that it gives, and how good they are."""

    # A bound on ‖LᵀA·L − I‖₂. Each step of iterative refinement multiplies the error by no more.
    contraction: float
    inverse: InverseFactor
    optimum: Array  # u, of shape (k, d), before any refinement
    dependence: Dependence | None  # among the columns, if there is any
    # A bound on the error in each entry of `optimum`, over ‖u‖ + y's standard deviation.
    optimum_error: float = np.inf


class _Solved(NamedTuple):
    """A `Factorisation` whose errors have yet to be bounded."""

    inverse: InverseFactor
    optimum: Array
    dependence: Dependence | None = None


def qr_factorisation(problem: Standardised, n_threads: int | None) -> Factorisation:
    """Factor A from the loss's R factor, without squaring X. This never fails."""
    Rc = problem.r_factor()
    r_factor = problem.loss.r_factor()
    with blas_threads(Rc.size * min(Rc.shape) + ANY_SOLVE_FLOPS, n_threads):
        solved = _solve_by_rank_rule(problem, Rc, r_factor.merges, n_threads)
    # That relative error is one column's. Those of d columns add up in squares.
    matrix_error = r_factor.relative_error * np.sqrt(len(problem.varying))
    contraction = min(matrix_error * solved.inverse.norm, _MAX_QR_CONTRACTION)
    return Factorisation(contraction, *solved)


def cholesky_factorisation(problem: Problem, max_contraction: float) -> Factorisation | None:
    """Factor A from the Gram matrix, or return None if its contraction would exceed this.

    A Gram matrix that is singular or nearly so is factored again with pivoting, at the price of
    one more pass over X.
    """
    n_threads = problem.loss.data.n_threads
    k, d = len(problem.y_std), len(problem.varying)
    if not d:
        return Factorisation(0, Explicit(np.empty((0, 0)), 1), problem.cross, None, 0)
    moments = problem.loss.moments_with_gram()
    entry_error = problem.summing_error(moments)
    # The norm of a matrix of errors of random sign is about √d times an entry.
    matrix_error = entry_error * np.sqrt(d)

    inverse = inverse_cholesky(problem.gram(moments), problem.ridge, k, n_threads)
    if (
        inverse
        and matrix_error * inverse.norm**2 <= max_contraction
        and inverse.sensitivity(problem.column_errors().total) < 1
    ):
        solved = _Solved(inverse, inverse.apply(problem.cross))
    else:
        with blas_threads(d**3 / 3 + ANY_SOLVE_FLOPS, n_threads):
            deflated = deflated_cholesky(problem, problem.gram(moments), matrix_error)
            if not deflated:
                return None
            solved = _solve_deflated(problem, deflated)

    contraction = matrix_error * solved.inverse.norm**2
    # The optimum's error is A⁻¹ times the rounding in A·u − cross.
    optimum_error = np.inf if solved.dependence else entry_error * solved.inverse.amplification
    factor = Factorisation(contraction, *solved, optimum_error)
    return factor if contraction <= max_contraction else None


def _solve_full_rank(Rc: Array, n_columns: int, n_threads: int | None) -> _Solved | None:
    """Return L = R⁻¹ and u = R⁻¹c, or None if R is exactly singular.

    R is the first `n_columns` of Rc. If it is not triangular, QR makes it so first.
    """
    k = Rc.shape[1] - n_columns
    if Rc.size and not _is_upper_triangular(Rc):
        Rc = upper_triangle(np.array(Rc, order="F"), k)
    upper = Rc[:n_columns]
    inverse = inverse_of_triangle(upper[:, :n_columns].T.copy("F"), k, n_threads)
    if not inverse:
        return None
    return _Solved(inverse, back_substitute(upper, n_columns).T)


def _is_upper_triangular(matrix: Array) -> bool:
    n_subdiagonals, _ = bandwidth(matrix)
    return not n_subdiagonals


def _from_basis(solved: _Solved, basis: Array, dependence: Dependence | None) -> _Solved:
    """Turn a solution for z into one for u = basis·z, where the basis has shape (d, rank)."""
    inverse = Explicit(solved.inverse.whiten(basis), solved.inverse.n_threads)  # basis @ L
    return _Solved(inverse, solved.optimum @ basis.T, dependence)


def _solve_by_rank_rule(
    problem: Standardised, Rc: Array, merges: int, n_threads: int | None, omitted: float = 0.0
) -> _Solved:
    """Solve from an Rc of any shape and rank, which has been merged with others `merges` times.

    The rule for rank sees R without the ridge, since a ridge optimum has no part in X's null space
    either. `omitted` is as in `find_dependence`.
    """
    d = len(problem.varying)
    errors = problem.column_errors(merges)
    solved = None
    if problem.is_tall and d <= len(Rc):
        solved = _solve_full_rank(Rc, d, n_threads)
    is_clearly_independent = solved and solved.inverse.sensitivity(errors.total) < 1
    dependence = None if is_clearly_independent else find_dependence(problem, Rc, errors, omitted)
    if dependence or problem.ridge.any():
        return _solve_with_ridge_or_dependence(problem, Rc, dependence, n_threads)
    assert solved is not None  # What the rule keeps is far from singular.
    return solved


def _solve_with_ridge_or_dependence(
    problem: Standardised, Rc: Array, dependence: Dependence | None, n_threads: int | None
) -> _Solved:
    """Restrict u to the span of the least-norm basis, add any ridge, and solve."""
    k, d = len(problem.y_std), len(problem.varying)
    basis = None
    if dependence:
        basis = dependence.least_norm_basis(problem.log_units)
        Rc = np.hstack([Rc[:, :d] @ basis, Rc[:, d:]])
    if problem.ridge.any():
        # A ridge is least squares on the extra rows diag(√ridge), whose targets are zero.
        ridge_rows = np.sqrt(problem.ridge)[:, None] * (np.eye(d) if basis is None else basis)
        ridge_rows = np.pad(ridge_rows, ((0, 0), (0, k)))
        if basis is None and _is_upper_triangular(Rc):
            Rc = merged_triangle(Rc, ridge_rows, np.zeros(d + k), k, n_threads)
        else:
            Rc = np.vstack([Rc, ridge_rows])
    solved = _solve_full_rank(Rc, Rc.shape[1] - k, n_threads)
    assert solved is not None  # The basis or the ridge has removed the null space.
    return solved if basis is None else _from_basis(solved, basis, dependence)


def _solve_deflated(problem: Problem, deflated: Deflated) -> _Solved:
    """Solve from the Rc of a pivoted Cholesky factorisation.

    Commonly the pivots are clearly independent, and the other columns exactly dependent, as one-hot
    columns are. The pivots then serve as the basic columns, which saves an SVD and another QR.
    """
    Rc, basic, omitted = deflated
    errors = problem.column_errors().total
    d, rank = len(errors), len(basic)
    n_threads = problem.loss.data.n_threads
    are_others_dependent = len(Rc) == rank + 1  # Only the row of the residuals follows the pivots'.
    if are_others_dependent and rank < d and rank <= problem.loss.max_rank:
        solved = _solve_full_rank(np.hstack([Rc[:, basic], Rc[:, d:]]), rank, n_threads)
        dependence = plain_dependence(problem, Rc[:rank, :d], basic, errors, omitted)
        if dependence and solved and solved.inverse.sensitivity(errors[basic]) < 1:
            if problem.ridge.any():
                return _solve_with_ridge_or_dependence(problem, Rc, dependence, n_threads)
            # X times this basis is the basic columns, so their solution serves as it is.
            return _from_basis(solved, dependence.least_norm_basis(problem.log_units), dependence)
    return _solve_by_rank_rule(problem, Rc, 0, n_threads, omitted)
