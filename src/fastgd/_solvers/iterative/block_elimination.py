"""Block elimination of a few troublesome columns, beside an X that is too large to factor.

Timestamps that nearly coincide, or prices in millions beside counts of words, stall conjugate
gradients, and need the care of a QR factorisation. So X is split into those columns, the *border*
B, and the rest, S.

1. Conjugate gradients regress B and y on S. That gives the *slopes*: a matrix C, with a column for
   each column of B, and a vector c for each target.
2. Whatever B's coefficients b are, the best ones for S are then c − C·b, with a ridge or without.
   So they lie in the span of C and c. With an orthonormal basis Q of that span, what is left is a
   small dense problem in the columns [B, S·Q], which QR solves.

A column's *units* are the factor from its coefficient to the standardised one, which is about its
standard deviation. A *dummy* is a column of zeros and ones.

This file chooses the border and sets up those two subproblems. `planning/run.py` solves them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastgd._data import Data, Recombinable
from fastgd._limits import FACTORISATION_ERROR
from fastgd._linalg import blas_threads
from fastgd._model.loss import DataLoss
from fastgd._model.problem import Problem
from fastgd._solvers.base import Task
from fastgd._solvers.result import Halt, Status
from fastgd._solvers.routes import Route
from fastgd._types import Array

# These are heuristics. Each column of the border is one more target in every pass.
_MAX_BORDER = 128
# The relative error of the slopes in step 1.
_REGRESSION_TOL = 1e-14
# The next three are logarithms of the ratio of a column's units to the median column's.
# Above this, a column stalls an iteration that runs in the caller's units.
_HEAVY = np.log(1000)
# Beyond this, either way, a column of S must not share a column of Q with others.
_TOO_FAR_TO_MIX = np.log(100)
# Within this, a dummy is an ordinary one, and is not picked for the border.
_ODD_DUMMY = np.log(30)
# A column of S nearly repeats a border column if its standardised slope is larger than this.
_LARGE_SLOPE = 0.05
# The most that a column of Q may magnify the slopes' error, which keeps it far above that error.
_MAX_MAGNIFICATION = 1e4


def _log_units(problem: Problem) -> Array:
    """Return the logarithm of each varying column's units over those of the median column."""
    return np.asarray(problem.log_units - np.median(problem.log_units))


@dataclass(frozen=True)
class HeavyColumns:
    """Picks as the border the columns in far larger units than the rest, if they are few."""

    def __call__(self, problem: Problem) -> Array:
        heavy = problem.varying[_log_units(problem) > _HEAVY]
        return heavy if len(heavy) <= _MAX_BORDER else np.arange(0)


@dataclass(frozen=True)
class OddColumns:
    """Picks as the border the columns that are least like the rest, in their units and offset.

    The offset is a column's root mean square over its deviation, which is large for a timestamp.
    It picks the oddest `at_most` columns, or none if it could not pick `at_least` so many.
    """

    at_least: int
    at_most: int = _MAX_BORDER

    def __call__(self, problem: Problem) -> Array:
        moments, varying = problem.loss.moments, problem.varying
        mean, variance = moments.mean.high[varying], moments.squares[varying] / moments.weight
        oddness = abs(_log_units(problem)) + np.log(np.maximum(problem.rms, 1))
        # Ordinary dummies are dependent exactly or not at all, which an iteration can tell.
        is_dummy = np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=0)
        suspects = np.flatnonzero(~is_dummy | (oddness > _ODD_DUMMY))
        suspects = suspects[np.argsort(-oddness[suspects], kind="stable")]
        width = min(self.at_most, len(suspects), len(varying) - 1)
        chosen: Array = varying[suspects[:width]] if width >= self.at_least else np.arange(0)
        chosen.sort()
        return chosen


@dataclass(frozen=True)
class BlockElimination:
    """The route, as a plan lists it. `border` returns the columns of X to set aside."""

    name = "cg"  # as `solver_` gives it, since the regression is nearly all of the work
    route = Route.BLOCK_ELIMINATION
    border: Callable[[Problem], Array]


