"""The least-squares optimum, refined until its own error could not show in a test."""

import math
from typing import NamedTuple

from fastgd._linalg import norms
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import EPS, Array

_REFINEMENTS = 3  # Each gains the digits that the factor has.


class Optimum(NamedTuple):
    theta: Array  # in the caller's units
    coef: Array  # in the loss's, with any step that was too small to matter to θ
    value: float  # the mean squared residual
    rounding: float  # in a fitted value


def _rounding(problem: Problem, intercept: Array, coef: Array) -> float:
    """The 4 is a heuristic."""
    terms = abs(problem.u_of(coef)[0]) @ problem.rms + abs(intercept[0])
    return float(4 * EPS * terms)


def refined(
    problem: Problem, factor: Factorisation, theta: Array, df_resid: int, least_size: float
) -> Optimum:
    """Raises unless θ is the optimum, as nearly as a fit comes to it."""
    intercept, coef = problem.loss.from_callers(theta)
    rounding = _rounding(problem, intercept, coef)
    for turn in range(_REFINEMENTS):
        point = problem.evaluate(coef, compensated=True)
        whitened = factor.inverse.whiten(point.gradient)
        distance, move = norms(whitened)[0], -factor.inverse.colour(whitened)
        gap = max(abs(intercept - point.intercept.high - point.intercept.low)[0] - rounding, 0)
        value = float(max(point.value[0] - distance**2, 0))
        size = max(problem.size(problem.u_of(coef))[0], least_size)
        intercept, coef = problem.moved(point, move)
        # θ will do if it is within a hundredth of a standard error, or as near as a fit to the
        # default tol comes.
        if math.hypot(distance, gap) <= math.sqrt(value / df_resid) / 100:
            break
        if not (turn or max(abs(move).max(initial=0), gap) <= 2e-6 * size):
            raise ValueError(
                "the model is not the least-squares optimum of this data, so its statistics would "
                "mislead. Pass the X, y and sample_weight that it was fitted on, and fit to "
                "convergence"
            )
        theta = problem.loss.to_callers(intercept, coef)
    return Optimum(theta, coef, value, _rounding(problem, *problem.loss.from_callers(theta)))
