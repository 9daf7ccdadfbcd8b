"""Coordinate descent on a working set of columns, finished by Newton's method and checked on X."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd._kernels.fastgd_driver import largest
from fastgd._limits import MAX_CANCELLATION, STRAY
from fastgd._linalg import norms
from fastgd._solvers import working_set
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.quadratic import Affords, Expansion, Optima, Quadratic
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Halt
from fastgd._types import Array

_MAX_CONTRACTION = 0.5  # by a pessimistic bound; each step must also be seen to halve the next
_SHORT = 1e-6  # a heuristic: a step whose rounding is far beneath that of the data


class _Step(NamedTuple):
    """To the working set's optimum. Each has an entry for each target."""

    optima: Optima
    size: Array  # that errors are relative to
    length: Array  # in the same measure
    stretch: Array  # of the fitted values
    error: Array  # that is left


class _Descent:
    """The iterate, and the working set's quadratic."""

    model: Quadratic

    def __init__(self, task: Task, affords: Affords) -> None:
        self.task, self.problem, self.affords = task, task.problem, affords
        self.terms = self.problem.own_terms
        start = working_set.feasible_start(task)
        self.point, self.is_measured = start or self.problem.origin(), start is not None
        self.u, self.columns = self.problem.u_of(self.point.coef), np.arange(0)

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.problem.varying)

    def work_on(self, columns: Array, *, by_root: bool = False) -> None:
        has_ridge = bool(self.problem.penalty.l2)
        part = working_set.on_columns(self.problem, columns)
        by_root |= Quadratic.needs_root(len(columns), part.loss.max_rank, has_ridge)
        if not self.affords(part, by_root):
            raise Halt(Status.TOO_LARGE)
        self.columns, self.model = columns, Quadratic(part, has_ridge=has_ridge, by_root=by_root)

    def take_root(self, otherwise: Status) -> None:
        """Or, if it has already, stop."""
        if self.model.is_root:
            raise Halt(otherwise)
        self.work_on(self.columns, by_root=True)

    def admit_outsiders(self, margin: float) -> bool:
        """Renew the working set if a column outside it is within this of its condition."""
        if self.is_whole:
            return False
        excess = working_set.violations(self.point.gradient, self.terms.l1, self.terms.positive)[0]
        noise = working_set.ROUNDING_MARGIN * float(self.point.gradient_error[0])
        is_wanted = (excess >= -margin - noise) | (self.u[0] != 0)
        is_wanted[self.columns] = False
        if len(self.columns) and not is_wanted.any():
            return False
        wanted, by_root = is_wanted.nonzero()[0], len(self.columns) > 0 and self.model.is_root
        if len(self.columns) and excess[wanted].max() <= noise:  # They may be ties.
            self.work_on(np.union1d(self.columns, wanted), by_root=by_root)
        else:
            columns = working_set.renewed(
                self.problem, self.u[0], excess, is_wanted, len(self.columns)
            )
            self.work_on(columns, by_root=by_root)
        return True

    def _optima(self, *, least_norm: bool) -> Optima:
        columns, point = self.columns, self.point
        u, terms = self.u[:, columns], self.terms.on(columns)
        if self.is_measured:
            value = np.maximum(point.value - 2 * terms.value(u), 0)
            # A plain pass's rounding in the residuals acts as a change to y, and breaks no tie.
            error = point.gradient_error - point.residual_error * (not point.compensated)
            error += self.problem.loss.data.column_error * np.sqrt(value)
            start = Expansion(u, point.gradient[:, columns] - terms.l2 * u, value, error)
        else:
            start = self.model.expansion(u)
        optima = self.model.minimise(start, terms, least_norm=least_norm)
        return Optima(*(part[:, 0] for part in optima))

    def step(self, *, least_norm: bool = False) -> _Step:
        """By the root, if the Gram matrix will not do."""
        found, model, point = self._optima(least_norm=least_norm), self.model, self.point
        contraction = model.error * np.sqrt(np.count_nonzero(found.u, axis=1)) * found.inverse_norm
        if not (contraction <= (np.inf if model.is_root else _MAX_CONTRACTION)).all():
            self.take_root(Status.NOT_LEAST_NORM if least_norm else Status.STALLED)
            return self.step(least_norm=least_norm)
        move = found.u - self.u[:, self.columns]
        stretch, error = model.stretch(move), found.inverse_norm * found.noise
        if self.is_measured:
            # A compensated gradient's error is like the data's own, and is spared.
            error = contraction * (stretch if model.is_root else norms(move))
            error += (not point.compensated) * found.inverse_norm * point.gradient_error
        size, length = model.problem.size(found.u), largest(move, model.problem.std)
        return _Step(found, size, length, stretch, error)

    def take(self, step: _Step, stray: Array) -> None:
        """Any coefficient within `stray` of zero is made zero."""
        self.u, found = np.zeros_like(self.u), step.optima
        self.u[:, self.columns] = np.where(abs(found.u) > stray[:, None], found.u, 0)
        coef, value = self.problem.coef_of(self.u), found.value + 2 * self.terms.value(self.u)
        self.task.step_to(self.problem.loss.intercepts(coef).high, coef, value)

    def measure(self, step: _Step, *, is_final: bool) -> None:
        """Compensated arithmetic is kept for a working set that has proved to be enough."""
        found, problem = step.optima, self.problem
        error = np.add(*problem.plain_errors(self.u, found.value, problem.y_std))
        is_rough = (found.inverse_norm * error > self.task.tol / 4 * step.size) | (found.n_ties > 0)
        compensated = is_final and bool(is_rough.any())
        self.point = self.task.measure(problem.coef_of(self.u), compensated=compensated)
        self.is_measured = True


