"""The record of a descent: its losses and path, the callback and the progress bar."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.result import Result, Status
from fastgd._types import Array

Callback = Callable[[Solution], object] | None


class Halt(Exception):
    """Ends a solver's run from within a step. Its argument is the `Status`."""


def progress_bar(
    settings: Settings, total: int | None, unit: str
) -> contextlib.AbstractContextManager[Any]:
    """A context, which gives None unless `verbose`."""
    if not settings.verbose:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    bar: contextlib.AbstractContextManager[Any] = tqdm(total=total, desc="fastgd", unit=unit)
    return bar


def _append(buffer: Array, used: int, values: Array) -> Array:
    end = used + len(values)
    if end > len(buffer):
        buffer = np.concatenate([buffer[:used], np.empty((end, *values.shape[1:]))])
    buffer[used:end] = values
    return buffer


class Trace:
    """θ is (k, 1 + d): each target's intercept, then its coefficients, in the caller's units."""

    def __init__(
        self, settings: Settings, start: Array, shape: tuple[int, ...], callback: Callback = None
    ) -> None:
        self.settings, self.target_shape, self.callback = settings, shape, callback
        self.max_iter, self.keeps_path = settings.max_iter, settings.store_path
        self._theta: Array | Callable[[], Array] = start
        self.n_iter = -1  # until the start is recorded
        self._columns: Array | slice = slice(None)
        self._width = start.shape[1]
        self._solver: str | None = None
        self._n_earlier = 0  # steps, by other solvers
        self.rank: int | None = None
        self.learning_rate: float | None = None
        self._losses, self._path = np.empty(0), np.empty((0, *start.shape))
        self._bar: Any = None

    @property
    def theta(self) -> Array:
        if callable(self._theta):
            self._theta = self._theta()
        return self._theta

    def narrow(self, columns: Array) -> None:
        """Leave out the other columns, whose coefficients stay zero. Solutions have them all."""
        self._columns = np.append(0, columns + 1)
        self._theta = self.theta.take(self._columns, axis=1)
        self._path = np.empty((0, *self._theta.shape))

    def _widened(self, thetas: Array) -> Array:
        if isinstance(self._columns, slice):
            return thetas
        whole = np.zeros((*thetas.shape[:-1], self._width))
        whole[..., self._columns] = thetas
        return whole

    def progress_bar(self) -> contextlib.AbstractContextManager[Any]:
        bar = progress_bar(self.settings, self.max_iter if self.settings.textbook else None, "step")
        self._bar = bar if self.settings.verbose else None
        return bar

    def report(self, news: str) -> None:
        if self.settings.verbose:
            (print if self._bar is None else self._bar.write)(f"fastgd: {news}", file=sys.stderr)

    def hand_to(self, solver: str | None) -> None:
        self._solver, self._n_earlier, self.rank = solver, max(self.n_iter, 0), None

    def aside(self, start: Array, max_iter: int) -> Trace:
        """A silent trace, for a descent whose steps are not the fit's."""
        quiet = replace(self.settings, max_iter=max_iter, store_path=False, verbose=False)
        return Trace(quiet, start, ())

    def _record(self, last: Array | Callable[[], Array], losses: Array, path: Array | None) -> None:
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
        self._record(thetas[-1].copy(), losses, thetas)

    def add(self, theta: Array, loss: float) -> None:
        """It keeps θ, which must not change afterwards."""
        self._record(theta, np.array([loss]), theta[None])

    def add_lazily(self, theta: Callable[[], Array], loss: float) -> None:
        if self.keeps_path or self.n_iter + 1 == self.max_iter:  # The next would be refused.
            self.add(theta(), loss)
        else:
            self._record(theta, np.array([loss]), None)

    def replay(self, solver: str, thetas: Array, losses: Array) -> Status:
        """Record the start, and the steps of a solver that has already converged."""
        self.hand_to(solver)
        if not (self.callback or self.keeps_path):
            self._record(thetas[-1], losses, None)
            return Status.CONVERGED
        try:
            for theta, loss in zip([self.theta, *thetas], losses, strict=True):
                self.add(theta, loss)
        except Halt:
            return Status.STOPPED
        return Status.CONVERGED

    def correct_loss(self, loss: float) -> None:
        """Replace the last step's predicted loss with the measured one, if it is this solver's."""
        if self.n_iter > self._n_earlier:
            self._losses[self.n_iter] = loss

    def result(self, status: Status) -> Result:
        """Return the latest step, with the status that its solver gives it."""
        loss = float(self._losses[self.n_iter])
        return Result(self.theta, status, self._solver, loss, self.n_iter, self.rank)

    def solution(self, result: Result | None = None) -> Solution:
        """Return the fit that ends at this result, or by default the fit so far."""
        result = result or self.result(Status.STOPPED)
        has_intercept, n_points = bool(self.settings.fit_intercept), result.n_iter + 1
        targets = slice(None) if self.target_shape else 0
        theta, path = self._widened(result.theta), self._widened(self._path[:n_points])
        return Solution(
            coef=theta[targets, 1:].copy(),
            intercept=theta[targets, 0].copy() if has_intercept else np.float64(0),
            loss=result.loss,
            n_iter=result.n_iter,
            converged=result.status is Status.CONVERGED,
            loss_curve=self._losses[:n_points],
            path=path[:, targets, 1 - has_intercept :] if self.keeps_path else None,
            alpha=float(self.settings.alpha),
            fit_intercept=has_intercept,
            learning_rate=self.learning_rate,
            solver=result.solver,
            l1_ratio=float(self.settings.l1_ratio),
            positive=bool(self.settings.positive),
            standardize=bool(self.settings.standardize),
        )
