"""The direct solvers: a factorisation, and then iterative refinement.

With L·Lᵀ ≈ A⁻¹, each step is Newton's: u ← u − L·Lᵀ·g. The gradient g is measured on X itself, so
the factor's error only slows the steps, and the gradient's alone limits where they end.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fastgd._linalg import dots, norms
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.base import MAX_CANCELLATION, Solver, Task
from fastgd._solvers.factor import Factorisation, cholesky_factorisation, qr_factorisation
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Trace
from fastgd._types import EPS, Array


@dataclass(frozen=True)
class Direct(Solver):
    goal: float | None = None  # an error to refine to, beyond the task's tol

    @abstractmethod
    def factorise(self, problem: Problem) -> Factorisation | None: ...

    def _run(self, task: Task) -> Status:
        problem, goal, start = task.problem, self.goal or task.tol, task.start
        if (factor := self.factorise(problem)) is None:
            return Status.ILL_CONDITIONED
        if start and not (task.least_norm and factor.dependence):
            return _refine(task, factor, goal, start.coef, start.value)
        u, coef = factor.optimum, problem.coef_of(factor.optimum)
        value = np.maximum(problem.y_std**2 - dots(u, problem.cross), 0)
        task.step_to(problem.loss.intercepts(coef).high, coef, value)
        is_close = factor.optimum_error * (norms(u) + problem.y_std) <= goal * problem.size(u)
        if (is_close & (value * MAX_CANCELLATION >= problem.y_std**2)).all():
            return Status.CONVERGED
        return _refine(task, factor, goal, coef, value)


@dataclass(frozen=True)
class Cholesky(Direct):
    """The normal equations: RᵀR = A from the Gram matrix, and u = R⁻¹R⁻ᵀ·cross.

    This squares X's condition, so it gives up unless each step shrinks the error by the factor
    `max_contraction`. Where rounding cannot matter, the Gram matrix's one pass is enough.
    """

    name = "cholesky"
    max_contraction: float = 1e-2

    def factorise(self, problem: Problem) -> Factorisation | None:
        return cholesky_factorisation(problem, self.max_contraction)


class QR(Direct):
    """Householder QR of [X, y], by blocks of rows: [R | c], and u = R⁻¹·c. It never squares X."""

    name = "qr"

    def factorise(self, problem: Problem) -> Factorisation:
        return qr_factorisation(problem, problem.loss.data.n_threads)

    @classmethod
    def solve_factored(cls, problem: Standardised, trace: Trace) -> Result:
        """From zero in one step, where no rows are left to refine it on."""
        loss, u = problem.loss, qr_factorisation(problem, trace.settings.n_threads).optimum
        residual = problem.r_factor() @ np.vstack([u.T, -np.eye(len(u))])
        value, coef = (residual**2).sum(axis=0) + dots(problem.ridge * u, u), problem.coef_of(u)
        trace.add(trace.theta, loss.callers_total(loss.y_std**2 + loss.y_mean.high**2))
        trace.add(loss.to_callers(loss.intercepts(coef).high, coef), loss.callers_total(value))
        return Result(trace.theta, Status.CONVERGED, cls.name)


def _refine(task: Task, factor: Factorisation, goal: float, coef: Array, value: Array) -> Status:
    """Step until the error is within `goal`; or, if the steps run out first, within tol."""
    problem, inverse = task.problem, factor.inverse
    done, previous = np.zeros(len(value), bool), np.full(1, np.inf)
    size = problem.size(problem.u_of(coef))
    while not done.all():
        value = value + EPS * problem.y_std**2  # what subtraction may have lost of it
        point = task.measure(coef, value, goal / 2 * size / inverse.amplification)  # half the goal
        whitened = inverse.whiten(point.gradient)
        distance, move = norms(whitened), -inverse.colour(whitened)
        intercept, coef = problem.moved(point, move)
        u, value = problem.u_of(coef), np.maximum(point.value - distance**2, 0)
        size = problem.size(u)
        # After the step, what is left comes from the factor's error and from the gradient's.
        error = inverse.max_row_norm * factor.contraction * distance
        error += point.gradient_error * inverse.amplification
        if task.trace.n_iter == task.trace.max_iter:
            is_close = abs(move).max(axis=1, initial=0) + error <= task.tol * size
            return Status.CONVERGED if is_close.all() else Status.OUT_OF_STEPS
        # No float64 coef lies nearer to the optimum than its own rounding.
        rounding = EPS * (abs(u).sum(axis=1) + problem.y_std) + point.gradient_error * inverse.norm
        done |= (error <= goal * size) | (point.compensated & (distance <= rounding))
        if not (done | (distance < previous / 2)).all():
            return Status.STALLED
        task.step_to(intercept, coef, value)
        previous = distance
    return Status.CONVERGED
