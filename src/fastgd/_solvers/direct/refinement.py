"""The Cholesky and QR solvers: one factorisation, and then iterative refinement.

The unknowns are the standardised coefficients u, of shape (k, d) for k targets and d columns. A
target's *value* is its objective as a mean square, y_std² − 2·crossᵀu + uᵀA·u, where the Hessian A
has a unit diagonal and includes any ridge, and `cross` holds the weighted mean of each standardised
column times the centred y. A factorisation gives a matrix L with L·Lᵀ ≈ A⁻¹. Each step of
refinement measures the gradient g = A·u − cross in one pass over X, and takes Newton's step

    u ← u − L·Lᵀg.

Since g comes from X itself, the factor's error only slows the steps: each multiplies the error by
at most the *contraction*, a bound on ‖LᵀA·L − I‖₂. Where they end is limited by g's rounding alone,
so when that matters the pass is *compensated*, or done in double-double arithmetic.

Errors are measured in the largest entry of u. Tolerances are relative to a target's *size*, the
larger of its greatest standardised coefficient and y's standard deviation. The compiled fit for a
tall X repeats these bounds, so a change here is needed there too.

References: Björck (1987), "Stability analysis of the method of seminormal equations for linear
least squares problems", for refinement with a triangular factor alone; and Wedin (1973),
"Perturbation theory for pseudo-inverses", for the error without it.
"""

import enum
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd._limits import MAX_CANCELLATION, MAX_CONTRACTION, RESIDUAL_ERROR, SUMMING_ERROR
from fastgd._linalg import dots, norms, products_of_rows
from fastgd._model.problem import Point, Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.base import Solver, Task, relative_error
from fastgd._solvers.direct.cholesky_qr import QR_LIKE_ERROR
from fastgd._solvers.direct.factor import Factorisation, cholesky_factorisation, qr_factorisation
from fastgd._solvers.direct.inverse import InverseFactor
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.trace import Trace
from fastgd._types import EPS, Array

# A heuristic: from this many targets, a compensated pass costs several plain ones.
_MANY_TARGETS = 3
# A heuristic: so many plain passes are then tried first, though their bound on rounding is too big.
_PLAIN_TRIALS = 2
# A heuristic: they are tried only if that bound is within this many times the goal.
_MAX_OVERSTATEMENT = 100
# A heuristic: the error after such a trial is taken to be at most this many times its step.
_TRIAL_MARGIN = 4


@dataclass(frozen=True)
class Direct(Solver):
    """A solver that factors A, and refines the factor's optimum unless it is already enough."""

    goal: float | None = None  # a tighter relative error to aim for, in place of the task's tol

    @abstractmethod
    def factorise(self, problem: Problem) -> Factorisation | None:
        """Return a factorisation of the problem's A, or None if it would be too inaccurate."""

    def _run(self, task: Task) -> Result:
        problem, start = task.problem, task.start
        goal = self.goal or task.tol
        factor = self.factorise(problem)
        if factor is None:
            return task.fell_short(Status.ILL_CONDITIONED)
        # No step changes the part of a start that is in the null space, which spoils least norm.
        if start and not (task.least_norm and factor.dependence):
            return _refine(task, factor, goal, start.coef, start.value)

        u = factor.optimum
        coef = problem.coef_of(u)
        value = np.maximum(problem.y_std**2 - dots(u, problem.cross), 0)
        task.step_to(problem.loss.intercepts(coef).high, coef, value)
        error = factor.optimum_error * (norms(u) + problem.y_std)
        size = problem.size(u)
        # A value that has lost its digits in that subtraction must be measured on X.
        has_digits = value * MAX_CANCELLATION >= problem.y_std**2
        if ((error <= goal * size) & has_digits).all():
            return task.converged(_error_bound(problem, factor, u, error), factor.inverse.rank)
        return _refine(task, factor, goal, coef, value)


@dataclass(frozen=True)
class Cholesky(Direct):
    """The normal equations: C·Cᵀ = A from the Gram matrix, and u = C⁻ᵀC⁻¹·cross.

    This squares X's condition number, so it gives up unless each step of refinement is sure to
    multiply the error by at most `max_contraction`. On a well-conditioned X no step is needed, and
    the Gram matrix's one pass is enough.
    """

    name = "cholesky"
    route = Route.CHOLESKY
    max_contraction: float = MAX_CONTRACTION

    def factorise(self, problem: Problem) -> Factorisation | None:
        return cholesky_factorisation(problem, self.max_contraction)


