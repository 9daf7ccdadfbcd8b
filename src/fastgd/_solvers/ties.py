"""Among optima that differ only by null vectors of X, the one of least norm.

With w the coefficients' sizes, it minimises ½ ‖w‖² + cᵀw subject to Cᵀw = b, which keeps the fit,
and w ≥ 0, which keeps the signs. That is w = max(C·ν − c, 0), for the ν that Newton's method finds.
c is zero but in an elastic net, where it is the L1 term over the ridge.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from fastgd._linalg import dots, norms
from fastgd._solvers.rank import MAX_LOG_RATIO, pivot_order
from fastgd._types import EPS, Array

# Heuristics.
_UNLIKE_UNITS, _DAMPING, _MAX_MISFIT = np.log(10), 64 * EPS, 1e-11
_NEARLY = 100  # times the allowed misfit, within which a step that gains little is the last


class Ties(NamedTuple):
    """Each free column is its row of `mixtures` times the basic ones, to that error."""

    basic: Array
    free: Array
    mixtures: Array
    error: float


def _cleaned(mixtures: Array, error: float) -> Array:
    """Rounding, magnified by a change of units, would couple unrelated columns."""
    return np.asarray(mixtures * (abs(mixtures) > error * (1 + norms(mixtures))[:, None]))


def _rebased(C: Array, log_units: Array, error: float) -> tuple[Array, Array]:
    """With columns in large units as the basic ones, so that C stays mild in the caller's."""
    basic = pivot_order(C.T / norms(C), log_units + np.log(norms(C)), 1 / error**2)[: C.shape[1]]
    C = _cleaned(np.linalg.solve(C[basic].T, C.T).T, error)
    C[basic] = np.eye(len(basic))
    return C, basic


def _shortest(C: Array, b: Array, c: Array, floor: Array, allowed: Array) -> tuple[Array, Array]:
    """The least w ≥ floor with Cᵀw = b, and the misfit that is left. Each floor is 0 or −∞."""

    def slope(step: float) -> float:
        """Of the dual, along the direction."""
        return float(gain - change @ (np.maximum(unbounded + step * change, floor) - w))

    unbounded, damping = -c, np.diag(_DAMPING * norms(C.T) ** 2)
    misfit = b - (w := np.maximum(unbounded, floor)) @ C
    best = (np.inf, w, misfit)
    for turn in range(50 + 2 * len(b)):
        used = C[unbounded > floor] if turn or c.any() else C
        # A part that is done must not drown the rest in its rounding.
        misfit = misfit * (abs(misfit) > allowed / 2)
        direction = linalg.lapack.dgesv(used.T @ used + damping, misfit)[2]
        change, gain = C @ direction, direction @ misfit
        if not gain > 0:
            break
        step = 1.0
        while step < 1 / EPS and slope(step) > gain / 2:  # The damping has held it back.
            step *= 8
        if slope(step) < -_DAMPING * gain:
            step = optimize.brentq(slope, 0, step, xtol=1e-300, disp=False)
        unbounded = unbounded + step * change
        w = np.maximum(unbounded, floor)
        worst = (abs(misfit := b - w @ C) / allowed).max()
        is_done = worst <= 1 or best[0] / 2 < worst < _NEARLY
        best = (worst, w, misfit) if worst < best[0] else best
        if is_done:
            break
    return best[1:]


def _move_along_each(u: Array, columns: Array, null: Array, signs: Array, units: Array) -> None:
    """Where the null vectors share no column, each has its own best step, up to the first zero."""
    w, steps = u[columns] / units, null / units
    limits = np.where(steps * signs != 0, -w / steps, np.nan)
    low = np.fmax.reduce(limits, 1, where=steps * signs > 0, initial=-np.inf)
    high = np.fmin.reduce(limits, 1, where=steps * signs < 0, initial=np.inf)
    u[columns] += np.clip(-(steps @ w) / dots(steps, steps), low, high) @ null


def move_to_least_norm(u: Array, ties: Ties, signs: Array, log_units: Array, pull: Array) -> bool:
    """In place. A sign of 0 allows either, and `pull` is c, in u. False if it fails."""
    basic, free, mixtures, error = ties
    mixtures = _cleaned(mixtures, error)
    if not (is_involved := mixtures.any(axis=0)).any():
        return False
    columns, basic = np.append(basic[is_involved], free), np.arange(is_involved.sum())
    C = np.vstack([np.eye(len(basic)), mixtures[:, is_involved]])
    signs, log_units = signs[columns], log_units[columns] - log_units[columns].max()
    if not (size := abs(u).max()):
        return True
    if np.count_nonzero(mixtures) == len(basic) and not pull.any():
        null = np.hstack([-C[len(basic) :], np.eye(len(free))])
        _move_along_each(u, columns, null, signs, np.exp(np.maximum(log_units, -MAX_LOG_RATIO)))
        return True
    if log_units.min() < -_UNLIKE_UNITS:
        C, basic = _rebased(C, log_units, error)
    units = np.exp(np.maximum(log_units, -MAX_LOG_RATIO)) * (signs + (signs == 0))
    per_basic, fit = abs(1 / units[basic]), u[columns] @ C
    allowed = 16 * EPS * (size + abs(u[columns]) @ abs(C)) * per_basic
    C *= np.outer(units, per_basic)
    c = pull[columns] / abs(units)
    # Only its part in the null space matters, and the rest would drown w.
    beside = c - C @ (c[basic] * np.sign(units[basic]))
    beside *= abs(beside) > max(error, _MAX_MISFIT) * (c + abs(C) @ c[basic])
    w, misfit = _shortest(C, fit * per_basic, beside, np.where(signs, 0, -np.inf), allowed)
    if not abs(misfit / per_basic).max() <= max(_MAX_MISFIT, error) * size:
        return False
    u[columns] = w * units
    return True