class Split:
    """The two subproblems of a task, for one border."""

    def __init__(self, task: Task, border: Array) -> None:
        self.task = task
        self.border = border
        data = task.problem.loss.callers_data
        assert isinstance(data, Recombinable)
        self.data = data
        self.rest = np.setdiff1d(task.problem.varying, border)
        # Its targets are the border's columns, and then y's.
        regression = self.data.set_aside(self.rest, as_targets=border)
        self.regression_task = self._subtask(regression, _REGRESSION_TOL, FACTORISATION_ERROR)

    def _subtask(self, data: Data, tol: float, column_errors: Array | float) -> Task:
        """Return a task with the same penalty on other data, and with a silent trace of its own.

        `column_errors` bounds each column's error, relative to its standard deviation.
        """
        problem, trace = self.task.problem, self.task.trace
        loss = DataLoss(data, problem.loss.fit_intercept, gram=False)
        aside = trace.aside(np.zeros((data.n_targets, 1 + data.n_columns)), trace.max_iter)
        return Task.begin(Problem(loss, problem.penalty, column_errors), aside, tol)

    def reduced(self, regression_theta: Array) -> tuple[Task, Array]:
        """Return the task in the columns [B, S·Q], and the `basis` for which X·basis is those.

        `regression_theta` is the answer to `regression_task`: a row for each of its targets, which
        holds an intercept and then the slopes on S.
        """
        width = len(self.border)
        # An exact dependence of B on S holds only as nearly as the regression has found it.
        error = max(FACTORISATION_ERROR, _REGRESSION_TOL * np.sqrt(len(self.rest)))
        Q, errors = _span_of_slopes(self.regression_task.problem, regression_theta, width, error)
        basis = np.zeros((self.data.n_columns, width + Q.shape[1]))
        basis[self.border, np.arange(width)] = 1
        basis[self.rest, width:] = Q
        errors = np.append(np.full(width, error), errors)
        return self._subtask(self.data.times(basis), self.task.tol, errors), basis


def _span_of_slopes(
    regression: Problem, theta: Array, width: int, error: float
) -> tuple[Array, Array]:
    """Return Q, whose orthonormal columns span the regression's slopes, and each column's error.

    Q has a row for each column of S. The first `width` rows of θ are the border's, and `error` is
    the slopes' relative error.

    A column of Q *mixes* the columns of S in which it is not zero. Mixing columns of unlike units
    would lose the digits of some, and mixing those that a border column repeats would blur that
    dependence. So each of those stays *alone*, with a unit vector of Q to itself. If too many are
    of unlike units, this halts the attempt.
    """
    log_units = _log_units(regression)
    is_far = abs(log_units) > _TOO_FAR_TO_MIX
    if is_far.sum() > _MAX_BORDER:
        raise Halt(Status.ILL_CONDITIONED)
    slopes = regression.u_of(regression.loss.from_callers(theta)[1])
    slopes /= regression.size(slopes)[:, None] + 1e-300
    priority = np.where(is_far, np.inf, abs(slopes[:width]).max(axis=0))
    foremost = np.argsort(-priority, kind="stable")[:_MAX_BORDER]
    alone = foremost[priority[foremost] > _LARGE_SLOPE]
    if len(priority) - len(alone) <= len(slopes):
        alone = np.arange(len(priority))  # Mixing so few would only blur S's own dependences.
    mixed = np.delete(np.arange(len(priority)), alone)

    block, lengths = np.empty((len(mixed), 0)), np.empty(0)
    if len(mixed):
        with blas_threads(slopes.size * len(slopes), regression.loss.data.n_threads):
            q, r, _ = linalg.qr(slopes[:, mixed].T, mode="economic", pivoting=True)
            # Where slopes differ only by their error, the difference may be a null vector of S.
            is_real = abs(r.diagonal()) > error
            # Dividing by the units turns standardised slopes back into coefficients.
            block = np.linalg.qr(q[:, is_real] * np.exp(-log_units[mixed, None]))[0]
            lengths = abs(r.diagonal()[is_real])
    Q = np.zeros((regression.loss.n_columns, len(alone) + block.shape[1]))
    Q[regression.varying[alone], np.arange(len(alone))] = 1
    Q[regression.varying[mixed], len(alone) :] = block
    # Scaling a short difference of slopes up to unit length magnifies its error too.
    magnification = np.append(np.ones(len(alone)), np.clip(1 / lengths, 1, _MAX_MAGNIFICATION))
    return Q, error * magnification
