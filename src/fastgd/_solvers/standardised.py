"""The problem in coordinates where units do not matter. X itself is never scaled or centred.

With W the total weight, a coefficient is measured as u = coef · scale, and the loss as 2J / W,
so that half its Hessian, A, has a unit diagonal. The intercept is eliminated: it is always
mean(y) − mean(X) · coef. Columns that do not vary are left out, and keep a coefficient of zero.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastgd._data.summaries import Exponents, Magnitudes, Moments, RFactor
from fastgd._kernels.fastgd_driver import compensated_intercepts
from fastgd._types import EPS, Array, DoubleDouble

FACTOR_NOISE = 1e-13  # what a factorisation may lose, relative to a column's spread
_FAINT_PENALTY = 1e-7  # beside A's unit diagonal


class Noise(NamedTuple):
    """How far rounding may have moved each standardised column."""

    stored: Array  # by its dtype
    factored: Array  # by our own arithmetic

    @property
    def total(self) -> Array:
        return np.asarray(self.stored + self.factored)


def exponents_for(largest: Magnitudes, alpha: float) -> Exponents:
    """Units in which the largest of each of [X, y, weight] is near 1, and the penalty less."""
    x, y, weight = largest.exponents()
    return Exponents(np.maximum(x, (np.frexp(alpha)[1] - weight) // 2) if alpha else x, y, weight)


class Standardised:
    """`moments` are in the units that `exponents` give, and so is every `coef` here.

    `rounding` is that of each column's dtype. `accuracy` is their least factored noise.
    """

    def __init__(
        self,
        moments: Moments,
        exponents: Exponents,
        alpha: float,
        fit_intercept: bool,
        rounding: Array,
        accuracy: Array | float = FACTOR_NOISE,
    ) -> None:
        self.moments, self.exponents, self.fit_intercept = moments, exponents, fit_intercept
        self.alpha = alpha
        self.n_columns = d = len(rounding)
        variance = moments.squares / moments.weight
        rms = np.sqrt(variance + moments.mean.high**2)
        spread = np.sqrt(variance) if fit_intercept else rms
        mean = moments.mean if fit_intercept else DoubleDouble.zeros(len(rms))
        self.x_mean = DoubleDouble(mean.high[:d], mean.low[:d])
        self.y_mean, self.y_spread = DoubleDouble(mean.high[d:], mean.low[d:]), spread[d:]

        penalty = np.ldexp(float(alpha), -2 * exponents.x - exponents.weight) / moments.weight
        scale = np.sqrt(spread[:d] ** 2 + penalty)
        self.live = np.flatnonzero(spread[:d] > 0)
        self._kept = slice(None) if len(self.live) == d else self.live  # A slice copies nothing.
        self.scale = scale[self.live]
        self.spread = spread[self.live] / self.scale
        self.magnitude = rms[self.live] / self.scale
        self.ridge = penalty[self.live] / self.scale**2
        self._accuracy = np.full(d, accuracy)[self._kept]
        # A penalty leaves one optimum, that of the values as they are stored.
        self._stored_noise = rounding[self.live] * self.magnitude * (not alpha)

    def noise(self, merges: int = 0) -> Noise:
        """For a factor that has been updated `merges` times."""
        return Noise(self._stored_noise, (self._accuracy + EPS * merges) * self.spread)

    @property
    def log_units(self) -> Array:
        """log(u / the caller's coefficient), up to a constant."""
        return np.asarray(np.log(self.scale) + self.exponents.x[self.live] * np.log(2))

    @property
    def max_rank(self) -> int:
        return self.moments.n_rows - int(self.fit_intercept)

    @functools.cached_property
    def penalty_is_faint(self) -> bool:
        """Whether it is too weak to steer a descent in X's null space, as when there is none.

        The optimum has no part in that space, with a penalty or without, so it is found alike.
        """
        return bool(self.ridge.max(initial=0) <= _FAINT_PENALTY)

    @property
    def is_underdetermined(self) -> bool:
        """Whether the shape alone shows that a descent must be kept out of a null space."""
        return self.penalty_is_faint and self.max_rank < len(self.live)

    def u_of(self, coef: Array) -> Array:
        return np.asarray(coef[:, self._kept] * self.scale)

    def coef_of(self, u: Array) -> Array:
        coef = np.zeros((len(u), self.n_columns))
        coef[:, self._kept] = u / self.scale
        return coef

    def size(self, u: Array) -> Array:
        """For each target, what errors are relative to."""
        return np.asarray(np.maximum(abs(u * self.spread).max(axis=1, initial=0), self.y_spread))

    def offsets(self, coef: Array) -> DoubleDouble:
        """The intercepts that go with `coef`, in high and low parts."""
        return DoubleDouble(*compensated_intercepts(coef, self.x_mean, self.y_mean))

    def from_callers(self, theta: Array) -> tuple[Array, Array]:
        """(intercept, coef) from the caller's θ."""
        x, y, _ = self.exponents
        return np.ldexp(theta[:, 0], -y), np.ldexp(theta[:, 1:], x - y[:, None])

    def to_callers(self, intercept: Array, coef: Array) -> Array:
        x, y, _ = self.exponents
        theta = np.empty((len(coef), 1 + self.n_columns))
        theta[:, 0] = np.ldexp(intercept, y)
        theta[:, 1:] = np.ldexp(coef, y[:, None] - x) if x.any() or y.any() else coef
        if not np.isfinite(theta).all():
            raise ValueError("the coefficients overflow float64; change the units of X or y")
        return theta

    def callers_loss(self, loss: Array) -> float:
        _, y, weight = self.exponents
        return float(np.ldexp(loss * (self.moments.weight / 2), 2 * y + weight).sum())

    @functools.cached_property
    def cross(self) -> Array:
        """Minus the gradient at u = 0."""
        moments, d = self.moments, self.n_columns
        cross = moments.cross / moments.weight
        if not self.fit_intercept:
            cross += np.outer(moments.mean.high[d:], moments.mean.high[:d])
        return np.asarray(cross[:, self._kept] / self.scale)

    def scaled_gram(self, moments: Moments) -> Array:
        """The lower triangle of A, without the penalty."""
        assert moments.gram is not None
        whole = len(self.live) == self.n_columns
        gram = (moments.gram if whole else moments.gram[np.ix_(self.live, self.live)]) / self.scale
        gram /= moments.weight * self.scale[:, None]
        if not self.fit_intercept:
            mean = moments.mean.high[self.live] / self.scale
            gram += np.outer(mean, mean)
        return np.asarray(gram)

    def summing_error(self, moments: Moments) -> float:
        """A bound on the rounding in an entry of `scaled_gram`, or of `cross` over y's spread."""
        summed = moments.summed / moments.weight
        x = (summed[self.live] / self.scale**2).max(initial=1)
        y = (summed[self.n_columns :] / np.where(self.y_spread, self.y_spread, 1) ** 2).max()
        return float(moments.relative_error * np.sqrt(x * max(x, y)))

    def scaled_root(self, triangle: RFactor) -> Array:
        """[R | c], with RᵀR = A without the penalty, and Rᵀc = cross."""
        root = triangle.upper[triangle.upper.any(axis=1)] / np.sqrt(triangle.weight)
        if not self.fit_intercept:
            root = np.vstack([triangle.mean.high, root])
        return np.hstack([root[:, self.live] / self.scale, root[:, self.n_columns :]])
