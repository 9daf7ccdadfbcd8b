"""θ ← θ − learning_rate · ∇J(θ), to the letter, on the columns as given."""

import contextlib
import functools
import math

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, eigsh

from fastgd._data import Data
from fastgd._data.summaries import Moments
from fastgd._inputs.settings import Settings
from fastgd._kernels.fastgd_driver import textbook_steps
from fastgd._linalg import blas_threads
from fastgd._solution import DivergenceError
from fastgd._solvers import auto
from fastgd._solvers.cost import Costs
from fastgd._solvers.problem import Problem
from fastgd._trace import OutOfSteps, Stopped, Trace
from fastgd._types import EPS, Array, DoubleDouble

_DIVERGED = 1e4  # times the first loss
_LANCZOS_PASSES = 60
_BURST_BYTES = 2e8  # read between two returns to Python, where Ctrl-C is noticed
_BURST_VALUES = 2**18  # of θ, kept between them


def _largest_eigenvalue(data: Data, moments: Moments, settings: Settings) -> float:
    """Of J's Hessian, [1, X]ᵀ W [1, X] plus the penalty."""
    d, first = data.n_columns, 0 if settings.fit_intercept else 1
    if moments.gram is not None:
        mean = np.append(1, moments.mean.high[:d])
        hessian = np.outer(moments.weight * mean, mean)
        hessian[1:, 1:] += moments.gram
        hessian.flat[d + 2 :: d + 2] += settings.alpha
        with blas_threads(d**3, 1):
            return float(lapack.dsyevd(hessian[first:, first:], compute_v=False, lower=True)[0][-1])

    def multiply(vector: Array) -> Array:
        theta = np.append(np.zeros(first), vector)
        sums = data.normal_product(theta[None, 1:], DoubleDouble.of(theta[:1]))
        return np.append(sums.residuals, sums.gradient + settings.alpha * theta[1:])[first:]

    size = d + 1 - first
    start = np.random.default_rng(0).standard_normal(size)
    hessian_operator = LinearOperator((size, size), multiply, dtype=np.float64)
    with blas_threads(size**2, 1):
        return float(eigsh(hessian_operator, 1, v0=start, which="LA", tol=1e-9)[0][0])


def _stable_limit(data: Data, moments: Moments, settings: Settings, rate: float | None) -> float:
    """2 / λmax; or, where the trace alone shows that `rate` is stable, 2 / trace."""
    d = data.n_columns
    squares = moments.squares + moments.weight * moments.mean.high**2
    trace = squares[:d].sum() + moments.weight * settings.fit_intercept + d * settings.alpha
    if not math.isfinite(trace + squares.sum()):
        data.magnitudes()
        raise ValueError(
            "the squares of X or y overflow float64, so the textbook update cannot be taken; "
            "change their units, or use solver='auto'"
        )
    if not moments.n_rows:
        raise ValueError("sample_weight is zero for every row, so there is nothing to fit")
    if trace < 1e-300:  # J is flat, as far as float64 can tell.
        return 2e300
    if rate is not None and rate * trace < 1.99:
        return float(2 / trace)
    return 2 / _largest_eigenvalue(data, moments, settings)


class _Judge:
    """Finds the first iterate within tol of an optimum.

    The gradient in standardised columns is free, but understates the error when they are
    correlated. So it only says when to measure the error, by the default solver's means.
    """

    def __init__(self, problem: Problem, costs: Costs, trace: Trace, tol: float) -> None:
        self.problem, self.costs, self.trace = problem, costs, trace
        self.tol = self.trigger = max(tol, 256 * EPS)  # Steps round at about this level.

    def _error(self, theta: Array) -> float:
        problem, trace = self.problem, self.trace.aside(theta, max_iter=10_000)
        try:
            if not auto.descend(problem, self.costs, self.tol / 10, trace, nearest=True):
                return math.inf
        except OutOfSteps:
            return math.inf
        (intercept, coef), best = problem.from_callers(theta), problem.from_callers(trace.theta)[1]
        miss = abs(problem.u_of(coef - best) * problem.spread).max(axis=1, initial=0)
        miss = np.maximum(miss, abs(intercept - problem.offsets(coef).high))
        return float((miss / self._size(coef)).max())

    def _size(self, coef: Array) -> Array:
        """As Standardised.size, for any stack of coefs. A constant y is judged by its value."""
        problem = self.problem
        y_size = np.where(problem.y_spread, problem.y_spread, abs(problem.y_mean.high))
        x_size = abs(coef[..., problem.live] * (problem.scale * problem.spread))
        return np.asarray(np.maximum(np.maximum(x_size.max(axis=-1, initial=0), y_size), 1e-300))

    def first_converged(self, thetas: Array, gradients: Array) -> int | None:
        problem = self.problem
        x, y, weight = problem.exponents
        gradients = np.ldexp(gradients, -np.pad(x, (1, 0)) - y[:, None] - weight)
        centred = gradients[..., 1:] - gradients[..., :1] * problem.x_mean.high
        # A column that varies only by its rounding may be left out, and so keep a slope.
        varies = problem.noise().stored < problem.spread
        slope = abs(centred[..., problem.live] / problem.scale * varies).max(axis=-1, initial=0)
        slope = np.maximum(slope, abs(gradients[..., 0])) / problem.moments.weight
        estimates = (slope / self._size(np.ldexp(thetas[..., 1:], x - y[:, None]))).max(axis=-1)
        while (suspects := np.flatnonzero(estimates < self.trigger)).size:
            first = int(suspects[0])
            error = self._error(thetas[first])
            if error <= self.tol:
                return first
            # The slowest direction comes to dominate both, so their ratio settles.
            self.trigger = 0.9 * estimates[first] * self.tol / error
        return None