@dataclass(frozen=True)
class CoordinateDescent(Solver):
    """Minimises the working set's `Quadratic`; then one pass over X checks every column.

    That pass's gradient also starts the next step, so the matrix's rounding only slows the steps.
    The working set is all the columns if it is `whole`, as it must be for several targets.
    """

    name = "cd"
    affords: Affords
    whole: bool = False

    def _run(self, task: Task) -> Status:
        descent, problem, tol = _Descent(task, self.affords), task.problem, task.tol
        if self.whole:
            descent.work_on(np.arange(len(problem.varying)))
        previous, must_untie = np.inf, task.least_norm
        while True:
            is_checked = not descent.admit_outsiders(0) and descent.is_measured
            is_exact, step = is_checked and descent.point.compensated, descent.step()
            is_done = (step.error <= tol / 2 * step.size).all() and (is_checked or descent.is_whole)
            if not descent.is_measured:
                is_done &= (step.optima.value * MAX_CANCELLATION >= problem.y_std**2).all()
            # No outsider's gradient has moved further than the fitted values have.
            if is_done and descent.admit_outsiders(step.stretch.max()):
                continue
            must_untie |= task.least_norm and not is_checked
            if is_done and must_untie and step.optima.n_ties.any():
                # A rough gradient, or a long step, could show ties that are not there.
                is_done = is_exact and (step.length <= _SHORT * step.size).all()
                if is_done:
                    step, must_untie, previous = descent.step(least_norm=True), False, np.inf
                    is_done = (step.error <= tol / 2 * step.size).all()
            if task.trace.n_iter == task.trace.max_iter:
                is_close = is_done and (step.length <= tol / 2 * step.size).all()
                return Status.CONVERGED if is_close else Status.OUT_OF_STEPS
            descent.take(step, np.maximum(step.error * is_done, min(STRAY, tol / 8) * step.size))
            if is_done:
                return Status.CONVERGED

            progress = (step.length / (step.size + 1e-300)).max() if is_exact else np.inf
            if previous / 2 < progress < np.inf:
                is_rounding = step.length <= step.optima.inverse_norm * step.optima.noise
                descent.take_root(Status.CONVERGED if is_rounding.all() else Status.STALLED)
                progress = np.inf
            previous = progress
            descent.measure(step, is_final=is_checked or descent.is_whole)
