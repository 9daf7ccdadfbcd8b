"""The rank rule: which directions of X are left out, and where the least-norm optimum lies.

A direction beneath the factorisation's rounding is null. One above that, but within the rounding of
the stored values, is *nearly null*: it is left out only if no target depends on it.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastgd._linalg import upper_triangle
from fastgd._model.standardised import ColumnErrors, Standardised
from fastgd._types import EPS, Array

MAX_LOG_RATIO = 230.0  # units 1e100 apart are as far apart as matters
_MARGIN = 4  # a heuristic, over each first-order bound on rounding
_MILD_MIXTURE = 4  # a heuristic, in the caller's units; dummies have 1
_LOG_ODDS = 14  # against keeping a direction that y owes nothing to: e¹⁴ is about a million


class Dependence(NamedTuple):
    """An interpolative decomposition, X[:, free] = X[:, basic] @ mixture, of X / column_errors."""

    basic: Array
    free: Array
    mixture: Array
    mixture_error: Array  # a bound for each entry
    column_errors: Array

    def identified(self) -> Array:
        """Which coefficients are the same at every optimum."""
        identified = np.zeros(len(self.column_errors), bool)
        identified[self.basic] = ~self.mixture.any(axis=1)
        return identified

    def determines(self, row: Array) -> bool:
        """Whether row · u is the same at every optimum."""
        basic, free = ((row / self.column_errors)[part] for part in (self.basic, self.free))
        slack = abs(basic) @ self.mixture_error + 1 + abs(self.mixture).sum(axis=0)
        return bool((abs(free - basic @ self.mixture) <= slack).all())

    def unit_ratios(self, log_units: Array) -> Array:
        """What takes each entry of the mixture to the caller's units."""
        log_units = log_units + np.log(self.column_errors)
        log_ratio = log_units[self.free] - log_units[self.basic, None]
        return np.asarray(np.exp(np.clip(log_ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO)))

    def least_norm_basis(self, log_units: Array) -> Array:
        """Columns that span the u whose coefficients, in the caller's units, have least norm."""
        rank = len(self.basic)
        basis = np.zeros((len(self.column_errors), rank))
        if not rank:
            return basis
        ratio = self.unit_ratios(log_units)
        # The pseudo-inverse of [I, mixture] in the caller's units. With the identity on top,
        # unrelated groups of columns keep exact zeros between them, whatever their units.
        mixture, is_few = self.mixture * ratio, len(self.free) < rank
        below = mixture if is_few else mixture.T  # (I + MᵀM)⁻¹Mᵀ = Mᵀ(I + M·Mᵀ)⁻¹
        q, r = linalg.qr(np.vstack([np.eye(below.shape[1]), below]), mode="economic")
        shares = linalg.solve_triangular(r, q[below.shape[1] :].T)
        basis[self.free] = (shares if is_few else shares.T) * ratio.T
        # Written so, the fitted values are right even if rounding has spoilt the split.
        basis[self.basic] = np.eye(rank) - self.mixture @ basis[self.free]
        return np.asarray(basis / self.column_errors[:, None] * self.column_errors[self.basic])


def pivot_order(matrix: Array, log_preference: Array, gap: float) -> Array:
    """The columns by QR with pivoting, the preferred ones sooner.

    `gap` is the ratio of the least real singular value to rounding. The preference is capped at
    its square root, lest it pick rounding.
    """
    strength = min(1, np.log(gap) / 2 / max(np.ptp(log_preference), EPS))
    preference = np.exp(strength * (log_preference - log_preference.max()))
    return np.asarray(linalg.qr(matrix * preference, mode="r", pivoting=True)[1])


def back_substitute(upper: Array, rank: int) -> Array:
    """The regression of the later columns of an R factor on its first `rank`."""
    if not rank:
        return upper[:0]
    square, beside = upper[:rank, :rank], upper[:rank, rank:]
    return np.asarray(linalg.solve_triangular(square, beside, check_finite=False))


def _dependence(upper: Array, order: Array, rank: int, errors: Array, omitted: float) -> Dependence:
    """From the R factor of the columns in this order, of which the first `rank` are basic."""
    mixture = back_substitute(upper, rank)
    # Entries no larger than their own error are zeros. Left in, a change of units would magnify
    # them into couplings between unrelated columns.
    lengths = np.linalg.norm(upper, axis=0)
    leftover = np.linalg.norm(upper[rank:, rank:], axis=0)
    leftover += omitted * np.sqrt(1 + (mixture**2).sum(axis=0))
    leftover += _MARGIN * EPS * (lengths[rank:] + np.sqrt(lengths[:rank] ** 2 @ mixture**2))
    inverse = linalg.lapack.dtrtri(upper[:rank, :rank])[0] if rank else upper[:0, :0]
    error = _MARGIN * np.outer(np.linalg.norm(inverse, axis=1), leftover)  # by Cauchy-Schwarz
    mixture[abs(mixture) <= error] = 0
    return Dependence(order[:rank], order[rank:], mixture, error, errors)


def chance(m: Any) -> Any:
    """χ² on m degrees of freedom exceeds this with a chance under e⁻¹⁴ (Laurent and Massart)."""
    return m + 2 * np.sqrt(_LOG_ODDS * m) + 2 * _LOG_ODDS


