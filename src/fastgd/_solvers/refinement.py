"""The last steps of the default solver, once it has an accurate factor."""

import math

import numpy as np

from fastgd._solvers.conjugate import MAX_LOSS_CANCELLATION
from fastgd._solvers.cost import Costs
from fastgd._solvers.factor import Factor, strong_factor
from fastgd._solvers.problem import Point, Problem, norms
from fastgd._trace import OutOfSteps, Trace
from fastgd._types import EPS, Array

# The last digit of a small coefficient, or of the intercept, lies far below the largest one's.
_LAST_DIGIT = 1e-24


class Refinement:
    """Newton steps, until the error is within `goal`.

    The factor's own error only slows these steps; the gradient's alone limits where they end.
    """

    def __init__(self, problem: Problem, factor: Factor, goal: float, trace: Trace) -> None:
        self.problem, self.factor, self.goal, self.trace = problem, factor, goal, trace

    def _measure(self, coef: Array, loss: Array) -> Point:
        """The point at coef, by a plain pass if that is accurate enough."""
        problem, u = self.problem, self.problem.u_of(coef)
        floor = problem.plain_noise(u, loss + EPS * problem.y_spread**2) * self.factor.amplification
        return problem.evaluate(coef, exact=bool((floor > self.goal * problem.size(u) / 2).any()))

    def _step_to(self, intercept: Array, coef: Array, loss: Array) -> None:
        self.trace.add(self.problem.to_callers(intercept, coef), self.problem.callers_loss(loss))

    def _measure_last_step(self, coef: Array, loss: Array) -> Point:
        point = self._measure(coef, loss)
        self.trace.correct_loss(self.problem.callers_loss(point.loss))
        return point

    def _jump(self) -> Point | None:
        """Go straight to the factor's own optimum. None if that is known to be close enough."""
        problem, factor, u = self.problem, self.factor, self.factor.optimum
        coef, first_loss = problem.coef_of(u), problem.y_spread**2
        loss = np.maximum(first_loss - np.einsum("ij,ij->i", u, problem.cross), 0)
        self._step_to(problem.offsets(coef).high, coef, loss)
        if factor.is_from_gram and not factor.dependence:
            # A·u − cross is the gradient too. Where its rounding cannot matter, one pass is enough.
            error = factor.contraction / np.sqrt(len(problem.live)) * (norms(u) + problem.y_spread)
            digits_left = loss * MAX_LOSS_CANCELLATION >= first_loss
            if ((error <= self.goal * problem.size(u)) & digits_left).all():
                return None
        return self._measure_last_step(coef, loss)

    def run(self, start: Point | None, tol: float) -> bool:
        """Whether it reached the goal; or, if the steps ran out first, whether it reached tol."""
        problem, factor = self.problem, self.factor
        point = self._jump() if start is None else self._measure(start.coef, start.loss)
        done, previous = np.zeros(len(problem.y_spread), bool), np.full(1, np.inf)
        while point is not None:
            whitened = factor.whiten(point.gradient)
            distance, move = norms(whitened), -factor.colour(whitened)
            intercept, coef = problem.moved(point, move)
            u, loss = problem.u_of(coef), np.maximum(point.loss - distance**2, 0)
            size = problem.size(u)
            left = factor.reach * factor.contraction * distance + point.noise * factor.amplification
            if self.trace.n_iter == self.trace.settings.max_iter:
                if (abs(move).max(axis=1) + left <= tol * size).all():
                    return True
                raise OutOfSteps
            # No float64 coef lies nearer to the optimum than its own rounding.
            rounding = EPS * (abs(u).sum(axis=1) + problem.y_spread) + point.noise * factor.norm
            done |= (left <= self.goal * size) | (point.exact & (distance <= rounding))
            if not (done | (distance < previous / 2)).all():
                return False
            self._step_to(intercept, coef, loss)
            point, previous = None if done.all() else self._measure_last_step(coef, loss), distance
        return True


def descend(
    problem: Problem, costs: Costs, start: Point | None, tol: float, trace: Trace, nearest: bool
) -> bool:
    """By Cholesky's factor, or by QR's if that falls short. Says whether it converged."""
    max_contraction, goal = (1e-8, _LAST_DIGIT) if costs.is_small else (1e-2, tol)
    for try_gram in (costs.gram < math.inf, False):
        factor = strong_factor(problem, max_contraction, try_gram)
        keeps_start = nearest or factor.dependence is None
        if Refinement(problem, factor, goal, trace).run(start if keeps_start else None, tol):
            return True
        if not factor.is_from_gram:
            break
    return False
