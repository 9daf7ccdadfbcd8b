"""What is added to the loss: an elastic-net penalty and bounds, for each column of X.

`Penalty` holds the caller's settings. `Terms` is what a solver sees: the same penalty column by
column, in the solver's own units, with its value, its proximal step and its KKT conditions. The
intercept is never penalised or bounded.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._model.loss import Loss
from fastgd._solution import Solution
from fastgd._types import EPS, Array


class Terms(NamedTuple):
    """The penalty on each of d columns, in some units of the coefficients.

    Column j adds l1ⱼ·|coefⱼ| + ½ l2ⱼ·coefⱼ² to the objective, and must keep to its *box*,
    lowerⱼ ≤ coefⱼ ≤ upperⱼ. A box need not contain zero, and may be a single point.

    The objective is a smooth quadratic in coefⱼ except at its *breakpoints*: the two bounds, and
    zero if l1ⱼ > 0. A coefficient at a breakpoint is *pinned*, and any other is *free*. (The
    compiled solvers also count an exact zero as pinned where l1ⱼ = 0.)

    In the methods, the last axis of `coef` and of `gradient` runs over the columns. A `gradient` is
    that of the smooth part of the objective, which is the loss plus the ridge.
    """

    l1: Array  # (d,), or (k, d) with a row for each of k targets
    l2: Array  # (d,)
    lower: Array  # (d,), −∞ where there is no bound
    upper: Array  # (d,), +∞ where there is no bound

    def on(self, columns: Array) -> Self:
        """Return the terms of these columns alone."""
        return self._replace(
            l1=self.l1[..., columns],
            l2=self.l2[columns],
            lower=self.lower[columns],
            upper=self.upper[columns],
        )

    def value(self, coef: Array) -> Array:
        """Return Σⱼ l1ⱼ·|coefⱼ| + ½ l2ⱼ·coefⱼ² for each row of coef. The box is not checked."""
        return np.asarray((self.l1 * abs(coef) + self.l2 * coef * coef / 2).sum(axis=-1))

    def project(self, coef: Array | float) -> Array:
        """Return the point of the box that is nearest to coef."""
        return np.asarray(np.minimum(np.maximum(coef, self.lower), self.upper))

    def prox(self, coef: Array, step: Array | float) -> Array:
        """Return the proximal step: the z in the box that minimises ½ (z − coef)² + step·value(z).

        That is soft thresholding for the L1 term, shrinking for the ridge, and then projection.
        """
        thresholded = np.sign(coef) * np.maximum(abs(coef) - step * self.l1, 0)
        return self.project(thresholded / (1 + step * self.l2))

    def is_free(self, coef: Array) -> Array:
        """Return a mask of the coefficients that are at no breakpoint."""
        is_inside = (self.lower < coef) & (coef < self.upper)
        return np.asarray(is_inside & ((coef != 0) | (self.l1 == 0)))

    def stopped(self, coef: Array, goal: Array) -> Array:
        """Return the goal, with each entry stopped at the first breakpoint on its way from coef.

        The objective is then a smooth quadratic on the whole line from coef to the result. A
        coefficient may leave a breakpoint that it starts on, as far as its box allows.
        """
        passes_zero = (coef * goal < 0) & (self.l1 > 0)
        return self.project(goal - goal * passes_zero)

    def snapped(self, coef: Array, distance: Array | float) -> Array:
        """Return coef, with each entry within `distance` of a bound or of zero put on it."""
        for place in (self.lower, self.upper, self.project(0.0)):
            coef = np.where(abs(coef - place) <= distance, place, coef)
        return coef

    def one_sided_slopes(self, coef: Array, gradient: Array) -> tuple[Array, Array]:
        """Return how fast the objective would rise as each coefficient went up, and went down.

        A slope is +∞ where a bound forbids the move. The KKT conditions are that none is negative.
        """
        upward = gradient + np.where(coef < 0, -self.l1, self.l1)
        downward = np.where(coef > 0, -self.l1, self.l1) - gradient
        return (
            np.where(coef < self.upper, upward, np.inf),
            np.where(coef > self.lower, downward, np.inf),
        )

    def least_subgradient(self, coef: Array, gradient: Array) -> Array:
        """Return the objective's shortest subgradient, which is zero only at an optimum."""
        # This runs at every step of an iterative solver, where masks are quicker than `np.where`.
        slope = gradient + self.l1 * np.sign(coef)
        slope = np.copysign(np.maximum(abs(slope) - self.l1 * (coef == 0), 0), slope)
        can_descend = ((slope < 0) & (coef < self.upper)) | ((slope > 0) & (coef > self.lower))
        return np.asarray(slope * can_descend)

    def violations(self, gradient: Array) -> Array:
        """Return how fast the objective would fall as each coefficient left zero.

        The KKT condition there is that this is not positive. If a box does not contain zero, its
        nearer end takes zero's place. The result is −∞ for a box that is a point.
        """
        start = self.project(0.0)
        gain_upward = np.where(start < self.upper, 0, -np.inf) - gradient
        gain_downward = np.where(start > self.lower, 0, -np.inf) + gradient
        return np.asarray(np.maximum(gain_upward, gain_downward) - self.l1)


class Box(NamedTuple):
    """Bounds on the coefficients. Each is one number for all the columns, or has shape (d,)."""

    lower: Array | float
    upper: Array | float


