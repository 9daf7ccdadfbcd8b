"""The least-squares optimum, refined until its own error could not show in a t test.

A fit stops at a tolerance. Where the noise is very small, the error that it leaves can exceed a
standard error, and would pass for an effect. Iterative refinement removes it: each step finds the
gradient from X in compensated arithmetic, and solves with the factorisation of the Hessian.

That factorisation is a matrix L with LᵀA·L = I, for the Hessian A in the standardised coefficients.
`whiten` multiplies by Lᵀ and `colour` by L, so the two together solve with A.
"""

import math
from typing import NamedTuple

from fastgd._linalg import norms
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import EPS, Array

_MAX_STEPS = 3  # Each step gains as many digits as the factorisation has.
_STEPS_PER_STANDARD_ERROR = 100  # A step is negligible if this many fit in a standard error.
_FIT_ERROR = 2e-6  # the relative error that a fit to the default tol may have, with a margin
_ROUNDING_MARGIN = 4  # a heuristic, for the roundings that add up in a fitted value


class Optimum(NamedTuple):
    """The refined fit. The loss's units differ from the caller's by powers of two."""

    theta: Array  # (1, 1 + d): the intercept and coefficients, in the caller's units
    coef: Array  # (1, d): in the loss's units, with any last step that was too small for θ
    mean_square: float  # of the residuals, weighted, in the loss's units
    rounding: float  # a bound on the rounding in a fitted value, in the loss's units


def _rounding(problem: Problem, intercept: Array, coef: Array) -> float:
    """Bound the rounding in a typical intercept + x·coef, from the sizes of its terms."""
    terms = abs(problem.u_of(coef)[0]) @ problem.rms + abs(intercept[0])
    return float(_ROUNDING_MARGIN * EPS * terms)


def refined(
    problem: Problem, factor: Factorisation, theta: Array, df_resid: int, least_size: float
) -> Optimum:
    """Refine θ, or raise ValueError if it is further from the optimum than a fit would leave it.

    A fit's error is relative to the size of its standardised coefficients and of y. `least_size`
    is that size for the whole model if fixed effects have been taken out, and is otherwise 0.
    """
    intercept, coef = problem.loss.from_callers(theta)
    rounding = _rounding(problem, intercept, coef)
    for step in range(_MAX_STEPS):
        point = problem.evaluate(coef, compensated=True)
        whitened = factor.inverse.whiten(point.gradient)
        move = -factor.inverse.colour(whitened)  # Newton's step, in standardised coefficients
        # The root mean square of the change that this step makes in the fitted values.
        distance = norms(whitened)[0]
        mean_square = float(max(point.value[0] - distance**2, 0))
        intercept_change = abs(intercept - point.intercept.high - point.intercept.low)[0]
        intercept_error = max(intercept_change - rounding, 0)
        size = max(problem.size(problem.u_of(coef))[0], least_size)
        intercept, coef = problem.moved(point, move)

        # This is the standard error of a coefficient of orthonormal columns, in which `distance` is
        # the step's length. A negligible step leaves θ as it was, so that the table shows the fit.
        standard_error = math.sqrt(mean_square / df_resid)
        if math.hypot(distance, intercept_error) <= standard_error / _STEPS_PER_STANDARD_ERROR:
            break
        is_near = max(abs(move).max(initial=0), intercept_error) <= _FIT_ERROR * size
        if step == 0 and not is_near:
            raise ValueError(
                "the model is not the least-squares optimum of this data, so its statistics would "
                "mislead. Pass the X, y and sample_weight that it was fitted on, and fit to "
                "convergence"
            )
        theta = problem.loss.to_callers(intercept, coef)
    return Optimum(theta, coef, mean_square, _rounding(problem, *problem.loss.from_callers(theta)))
