"""The default solver: the cheapest preconditioner that reaches the optimum, and can prove it."""

import math

from fastgd._solvers import border, iterative, refinement
from fastgd._solvers.conjugate import Status
from fastgd._solvers.cost import Costs
from fastgd._solvers.problem import Point, Problem
from fastgd._trace import Trace
from fastgd._types import EPS


def _without_factor(
    problem: Problem, costs: Costs, start: Point | None, tol: float, trace: Trace, nearest: bool
) -> bool:
    """Try what costs less than an accurate factor."""
    can_split = costs.can_split and not nearest
    if can_split and border.descend(problem, border.heavy_columns(problem), tol, trace):
        return True
    status = iterative.descend(problem, costs, start, tol, trace, nearest)
    if status is Status.CONVERGED:
        return True
    if can_split and status is not Status.TOO_SLOW:
        for columns in border.odd_columns(problem):
            if border.descend(problem, columns, tol, trace):
                return True
    # Leaving directions out takes a factor. With all of them kept it is still the optimum.
    return status is Status.DOUBTFUL and min(costs.gram, costs.qr) == math.inf


def descend(
    problem: Problem, costs: Costs, tol: float, trace: Trace, nearest: bool = False
) -> bool:
    """Descend from trace.theta, and say whether the optimum was reached.

    Where there are many optima it is the one of least norm, or with `nearest`, one near the start.
    """
    intercept, coef = problem.from_callers(trace.theta)
    origin = problem.origin()
    point = origin
    if coef.any():
        point = problem.evaluate(problem.coef_of(problem.u_of(coef)), exact=False)
    gap = intercept - problem.offsets(coef).high
    trace.add(trace.theta, problem.callers_loss(point.loss + gap**2))
    useful = point is not origin and (nearest or (point.loss <= origin.loss).all())
    start = point if useful else None

    tol = max(tol, 4 * EPS)
    converged = not len(problem.live)
    if not converged and not costs.starts_with_factor(tol):
        converged = _without_factor(problem, costs, start, tol, trace, nearest)
    if converged or min(costs.gram, costs.qr) == math.inf:
        if trace.n_iter == 0:  # Already there. The one step puts the intercept right.
            point = start or origin
            theta = problem.to_callers(point.intercept.high, point.coef)
            trace.add(theta, problem.callers_loss(point.loss))
        return converged

    return refinement.descend(problem, costs, start, tol, trace, nearest)
