"""The direct solvers: a factorisation, and then iterative refinement.

With L·Lᵀ ≈ A⁻¹, each step is Newton's: u ← u − L·Lᵀ·g. The gradient g is measured on X itself, so
the factor's error only slows the steps, and the gradient's alone limits where they end.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fastgd._limits import MAX_CANCELLATION, MAX_CONTRACTION
from fastgd._linalg import dots, norms, products_of_rows
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.base import Solver, Task, relative_error
from fastgd._solvers.direct.factor import Factorisation, cholesky_factorisation, qr_factorisation
from fastgd._solvers.direct.inverse import InverseFactor
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.trace import Trace
from fastgd._types import EPS, Array

# Heuristics. The second is how far a bound on rounding is ever taken to overstate it.
_PLAIN_CHANCES, _MAX_SLACK = 2, 100


@dataclass(frozen=True)
class Direct(Solver):
    goal: float | None = None  # an error to refine to, beyond the task's tol

    @abstractmethod
    def factorise(self, problem: Problem) -> Factorisation | None: ...

    def _run(self, task: Task) -> Result:
        problem, goal, start = task.problem, self.goal or task.tol, task.start
        if (factor := self.factorise(problem)) is None:
            return task.fell_short(Status.ILL_CONDITIONED)
        if start and not (task.least_norm and factor.dependence):
            return _refine(task, factor, goal, start.coef, start.value)
        u, coef = factor.optimum, problem.coef_of(factor.optimum)
        value = np.maximum(problem.y_std**2 - dots(u, problem.cross), 0)
        task.step_to(problem.loss.intercepts(coef).high, coef, value)
        error, size = factor.optimum_error * (norms(u) + problem.y_std), problem.size(u)
        if ((error <= goal * size) & (value * MAX_CANCELLATION >= problem.y_std**2)).all():
            return task.converged(relative_error(error, size), factor.inverse.rank)
        return _refine(task, factor, goal, coef, value)


@dataclass(frozen=True)
class Cholesky(Direct):
    """The normal equations: RᵀR = A from the Gram matrix, and u = R⁻¹R⁻ᵀ·cross.

    This squares X's condition, so it gives up unless each step shrinks the error by the factor
    `max_contraction`. Where rounding cannot matter, the Gram matrix's one pass is enough.
    """

    name = "cholesky"
    route = Route.CHOLESKY
    max_contraction: float = MAX_CONTRACTION

    def factorise(self, problem: Problem) -> Factorisation | None:
        return cholesky_factorisation(problem, self.max_contraction)


class QR(Direct):
    """Householder QR of [X, y], by blocks of rows: [R | c], and u = R⁻¹·c. It never squares X."""

    name = "qr"
    route = Route.QR

    def factorise(self, problem: Problem) -> Factorisation:
        return qr_factorisation(problem, problem.loss.data.n_threads)


def solve_from_r_factor(problem: Standardised, trace: Trace) -> Result:
    """Solve from zero in one step, where no rows are left to refine the answer on."""
    factor = qr_factorisation(problem, trace.settings.n_threads)
    loss, u = problem.loss, factor.optimum
    R, c = np.split(problem.r_factor(), [u.shape[1]], axis=1)
    residual = products_of_rows(u, R, trace.settings.n_threads) - c.T
    value, coef = dots(residual, residual) + dots(problem.ridge * u, u), problem.coef_of(u)
    trace.add(trace.theta, loss.callers_total(loss.y_std**2 + loss.y_mean.high**2))
    trace.add(loss.to_callers(loss.intercepts(coef).high, coef), loss.callers_total(value))
    # Without refinement, QR's error grows with the condition number, and with its square where
    # there are residuals.
    return trace.result(Status.CONVERGED, factor.contraction * max(factor.inverse.norm, 1))


def _step_error(inverse: InverseFactor, summing: Array, in_residuals: Array | float) -> Array:
    """In any entry of a step, from these two kinds of rounding in the gradient."""
    return np.asarray(summing * inverse.amplification + in_residuals * inverse.max_row_norm)


def _refine(task: Task, factor: Factorisation, goal: float, coef: Array, value: Array) -> Result:
    """Step until the error is within `goal`; or, if the steps run out first, within tol.

    A compensated pass over many targets costs several plain ones, and the bound that calls for it
    allows for the worst order of the rows. A step is the error plus the gradient's rounding, so
    one that is well within the goal shows both to be. Two plain passes are given that chance.
    """
    problem, inverse, u = task.problem, factor.inverse, task.problem.u_of(coef)
    done, previous = np.zeros(len(value), bool), np.full(1, np.inf)
    size, chances = problem.size(u), _PLAIN_CHANCES * (len(value) > 2)
    while not done.all():
        value = value + EPS * problem.y_std**2  # what subtraction may have lost of it
        bound = _step_error(inverse, *problem.plain_errors(u, value, problem.y_std))
        is_plain = bool((bound <= goal / 2 * size).all())
        is_chance = not is_plain and chances > 0 and (bound <= _MAX_SLACK * goal * size).all()
        point = task.measure(coef, compensated=not (is_plain or is_chance))
        whitened = inverse.whiten(point.gradient)
        distance, move = norms(whitened), -inverse.colour(whitened)
        intercept, coef = problem.moved(point, move)
        u, value = problem.u_of(coef), np.maximum(point.value - distance**2, 0)
        size, length = problem.size(u), abs(move).max(axis=1, initial=0)
        # After the step, what is left comes from the gradient's error and from the factor's.
        error = _step_error(
            inverse, point.gradient_error - point.residual_error, point.residual_error
        )
        if is_chance:
            error, chances = np.minimum(error, 4 * length), chances - 1
        error += inverse.max_row_norm * factor.contraction * distance
        if task.trace.n_iter == task.trace.max_iter:
            if (length + error <= task.tol * size).all():
                return task.converged(relative_error(length + error, size), inverse.rank)
            return task.fell_short(Status.OUT_OF_STEPS, inverse.rank)
        done |= error <= goal * size
        if point.compensated:  # No float64 coef lies nearer to the optimum than its own rounding.
            rounding = EPS * (abs(u).sum(axis=1) + problem.y_std)
            done |= distance <= rounding + point.gradient_error * inverse.norm
        if not (done | (distance < previous / 2)).all():
            return task.fell_short(Status.STALLED, inverse.rank)
        task.step_to(intercept, coef, value)
        previous = previous if is_chance else distance
    return task.converged(relative_error(error, size), inverse.rank)
