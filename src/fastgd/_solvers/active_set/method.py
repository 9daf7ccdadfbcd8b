"""The active-set method on a working set's matrix, refined and checked against X itself.

Each round has three parts:

1. A `Quadratic` of the working set gives the *step* to that set's optimum, with no pass over X.
2. One pass measures the gradient at the end of the step, in every column.
3. Columns that break their KKT condition join the working set.

The next step starts from that measured gradient, as in iterative refinement. So the rounding in the
matrix only slows the steps, and does not limit the answer. A short step shows that the point which
it starts from is near the optimum, and that point is the answer if it passes the `OptimalityTest`.

The solver begins with the Gram matrix and plain passes. Where rounding calls for it, it changes to
an R factor, and to passes in compensated arithmetic. It never changes back.

u holds the standardised coefficients, of shape (k, d) for k targets and d columns. A is the Hessian
in u, with any ridge. A *value* is twice the objective per unit of weight. A *breakpoint* is a
bound, or zero under an L1 term. A coefficient is *pinned* if it is at one, and *free* otherwise. An
*outsider* is a column that is not in the working set. A *tie* is a pinned or dependent column that
is within rounding of breaking its KKT condition.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd._kernels.fastgd_driver import largest
from fastgd._limits import MAX_CANCELLATION
from fastgd._linalg import norms
from fastgd._solvers.active_set.feasible import feasible_coef, feasible_start, stray_distance
from fastgd._solvers.active_set.optimality import OptimalityTest
from fastgd._solvers.active_set.quadratic import (
    Expansion,
    Optima,
    Quadratic,
    is_affordable,
    needs_r_factor,
)
from fastgd._solvers.active_set.working_set import ROUNDING_MARGIN, WorkingSet
from fastgd._solvers.base import Solver, Task, relative_error
from fastgd._solvers.result import Halt, Result, Status
from fastgd._solvers.routes import Route
from fastgd._types import EPS, Array

# The Gram matrix is used while a pessimistic bound says that a step leaves at most this share of
# the error. A compensated step has *stalled* if it is at least this share of the one before.
_MAX_CONTRACTION = 0.5
# A heuristic: the solver gives up after more stalls than this with an R factor.
_MAX_STALLS = 4


@dataclass(frozen=True)
class ActiveSetMethod(Solver):
    """The active-set method, whose compiled inner loop includes cycles of coordinate descent."""

    name = "cd"
    matrix_budget: float = np.inf  # the most that a working set's matrix may cost, in passes
    whole: bool = False  # The working set is all the columns, as it must be for several targets.
    first_size: int | None = None  # of the working set, if it is not to be the usual one
    by_r_factor: bool = False  # Begin with an R factor, without trying the Gram matrix.

    @property
    def route(self) -> Route:
        return Route.WHOLE_ACTIVE_SET if self.whole else Route.WORKING_SETS

    def _run(self, task: Task) -> Result:
        assert self.whole or len(task.problem.y_std) == 1, "a working set serves one target"
        return _Iteration(task, self).run()


class _Step(NamedTuple):
    """A step to the working set's optimum. Each field has a row, or an entry, for each target."""

    optima: Optima  # in the working set's columns
    end: Array  # u in all the columns, with each entry within rounding of a breakpoint put on it
    size: Array  # the scale of the coefficients, which `tol` is relative to
    length: Array  # the largest change in a coefficient
    fitted_change: Array  # the root mean square change in the fitted values
    error: Array  # a bound on the error in `optima.u`