class QR(Direct):
    """Householder QR of [X, y], by blocks of rows: [R | c], and u = R⁻¹c. It never squares X."""

    name = "qr"
    route = Route.QR

    def factorise(self, problem: Problem) -> Factorisation:
        return qr_factorisation(problem, problem.loss.data.n_threads)


def _error_bound(problem: Standardised, factor: Factorisation, u: Array, error: Array) -> float:
    """Return the relative bound for a result at u, given each target's error in the span of L.

    It adds the errors that no step can lessen, and so that play no part in deciding when to stop.
    """
    if problem.loss.fit_intercept:
        # The means are rounded, so the residuals' mean is not quite zero. Centring the gradient
        # multiplies that by the columns' means, and rounds the product to float64.
        mean_residual = RESIDUAL_ERROR * (norms(u) + problem.y_std)
        error = error + EPS * problem.max_rms * mean_residual * factor.inverse.amplification
    if factor.dependence:
        error = error + factor.dependence.least_norm_error(u, problem.log_units)
    return relative_error(error, problem.size(u))


# Iterative refinement


class _Pass(enum.Enum):
    """The arithmetic in which a gradient is measured."""

    PLAIN = enum.auto()  # float64, whose rounding is known to be small enough
    TRIAL = enum.auto()  # float64, in the hope that the bound on its rounding is pessimistic
    COMPENSATED = enum.auto()


class _Step(NamedTuple):
    """One step of refinement. Each array has a row, or an entry, for each target."""

    # Where the step ends:
    intercept: Array
    coef: Array
    u: Array
    value: Array
    error_bound: Array  # on the error that is left in any entry of u
    error: Array  # the same, or after a trial a smaller estimate
    # How long it is:
    distance: Array  # ‖Lᵀg‖, the root mean square change in the fitted values
    largest_change: Array  # in any entry of u


def _refine(task: Task, factor: Factorisation, goal: float, coef: Array, value: Array) -> Result:
    """Refine this coef, which has this value, until its relative error is within `goal`.

    It has also converged if no float64 coef is nearer to the optimum, or if the steps run out when
    the error is within the task's tol.
    """
    problem, inverse = task.problem, factor.inverse
    u = problem.u_of(coef)
    size = problem.size(u)
    is_done = np.zeros(len(value), bool)
    previous_distance = np.full(len(value), np.inf)
    trials_left = _PLAIN_TRIALS if len(value) >= _MANY_TARGETS else 0
    while True:
        rounding = _plain_rounding(problem, inverse, u, value)
        kind = _choose_pass(rounding, goal, size, may_try=trials_left > 0)
        point = task.measure(coef, compensated=kind is _Pass.COMPENSATED)
        step = _newton_step(problem, factor, point, kind)
        coef, u, value = step.coef, step.u, step.value
        size = problem.size(u)

        if task.trace.n_iter == task.trace.max_iter:
            # The step cannot be taken, but it shows how far the last one is from the optimum.
            error = step.largest_change + step.error
            if (error <= task.tol * size).all():
                return task.converged(_error_bound(problem, factor, u, error), inverse.rank)
            return task.fell_short(Status.OUT_OF_STEPS, inverse.rank)

        is_done |= step.error <= goal * size
        if kind is _Pass.COMPENSATED:
            # No float64 coef lies nearer to the optimum than its own rounding.
            own_rounding = EPS * (abs(u).sum(axis=1) + problem.y_std)
            is_done |= step.distance <= own_rounding + point.gradient_error * inverse.norm
        if not (is_done | (step.distance < previous_distance / 2)).all():
            return task.fell_short(Status.STALLED, inverse.rank)

        task.step_to(step.intercept, coef, value)
        if is_done.all():
            # A trial's estimate is good enough to show that the goal is met, but little more.
            error = np.minimum(step.error_bound, np.maximum(step.error, goal / 2 * size))
            return task.converged(_error_bound(problem, factor, u, error), inverse.rank)
        if kind is _Pass.TRIAL:  # Its step may be all rounding, so the next need not be shorter.
            trials_left -= 1
        else:
            previous_distance = step.distance


