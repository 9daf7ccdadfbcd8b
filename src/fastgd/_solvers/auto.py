"""The default solver: the cheapest preconditioner that reaches the optimum, and can prove it."""

import math

import numpy as np

from fastgd._solvers import conjugate
from fastgd._solvers.conjugate import Absent
from fastgd._solvers.cost import LEAST_NORM_SIZE, Costs
from fastgd._solvers.factor import strong_factor
from fastgd._solvers.problem import Point, Problem
from fastgd._solvers.refinement import Refinement
from fastgd._solvers.rough import rough_preconditioner
from fastgd._trace import Trace
from fastgd._types import EPS

# The last digit of a small coefficient, or of the intercept, lies far below the largest one's.
_LAST_DIGIT = 1e-24


def _without_factor(
    problem: Problem, costs: Costs, start: Point | None, tol: float, trace: Trace, nearest: bool
) -> bool:
    """Try the preconditioners that cost less than an accurate factor."""
    n, d = problem.max_rank, len(problem.live)
    strong = min(costs.gram + 2, costs.qr)
    point, weights = start or problem.origin(), np.ones(d)
    any_optimum = nearest or min(problem.moments.n_rows, problem.n_columns) > LEAST_NORM_SIZE
    absent = Absent.IGNORE if any_optimum else Absent.GIVE_UP
    if not any_optimum and not problem.ridge.any() and (n < d or strong == math.inf):
        # From zero, descent in the caller's own units stays in X's row space: least norm.
        weights = np.exp(2 * (problem.log_units - problem.log_units.max()))
        point, absent = problem.origin(), Absent.STAY_OUT
    rival = min(costs.rough_gram, strong)
    if conjugate.descend(problem, conjugate.Diagonal(weights), point, tol, trace, rival, absent):
        return True
    rough = rough_preconditioner(problem) if costs.rough_gram < strong and n >= d else None
    if rough is None:
        return False
    return conjugate.descend(problem, rough, point, tol, trace, strong, absent)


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
    gap = intercept - problem.offsets(coef)[0]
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
            theta = problem.to_callers(point.intercept[0], point.coef)
            trace.add(theta, problem.callers_loss(point.loss))
        return converged

    max_contraction, goal = (1e-8, _LAST_DIGIT) if costs.is_small else (1e-2, tol)
    for try_gram in (costs.gram < math.inf, False):
        factor = strong_factor(problem, max_contraction, try_gram)
        keeps_start = nearest or factor.dependence is None
        if Refinement(problem, factor, goal, trace).run(start if keeps_start else None, tol):
            return True
        if not factor.is_from_gram:
            break
    return False
