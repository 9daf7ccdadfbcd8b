"""Block elimination, for a few troublesome columns beside a large sparse X.

Timestamps that nearly coincide, or prices in millions beside words, need a factor's care, but the
other columns are too many to factor. So X is split into that *border*, B, and the rest, S. Descent
regresses B and y on S, giving M and m. Whatever B's coefficients b are, S's are then m − M·b, with
or without a penalty. That leaves a small dense problem in B and S·Q, where Q spans M and m.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastgd._data import Data
from fastgd._linalg import blas_threads
from fastgd._solvers import iterative
from fastgd._solvers.conjugate import Status
from fastgd._solvers.cost import Costs
from fastgd._solvers.factor import from_triangle
from fastgd._solvers.problem import Problem
from fastgd._solvers.refinement import Refinement
from fastgd._solvers.standardised import FACTOR_NOISE
from fastgd._trace import OutOfSteps, Trace
from fastgd._types import Array

_WIDTHS = (8, 128)  # Each column of the border is one more target in every pass.
_INNER_TOL = 1e-14
# Heuristics. Units are logarithms, measured from the median column's.
_HEAVY, _TOO_FAR_TO_MIX, _ODD_DUMMY = np.log([1000, 100, 30])
_LARGE_SHARE = 0.05  # of a border column, in standard deviations
_MAX_STRETCH = 1e4  # keeps every column of Q far above its own noise


class _Span(NamedTuple):
    Q: Array
    accuracy: Array  # of each column


def _units(problem: Problem) -> Array:
    return np.asarray(problem.log_units - np.median(problem.log_units))


def heavy_columns(problem: Problem) -> Array:
    """The few columns whose units would stall a descent that must keep to the caller's."""
    if not problem.is_underdetermined:
        return np.arange(0)
    heavy = problem.live[_units(problem) > _HEAVY]
    return heavy if len(heavy) <= _WIDTHS[-1] else np.arange(0)


def odd_columns(problem: Problem) -> Iterator[Array]:
    """Ever wider guesses at the border: the columns least like the rest, in units and offset."""
    moments, live = problem.moments, problem.live
    mean = moments.mean.high[live]
    # Ordinary dummies are dependent exactly or not at all, which descent can tell for itself.
    is_dummy = np.isclose(moments.squares[live] / moments.weight, mean * (1 - mean), 1e-9, 0)
    oddness = abs(_units(problem)) + np.log(np.maximum(problem.magnitude, 1))
    suspects = np.flatnonzero(~is_dummy | (oddness > _ODD_DUMMY))
    suspects = suspects[np.argsort(-oddness[suspects], kind="stable")]
    for width in sorted({min(width, len(suspects), len(live) - 1) for width in _WIDTHS}):
        yield np.sort(live[suspects[:width]])


def _span(inner: Problem, theta: Array, width: int, accuracy: float) -> _Span | None:
    """Orthonormal columns whose span holds θ's slopes, the first `width` of which are M.

    Mixing columns of unlike units would lose the digits of some, and mixing those that a border
    column repeats would blur that dependence. So these keep a unit vector each. None if they are
    too many.
    """
    is_far = abs(_units(inner)) > _TOO_FAR_TO_MIX
    if is_far.sum() > _WIDTHS[-1]:
        return None
    u = inner.u_of(inner.from_callers(theta)[1])
    u /= inner.size(u)[:, None] + 1e-300
    shares = np.where(is_far, np.inf, abs(u[:width]).max(axis=0))
    largest = np.argsort(-shares, kind="stable")[: _WIDTHS[-1]]
    alone = largest[shares[largest] > _LARGE_SHARE]
    if len(shares) - len(alone) <= len(u):  # Mixing so few would only blur S's dependences.
        alone = np.arange(len(shares))
    mixed = np.delete(np.arange(len(shares)), alone)
    block, lengths = np.empty((len(mixed), 0)), np.empty(0)
    if len(mixed):
        with blas_threads(u.size * len(u), inner.data.n_threads):
            # Where slopes differ only by their error, the difference may be a null vector of S.
            q, r, _ = linalg.qr(u[:, mixed].T, mode="economic", pivoting=True)
            is_real = abs(r.diagonal()) > accuracy
            block = np.linalg.qr(q[:, is_real] * np.exp(-_units(inner)[mixed, None]))[0]
            lengths = abs(r.diagonal()[is_real])
    Q = np.zeros((inner.n_columns, len(alone) + block.shape[1]))
    Q[inner.live[alone], np.arange(len(alone))] = 1
    Q[inner.live[mixed], len(alone) :] = block
    # Stretching a short difference of slopes to unit length stretches its error too.
    stretch = np.append(np.ones(len(alone)), np.clip(1 / lengths, 1, _MAX_STRETCH))
    return _Span(Q, accuracy * stretch)


def _set_up(
    data: Data, trace: Trace, max_iter: int, accuracy: Array | float = FACTOR_NOISE
) -> tuple[Problem, Trace]:
    """For a part of the fit that `trace` records."""
    settings = trace.settings
    problem = Problem(
        data, data.moments(gram=False), settings.alpha, settings.fit_intercept, accuracy
    )
    aside = trace.aside(np.zeros((data.n_targets, 1 + data.n_columns)), max_iter)
    aside.add(aside.theta, problem.callers_loss(problem.y_spread**2))
    return problem, aside


def descend(problem: Problem, border: Array, tol: float, trace: Trace) -> bool:
    """Go to the optimum in one step, with these columns as the border. Says whether it did."""
    if not len(border):
        return False
    data, rest = problem.unscaled_data, np.setdiff1d(problem.live, border)
    inner, regression = _set_up(
        data.select(rest, as_targets=border), trace, trace.settings.max_iter
    )
    costs = Costs(inner.data.costs, len(rest), inner.data.n_targets)
    try:
        status = iterative.descend(inner, costs, None, _INNER_TOL, regression, nearest=False)
    except OutOfSteps:
        status = None  # What it has gained is still worth a step.
    if status not in (Status.CONVERGED, None):
        return False
    # An exact dependence of B on S now holds only as nearly as descent has found it.
    accuracy = max(FACTOR_NOISE, _INNER_TOL * np.sqrt(len(rest)))
    span = _span(inner, regression.theta, len(border), accuracy)
    if span is None:
        return False

    basis = np.zeros((data.n_columns, len(border) + span.Q.shape[1]))
    basis[border, np.arange(len(border))], basis[rest, len(border) :] = 1, span.Q
    accuracies = np.append(np.full(len(border), accuracy), span.accuracy)
    small, last = _set_up(data.times(basis), trace, 100, accuracies)
    # Only QR applies the rank rule whatever the penalty, which would else fit S·Q's rounding.
    factor = from_triangle(small, small.data.r_factor(), data.n_threads)
    if not Refinement(small, factor, tol, last).run(None, tol):
        return False
    coef = np.einsum("ij,kj->ik", last.theta[:, 1:], basis)
    trace.add(np.column_stack([last.theta[:, 0], coef]), last.solution(converged=True).loss)
    if status is None:
        raise OutOfSteps
    return True
