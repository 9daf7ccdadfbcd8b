"""The test that a fit with an L1 term or bounds must pass before it counts as converged.

Here J is one target's objective per unit of weight, u the standardised coefficients, and J* the
least J, which u* reaches.

Small violations of the KKT conditions are not enough. In large units the whole penalty can be a
slope of 10⁻¹⁴, and still be nearly all of J. So the slopes are turned into a bound on J − J*. For
any point v, and subgradients s of the convex J,

    J(u) − J* ≤ s(u)·(u − v) + max |s(v)| · ‖v − u*‖₁.

With v = u, that is the KKT test alone. But rounding u to float64 gives it slopes of its own, which
hide such a penalty. A solver then supplies v, the end of its next step before that is rounded. The
distance to u* is not known, and is taken to be at most ‖u‖₁ plus the standard deviation of y.

A *slope* is an entry of the shortest subgradient. Arrays have a row or an entry for each target.
"""

import numpy as np

from fastgd._limits import FACTORISATION_ERROR, OBJECTIVE_TOL, STRAY
from fastgd._linalg import dots
from fastgd._model.problem import Problem
from fastgd._types import Array


def allowed_slope(
    problem: Problem, u: Array, objective: Array, residual_rms: Array, tol: float
) -> Array:
    """Return the steepest slope that keeps J − J* within `tol` times J, or within J's rounding.

    J is rounded as the columns are, and as the fitted values are when coefficients that are only
    rounding are made zero. Any leading axes of u come before that of the targets.
    """
    distance = _distance_to_optimum(problem, u)
    column_error = problem.column_errors().total.max() + problem.loss.data.column_error
    gap = tol * objective + _rounding_of_exact_fit(problem, u)
    return np.asarray(gap / distance + column_error * residual_rms)


def _rounding_of_exact_fit(problem: Problem, u: Array) -> Array:
    """Return the J that an exact fit may have, once coefficients within rounding are made zero."""
    return np.asarray(STRAY**2 * ((u * u).sum(axis=-1) + problem.y_std**2))


def _distance_to_optimum(problem: Problem, u: Array) -> Array:
    """Return what ‖u − u*‖₁ is taken to be at most."""
    return np.asarray(abs(u).sum(axis=-1) + problem.y_std + 1e-300)  # never 0, as it divides


class OptimalityTest:
    """The bound on J − J* at one point u, and what that bound is allowed to be."""

    def __init__(self, problem: Problem, u: Array, gradient: Array, value: Array) -> None:
        """`gradient` is that of the loss and the ridge. `value` is 2 J, with the whole penalty."""
        terms, objective = problem.own_terms, value / 2
        self.u = u
        self.slopes = terms.least_subgradient(u, gradient)
        self._distance = _distance_to_optimum(problem, u)
        residual_rms = np.sqrt(np.maximum(value - 2 * terms.value(u), 0))
        self.allowed_slope = allowed_slope(problem, u, objective, residual_rms, OBJECTIVE_TOL)
        # A change to a column that is within a factorisation's rounding would give such a slope.
        self.negligible_slope = FACTORISATION_ERROR * residual_rms
        # J* is never negative, so no point is better than one whose J is only rounding.
        self.is_exact_fit = objective <= _rounding_of_exact_fit(problem, u)

    def passes_by_kkt(self, gradient_error: Array) -> bool:
        """Say whether the slopes at u, with this much rounding in them, show u to be optimal."""
        return self.passes(self.u, abs(self.slopes).max(axis=1) + gradient_error)

    def passes(self, v: Array, slope_at_v: Array) -> bool:
        """Say whether u is optimal for every target, given v and a bound on its steepest slope."""
        gap_per_distance = dots(self.slopes, self.u - v) / self._distance + slope_at_v
        return bool((self.is_exact_fit | (gap_per_distance <= self.allowed_slope)).all())
