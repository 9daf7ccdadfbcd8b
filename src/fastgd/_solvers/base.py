"""What every solver is given, and how it is run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

from fastgd._model.problem import Point, Problem
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Halt, Trace
from fastgd._types import EPS, Array

LEAST_TOL = 4 * EPS


class Task(NamedTuple):
    problem: Problem
    trace: Trace
    tol: float
    start: Point | None = None  # if there is a better one than zero
    # Which of many optima is wanted: that of least norm, or else one near the start. With an L1
    # term or `positive`, the first stands for any optimum at all.
    least_norm: bool = True

    @classmethod
    def begin(cls, problem: Problem, trace: Trace, tol: float, *, least_norm: bool = True) -> Self:
        """Measure trace.theta, and record it as the start."""
        loss, (intercept, coef) = problem.loss, problem.loss.from_callers(trace.theta)
        point = problem.evaluate(problem.coef_of(problem.u_of(coef))) if coef.any() else None
        gap = intercept - (loss.intercepts(coef) if point else loss.y_mean).high
        at_zero = problem.y_std**2
        trace.add(trace.theta, loss.callers_total((point.value if point else at_zero) + gap**2))
        useful = point and (not least_norm or (point.value <= at_zero).all())
        return cls(problem, trace, max(tol, LEAST_TOL), point if useful else None, least_norm)

    def resumed(self) -> Self:
        """From where the last solver stopped."""
        coef = self.problem.loss.from_callers(self.trace.theta)[1]
        if not (self.trace.n_iter and coef.any()):
            return self
        return self._replace(start=self.problem.evaluate(coef))

    def step_to(self, intercept: Array, coef: Array, value: Array) -> None:
        loss = self.problem.loss
        self.trace.add(loss.to_callers(intercept, coef), loss.callers_total(value))

    def step_lazily(self, where: Callable[[], tuple[Array, Array]], value: Array) -> None:
        """`where` gives the intercept and coef, if anyone asks for them before the next step."""
        loss = self.problem.loss
        self.trace.add_lazily(lambda: loss.to_callers(*where()), loss.callers_total(value))

    def measure(self, coef: Array, *, compensated: bool) -> Point:
        problem = self.problem
        point = problem.evaluate(coef, compensated=compensated)
        self.trace.correct_loss(problem.loss.callers_total(point.value))
        return point


class Solver(ABC):
    name: ClassVar[str]  # as `solver_` gives it

    @abstractmethod
    def _run(self, task: Task) -> Status:
        """Record each step in the task's trace, which may halt the run."""

    def solve(self, task: Task) -> Result:
        task.trace.hand_to(self.name)
        try:
            status = self._run(task)
        except Halt as halt:
            status = halt.args[0]
        return task.trace.result(status)
