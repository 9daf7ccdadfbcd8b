"""Rows that are gone, and are known only by their R factor, as a stream's are."""

from typing import Any

import numpy as np

from fastgd._data.backends.dense import Dense
from fastgd._data.base import Costs, Data, Sweep
from fastgd._data.selection import Selection
from fastgd._data.summaries import Exponents, Magnitudes, Moments, ResidualSums, RFactor
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import compensated_intercepts
from fastgd._types import Array, DoubleDouble


class Factored(Data):
    """R's rows have the same products as the centred rows, so the kernels pass over those."""

    def __init__(
        self, factor: RFactor, rounding: Array, target_shape: tuple[int, ...], n_threads: int | None
    ) -> None:
        X, y = np.split(factor.upper, [len(rounding)], axis=1)
        super().__init__(Dataset(X, y.reshape(len(y), *target_shape), None, rounding, n_threads))
        self.factor, self.centred = factor, Dense(self.dataset)
        self.column_error = factor.relative_error

    @property
    def costs(self) -> Costs:
        return self.centred.costs._replace(row_gram=np.inf, single_precision_gram=np.inf)

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        (high, low), d, weight = self.factor.mean, self.n_columns, self.factor.weight
        zero = DoubleDouble.of(np.zeros(len(sweep.coef)))
        y_mean = DoubleDouble(high[d:], low[d:]) if sweep.less_y else zero
        best = compensated_intercepts(sweep.coef, DoubleDouble(high[:d], low[:d]), y_mean)
        mean = (sweep.intercept.high - best[0]) + (sweep.intercept.low - best[1])  # residual
        sums = self.centred._sweep(sweep._replace(intercept=zero))
        gradient = sums.gradient + np.outer(weight * mean, high[:d])
        squares = sums.squares + weight * mean**2
        return ResidualSums(np.column_stack([gradient, weight * mean, squares]))

    def moments(self, *, gram: bool) -> Moments:
        return self.factor.moments(self.n_columns, gram=gram, n_threads=self.n_threads)

    def r_factor(self) -> RFactor:
        return self.factor.triangular(self.n_threads)

    def magnitudes(self) -> Magnitudes:
        return self.factor.magnitudes()

    def rescaled(self, exponents: Exponents) -> Data:
        return Factored(
            self.factor.rescaled(exponents), self.rounding, self.target_shape, self.n_threads
        )

    def select(self, selection: Selection) -> Data:
        d, target = self.n_columns, selection.target
        columns = np.arange(d) if selection.columns is None else selection.columns
        targets = np.arange(self.n_targets) if target is None else [target] * selection.copies
        return Factored(
            self.factor.select(columns, targets),
            self.rounding[columns],
            (len(targets),),
            self.n_threads,
        )

    def _needs_rows(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("an R factor keeps no rows")

    sum_of_log_weights = predict = residuals = _needs_rows
