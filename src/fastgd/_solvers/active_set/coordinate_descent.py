"""Coordinate descent on a working set of columns, finished by Newton's method and checked on X.

The iterate u holds the standardised coefficients. The working set's objective is a `Quadratic`,
held either as the Gram matrix XᵀX or as a *root* R with RᵀR = XᵀX, which keeps twice the digits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd._kernels.fastgd_driver import largest
from fastgd._limits import MAX_CANCELLATION
from fastgd._linalg import norms
from fastgd._solvers.active_set import working_set
from fastgd._solvers.active_set.optimality import OptimalityTest
from fastgd._solvers.active_set.quadratic import Expansion, Optima, Quadratic, is_affordable
from fastgd._solvers.base import Solver, Task, relative_error
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.trace import Halt
from fastgd._types import EPS, Array

_MAX_CONTRACTION = 0.5  # by a pessimistic bound; each step must also be seen to halve the next
_MAX_STALLS = 4  # a heuristic: steps that fail to do so, before the solver gives up


class _Step(NamedTuple):
    """A step to the working set's optimum. Each field has a row, or an entry, for each target."""

    optima: Optima
    end: Array  # u in all the columns, with any coefficient that is only rounding made zero
    size: Array  # the scale of the coefficients, which `tol` is relative to
    length: Array  # the largest change in a coefficient
    stretch: Array  # the root mean square change in the fitted values
    error: Array  # a bound on the coefficients' error at the end


class _Descent:
    """The iterate, and the working set's quadratic."""

    model: Quadratic

    def __init__(self, task: Task, matrix_budget: float) -> None:
        self.task, self.problem, self.matrix_budget = task, task.problem, matrix_budget
        self.terms = self.problem.own_terms
        start = working_set.feasible_start(task)
        self.point, self.is_measured = start or self.problem.origin(), start is not None
        self.u, self.columns = self.problem.u_of(self.point.coef), np.arange(0)
        self.is_recorded = False  # whether the trace ends at this iterate

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.problem.varying)

    def work_on(self, columns: Array, *, by_root: bool = False) -> None:
        """Make these columns the working set. A solver that has taken a root keeps to roots."""
        has_ridge = bool(self.problem.penalty.l2)
        part = working_set.on_columns(self.problem, columns)
        by_root |= Quadratic.needs_root(len(columns), part.loss.max_rank, has_ridge)
        by_root |= len(self.columns) > 0 and self.model.is_root
        if not is_affordable(part, by_root, self.matrix_budget):
            raise Halt(Status.TOO_LARGE)
        self.columns, self.model = columns, Quadratic(part, has_ridge=has_ridge, by_root=by_root)

    def _violations(self) -> Array:
        return np.asarray(self.terms.violations(self.point.gradient)[0])

    def admit_violators(self) -> bool:
        """Renew the working set, if a column outside it clearly breaks its KKT condition.

        What only a compensated pass can see is left to `doubtful_outsiders`. They join the set and
        none leaves it, so such faint violators cannot take turns for ever.
        """
        if self.is_whole or self.point.compensated:
            return False
        excess, rounding = self._violations(), self.point.gradient_error + EPS * norms(self.u)
        is_wanted = (excess > working_set.ROUNDING_MARGIN * rounding) | (self.u[0] != 0)
        is_wanted[self.columns] = False
        if len(self.columns) and not is_wanted.any():
            return False
        last_size = len(self.columns)
        self.work_on(working_set.renewed(self.problem, self.u[0], excess, is_wanted, last_size))
        return True

    def doubtful_outsiders(self, step: _Step, test: OptimalityTest) -> Array:
        """Return the columns outside the working set that might break their condition after the
        step. No column's gradient moves further than the fitted values do."""
        if self.is_whole or test.is_exact_fit.all():
            return np.arange(0)
        at_most = self._violations() + step.stretch + self._summing_error()
        at_most[self.columns] = 0
        return np.flatnonzero(at_most > test.negligible_slope)

    def _summing_error(self) -> Array:
        """A plain pass's rounding in the residuals acts as a change to y, so it is left out."""
        point = self.point
        return np.asarray(point.gradient_error - point.residual_error * (not point.compensated))

    def _optima(self) -> Optima:
        columns, point = self.columns, self.point
        u, terms = self.u[:, columns], self.terms.on(columns)
        if self.is_measured:
            value = np.maximum(point.value - 2 * terms.value(u), 0)
            error = self._summing_error() + self.problem.loss.data.column_error * np.sqrt(value)
            start = Expansion(u, point.gradient[:, columns] - terms.l2 * u, value, error)
        else:
            start = self.model.expansion(u)
        return Optima(*(part[:, 0] for part in self.model.minimise(start, terms)))

    def step(self) -> _Step:
        """Find the working set's optimum, by its root if the Gram matrix will not do."""
        found, model, point = self._optima(), self.model, self.point
        contraction = model.error * np.sqrt(np.count_nonzero(found.u, axis=1)) * found.inverse_norm
        if not (contraction <= (np.inf if model.is_root else _MAX_CONTRACTION)).all():
            if model.is_root:
                raise Halt(Status.STALLED)
            self.work_on(self.columns, by_root=True)
            return self.step()
        move = found.u - self.u[:, self.columns]
        stretch, error = model.stretch(move), found.inverse_norm * found.noise
        if self.is_measured:
            # A compensated gradient's error is like the data's own, and is spared.
            error = contraction * (stretch if model.is_root else norms(move))
            error += (not point.compensated) * found.inverse_norm * point.gradient_error
        size, length = model.problem.size(found.u), largest(move, model.problem.std)
        end = np.zeros_like(self.u)
        end[:, self.columns] = working_set.without_strays(found.u, size, self.task.tol)
        return _Step(found, end, size, length, stretch, error)

    def record(self, value: Array) -> None:
        coef, self.is_recorded = self.problem.coef_of(self.u), True
        self.task.step_to(self.problem.loss.intercepts(coef).high, coef, value)

    def take(self, step: _Step) -> None:
        self.u = step.end
        self.record(step.optima.value + 2 * self.terms.value(self.u))

    def measure(self, *, compensated: bool) -> None:
        self.point = self.task.measure(self.problem.coef_of(self.u), compensated=compensated)
        self.is_measured = True

    def needs_compensation(self, step: _Step, *, is_checked: bool) -> bool:
        """Say whether a plain pass at the end of the step would be too rough to show tol.

        Compensated arithmetic is dear, and is kept for a working set that has proved to be enough.
        """
        if not (is_checked or self.is_whole):
            return False
        found, problem = step.optima, self.problem
        if is_checked and (step.length <= self.task.tol * step.size).all():
            return True  # The step was short, so only rounding can have failed it.
        error = np.add(*problem.plain_errors(self.u, found.value, problem.y_std))
        return bool((found.inverse_norm * error > self.task.tol / 4 * step.size).any())

    def is_optimal_by_gram(self, step: _Step) -> bool:
        """Test the end of a first step by the Gram matrix of all the columns, if that can tell."""
        found, problem = step.optima, self.problem
        if self.is_measured or self.model.is_root or not self.is_whole or found.n_ties.any():
            return False
        has_digits = found.value * MAX_CANCELLATION >= problem.y_std**2
        if not (has_digits & (step.error <= self.task.tol / 2 * step.size)).all():
            return False
        u, gradient, value, error, _ = self.model.expansion(self.u)
        gradient, value = gradient + self.terms.l2 * u, value + 2 * self.terms.value(u)
        return OptimalityTest(problem, u, gradient, value).passes_by_kkt(error)

    def is_near(self, step: _Step, *, has_stalled: bool) -> bool:
        """Say whether the step shows the iterate to be within tol of the working set's optimum.

        Where the columns in use are nearly dependent, steps stall at a length that rounding sets.
        The fitted values must be within tol even then.
        """
        found, allowed = step.optima, self.task.tol * step.size
        is_settled = step.length + step.error <= allowed
        if has_stalled and self.model.is_root:
            is_settled |= step.length <= found.inverse_norm * found.noise
        is_settled &= step.stretch <= np.maximum(allowed, EPS * abs(self.u).sum(axis=1))
        drops_no_column = step.end[self.u != 0].all()
        return bool(is_settled.all() and drops_no_column)

    def is_optimal(self, step: _Step, test: OptimalityTest) -> bool:
        """Test the iterate by the end of its step, where no outsider has a slope that counts."""
        found, end = step.optima, np.zeros_like(self.u)
        end[:, self.columns] = found.u
        # A tie may hide a real slope in the rounding of a plain pass.
        is_rough = (found.n_ties > 0) & (found.noise > test.negligible_slope) & ~test.is_exact_fit
        if is_rough.any() and not self.point.compensated:
            return False
        return test.passes(end, found.slope + found.noise)


