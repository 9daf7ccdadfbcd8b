"""The least-squares problem that is left once the active set and its signs are known."""

import numpy as np

from fastgd._model.problem import Point, Problem
from fastgd._solvers.active_set.feasible import feasible_coef
from fastgd._solvers.active_set.working_set import restricted
from fastgd._types import EPS, Array


class Face(Problem):
    """The smooth problem in the coefficients that are free at a point u, for one target.

    The *face* of u is the set of points that pin the same coefficients at the same zeros and
    bounds, and give the free ones the same signs. On it the L1 term is linear, Σ l1·sign(u)·u, so
    the objective is a quadratic. This problem extends that quadratic beyond the face, with no
    bounds, so that a solver for least squares can minimise it.
    """

    def __init__(self, problem: Problem, u: Array) -> None:
        """`u`, the standardised coefficients, has shape (1, d) and at least one free entry."""
        is_free = problem.own_terms.is_free(u)[0]
        self.columns = np.flatnonzero(is_free)  # the places in u of this problem's own
        free_part = restricted(problem, self.columns)
        super().__init__(free_part.loss, free_part.penalty)

        # A coefficient that is pinned at a bound other than zero still adds to the fitted values.
        # So residuals are taken in a problem that has its column too.
        fitted = np.flatnonzero(is_free | (u[0] != 0))
        has_pinned = len(fitted) > len(self.columns)
        self._fitted_part = restricted(problem, fitted) if has_pinned else free_part
        self._fitted_coef = feasible_coef(self._fitted_part, u[:, fitted])
        self._is_free = is_free[fitted]

        free_u = u[:, self.columns]
        self._l1_slopes = free_part.own_terms.least_subgradient(free_u, np.zeros_like(free_u))
        self.given_error = 2 * EPS * float(abs(self._l1_slopes).max())

    def origin(self) -> Point:
        """Return the point at which every free coefficient is zero. It takes a pass."""
        return self.evaluate(np.zeros((1, self.loss.n_columns)))

    def evaluate(self, coef: Array, *, compensated: bool = False) -> Point:
        """Measure the free coefficients in one pass. The gradient includes the L1 term's."""
        fitted_coef = self._fitted_coef.copy()
        fitted_coef[:, self._fitted_part.varying[self._is_free]] = self.of_columns(coef)
        point = self._fitted_part.evaluate(fitted_coef, compensated=compensated)
        gradient = point.gradient.compress(self._is_free, axis=1) + self._l1_slopes
        return point._replace(coef=coef, gradient=gradient)
