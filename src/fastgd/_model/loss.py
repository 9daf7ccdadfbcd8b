"""The squared loss, ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)². One serves every penalty.

The intercept is eliminated: it is always mean(y) − mean(X) · coef. Summaries and coefficients are
in the units that `exponents` give. A *value* is a mean square, so 2 / Σ w times the loss.
"""

import copy
import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._data.summaries import Exponents, Moments, RFactor, RowGram
from fastgd._kernels.fastgd_driver import compensated_intercepts
from fastgd._limits import CONSTANT_SPREAD, SAFE_MAGNITUDE
from fastgd._types import Array, DoubleDouble


class Loss:
    """Known by its summaries alone, as a stream's or a fold's is.

    Without an intercept, means are taken as zero, and so standard deviations are about zero.
    """

    def __init__(
        self, summary: Moments | RFactor, exponents: Exponents, rounding: Array, fit_intercept: bool
    ) -> None:
        self._r_factor = summary if isinstance(summary, RFactor) else None
        moments = summary if isinstance(summary, Moments) else summary.moments(len(rounding))
        self.moments, self.exponents, self.fit_intercept = moments, exponents, fit_intercept
        d = len(rounding)
        variance = moments.squares / moments.weight
        rms = np.sqrt(variance + moments.mean.high**2)
        about_mean = np.sqrt(variance)
        std, self.x_std_about_mean = about_mean if fit_intercept else rms, about_mean[:d]
        high, low = moments.mean if fit_intercept else DoubleDouble.of(np.zeros(len(rms)))
        self.x_mean, self.y_mean = DoubleDouble(high[:d], low[:d]), DoubleDouble(high[d:], low[d:])
        self.n_columns, self.x_std, self.y_std, self.x_rms = d, std[:d], std[d:], rms[:d]
        self.max_rank = moments.n_rows - int(fit_intercept)
        widest = np.maximum(rounding, CONSTANT_SPREAD)
        self.is_nearly_constant = (about_mean[:d] > 0) & (about_mean[:d] < widest * rms[:d])
        self.rounding = np.where(self.is_nearly_constant, widest, rounding)
        self.held_constant: Array | None = None  # a mask, of columns whose deviation is ignored

    def _hold_constant(self, is_constant: Array) -> None:
        self.held_constant = is_constant
        self.x_std_about_mean = np.where(is_constant, 0, self.x_std_about_mean)
        self.x_std = self.x_std_about_mean if self.fit_intercept else self.x_std

    def with_constants(self, is_constant: Array) -> Self:
        """Return the same loss, in which these columns count as not varying at all."""
        loss = copy.copy(self)
        loss._hold_constant(is_constant)
        return loss

    def r_factor(self) -> RFactor:
        assert self._r_factor is not None
        return self._r_factor

    def intercepts(self, coef: Array, y_mean: DoubleDouble | None = None) -> DoubleDouble:
        return DoubleDouble(*compensated_intercepts(coef, self.x_mean, y_mean or self.y_mean))

    def from_callers(self, theta: Array) -> tuple[Array, Array]:
        """(intercept, coef) from the caller's θ."""
        x, y, _ = self.exponents
        coef = np.ldexp(theta[:, 1:], x - y[:, None]) if x.any() or y.any() else theta[:, 1:]
        return np.ldexp(theta[:, 0], -y), coef

    def to_callers(self, intercept: Array, coef: Array) -> Array:
        x, y, _ = self.exponents
        theta = np.empty((len(coef), 1 + self.n_columns))
        theta[:, 0] = np.ldexp(intercept, y)
        theta[:, 1:] = np.ldexp(coef, y[:, None] - x) if x.any() or y.any() else coef
        if not np.isfinite(theta).all():
            raise ValueError("the coefficients overflow float64; change the units of X or y")
        return theta

    def callers_total(self, value: Array) -> float:
        """J, from each target's value."""
        _, y, weight = self.exponents
        return float(np.ldexp(value * (self.moments.weight / 2), 2 * y + weight).sum())


