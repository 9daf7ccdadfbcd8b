"""A problem in few enough columns to hold as one matrix, minimised by the compiled active set."""

from typing import NamedTuple

import numpy as np

from fastgd._kernels.fastgd_driver import ActiveSet
from fastgd._linalg import MAX_FACTORED_COLUMNS, dots, norms, products_of_rows
from fastgd._model.penalty import Terms
from fastgd._model.problem import Problem
from fastgd._solvers.direct.rank import chance
from fastgd._solvers.prices import Prices
from fastgd._types import EPS, Array

_PIVOT_MARGIN = 8  # a heuristic: a squared pivot under this times the Gram matrix's error is zero
_FULL_STRENGTH = np.ones(1)


def is_affordable(problem: Problem, by_root: bool, budget: float) -> bool:
    """Say whether a `Quadratic` of this problem costs less than so many passes over its columns.

    An R factor is asked for only where no iterative method would do, so any finite price will do.
    """
    if problem.loss.has_gram and not by_root:
        return True
    prices = Prices.of(problem.loss.data)
    return prices.qr < np.inf if by_root else prices.active_set < budget


class Expansion(NamedTuple):
    """The loss about u, without the penalty. Each has a row, or an entry, for each target."""

    u: Array
    gradient: Array
    value: Array
    gradient_error: Array
    residual: Array | None = None  # in a root, in place of the three before it


class Optima(NamedTuple):
    """Each has an axis for targets, and one for the penalty's strengths."""

    u: Array
    value: Array  # without the penalty
    noise: Array  # a bound on the rounding in the gradient
    inverse_norm: Array  # of A, over the columns in use; NaN where it is unsolved
    n_ties: Array  # columns that are within that rounding of entering
    slope: Array  # the largest violation of the KKT conditions, before u was rounded


class Quadratic:
    """By its Gram matrix A; or by a *root*, an R factor, which costs more but never squares X."""

    def __init__(self, problem: Problem, *, has_ridge: bool, by_root: bool = False) -> None:
        self.problem, self.has_ridge, d = problem, has_ridge, len(problem.varying)
        self.is_root = by_root or self.needs_root(d, problem.loss.max_rank, has_ridge)
        if self.is_root:
            Rc, r_factor = problem.r_factor(), problem.loss.r_factor()
            self._lines, self._targets = (part.T.copy() for part in np.split(Rc, [d], axis=1))
            self.error = r_factor.relative_error
            errors = problem.column_errors(r_factor.merges).total
        else:
            moments = problem.loss.moments_with_gram()
            self._lines = problem.gram(moments, whole=True)
            self.error = problem.summing_error(moments)
            errors = np.full(d, np.sqrt(_PIVOT_MARGIN * self.error))
        # A direction within rounding is followed only if y depends on it by more than chance. Under
        # a ridge every direction has a real pivot, and so all are followed.
        by_chance = min(np.sqrt(chance(1) / problem.loss.moments.n_rows), 0.5)
        self._active_set = ActiveSet(
            self._lines,
            errors,
            is_root=self.is_root,
            entry_error=self.error,
            chance=by_chance if self.is_root and not has_ridge else 0,
            max_rank=min(d, MAX_FACTORED_COLUMNS if has_ridge else problem.loss.max_rank),
        )

    @staticmethod
    def needs_root(n_columns: int, max_rank: float, has_ridge: bool) -> bool:
        """Whether the Gram matrix would be far larger than X."""
        return not has_ridge and n_columns > 1000 + 8 * max_rank

    def _times(self, u: Array) -> Array:
        """A·u, or the root times u."""
        if not u.any():
            return np.zeros((len(u), self._lines.shape[1]))
        return products_of_rows(u, self._lines.T, self.problem.loss.data.n_threads)

    def expansion(self, u: Array) -> Expansion:
        """From the matrix alone, with no pass."""
        problem, product = self.problem, self._times(u)
        if self.is_root:
            error = (32 * EPS) ** 2 * problem.y_std
            return Expansion(u, 0 * u, 0 * error, error, product - self._targets)
        value = problem.y_std**2 + dots(u, product - 2 * problem.cross)
        return Expansion(u, product - problem.cross, value, self.error * (problem.y_std + norms(u)))

    def stretch(self, step: Array) -> Array:
        """The root mean square of each step's change to the fitted values, or a little more."""
        product = self._times(step)
        if self.is_root:
            return norms(product)
        return np.sqrt(abs(dots(step, product)) + self.error * dots(step, step))

    def minimise(self, start: Expansion, terms: Terms, strengths: Array = _FULL_STRENGTH) -> Optima:
        """With the terms multiplied by each strength in turn."""
        residual = start.residual
        if residual is None:
            residual = np.zeros((len(start.u), self._lines.shape[1] * self.is_root))
        scalars = np.column_stack([start.value, start.gradient_error])
        u, reports = self._active_set.solve(
            start.u, start.gradient, residual, scalars, terms, strengths
        )
        return Optima(u, *reports.transpose(2, 0, 1))