def _step_error(inverse: InverseFactor, summing: Array, in_residuals: Array | float) -> Array:
    """Return a bound on the error in any entry of a step, from the rounding in its gradient Xᵀr.

    The rounding in `summing` over the rows is magnified by L·Lᵀ. That `in_residuals`, which is in
    r itself, acts as an error in y does, so L magnifies it only once.
    """
    return np.asarray(summing * inverse.amplification + in_residuals * inverse.max_row_norm)


def _plain_rounding(problem: Problem, inverse: InverseFactor, u: Array, value: Array) -> Array:
    """Return a bound on the error that a pass in float64 would leave in a step from u."""
    value = value + EPS * problem.y_std**2  # It came from a subtraction, which may have lost this.
    return _step_error(inverse, *problem.plain_errors(u, value, problem.y_std))


def _choose_pass(rounding: Array, goal: float, size: Array, *, may_try: bool) -> _Pass:
    """Return the cheapest pass that may reach the goal, if a plain one has this `rounding`."""
    if (rounding <= goal / 2 * size).all():
        return _Pass.PLAIN
    # The bound allows for the worst order of the rows, and most data is far from that.
    if may_try and (rounding <= _MAX_OVERSTATEMENT * goal * size).all():
        return _Pass.TRIAL
    return _Pass.COMPENSATED


def _newton_step(problem: Problem, factor: Factorisation, point: Point, kind: _Pass) -> _Step:
    """Return the step −L·Lᵀg from a point whose gradient g was measured by this kind of pass."""
    inverse = factor.inverse
    whitened = inverse.whiten(point.gradient)  # Lᵀg
    move = -inverse.colour(whitened)
    distance = norms(whitened)
    largest_change = abs(move).max(axis=1, initial=0)
    intercept, coef = problem.moved(point, move)
    value = np.maximum(point.value - distance**2, 0)

    # What is left of the error comes from the gradient's rounding, and from the factor's.
    summing_error = point.gradient_error - point.residual_error
    from_gradient = _step_error(inverse, summing_error, point.residual_error)
    from_factor = inverse.max_row_norm * factor.contraction * distance
    error = error_bound = from_gradient + from_factor
    if kind is _Pass.TRIAL:
        # A step is the error plus the gradient's rounding, so a short one shows both to be small.
        error = np.minimum(from_gradient, _TRIAL_MARGIN * largest_change) + from_factor
    u = problem.u_of(coef)
    return _Step(intercept, coef, u, value, error_bound, error, distance, largest_change)


# Solving without refinement


def solve_from_r_factor(problem: Standardised, trace: Trace) -> Result:
    """Solve from zero in one step, for a stream, which keeps no rows to refine the answer on."""
    loss, n_threads = problem.loss, trace.settings.n_threads
    factor = qr_factorisation(problem, n_threads)
    u = factor.optimum
    coef = problem.coef_of(u)
    R, c = np.split(problem.r_factor(), [u.shape[1]], axis=1)
    residual = products_of_rows(u, R, n_threads) - c.T
    value = dots(residual, residual) + dots(problem.ridge * u, u)
    trace.add(trace.theta, loss.callers_total(loss.y_std**2 + loss.y_mean.high**2))
    trace.add(loss.to_callers(loss.intercepts(coef).high, coef), loss.callers_total(value))
    error = _unrefined_error(problem, factor, value)
    return trace.result(Status.CONVERGED, _error_bound(problem, factor, u, error))


def _unrefined_error(problem: Standardised, factor: Factorisation, value: Array) -> Array:
    """Return a bound on the error in any entry of the optimum of a stream's R factor.

    QR solves exactly a problem whose columns are off by some relative error. That adds two errors
    to the gradient Xᵀr: one as in summing, which is in proportion to ‖r‖ = √value, and one in r.
    So the condition number is squared only where there are residuals.
    """
    inverse = factor.inverse
    column_error = problem.loss.r_factor().relative_error
    # A well-conditioned batch of rows may have been factored by Cholesky, within this limit.
    cholesky_error = min(SUMMING_ERROR * inverse.norm, QR_LIKE_ERROR)
    in_residuals = (column_error + cholesky_error) * (norms(factor.optimum) + problem.y_std)
    return _step_error(inverse, column_error * np.sqrt(value), in_residuals)
