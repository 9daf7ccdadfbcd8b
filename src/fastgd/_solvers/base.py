"""What every solver is given, a `Task`, and the interface that every solver has.

A solver works in the loss's units, which differ from the caller's by powers of two. There `coef`
has shape (k, d), for k targets and d columns, and a *value* is the objective of one target as a
mean square, 2·J / Σ w. The task converts each step to the caller's units as it records it.

J is the objective, and w holds the rows' weights. `problem.loss` is the data with its summaries,
while the "loss" of a trace or a result is J. A `Point` is a coef whose value and gradient have been
measured by a pass over X. u is coef in standardised columns, without those that do not vary.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fastgd._model.problem import Point, Problem
from fastgd._solvers.result import Halt, Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.trace import Trace
from fastgd._types import EPS, Array

LEAST_TOL = 4 * EPS  # No float64 answer can be shown to be nearer to the optimum than this.


class Task(NamedTuple):
    """A problem to solve to within `tol`, and the trace in which to record the steps."""

    problem: Problem
    trace: Trace
    tol: float
    start: Point | None = None  # if there is a better one than zero
    # Which of many optima is wanted: that of least norm, or else one near the start. With an L1
    # term or `positive` no norm is promised, and True stands for any optimum at all.
    least_norm: bool = True

    @classmethod
    def begin(cls, problem: Problem, trace: Trace, tol: float, *, least_norm: bool = True) -> Self:
        """Make a task that starts at the trace's θ, and record that θ as step 0."""
        loss = problem.loss
        intercept, coef = loss.from_callers(trace.theta)
        value_at_zero = problem.y_std**2
        start, value, best_intercept = None, value_at_zero, loss.y_mean
        if coef.any():
            # Going through u zeroes the coefficients of the columns that do not vary.
            start = problem.evaluate(problem.coef_of(problem.u_of(coef)))
            value, best_intercept = start.value, loss.intercepts(coef)
        # A value assumes the best intercept for its coef. Any other adds the square of the gap.
        trace.add(trace.theta, loss.callers_total(value + (intercept - best_intercept.high) ** 2))
        if least_norm and start and not (value <= value_at_zero).all():
            start = None
        return cls(problem, trace, max(tol, LEAST_TOL), start, least_norm)

    def resumed(self) -> Self:
        """Return the same task, starting from the last step that any solver has taken."""
        coef = self.problem.loss.from_callers(self.trace.theta)[1]
        if not (self.trace.n_iter and coef.any()):
            return self
        return self._replace(start=self.problem.evaluate(coef))

    def step_to(self, intercept: Array, coef: Array, value: Array) -> None:
        """Record a step. This raises `Halt` if the steps have run out or the callback says stop."""
        loss = self.problem.loss
        self.trace.add(loss.to_callers(intercept, coef), loss.callers_total(value))

    def step_lazily(self, where: Callable[[], tuple[Array, Array]], value: Array) -> None:
        """Record a step whose intercept and coef `where` computes, but only if they are needed."""
        loss = self.problem.loss
        self.trace.add_lazily(lambda: loss.to_callers(*where()), loss.callers_total(value))

    def measure(self, coef: Array, *, compensated: bool) -> Point:
        """Evaluate the last step in one pass over X, and correct the loss that was predicted."""
        point = self.problem.evaluate(coef, compensated=compensated)
        self.trace.correct_loss(self.problem.loss.callers_total(point.value))
        return point

    def converged(self, error_bound: float, rank: int | None = None) -> Result:
        """Return the last step as the answer. The solver has shown this bound on its error."""
        return self.trace.result(Status.CONVERGED, error_bound, rank)

    def fell_short(self, status: Status, rank: int | None = None) -> Result:
        """Return the last step, with the reason why it is not known to be the answer."""
        return self.trace.result(status, math.inf, rank)


def relative_error(errors: Array, sizes: Array) -> float:
    """Return the largest of the targets' errors, each over the size that `tol` is relative to.

    A target of size zero is a constant, which its intercept fits exactly. No bound is less than
    float64's own rounding.
    """
    ratios = np.divide(errors, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    return float(ratios.max(initial=LEAST_TOL))


class Solver(ABC):
    """One method, with its settings. It is immutable, and knows nothing of any other solver."""

    name: ClassVar[str]  # its family, as `solver_` gives it

    @property
    @abstractmethod
    def route(self) -> Route:
        """The entry of the table of methods that this solver implements."""

    @abstractmethod
    def _run(self, task: Task) -> Result:
        """Record each step in the task, and end with `task.converged` or `task.fell_short`.

        Raising `Halt` with a status is another way to fall short.
        """

    def solve(self, task: Task) -> Result:
        """Run the method until it converges or gives up."""
        task.trace.hand_to(self.name)
        try:
            return self._run(task)
        except Halt as halt:
            return task.fell_short(halt.status)