@dataclass(frozen=True)
class CoordinateDescent(Solver):
    """Minimises the working set's `Quadratic`; then one pass over X checks every column.

    That pass's gradient also starts the next step, so the matrix's rounding only slows the steps.
    Once a step is short, and shows that the point it starts from passes the `OptimalityTest`, that
    point is the answer. The working set is all the columns if it is `whole`, as it must be for
    several targets.
    """

    name = "cd"
    matrix_budget: float = np.inf  # the most that a working set's matrix may cost, in passes
    whole: bool = False

    @property
    def route(self) -> Route:
        return Route.WHOLE_ACTIVE_SET if self.whole else Route.WORKING_SETS

    def _run(self, task: Task) -> Result:
        descent, problem = _Descent(task, self.matrix_budget), task.problem
        if self.whole:
            descent.work_on(np.arange(len(problem.varying)))
        last_length, n_stalls = np.inf, 0
        while True:
            # The iterate is checked if a pass over X has found no column to admit.
            is_checked = not descent.admit_violators() and descent.is_measured
            step, point = descent.step(), descent.point
            length = (step.length / (step.size + 1e-300)).max()
            is_compensated = is_checked and point.compensated
            has_stalled = is_compensated and length >= last_length / 2
            is_near = is_checked and descent.is_near(step, has_stalled=has_stalled)
            if is_near:
                test = OptimalityTest(problem, descent.u, point.gradient, point.value)
                doubtful = descent.doubtful_outsiders(step, test)
                if len(doubtful) and is_compensated:
                    descent.work_on(np.union1d(descent.columns, doubtful))
                    continue
                if not len(doubtful) and descent.is_optimal(step, test):
                    if not descent.is_recorded:  # The start was right, but for its intercept.
                        descent.record(point.value)
                    return task.converged(relative_error(step.length + step.error, step.size))

            descent.take(step)
            if descent.is_optimal_by_gram(step):
                return task.converged(relative_error(step.error, step.size))
            last_length = length if is_compensated else np.inf
            if has_stalled and not descent.model.is_root:
                descent.work_on(descent.columns, by_root=True)
                last_length = np.inf
            elif (n_stalls := n_stalls + has_stalled) > _MAX_STALLS:
                return task.fell_short(Status.STALLED)
            needs_digits = is_near or descent.needs_compensation(step, is_checked=is_checked)
            descent.measure(compensated=is_compensated or needs_digits)
