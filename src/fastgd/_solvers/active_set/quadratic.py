"""A problem with few enough columns to hold as one matrix, minimised with no further pass over X.

u holds the standardised coefficients, of shape (k, d) for k targets and d columns. A is the loss's
Hessian in u, without the ridge. It is kept either as itself, the *Gram matrix*, or as an *R factor*
with RᵀR = A. The R factor costs more, but does not square X's condition number.

The minimising is done by the compiled active-set method. It takes Newton steps in the free
coefficients, stops a step where one reaches zero or a bound, and frees those that break their KKT
condition. See Lawson and Hanson (1974), "Solving least squares problems", chapter 23, for bounds;
and Osborne, Presnell and Turlach (2000), "A new approach to variable selection in least squares
problems", for the L1 term. Cycles of coordinate descent propose many changes to the set at once.

A *strength* is a multiplier of the penalty's L1 and ridge terms. A path has one for each alpha, and
a single fit has only the strength 1.
"""

from typing import NamedTuple

import numpy as np

from fastgd._kernels.fastgd_driver import ActiveSet
from fastgd._limits import SUMMING_ERROR
from fastgd._linalg import MAX_FACTORED_COLUMNS, dots, norms, products_of_rows
from fastgd._model.penalty import Terms
from fastgd._model.problem import Problem
from fastgd._solvers.direct.rank import chi_squared_limit
from fastgd._solvers.prices import Prices
from fastgd._types import Array

# A heuristic: a squared pivot under this many times the Gram matrix's error counts as zero.
_PIVOT_MARGIN = 8
_FULL_STRENGTH = np.ones(1)


def needs_r_factor(problem: Problem) -> bool:
    """Say whether the d × d Gram matrix would be far larger than X, and so than its R factor.

    Under a ridge all d columns may be free, so a d × d matrix is needed anyway. It is a heuristic.
    """
    return not problem.penalty.l2 and len(problem.varying) > 1000 + 8 * problem.loss.max_rank


def is_affordable(problem: Problem, budget: float, *, by_r_factor: bool) -> bool:
    """Say whether a `Quadratic` of this problem costs less than `budget` passes over its columns.

    An R factor is asked for only where no iterative method would do, so any finite price will do.
    """
    if by_r_factor:
        return Prices.of(problem.loss.data).qr < np.inf
    return problem.loss.has_gram or Prices.of(problem.loss.data).active_set < budget


class Expansion(NamedTuple):
    """The loss at a point u, without the penalty. With A, that gives the loss everywhere."""

    u: Array  # (k, d)
    gradient: Array  # (k, d)
    value: Array  # (k,), the mean squared residual
    gradient_error: Array  # (k,), a bound on the rounding in any entry of the gradient
    # With an R factor there may be a residual r. Rᵀr adds to the gradient, and rᵀr to the value.
    residual: Array | None = None


class Optima(NamedTuple):
    """The minimisers that were found. The axes are the targets, the strengths, and u's columns."""

    u: Array
    value: Array  # the mean squared residual, without the penalty
    noise: Array  # a bound on the rounding in any entry of the gradient
    inverse_norm: Array  # ‖(A + ridge)⁻¹‖ over the free columns; NaN if no minimiser was found
    n_ties: Array  # the pinned or dependent columns within 4·noise of breaking a KKT condition
    slope: Array  # the largest violation of the KKT conditions, before u was rounded


class Quadratic:
    """A problem's loss as a Gram matrix or an R factor. Making it takes at most one pass."""

    def __init__(self, problem: Problem, *, by_r_factor: bool) -> None:
        self.problem = problem
        self.is_r_factor = by_r_factor
        self.has_ridge = bool(problem.penalty.l2)
        loss, d = problem.loss, len(problem.varying)
        # `_matrix` is Rᵀ or A, so that it has a row for each column of X. `error` bounds the
        # rounding in a column of R, or in an entry of A.
        if by_r_factor:
            R, rotated_y = np.split(problem.r_factor(), [d], axis=1)
            self._matrix = R.T.copy()
            self._rotated_y = rotated_y.T.copy()  # The loss is ‖R·u − rotated_y‖².
            self.error = loss.r_factor().relative_error
            column_errors = problem.column_errors(loss.r_factor().merges).total
        else:
            moments = loss.moments_with_gram()
            self._matrix = problem.gram(moments, whole=True)
            self.error = problem.summing_error(moments)
            column_errors = np.full(d, np.sqrt(_PIVOT_MARGIN * self.error))

        # A direction within rounding is followed only if y correlates with it by more than chance.
        # Under a ridge every direction has a real pivot, and so all are followed.
        chance_correlation = 0.0
        if by_r_factor and not self.has_ridge:
            chance_correlation = min(np.sqrt(chi_squared_limit(1) / loss.moments.n_rows), 0.5)
        self._active_set = ActiveSet(
            self._matrix,
            column_errors,
            is_r_form=by_r_factor,
            entry_error=self.error,
            chance=chance_correlation,
            max_rank=min(d, MAX_FACTORED_COLUMNS if self.has_ridge else loss.max_rank),
        )

    def _times(self, u: Array) -> Array:
        """Return A·u, or R·u, for each row of u."""
        if not u.any():
            return np.zeros((len(u), self._matrix.shape[1]))
        return products_of_rows(u, self._matrix.T, self.problem.loss.data.n_threads)

    def expansion(self, u: Array) -> Expansion:
        """Return the loss at u, from the matrix alone."""
        problem = self.problem
        product = self._times(u)
        if self.is_r_factor:
            # The gradient and the value are left at zero, since the kernel derives both from the
            # residual. It also adds the rounding of that, so this error is only a floor.
            error = SUMMING_ERROR**2 * problem.y_std
            residual = product - self._rotated_y
            return Expansion(u, np.zeros(u.shape), np.zeros(len(u)), error, residual)
        value = problem.y_std**2 + dots(u, product - 2 * problem.cross)
        error = self.error * (problem.y_std + norms(u))
        return Expansion(u, product - problem.cross, value, error)

    def fitted_change(self, move: Array) -> Array:
        """Return a bound on √(moveᵀA·move), the root mean square change in the fitted values."""
        product = self._times(move)
        if self.is_r_factor:
            return norms(product)
        return np.asarray(np.sqrt(abs(dots(move, product)) + self.error * dots(move, move)))

    def minimise(self, start: Expansion, terms: Terms, strengths: Array = _FULL_STRENGTH) -> Optima:
        """Minimise the loss plus each strength times the terms, each from the last optimum."""
        residual = start.residual
        if residual is None:
            length = self._matrix.shape[1] if self.is_r_factor else 0
            residual = np.zeros((len(start.u), length))
        scalars = np.column_stack([start.value, start.gradient_error])
        u, reports = self._active_set.solve(
            start.u, start.gradient, residual, scalars, terms, strengths
        )
        return Optima(u, *reports.transpose(2, 0, 1))
