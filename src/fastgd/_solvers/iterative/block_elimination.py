"""For a few troublesome columns beside an X that is too large to factor.

Timestamps that nearly coincide, or prices in millions beside words, need a factor's care.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastgd._data import Data
from fastgd._limits import FACTORISATION_ERROR
from fastgd._linalg import blas_threads
from fastgd._model.loss import DataLoss
from fastgd._model.problem import Problem
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.direct.refinement import QR
from fastgd._solvers.result import Result, Status
from fastgd._types import Array

# Heuristics. Units are logarithms, measured from the median column's.
_WIDTHS = (8, 128)  # Each column of the border is one more target in every pass.
_INNER_TOL = 1e-14
_HEAVY, _TOO_FAR_TO_MIX, _ODD_DUMMY = np.log([1000, 100, 30])
_LARGE_SHARE = 0.05  # of a border column, in standard deviations
_MAX_STRETCH = 1e4  # keeps every column of Q far above its own error


def _units(problem: Problem) -> Array:
    return np.asarray(problem.log_units - np.median(problem.log_units))


def heavy_columns(problem: Problem) -> Array:
    """The few columns whose units would stall a descent that must keep to the caller's."""
    heavy = problem.varying[_units(problem) > _HEAVY]
    return heavy if len(heavy) <= _WIDTHS[-1] else np.arange(0)


def odd_columns(problem: Problem) -> Iterator[Array]:
    """Ever wider guesses at the border: the columns least like the rest, in units and offset."""
    moments, varying = problem.loss.moments, problem.varying
    mean = moments.mean.high[varying]
    # Ordinary dummies are dependent exactly or not at all, which descent can tell for itself.
    is_dummy = np.isclose(moments.squares[varying] / moments.weight, mean * (1 - mean), 1e-9, 0)
    oddness = abs(_units(problem)) + np.log(np.maximum(problem.rms, 1))
    suspects = np.flatnonzero(~is_dummy | (oddness > _ODD_DUMMY))
    suspects = suspects[np.argsort(-oddness[suspects], kind="stable")]
    for width in sorted({min(width, len(suspects), len(varying) - 1) for width in _WIDTHS} - {0}):
        yield np.sort(varying[suspects[:width]])


def _span(inner: Problem, theta: Array, width: int, error: float) -> tuple[Array, Array] | None:
    """Orthonormal columns whose span holds θ's slopes, the first `width` being M; and their errors.

    Mixing columns of unlike units would lose the digits of some, and mixing those that a border
    column repeats would blur that dependence. So these keep a unit vector each. None if they are
    too many.
    """
    is_far = abs(_units(inner)) > _TOO_FAR_TO_MIX
    if is_far.sum() > _WIDTHS[-1]:
        return None
    u = inner.u_of(inner.loss.from_callers(theta)[1])
    u /= inner.size(u)[:, None] + 1e-300
    shares = np.where(is_far, np.inf, abs(u[:width]).max(axis=0))
    largest = np.argsort(-shares, kind="stable")[: _WIDTHS[-1]]
    alone = largest[shares[largest] > _LARGE_SHARE]
    if len(shares) - len(alone) <= len(u):  # Mixing so few would only blur S's dependences.
        alone = np.arange(len(shares))
    mixed = np.delete(np.arange(len(shares)), alone)
    block, lengths = np.empty((len(mixed), 0)), np.empty(0)
    if len(mixed):
        with blas_threads(u.size * len(u), inner.loss.data.n_threads):
            # Where slopes differ only by their error, the difference may be a null vector of S.
            q, r, _ = linalg.qr(u[:, mixed].T, mode="economic", pivoting=True)
            is_real = abs(r.diagonal()) > error
            block = np.linalg.qr(q[:, is_real] * np.exp(-_units(inner)[mixed, None]))[0]
            lengths = abs(r.diagonal()[is_real])
    Q = np.zeros((inner.loss.n_columns, len(alone) + block.shape[1]))
    Q[inner.varying[alone], np.arange(len(alone))] = 1
    Q[inner.varying[mixed], len(alone) :] = block
    # Stretching a short difference of slopes to unit length stretches its error too.
    stretch = np.append(np.ones(len(alone)), np.clip(1 / lengths, 1, _MAX_STRETCH))
    return Q, error * stretch


def _part(task: Task, data: Data, tol: float, error: Array | float = FACTORISATION_ERROR) -> Task:
    """The task's model on other data, whose columns have this error."""
    loss = DataLoss(data, task.problem.loss.fit_intercept, gram=False)
    trace = task.trace.aside(np.zeros((data.n_targets, 1 + data.n_columns)), task.trace.max_iter)
    return Task.begin(Problem(loss, task.problem.penalty, error), trace, tol)


@dataclass(frozen=True)
class BlockElimination(Solver):
    """One step to the optimum, with X split into the columns of `border`, B, and the rest, S.

    `regress` fits B and y on S, giving M and m. Whatever B's coefficients b are, S's are then
    m − M·b, with or without a ridge. That leaves a small dense problem in B and S·Q, where Q spans
    M and m.
    """

    name = "cg"  # which does nearly all of the work
    border: Array
    regress: Callable[[Task], Result]

    def _run(self, task: Task) -> Status:
        data, border = task.problem.loss.callers_data, self.border
        rest = np.setdiff1d(task.problem.varying, border)
        inner = _part(task, data.set_aside(rest, as_targets=border), _INNER_TOL)
        # Out of steps, what it has gained is still worth a step.
        if not (regression := self.regress(inner)).is_final:
            return regression.status
        # An exact dependence of B on S now holds only as nearly as descent has found it.
        error = max(FACTORISATION_ERROR, _INNER_TOL * np.sqrt(len(rest)))
        if not (span := _span(inner.problem, regression.theta, len(border), error)):
            return Status.ILL_CONDITIONED

        Q, errors = span[0], np.append(np.full(len(border), error), span[1])
        basis = np.zeros((data.n_columns, len(errors)))
        basis[border, np.arange(len(border))], basis[rest, len(border) :] = 1, Q
        small = _part(task, data.times(basis), task.tol, errors)
        # Only QR applies the rank rule whatever the penalty, which would else fit S·Q's rounding.
        theta, status, _, loss, *_ = QR().solve(small)
        if status is Status.STALLED:
            return status
        coef = np.einsum("ij,kj->ik", theta[:, 1:], basis)
        task.trace.add(np.column_stack([theta[:, 0], coef]), loss)
        return regression.status if status is Status.CONVERGED else status