_UNBOUNDED = Box(-np.inf, np.inf)
_NON_NEGATIVE = Box(0.0, np.inf)


class Penalty(NamedTuple):
    """alpha · (l1_ratio · Σ |s·coef| + ½ (1 − l1_ratio) · Σ (s·coef)²), with coef in a box.

    It is stated in the caller's units. `factors` alone says what each column's factor s is, and
    `box` alone what its bounds are. The other methods convert them to the loss's units, which
    differ from the caller's by the powers of two in `loss.exponents`.
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0
    positive: bool = False
    standardize: bool = False

    @classmethod
    def of(cls, source: Settings | Solution) -> Self:
        """Return the penalty that these settings ask for, or that this fit was made with."""
        return cls(source.alpha, source.l1_ratio, source.positive, source.standardize)

    # What the penalty is for each column.

    def factors(self, loss: Loss) -> tuple[Array | float, Array | int]:
        """Return (m, p), where each column's factor in the caller's units is s = m·2ᵖ.

        s is 1, or with `standardize` the column's standard deviation. It is given in two parts so
        that it can be converted to other units without underflow.
        """
        if self.standardize:
            return loss.x_std_about_mean, loss.exponents.x
        return 1.0, 0

    @property
    def box(self) -> Box:
        """The bounds on each column's coefficient, in the caller's units."""
        return _NON_NEGATIVE if self.positive else _UNBOUNDED

    def on(self, columns: Array) -> Self:
        """Return the penalty for a loss that has only these of X's columns.

        No setting is given column by column, so it is the same penalty.
        """
        return self

    # What kind of penalty it is.

    @property
    def l1(self) -> float:
        """The multiplier of Σ |s·coef|."""
        return float(self.alpha * self.l1_ratio)

    @property
    def l2(self) -> float:
        """The multiplier of ½ Σ (s·coef)²."""
        return float(self.alpha * (1 - self.l1_ratio))

    @property
    def is_smooth(self) -> bool:
        """Whether there is no L1 term and no bound."""
        return not self.l1 and self.box is _UNBOUNDED

    @property
    def is_plain_ridge(self) -> bool:
        """Whether the penalty is ½ alpha · Σ coef², for an alpha that may be zero."""
        return self.is_smooth and not (self.standardize and self.alpha)

    @property
    def has_nonzero_bounds(self) -> bool:
        """Whether some bound may be finite and not zero, so that it depends on the units."""
        return self.box is not _UNBOUNDED and self.box is not _NON_NEGATIVE

    # The penalty in other units.

    def _scaled_factors(self, loss: Loss) -> tuple[Any, Any]:
        """Return s in the loss's units, as a mantissa and a power of two, perhaps scalars."""
        multiplier, power = self.factors(loss)
        mantissa, own_power = np.frexp(multiplier)
        if np.count_nonzero(loss.exponents.x):  # Otherwise one power may serve every column.
            power = power - loss.exponents.x
        return mantissa, own_power + power

    def curvature(self, loss: Loss) -> Array:
        """Return `Terms.l2` in the loss's units, of shape (d,). It may overflow to infinity."""
        mantissa, power = self._scaled_factors(loss)
        l2 = np.ldexp(self.l2 * mantissa**2, 2 * power - loss.exponents.weight)
        return np.full(loss.n_columns, l2)

    def threshold(self, loss: Loss) -> Array:
        """Return `Terms.l1` in the loss's units, of shape (k, d). It may overflow to infinity."""
        mantissa, power = self._scaled_factors(loss)
        exponents = loss.exponents
        l1 = np.ldexp(self.l1 * mantissa, power - exponents.y[:, None] - exponents.weight)
        return np.full((len(exponents.y), loss.n_columns), l1)

    def bounds(self, loss: Loss) -> tuple[Array, Array]:
        """Return `Terms.lower` and `Terms.upper` in the loss's units, each of shape (d,)."""
        lower, upper = self._callers_bounds(loss)
        if not self.has_nonzero_bounds:
            return lower, upper
        x, y, _ = loss.exponents
        if np.ptp(y):
            raise ValueError(
                "the targets differ too much in size to share bounds; fit them one at a time"
            )
        return np.ldexp(lower, x - y[0]), np.ldexp(upper, x - y[0])

    def _callers_bounds(self, loss: Loss) -> tuple[Array, Array]:
        lower, upper = self.box
        return np.full(loss.n_columns, lower, float), np.full(loss.n_columns, upper, float)

    def log_factors(self, loss: Loss) -> Array:
        """Return log s in the loss's units, for the norm ‖s·coef‖ that chooses among equal fits.

        That is the ridge's norm. Without a ridge it is the caller's, in which s is 1.
        """
        multiplier, power = self.factors(loss) if self.l2 else (1.0, 0)
        if self.l2 and self.standardize:  # A constant column has s = 0, which has no logarithm.
            multiplier = np.maximum(multiplier, EPS * loss.x_rms)
        return np.asarray(np.log(multiplier) + np.log(2) * (power - loss.exponents.x))

    def in_callers_units(self, loss: Loss) -> Terms:
        """Return the terms for the caller's own coefficients, as parts of the objective J."""
        multiplier, power = self.factors(loss)
        s = np.ldexp(np.full(loss.n_columns, multiplier), power)
        return Terms(self.l1 * s, self.l2 * s * s, *self._callers_bounds(loss))
