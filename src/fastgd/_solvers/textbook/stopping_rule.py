"""Finds the first iterate of gradient descent that is within `tol` of an optimum.

The gradient in standardised columns comes free with each step, but it understates the error when
the columns are correlated. So it only says when to measure the error. That is done against the
nearest optimum, which the default solver finds on the side.

The error is the largest in any coefficient times its column's standard deviation, or in the
intercept. It is relative to a target's *size*: the larger of the greatest such product and y's
standard deviation.
"""

import math

import numpy as np

from fastgd._solvers.base import Task
from fastgd._solvers.planning.run import minimise
from fastgd._solvers.result import Status
from fastgd._types import EPS, Array

# A heuristic: the least error that steps in float64 can be sure to reach.
_STEP_ROUNDING = 256 * EPS
# For the default solver, whatever limit the caller has set for gradient descent.
_REFERENCE_MAX_ITER = 10_000


class StoppingRule:
    """The rule for one run.

    θ and the objective's gradient have shape (k, 1 + d), in the caller's units: for each of k
    targets, the intercept and then d coefficients. `thetas` and `gradients` stack those of several
    iterates on a first axis. A `coef` is in the loss's units, which differ by powers of two.
    """

    def __init__(self, task: Task) -> None:
        self.problem = task.problem
        self.trace = task.trace
        self.tol = max(task.tol, _STEP_ROUNDING)
        self.reference_tol = self.tol / 10  # for the optimum that the error is measured against
        self.trigger = self.tol  # The error is measured once its estimate falls under this.
        self.error = math.inf  # the last that was measured

    def _size(self, coef: Array) -> Array:
        """Return what each target's error is relative to. A constant y is judged by its value."""
        problem = self.problem
        constant = np.where(problem.y_std, 0, abs(problem.loss.y_mean.high)) + 1e-300
        return np.asarray(np.maximum(problem.size(problem.u_of(coef)), constant))

    def _measured_error(self, theta: Array) -> float:
        """Return θ's relative distance from the nearest optimum, or infinity if none is found."""
        problem, loss = self.problem, self.problem.loss
        aside = self.trace.aside(theta, _REFERENCE_MAX_ITER)
        optimum = minimise(problem, aside, self.reference_tol, least_norm=False)
        if optimum.status is not Status.CONVERGED:
            return math.inf
        intercept, coef = loss.from_callers(theta)
        coef_errors = abs(problem.u_of(coef - loss.from_callers(optimum.theta)[1]) * problem.std)
        intercept_error = abs(intercept - loss.intercepts(coef).high)
        errors = np.maximum(coef_errors.max(axis=1, initial=0), intercept_error)
        return float((errors / self._size(coef)).max())

    def _estimated_errors(self, thetas: Array, gradients: Array) -> Array:
        """Return each iterate's steepest slope in standardised columns, relative to its size."""
        problem, loss = self.problem, self.problem.loss
        x, y, weight = loss.exponents  # These powers of two lead to the loss's units.
        gradients = np.ldexp(gradients, -np.pad(x, (1, 0)) - y[:, None] - weight)
        # Σ w·r·(x − mean) = Σ w·r·x − mean·Σ w·r, and the last sum is the intercept's gradient.
        centred = (gradients[..., 1:] - gradients[..., :1] * loss.x_mean.high)[..., problem.varying]
        # A column that varies only by its rounding may be left out, and so keep a slope.
        is_counted = problem.column_errors().stored < problem.std
        slope = abs(centred / problem.scale * is_counted).max(axis=-1, initial=0)
        slope = np.maximum(slope, abs(gradients[..., 0])) / loss.moments.weight
        sizes = self._size(np.ldexp(thetas[..., 1:], x - y[:, None]))
        return np.asarray((slope / sizes).max(axis=-1))

    def first_converged(self, thetas: Array, gradients: Array) -> int | None:
        """Return the place of the first of these iterates that is within tol, if any is."""
        estimates = self._estimated_errors(thetas, gradients)
        while (candidates := np.flatnonzero(estimates < self.trigger)).size:
            first = int(candidates[0])
            self.error = self._measured_error(thetas[first])
            if self.error <= self.tol:
                return first
            # The slowest direction comes to dominate both, so their ratio settles. Measure again
            # once that ratio predicts an error a little under tol.
            self.trigger = 0.9 * estimates[first] * self.tol / self.error
        return None
