"""The record of a fit's steps. It enforces `max_iter`, and runs the callback and progress bar."""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.result import Halt, Result, Status
from fastgd._types import Array

type Callback = Callable[[Solution], object] | None


def progress_bar(
    settings: Settings, total: int | None, unit: str
) -> contextlib.AbstractContextManager[Any]:
    """Return a context that gives a tqdm bar if the settings are `verbose`, and else None."""
    if not settings.verbose:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    bar: contextlib.AbstractContextManager[Any] = tqdm(total=total, desc="fastgd", unit=unit)
    return bar


def _append(buffer: Array, n_used: int, values: Array) -> Array:
    """Write values after the used part of a buffer, and return it. It doubles when it is full."""
    end = n_used + len(values)
    if end > len(buffer):
        buffer = np.concatenate([buffer[:n_used], np.empty((end, *values.shape[1:]))])
    buffer[n_used:end] = values
    return buffer


class Trace:
    """The objective J after each step of a fit, and θ after the last one or after each.

    θ has shape (k, 1 + d): each target's intercept, then its coefficients, in the caller's units.
    Step 0 is the start. Several solvers may write to one trace in turn, so it holds no verdict:
    that belongs to a `Result`.
    """

    def __init__(
        self, settings: Settings, start: Array, shape: tuple[int, ...], callback: Callback = None
    ) -> None:
        """`shape` is that of one row of the caller's y, so () for a single target."""
        self.settings = settings
        self.target_shape = shape
        self.callback = callback
        self.max_iter = settings.max_iter
        self.keeps_path = settings.store_path
        self.learning_rate: float | None = None  # of gradient descent, once it has chosen one
        self.n_iter = -1  # until the start is recorded
        self._theta: Array | Callable[[], Array] = start
        self._losses = np.empty(0)
        self._path = np.empty((0, *start.shape))
        self._columns: Array | slice = slice(None)  # of the caller's θ, that solvers see
        self._width = start.shape[1]
        self._solver: str | None = None
        self._n_earlier_steps = 0  # taken by solvers before the present one
        self._bar: Any = None

    @property
    def theta(self) -> Array:
        """θ after the last step."""
        if callable(self._theta):
            self._theta = self._theta()
        return self._theta

    def narrow(self, columns: Array) -> None:
        """Show solvers only these columns of X. A `Solution` has zeros for the others."""
        self._columns = np.append(0, columns + 1)
        self._theta = self.theta.take(self._columns, axis=1)
        self._path = np.empty((0, *self._theta.shape))

    def _widened(self, thetas: Array) -> Array:
        """Return θs with the zeros that `narrow` left out."""
        if isinstance(self._columns, slice):
            return thetas
        whole = np.zeros((*thetas.shape[:-1], self._width))
        whole[..., self._columns] = thetas
        return whole

    def progress_bar(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context within which the steps are shown, if the settings are `verbose`."""
        bar = progress_bar(self.settings, self.max_iter if self.settings.textbook else None, "step")
        self._bar = bar if self.settings.verbose else None
        return bar

    def report(self, news: str) -> None:
        """Write a line to standard error, if the settings are `verbose`."""
        if self.settings.verbose:
            write = print if self._bar is None else self._bar.write
            write(f"fastgd: {news}", file=sys.stderr)

    def hand_to(self, solver: str | None) -> None:
        """Credit the steps from here on to the solver of this name."""
        self._solver = solver
        self._n_earlier_steps = max(self.n_iter, 0)

    def aside(self, start: Array, max_iter: int) -> Trace:
        """Return a new, silent trace, for a subproblem whose steps are not those of the fit."""
        quiet = replace(self.settings, max_iter=max_iter, store_path=False, verbose=False)
        return Trace(quiet, start, ())

    def _record(self, last: Array | Callable[[], Array], losses: Array, path: Array | None) -> None:
        """Record a step for each of the losses. `last` is the final θ, and `path` all of them."""
        if self.n_iter + len(losses) > self.max_iter:
            raise Halt(Status.OUT_OF_STEPS)
        self._losses = _append(self._losses, self.n_iter + 1, losses)
        if self.keeps_path and path is not None:
            self._path = _append(self._path, self.n_iter + 1, path)
        self._theta = last
        self.n_iter += len(losses)
        if self._bar is not None:
            self._bar.set_postfix(loss=losses[-1], refresh=False)
            self._bar.update(self.n_iter - self._bar.n)
        if self.callback and self.n_iter and self.callback(self.solution()):
            raise Halt(Status.STOPPED)

    def extend(self, thetas: Array, losses: Array) -> None:
        """Record several steps at once."""
        self._record(thetas[-1].copy(), losses, thetas)

    def add(self, theta: Array, loss: float) -> None:
        """Record one step. θ is kept without a copy, so the caller must not change it."""
        self._record(theta, np.array([loss]), theta[None])

    def add_lazily(self, theta: Callable[[], Array], loss: float) -> None:
        """Record one step, whose θ is computed only if it is read before the next step."""
        # A solver changes its state before it learns that a step is one too many, so the last
        # step that is allowed cannot wait.
        if self.keeps_path or self.n_iter + 1 == self.max_iter:
            self.add(theta(), loss)
        else:
            self._record(theta, np.array([loss]), None)

    def replay(self, thetas: Array, losses: Array) -> None:
        """Record a whole fit that compiled code has run. `losses` begins with the start's."""
        if not (self.callback or self.keeps_path):
            self._record(thetas[-1], losses, None)
            return
        for theta, loss in zip([self.theta, *thetas], losses, strict=True):
            self.add(theta, loss)

    def correct_loss(self, loss: float) -> None:
        """Replace the last step's predicted loss with the measured one, if it is this solver's."""
        if self.n_iter > self._n_earlier_steps:
            self._losses[self.n_iter] = loss

    def result(
        self, status: Status, error_bound: float = math.inf, rank: int | None = None
    ) -> Result:
        """Bind the last step to the verdict that its solver gives it."""
        theta = self.theta.view()
        theta.setflags(write=False)
        loss = float(self._losses[self.n_iter])
        return Result(theta, status, self._solver, loss, self.n_iter, error_bound, rank)

    def solution(self, result: Result | None = None) -> Solution:
        """Return the fit that ends at this result, or by default the fit so far."""
        result = result or self.result(Status.STOPPED)
        has_intercept = bool(self.settings.fit_intercept)
        n_points = result.n_iter + 1
        targets = slice(None) if self.target_shape else 0
        theta = self._widened(result.theta)
        path = None
        if self.keeps_path:
            path = self._widened(self._path[:n_points])[:, targets, 1 - has_intercept :]
        return Solution(
            coef=theta[targets, 1:].copy(),
            intercept=theta[targets, 0].copy() if has_intercept else np.float64(0),
            loss=result.loss,
            n_iter=result.n_iter,
            converged=result.status is Status.CONVERGED,
            loss_curve=self._losses[:n_points],
            path=path,
            alpha=float(self.settings.alpha),
            fit_intercept=has_intercept,
            learning_rate=self.learning_rate,
            solver=result.solver,
            l1_ratio=float(self.settings.l1_ratio),
            positive=bool(self.settings.positive),
            standardize=bool(self.settings.standardize),
        )