def is_safe(moments: Moments) -> bool:
    """Whether all values are finite, and far from overflow and underflow."""
    if not 1 / SAFE_MAGNITUDE < moments.weight < SAFE_MAGNITUDE:
        return False
    size = abs(moments.mean.high) + np.sqrt(moments.squares / moments.weight)
    if np.count_nonzero(is_tiny := size < 1 / SAFE_MAGNITUDE):
        # A column whose squares all underflowed still shows in its products with y.
        size[: moments.cross.shape[1]] += moments.cross.any(axis=0) * 1e-300
    return bool(size.max() < SAFE_MAGNITUDE and not np.count_nonzero(size[is_tiny]))


Measure = Callable[[Data, bool], Moments]


def _measure(data: Data, gram: bool) -> Moments:
    return data.moments(gram=gram)


class DataLoss(Loss):
    """Of rows that can be read. Making it takes the first pass, and each summary is kept."""

    kept_row_gram: RowGram | None = None

    def __init__(
        self, data: Data, fit_intercept: bool, *, gram: bool, measure: Measure = _measure
    ) -> None:
        self.callers_data, moments = data, measure(data, gram)
        exponents = Exponents(np.zeros(data.n_columns, int), np.zeros(data.n_targets, int), 0)
        if not is_safe(moments):
            exponents = data.magnitudes().exponents()
            if not moments.n_rows:
                raise ValueError("sample_weight is zero for every row, so there is nothing to fit")
            data = data.rescaled(exponents)
            moments = measure(data, gram)
        self._know(data, moments, exponents, fit_intercept)

    def _know(
        self, data: Data, moments: Moments, exponents: Exponents, fit_intercept: bool
    ) -> None:
        super().__init__(moments, exponents, data.rounding, fit_intercept)
        self.data, self._with_gram = data, None if moments.gram is None else moments

    @property
    def has_gram(self) -> bool:
        return self._with_gram is not None

    def moments_with_gram(self) -> Moments:
        self._with_gram = self._with_gram or self.data.moments(gram=True)
        return self._with_gram

    def row_gram(self, metric: Array | None) -> RowGram:
        """In float64. One without a metric is kept, since every alpha can use it."""
        gram = (metric is None and self.kept_row_gram) or self.data.row_gram(
            self.x_mean.high, None, metric
        )
        self.kept_row_gram = gram if metric is None else self.kept_row_gram
        return gram

    @functools.cached_property
    def single_precision_correlations(self) -> Array:
        """The lower triangle, multiplied in float32. Without an intercept they are about zero."""
        scale = np.where(self.x_std, 1 / (self.x_std * np.sqrt(self.moments.weight)), 0)
        return self.data.single_precision_gram(self.x_mean.high, scale)

    def r_factor(self) -> RFactor:
        self._r_factor = self._r_factor or self.data.r_factor()
        return self._r_factor


class PartLoss(DataLoss):
    """Of a selection from another loss's data, in the same units. Making it takes no pass.

    A selection of rows needs their moments, and may have a quicker way to their R factor.
    """

    def __init__(
        self,
        whole: DataLoss,
        selection: Selection,
        moments: Moments | None = None,
        factorise: Callable[[], RFactor] | None = None,
    ) -> None:
        columns = slice(None) if selection.columns is None else selection.columns
        target = selection.target
        targets = slice(None) if target is None else np.full(selection.copies, target)
        has_all_rows, data = moments is None, whole.data.select(selection)
        moments = moments or whole.moments.select(columns, targets)
        self._know(data, moments, selection.of_exponents(whole.exponents), whole.fit_intercept)
        if has_all_rows and whole.held_constant is not None:
            self._hold_constant(whole.held_constant[columns])
        is_rescaled = whole.data is not whole.callers_data
        self.callers_data = whole.callers_data.select(selection) if is_rescaled else data
        self._factorise = factorise or data.r_factor

    def r_factor(self) -> RFactor:
        self._r_factor = self._r_factor or self._factorise()
        return self._r_factor