class _Iteration:
    """One run of the solver: the iterate u, its working set, and that set's matrix."""

    quadratic: Quadratic

    def __init__(self, task: Task, settings: ActiveSetMethod) -> None:
        self.task = task
        self.problem = task.problem
        self.terms = self.problem.own_terms
        self.matrix_budget = settings.matrix_budget
        self.by_r_factor = settings.by_r_factor

        start = feasible_start(task)
        self.point = start or self.problem.origin()  # the last point whose gradient is known
        self.is_measured = start is not None  # whether that gradient comes from a pass of its own
        self.u = self.problem.u_of(self.point.coef)
        self.has_stepped = False

        self.working_set = WorkingSet(self.problem, settings.first_size)
        if settings.whole:
            self.working_set.add_all()
            self._build_quadratic()

    def run(self) -> Result:
        """Step until the iterate is shown to be optimal, or until rounding stops all progress."""
        task = self.task
        last_length, n_stalls = np.inf, 0
        while True:
            # The iterate is *checked* if a pass over X has found no column to admit.
            is_renewed = self._admit_violators()
            is_checked = self.is_measured and not is_renewed
            is_compensated = is_checked and self.point.compensated

            step = self._find_step()
            length = (step.length / (step.size + 1e-300)).max()
            has_stalled = is_compensated and length >= _MAX_CONTRACTION * last_length
            is_near = is_checked and self._is_near(step, has_stalled=has_stalled)
            if is_near:
                test = OptimalityTest(self.problem, self.u, self.point.gradient, self.point.value)
                doubtful = self._doubtful_outsiders(step, test)
                if len(doubtful) and is_compensated:
                    self.working_set.add(doubtful)
                    self._build_quadratic()
                    continue
                if not len(doubtful) and self._is_optimal(step, test):
                    if not self.has_stepped:  # The start was right, but for its intercept.
                        self._record(self.point.value)
                    return task.converged(self._error_bound(step))

            self.u = step.end
            self._record(step.optima.value + 2 * self.terms.value(self.u))
            if self._is_optimal_by_gram(step):
                snap = largest(step.end - step.optima.u, self.problem.std)
                return task.converged(relative_error(step.error + snap, step.size))

            last_length = length if is_compensated else np.inf
            if has_stalled and not self.by_r_factor:
                self._change_to_r_factor()
                last_length = np.inf
            elif has_stalled:
                n_stalls += 1
                if n_stalls > _MAX_STALLS:
                    return task.fell_short(Status.STALLED)

            compensated = (
                is_compensated or is_near or self._needs_compensation(step, is_checked=is_checked)
            )
            self.point = task.measure(feasible_coef(self.problem, self.u), compensated=compensated)
            self.is_measured = True

    def _record(self, value: Array) -> None:
        """Record the iterate as a step of the fit."""
        coef = feasible_coef(self.problem, self.u)
        self.has_stepped = True
        self.task.step_to(self.problem.loss.intercepts(coef).high, coef, value)

    # The working set and its matrix.

    def _build_quadratic(self) -> None:
        """Form the working set's matrix, or give up if it would cost too much."""
        part = self.working_set.part
        self.by_r_factor |= needs_r_factor(part)
        if not is_affordable(part, self.matrix_budget, by_r_factor=self.by_r_factor):
            raise Halt(Status.TOO_LARGE)
        self.quadratic = Quadratic(part, by_r_factor=self.by_r_factor)
        self.part_terms = self.terms.on(self.working_set.columns)

    def _change_to_r_factor(self) -> None:
        self.by_r_factor = True
        self._build_quadratic()

    def _admit_violators(self) -> bool:
        """Renew the working set if an outsider clearly breaks its KKT condition, and say if so.

        What only a compensated pass can see is left to `_doubtful_outsiders`. They join the set and
        none leaves it, so such faint violators cannot take turns for ever.
        """
        if self.working_set.is_whole or self.point.compensated:
            return False
        violations = self.terms.violations(self.point.gradient)[0]
        rounding = self.point.gradient_error + EPS * norms(self.u)
        if not self.working_set.admit_violators(self.u[0], violations, ROUNDING_MARGIN * rounding):
            return False
        self._build_quadratic()
        return True

    def _doubtful_outsiders(self, step: _Step, test: OptimalityTest) -> Array:
        """Return the columns outside the working set that might be violators after the step.

        By the Cauchy-Schwarz inequality, no column's gradient moves more than the fitted values do.
        """
        if self.working_set.is_whole or test.is_exact_fit.all():
            return np.arange(0)
        violations = self.terms.violations(self.point.gradient)[0]
        at_most = violations + step.fitted_change + self._summing_error()
        return np.flatnonzero(self.working_set.outside(at_most > test.negligible_slope))

    # Steps.

    def _summing_error(self) -> Array:
        """Return the rounding in the gradient, less a plain pass's rounding of the residuals.

        That part acts as a small change to y, for which the gradient is exact.
        """
        point = self.point
        if point.compensated:
            return point.gradient_error
        return np.asarray(point.gradient_error - point.residual_error)

    def _minimise_in_working_set(self) -> Optima:
        """Return the working set's optimum, found from the measured gradient if there is one."""
        columns, terms, point = self.working_set.columns, self.part_terms, self.point
        u = self.u[:, columns]
        if self.is_measured:
            # An expansion is of the loss alone, so the penalty is taken out of the measurements.
            value = np.maximum(point.value - 2 * terms.value(u), 0)
            gradient = point.gradient[:, columns] - terms.l2 * u
            error = self._summing_error() + self.problem.loss.data.column_error * np.sqrt(value)
            start = Expansion(u, gradient, value, error)
        else:
            start = self.quadratic.expansion(u)
        at_each_strength = self.quadratic.minimise(start, terms)
        return Optima(*(field[:, 0] for field in at_each_strength))

    def _find_step(self) -> _Step:
        """Return the step to the working set's optimum, by an R factor if the Gram matrix fails."""
        found = self._minimise_in_working_set()
        quadratic, terms, part = self.quadratic, self.part_terms, self.working_set.part
        # The share of a step that may be error is ‖A⁻¹‖ times the norm of the matrix's rounding.
        n_free = np.count_nonzero(terms.is_free(found.u), axis=1)
        contraction = quadratic.error * np.sqrt(n_free) * found.inverse_norm
        if self.by_r_factor:
            if np.isnan(contraction).any():
                raise Halt(Status.STALLED)
        elif not (contraction <= _MAX_CONTRACTION).all():
            self._change_to_r_factor()
            return self._find_step()

        move = found.u - self.u[:, self.working_set.columns]
        fitted_change = quadratic.fitted_change(move)
        if not self.is_measured:
            error = found.inverse_norm * found.noise
        else:
            error = contraction * (fitted_change if self.by_r_factor else norms(move))
            # No pass could lessen a compensated gradient's error, so it does not count against tol.
            if not self.point.compensated:
                error += found.inverse_norm * self.point.gradient_error
        size = part.size(found.u)
        end = self.working_set.widened(terms.snapped(found.u, stray_distance(size, self.task.tol)))
        return _Step(found, end, size, largest(move, part.std), fitted_change, error)

    def _needs_compensation(self, step: _Step, *, is_checked: bool) -> bool:
        """Say whether a plain pass at the end of the step would be too rough to show tol.

        Compensated arithmetic is dear, and is kept for a working set that has proved to be enough.
        """
        if not (is_checked or self.working_set.is_whole):
            return False
        found, problem, tol = step.optima, self.problem, self.task.tol
        if is_checked and (step.length <= tol * step.size).all():
            return True  # The step was short, so only rounding can have failed it.
        gradient_error = np.add(*problem.plain_errors(self.u, found.value, problem.y_std))
        return bool((found.inverse_norm * gradient_error > tol / 4 * step.size).any())

    # Tests of convergence.

    def _error_bound(self, step: _Step) -> float:
        """Return the relative error of the iterate from which this step starts.

        It includes a compensated gradient's error, so it may be over tol if A is nearly singular.
        """
        error = step.length + step.error
        if self.point.compensated:
            error += step.optima.inverse_norm * self.point.gradient_error
        return relative_error(error, step.size)

    def _is_optimal_by_gram(self, step: _Step) -> bool:
        """Say whether the whole Gram matrix proves the first step's end, so no pass is needed."""
        found, problem = step.optima, self.problem
        if self.is_measured or self.by_r_factor or not self.working_set.is_whole:
            return False
        has_digits = found.value * MAX_CANCELLATION >= problem.y_std**2
        is_accurate = step.error <= self.task.tol / 2 * step.size
        if found.n_ties.any() or not (has_digits & is_accurate).all():
            return False
        loss = self.quadratic.expansion(self.u)
        gradient = loss.gradient + self.terms.l2 * self.u
        value = loss.value + 2 * self.terms.value(self.u)
        return OptimalityTest(problem, self.u, gradient, value).passes_by_kkt(loss.gradient_error)

    def _is_near(self, step: _Step, *, has_stalled: bool) -> bool:
        """Say whether the step shows the iterate to be within tol of the working set's optimum.

        Where the free columns are nearly dependent, steps stall at a length that rounding sets.
        The fitted values must be within tol even then. And a step that would pin a free
        coefficient must be taken, however short, so that the answer's zeros are exact.
        """
        found, allowed = step.optima, self.task.tol * step.size
        is_settled = step.length + step.error <= allowed
        if has_stalled and self.by_r_factor:
            is_settled |= step.length <= found.inverse_norm * found.noise
        is_settled &= step.fitted_change <= np.maximum(allowed, EPS * abs(self.u).sum(axis=1))
        if not is_settled.all():
            return False
        columns, terms = self.working_set.columns, self.part_terms
        becomes_pinned = terms.is_free(self.u[:, columns]) & ~terms.is_free(step.end[:, columns])
        return not becomes_pinned.any()

    def _is_optimal(self, step: _Step, test: OptimalityTest) -> bool:
        """Say whether the iterate passes the test. No outsider may be in doubt."""
        found = step.optima
        # A tie may hide a real slope in the rounding of a plain pass.
        is_rough = (found.n_ties > 0) & (found.noise > test.negligible_slope) & ~test.is_exact_fit
        if is_rough.any() and not self.point.compensated:
            return False
        return test.passes(self.working_set.widened(found.u), found.slope + found.noise)