def _forward_selection(
    columns: Array, residuals: Array, variance: Array, rounding: Array, at_least: int
) -> list[int]:
    """Choose columns until what is left of the residuals is no more than chance and rounding.

    Both are given in the span of the columns, which are in units of their own rounding.
    """
    chosen: list[int] = []
    for m in range(len(columns), 0, -1):
        excess = (residuals**2).sum(axis=0) / (chance(m) * variance + rounding**2 + 1e-300)
        lengths = np.linalg.norm(columns, axis=0)
        if (excess.max() <= 1 and not 0 < len(chosen) < at_least) or lengths.max() <= 1:
            break
        gain = abs(residuals[:, excess.argmax()] @ columns) / np.maximum(lengths, 1)
        chosen.append(best := int(np.where(lengths > 1, gain, -1).argmax()))
        unit = columns[:, [best]] / lengths[best]
        columns, residuals = (v - unit * (unit.T @ v) for v in (columns, residuals))
    return chosen


def _needed_columns(
    problem: Standardised, upper: Array, dependence: Dependence, errors: ColumnErrors, turn: int
) -> list[int]:
    """The places in `dependence.free` of columns that some target depends on."""
    basic, free, log_units = dependence.basic, dependence.free, problem.log_units
    rank, d, max_rank = len(basic), len(log_units), problem.loss.max_rank
    factored = errors.factored / errors.total
    # Each free column, less its fit by the basic ones, in units of the factorisation's rounding.
    floor = np.sqrt(factored[free] ** 2 + factored[basic] ** 2 @ dependence.mixture**2)
    leftover, unexplained = upper[rank:, rank:d] / floor, upper[rank:, d:]
    if rank == max_rank or np.linalg.norm(leftover, axis=0).max() <= 1:
        return []
    q, r, _ = linalg.qr(leftover, mode="economic", pivoting=True)
    nearly_null = q[:, : min((abs(r.diagonal()) > 1).sum(), max_rank - rank)]
    spare_rows = max_rank - rank - nearly_null.shape[1]
    least_loss = ((unexplained - nearly_null @ (nearly_null.T @ unexplained)) ** 2).sum(axis=0)
    # With no rows to spare σ² is unknown, so no rise in the loss can be put down to chance.
    variance = least_loss / spare_rows if spare_rows else 0 * least_loss

    # The optimum of least norm has weight on the free columns, and so takes in their rounding.
    on_basic = back_substitute(np.delete(upper, np.s_[rank:d], axis=1), rank)
    u = dependence.least_norm_basis(log_units) @ (on_basic / errors.total[basic, None])
    residuals = unexplained - upper[rank:, rank:d] @ (u * errors.total[:, None])[free]
    rounding = np.linalg.norm(u * errors.factored[:, None], axis=0)
    rounding += errors.factored.min() * np.linalg.norm(upper[:, d:], axis=0)
    # Each turn costs a factorisation, so after the first few they take ever more columns.
    columns, at_least = nearly_null.T @ leftover, 2**turn // 4
    return _forward_selection(columns, nearly_null.T @ residuals, variance, rounding, at_least)


def plain_dependence(
    problem: Standardised, R: Array, basic: Array, errors: Array, omitted: float
) -> Dependence | None:
    """If R[:, basic] is a square triangle, and those columns suit the least norm as they are."""
    order = np.append(basic, np.setdiff1d(np.arange(len(errors)), basic))
    dependence = _dependence(R[:, order] / errors[order], order, len(basic), errors, omitted)
    mixture = dependence.mixture * dependence.unit_ratios(problem.log_units)
    return dependence if abs(mixture).max() <= _MILD_MIXTURE else None


def find_dependence(
    problem: Standardised, Rc: Array, errors: ColumnErrors, omitted: float
) -> Dependence | None:
    """Apply the rank rule to Rc = [R | c], an R factor of [X, y]. None if all is kept.

    `omitted` is the largest singular value, in column errors, that Rc already lacks.
    """
    d, max_rank = len(problem.varying), problem.loss.max_rank
    columns, targets = Rc[:, :d] / errors.total, Rc[:, d:]
    # Without vectors, LAPACK does not divide and conquer, which can fail to converge.
    singular = linalg.svdvals(columns)
    rank = min(int((singular > max(1, _MARGIN * EPS * np.linalg.norm(singular))).sum()), max_rank)
    order = np.arange(d)
    if 0 < rank < d:
        # Prefer columns in large units as basic: least norm puts the weight on them, so the
        # mixture stays small in the caller's units.
        order = pivot_order(columns, problem.log_units + np.log(errors.total), singular[rank - 1])
    turns = itertools.count()
    while rank < d:
        upper = upper_triangle(
            np.asfortranarray(np.hstack([columns[:, order], targets])), len(targets.T)
        )
        dependence = _dependence(upper[:, :d], order, rank, errors.total, omitted)
        needed = _needed_columns(problem, upper, dependence, errors, next(turns))
        if not needed:
            return dependence
        free = dependence.free
        order = np.concatenate([dependence.basic, free[needed], np.delete(free, needed)])
        rank += len(needed)
    return None
