"""Gradient descent on the columns as they are given: θ ← θ − learning_rate · ∇J(θ).

J is the objective: half the weighted sum of squared residuals, plus the penalty. θ has shape
(k, 1 + d): each target's intercept, then its coefficients.

With an L1 term or bounds, ∇J leaves those out, and each step ends with the penalty's proximal step.
That is the proximal gradient method, or ISTA: see Beck and Teboulle (2009), "A fast iterative
shrinkage-thresholding algorithm for linear inverse problems". Either converges at any rate under
2 / λmax of J's Hessian.

The steps themselves are compiled, and run in *bursts* between which Python checks on them.
"""

import contextlib
import functools
import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fastgd._kernels.fastgd_driver import textbook_steps
from fastgd._model import raw
from fastgd._solution import DivergenceError
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.result import Halt, Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.textbook.learning_rate import stable_limit
from fastgd._solvers.textbook.stopping_rule import StoppingRule

_LARGEST_FLOAT = np.finfo(float).max
# A rate that diverges is followed until J is this many times its first value, to be plotted.
_DIVERGED = 1e4
# A burst reads at most this much of X, since Ctrl-C is noticed only between bursts,
_BURST_BYTES = 2e8
# and keeps at most this many entries of θ.
_BURST_VALUES = 2**18
# The steps in the first burst, if it may converge. Each later one is twice as long.
_FIRST_BURST = 32


@dataclass(frozen=True)
class GradientDescent(Solver):
    """The textbook update. A learning rate of None stands for 1 / λmax."""

    name = "gd"
    route = Route.GRADIENT_DESCENT
    learning_rate: float | None = None
    by_gram: bool = False  # whether λmax may be found from XᵀX, at the cost of a pass for it

    def _run(self, task: Task) -> Result:
        loss, moments = task.problem.loss, task.problem.loss.moments
        if loss.data is not loss.callers_data:  # It has been rescaled, but the update must not be.
            moments = loss.callers_data.moments(gram=moments.gram is not None)
        limit = stable_limit(task.problem, moments, self.learning_rate, self.by_gram)
        rate = task.trace.learning_rate = self.learning_rate or limit / 2
        if not rate < limit * (1 - 1e-12):  # A rate within rounding of the limit never settles.
            _diverge(task, rate, limit, moments.weight)
        return _take_steps(task, rate, StoppingRule(task) if task.tol else None, _LARGEST_FLOAT)


def _take_steps(task: Task, rate: float, rule: StoppingRule | None, max_loss: float) -> Result:
    """Step until the rule is met, the steps run out, or J passes `max_loss`."""
    loss, trace = task.problem.loss, task.trace
    data, theta = loss.callers_data, trace.theta
    # The kernel reads X itself if it can, and otherwise calls back for each gradient.
    source = data.compiled_table() or functools.partial(raw.loss_and_gradient, data)
    terms = task.problem.penalty.in_callers_units(loss)
    settings = {"rate": rate, "limit": max_loss, "fit_intercept": loss.fit_intercept}
    longest = max(int(min(_BURST_BYTES / (data.costs.n_bytes + 1), _BURST_VALUES / theta.size)), 1)
    if trace.callback is not None:
        longest = 1
    burst = _FIRST_BURST if rule else longest

    while trace.n_iter < trace.max_iter:
        # The kernel measures J and ∇J at each point of the path, and writes the next point. So
        # path[:count] can be recorded, and path[count] starts the next burst. The very first point
        # is the start, which is step 0: until it is recorded, the trace's n_iter is −1.
        count = min(burst, longest, trace.max_iter - trace.n_iter)
        path, gradients = np.empty((2, count + 1, *theta.shape))
        losses = np.empty(count)
        path[0] = theta
        count = textbook_steps(source, terms, path, gradients, losses, **settings)
        theta, last_loss = path[count], losses[count - 1]
        if not math.isfinite(last_loss):
            count -= 1
        if trace.n_iter + count < 0:
            raise ValueError("J overflows float64 at coef_init; start nearer to zero")

        first = int(trace.n_iter < 0)  # The start never counts as converged: one step is taken.
        found = rule.first_converged(path[first:count], gradients[first:count]) if rule else None
        if found is not None:
            count = first + found + 1
        if count:
            trace.extend(path[:count], losses[:count])
        if rule and found is not None:
            return task.converged(rule.error + rule.reference_tol)
        if not last_loss <= max_loss:
            break
        burst *= 2
    return task.fell_short(Status.OUT_OF_STEPS)


def _diverge(task: Task, rate: float, limit: float, total_weight: float) -> NoReturn:
    """Take the first steps at a rate above the stable limit, and raise an error that holds them."""
    loss, trace = task.problem.loss, task.trace
    trace.keeps_path = True
    first_loss = raw.loss_and_gradient(loss.callers_data, trace.theta)[0]
    first_loss += task.problem.penalty.in_callers_units(loss).value(trace.theta[:, 1:]).sum()
    with contextlib.suppress(Halt):
        _take_steps(task, rate, None, min(_DIVERGED * first_loss, _LARGEST_FLOAT))
    message = (
        f"learning_rate={rate:.6g} diverges: on this data it must be below "
        f"2 / λmax = {limit:.6g}. Try half of that, {limit / 2:.3g}, or leave it at 'auto'."
    )
    if rate / total_weight < limit:
        message += (
            " J is a sum, so a rate that was chosen for a mean loss must be divided by the "
            "number of rows, or by their total weight."
        )
    raise DivergenceError(message, limit, trace.solution())
