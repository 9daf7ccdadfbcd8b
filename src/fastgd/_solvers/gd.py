"""The textbook solver."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, eigsh

from fastgd._data.summaries import Moments
from fastgd._kernels.fastgd_driver import textbook_steps
from fastgd._linalg import blas_threads
from fastgd._model import raw
from fastgd._model.problem import Problem
from fastgd._solution import DivergenceError
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Halt, Trace
from fastgd._types import EPS, Array

_DIVERGED, _LARGEST = 1e4, np.finfo(float).max  # limits on J: times its first value, and outright
_STEP_ROUNDING = 256 * EPS  # a heuristic: the least error that steps can be sure to reach
_BURST_BYTES = 2e8  # read between two returns to Python, where Ctrl-C is noticed
_BURST_VALUES = 2**18  # of θ, kept between them


def _largest_eigenvalue(problem: Problem, moments: Moments) -> float:
    """Of J's Hessian: from the Gram matrix if there is one, and else by Lanczos's method."""
    loss, l2 = problem.loss, problem.penalty.in_callers_units(problem.loss).l2
    d, first = loss.n_columns, 0 if loss.fit_intercept else 1
    if moments.gram is not None:
        mean = np.append(1, moments.mean.high[:d])
        hessian = np.outer(moments.weight * mean, mean)
        hessian[1:, 1:] += moments.gram
        hessian.flat[d + 2 :: d + 2] += l2
        with blas_threads(d**3, 1):
            return float(lapack.dsyevd(hessian[first:, first:], compute_v=False, lower=True)[0][-1])

    def multiply(vector: Array) -> Array:
        theta = np.append(np.zeros(first), vector)[None]
        return raw.hessian_product(loss.callers_data, l2, theta)[0, first:]

    start = np.random.default_rng(0).standard_normal(d + 1 - first)
    operator = LinearOperator((len(start),) * 2, multiply, dtype=np.float64)
    with blas_threads(len(start) ** 2, 1):
        return float(eigsh(operator, 1, v0=start, which="LA", tol=1e-9)[0][0])


def _stable_limit(problem: Problem, moments: Moments, rate: float | None, by_gram: bool) -> float:
    """2 / λmax; or, where the trace alone shows that `rate` is stable, 2 / trace."""
    d, squares = problem.loss.n_columns, moments.squares + moments.weight * moments.mean.high**2
    trace = squares[:d].sum() + moments.weight * problem.loss.fit_intercept
    trace += problem.penalty.in_callers_units(problem.loss).l2.sum()
    if not math.isfinite(trace + squares.sum()):
        raise ValueError(
            "the squares of X or y overflow float64, so the textbook update cannot be taken; "
            "change their units, or use solver='auto'"
        )
    if trace < 1e-300 or (rate is not None and rate * trace < 1.99):  # The first: J is flat.
        return float(2 / max(trace, 1e-300))
    if by_gram and moments.gram is None:
        moments = problem.loss.callers_data.moments(gram=True)
    return 2 / _largest_eigenvalue(problem, moments)


class _StoppingRule:
    """Finds the first iterate within tol of an optimum.

    The gradient in standardised columns is free, but understates the error when they are
    correlated. So it only says when to measure the error, against the reference's optimum.
    """

    def __init__(self, task: Task, reference: Callable[..., Result]) -> None:
        self.problem, self.trace, self.reference = task.problem, task.trace, reference
        self.tol = self.trigger = max(task.tol, _STEP_ROUNDING)

    def _size(self, coef: Array) -> Array:
        """A constant y is judged by its value."""
        constant = np.where(self.problem.y_std, 1e-300, abs(self.problem.loss.y_mean.high) + 1e-300)
        return np.asarray(np.maximum(self.problem.size(self.problem.u_of(coef)), constant))

    def _error(self, theta: Array) -> float:
        problem, loss = self.problem, self.problem.loss
        best = self.reference(problem, self.trace.aside(theta, max_iter=10_000), self.tol / 10)
        if best.status is not Status.CONVERGED:
            return math.inf
        intercept, coef = loss.from_callers(theta)
        miss = abs(problem.u_of(coef - loss.from_callers(best.theta)[1]) * problem.std)
        miss = np.maximum(miss.max(axis=1, initial=0), abs(intercept - loss.intercepts(coef).high))
        return float((miss / self._size(coef)).max())

    def first_converged(self, thetas: Array, gradients: Array) -> int | None:
        problem, loss, (x, y, weight) = self.problem, self.problem.loss, self.problem.loss.exponents
        gradients = np.ldexp(gradients, -np.pad(x, (1, 0)) - y[:, None] - weight)
        centred = (gradients[..., 1:] - gradients[..., :1] * loss.x_mean.high)[..., problem.varying]
        # A column that varies only by its rounding may be left out, and so keep a slope.
        counts = problem.column_errors().stored < problem.std
        slope = abs(centred / problem.scale * counts).max(axis=-1, initial=0)
        slope = np.maximum(slope, abs(gradients[..., 0])) / loss.moments.weight
        estimates = (slope / self._size(np.ldexp(thetas[..., 1:], x - y[:, None]))).max(axis=-1)
        while (suspects := np.flatnonzero(estimates < self.trigger)).size:
            if (error := self._error(thetas[suspects[0]])) <= self.tol:
                return int(suspects[0])
            # The slowest direction comes to dominate both, so their ratio settles.
            self.trigger = 0.9 * estimates[suspects[0]] * self.tol / error
        return None


def _take_steps(task: Task, rate: float, rule: _StoppingRule | None, limit: float) -> Status:
    """In bursts, until the rule is met, the steps run out, or J passes the limit."""
    loss, trace, theta = task.problem.loss, task.trace, task.trace.theta
    data, max_iter = loss.callers_data, trace.max_iter
    source = data.compiled_table() or functools.partial(raw.loss_and_gradient, data)
    terms = task.problem.penalty.in_callers_units(loss)
    settings = {"rate": rate, "limit": limit, "fit_intercept": loss.fit_intercept}
    longest = max(int(min(_BURST_BYTES / (data.costs.n_bytes + 1), _BURST_VALUES / theta.size)), 1)
    burst = 32 if rule else max_iter + 1
    while trace.n_iter < max_iter:
        count = 1 if trace.callback is not None else min(burst, longest, max_iter - trace.n_iter)
        path, gradients = np.empty((2, count + 1, *theta.shape))
        path[0], losses = theta, np.empty(count)
        count = textbook_steps(source, terms, path, gradients, losses, **settings)
        theta, burst, last = path[count], 2 * burst, losses[count - 1]
        count -= not math.isfinite(last)
        if trace.n_iter + count < 0:
            raise ValueError("J overflows float64 at coef_init; start nearer to zero")
        skip = int(trace.n_iter < 0)  # At least one step is taken.
        found = rule.first_converged(path[skip:count], gradients[skip:count]) if rule else None
        count = count if found is None else skip + found + 1
        if count:
            trace.extend(path[:count], losses[:count])
        if found is not None or not last <= limit:
            return Status.OUT_OF_STEPS if found is None else Status.CONVERGED
    return Status.OUT_OF_STEPS


@dataclass(frozen=True)
class GradientDescent(Solver):
    """θ ← θ − learning_rate · ∇J(θ), to the letter, on the columns as given.

    With an L1 term or `positive`, ∇J leaves those out, and each step ends with their proximal step:
    coef ← sign(coef) · max(|coef| − learning_rate · l1, 0), and then max(coef, 0).

    It converges at any rate under 2 / λmax of J's Hessian. None stands for 1 / λmax.
    """

    name = "gd"
    learning_rate: float | None
    reference: Callable[[Problem, Trace, float], Result]  # finds an optimum near a trace's start
    by_gram: bool = False  # λmax, where the trace is not enough

    def _run(self, task: Task) -> Status:
        loss, trace, moments = task.problem.loss, task.trace, task.problem.loss.moments
        if loss.data is not loss.callers_data:
            moments = loss.callers_data.moments(gram=moments.gram is not None)
        limit = _stable_limit(task.problem, moments, self.learning_rate, self.by_gram)
        trace.learning_rate = rate = self.learning_rate or limit / 2
        if rate < limit * (1 - 1e-12):  # A rate within rounding of the limit never settles either.
            rule = _StoppingRule(task, self.reference) if task.tol else None
            return _take_steps(task, rate, rule, _LARGEST)

        trace.keeps_path = True
        first = raw.loss_and_gradient(loss.callers_data, trace.theta)[0]
        first += task.problem.penalty.in_callers_units(loss).value(trace.theta[:, 1:]).sum()
        with contextlib.suppress(Halt):
            _take_steps(task, rate, None, min(_DIVERGED * first, _LARGEST))
        message = (
            f"learning_rate={rate:.6g} diverges: on this data it must be below "
            f"2 / λmax = {limit:.6g}. Try half of that, {limit / 2:.3g}, or leave it at 'auto'."
        )
        if rate / moments.weight < limit:
            message += (
                " J is a sum, so a rate that was chosen for a mean loss must be divided by the "
                "number of rows, or by their total weight."
            )
        raise DivergenceError(message, limit, trace.solution())
