"""Conjugate gradients, with Jacobi's preconditioner, on the core that elimination leaves.

The *core* is a sparse, positive definite Schur complement S, which may be known only by its
products. The iteration forecasts how many steps it will need, so that its caller can give it up
for a factorisation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd._linalg import dots
from fastgd._linalg.conjugate_gradients import Recurrence
from fastgd._types import Array

# A heuristic: dividing by a smaller diagonal entry would magnify the rounding in a row of S that is
# all but zero.
_LEAST_PIVOT = 1e-4
# A heuristic: the rate of convergence over fewer steps than this is no guide to the rest.
_STEPS_BEFORE_FORECAST = 6
# The iteration is given up after this many steps, whatever the alternative costs.
_MAX_STEPS = 20_000


class _Jacobi(NamedTuple):
    """The preconditioner that divides by a diagonal."""

    diagonal: Array

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        return np.asarray(gradient / self.diagonal)


class CoreOperator(NamedTuple):
    """A symmetric, positive definite matrix S of order m."""

    times: Callable[[Array], Array]  # returns vectors @ S, for vectors of shape (k, m)
    diagonal: Array

    def solve(
        self,
        right_sides: Array,
        tol: float,
        floor: Array | float,
        gives_up: Callable[[float], bool],
    ) -> Array | None:
        """Return S⁻¹ times each of the `right_sides`, (k, m), or None if it is given up.

        A system is finished once its residual, in the norm of the preconditioner's inverse, has
        shrunk by the factor `tol`, or has both halved and fallen under `floor`. Between steps,
        `gives_up` is called with a forecast of the total number of steps.
        """
        cg = Recurrence(right_sides, _Jacobi(np.maximum(self.diagonal, _LEAST_PIVOT)))
        first_rho = np.maximum(cg.rho, 1e-300)  # ρ is the square of that norm.
        goal = np.clip(floor**2, tol**2 * first_rho, first_rho / 4)
        is_unfinished = np.ones(len(right_sides), bool)
        is_given_up = False

        def multiply(directions: Array) -> tuple[Array, Array]:
            product = self.times(directions)
            curvature = dots(directions, product)
            # Only rounding leaves a direction without curvature, so that system has gone as far as
            # it can. An infinite curvature makes its last step one of zero length.
            has_curvature = curvature > 0
            is_unfinished[np.flatnonzero(is_unfinished)] = has_curvature
            return product, np.where(has_curvature, curvature, np.inf)

        def forecast(active: Array) -> float:
            """Return the steps that the slowest system needs in all, at its mean rate so far."""
            wanted = goal[active] / first_rho[active]
            # ρ need not fall at every step. It counts as at least halved, so that the rate is > 0.
            reached = np.minimum(cg.rho[active] / first_rho[active], 0.5)
            return cg.n_steps * float((np.log(wanted) / np.log(reached)).max())

        def unfinished() -> Array:
            nonlocal is_given_up
            is_unfinished[:] &= cg.rho > goal
            active = np.flatnonzero(is_unfinished)
            if len(active) and cg.n_steps >= _STEPS_BEFORE_FORECAST:
                is_given_up = cg.n_steps >= _MAX_STEPS or gives_up(forecast(active))
            return active[:0] if is_given_up else active

        if not cg.run(multiply, unfinished) or is_given_up:
            return None
        return np.asarray(-cg.move)  # The recurrence solves S·x = −(right side).
