"""What is added to the loss. It is stated in the caller's units, and spares the intercept."""

from typing import NamedTuple, Self

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._model.loss import Loss
from fastgd._solution import Solution
from fastgd._types import EPS, Array


class Terms(NamedTuple):
    """The penalty on each column, in some units of the coefficients.

    Column j adds l1ⱼ·|coefⱼ| + ½ l2ⱼ·coefⱼ² to the objective, and must keep lowerⱼ ≤ coefⱼ ≤ upperⱼ.
    """

    l1: Array  # (d,), or a row for each target
    l2: Array  # (d,)
    positive: bool
    lower: Array  # (d,)
    upper: Array  # (d,)

    def on(self, columns: Array) -> Self:
        l2, lower, upper = (values[columns] for values in (self.l2, self.lower, self.upper))
        return self._replace(l1=self.l1[..., columns], l2=l2, lower=lower, upper=upper)

    def value(self, coef: Array) -> Array:
        """For each row."""
        return np.asarray((self.l1 * abs(coef) + self.l2 * coef * coef / 2).sum(axis=-1))

    def violations(self, gradient: Array) -> Array:
        """Return how fast the objective would fall as each coefficient left zero.

        The KKT condition for a coefficient at zero is that this is not positive.
        """
        return np.asarray((-gradient if self.positive else abs(gradient)) - self.l1)

    def least_subgradient(self, coef: Array, gradient: Array) -> Array:
        """Return the objective's shortest subgradient, which is zero only at an optimum.

        `gradient` is that of the loss and the ridge.
        """
        entering = np.copysign(np.maximum(self.violations(gradient), 0), gradient)
        return np.where(coef != 0, gradient + np.copysign(self.l1, coef), entering)


class Penalty(NamedTuple):
    """alpha · (l1_ratio · Σ |s·coef| + ½ (1 − l1_ratio) · Σ (s·coef)²).

    s is 1, or with `standardize` each column's standard deviation.
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0
    positive: bool = False
    standardize: bool = False

    @classmethod
    def of(cls, source: Settings | Solution) -> Self:
        return cls(source.alpha, source.l1_ratio, source.positive, source.standardize)

    @property
    def l1(self) -> float:
        return float(self.alpha * self.l1_ratio)

    @property
    def l2(self) -> float:
        return float(self.alpha * (1 - self.l1_ratio))

    @property
    def is_smooth(self) -> bool:
        return not (self.l1 or self.positive)

    @property
    def is_plain_ridge(self) -> bool:
        """Or no penalty at all."""
        return self.is_smooth and not (self.standardize and self.alpha)

    def _factors(self, loss: Loss) -> tuple[Array, Array]:
        """s in the loss's units, as a mantissa and a power of two. One may serve for all."""
        if self.standardize:
            return np.frexp(loss.x_std_about_mean)
        return np.ones(1), -loss.exponents.x if loss.exponents.x.any() else np.zeros(1, int)

    def curvature(self, loss: Loss) -> Array:
        """`Terms.l2` in the loss's units. It may overflow."""
        mantissa, power = self._factors(loss)
        return np.full(
            loss.n_columns, np.ldexp(self.l2 * mantissa**2, 2 * power - loss.exponents.weight)
        )

    def threshold(self, loss: Loss) -> Array:
        """`Terms.l1` likewise, with a row for each target."""
        (mantissa, power), (_, y, weight) = self._factors(loss), loss.exponents
        l1 = np.ldexp(self.l1 * mantissa, power - y[:, None] - weight)
        return np.full((len(y), loss.n_columns), l1)

    def log_factors(self, loss: Loss) -> Array:
        """log s in the loss's units, for the norm that chooses among equal fits.

        That is the ridge's, or without one the caller's.
        """
        if self.standardize and self.l2:
            return np.asarray(np.log(np.maximum(loss.x_std_about_mean, EPS * loss.x_rms)))
        return np.asarray(-np.log(2) * loss.exponents.x)

    def in_callers_units(self, loss: Loss) -> Terms:
        s = np.ones(loss.n_columns)
        if self.standardize:
            s = np.ldexp(loss.x_std_about_mean, loss.exponents.x)
        return Terms(self.l1 * s, self.l2 * s * s, self.positive, *self.bounds(loss.n_columns))

    def bounds(self, n_columns: int) -> tuple[Array, Array]:
        """Return the lower and the upper bound of each coefficient."""
        return np.full(n_columns, 0.0 if self.positive else -np.inf), np.full(n_columns, np.inf)