def _take_steps(
    data: Data, settings: Settings, rate: float, judge: _Judge | None, diverges: bool, trace: Trace
) -> bool:
    def by_a_pass(theta: Array) -> tuple[float, Array]:
        sums = data.gradient(theta[:, 1:], DoubleDouble.of(theta[:, 0]))
        return sums.squares.sum() / 2, np.column_stack([sums.residuals, sums.gradient])

    steps = functools.partial(
        textbook_steps,
        data.compiled_table() or by_a_pass,
        alpha=settings.alpha,
        fit_intercept=settings.fit_intercept,
    )
    theta, loss_limit, burst = trace.theta, math.inf, 32 if judge else settings.max_iter + 1
    longest = max(int(min(_BURST_BYTES / (data.costs.n_bytes + 1), _BURST_VALUES / theta.size)), 1)
    while trace.n_iter < settings.max_iter:
        one_by_one = trace.callback is not None or (diverges and trace.n_iter < 0)
        count = 1 if one_by_one else min(burst, longest, settings.max_iter - trace.n_iter)
        path, gradients = np.empty((2, count + 1, *theta.shape))
        path[0], losses = theta, np.empty(count)
        count = steps(path, gradients, losses, rate=rate, loss_limit=loss_limit)
        theta, burst = path[count], 2 * burst
        if not math.isfinite(losses[count - 1]):
            if trace.n_iter < 0 or not diverges:
                raise ValueError("J overflows float64 at coef_init; start nearer to zero")
            if count > 1:
                trace.extend(path[: count - 1], losses[: count - 1])
            return False
        if diverges and trace.n_iter < 0:
            loss_limit = _DIVERGED * losses[0]
        skip = int(trace.n_iter < 0)  # At least one step is taken.
        found = judge.first_converged(path[skip:count], gradients[skip:count]) if judge else None
        count = count if found is None else skip + found + 1
        trace.extend(path[:count], losses[:count])
        if found is not None or losses[count - 1] > loss_limit:
            return found is not None
    return False


def descend(data: Data, costs: Costs, settings: Settings, tol: float, trace: Trace) -> bool:
    """Descend from trace.theta, and say whether the optimum was reached."""
    d = data.n_columns
    moments = data.moments(gram=d < 32 or (d < 2000 and costs.gram < _LANCZOS_PASSES))
    asked = None if settings.learning_rate == "auto" else float(settings.learning_rate)
    limit = _stable_limit(data, moments, settings, asked)
    trace.learning_rate = rate = limit / 2 if asked is None else asked
    if rate < limit * (1 - 1e-12):  # A rate within rounding of the limit never settles either.
        judge = None
        if tol:
            problem = Problem(data, moments, settings.alpha, settings.fit_intercept)
            judge = _Judge(problem, costs, trace, tol)
        return _take_steps(data, settings, rate, judge, False, trace)

    trace.keeps_path = True
    with contextlib.suppress(Stopped):
        _take_steps(data, settings, rate, None, True, trace)
    message = (
        f"learning_rate={rate:.6g} diverges: on this data it must be below 2 / λmax = {limit:.6g}. "
        "Lower it, or leave it at 'auto'."
    )
    if rate / moments.weight < limit:
        message += (
            " This rate would suit a mean loss, but J is a sum: divide it by the number of rows "
            f"(their total weight), giving {rate / moments.weight:.6g}."
        )
    raise DivergenceError(message, limit, trace.solution(converged=False))
