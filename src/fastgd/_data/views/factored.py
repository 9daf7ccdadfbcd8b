"""Data whose rows are gone and are known only by their R factor, as a stream's are.

Let Z = √w · ([X, y] − mean), so that RᵀR = ZᵀZ. Any sum of products over the rows of Z equals the
same sum over the few rows of R. So the dense kernels pass over R as if it were the data, and the
means are put back afterwards.
"""

import numpy as np

from fastgd._data.backends.dense import Dense
from fastgd._data.base import Costs, Sweep
from fastgd._data.capabilities import Selectable
from fastgd._data.selection import Selection
from fastgd._data.summaries import Exponents, Magnitudes, Moments, ResidualSums, RFactor
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import compensated_intercepts
from fastgd._types import Array, DoubleDouble


class Factored(Selectable):
    """An R factor that stands in for its rows. It can be fitted, but it has no rows to read.

    `rounding` holds the relative precision of each of X's columns, and `target_shape` is the shape
    of one row of y.
    """

    def __init__(
        self, factor: RFactor, rounding: Array, target_shape: tuple[int, ...], n_threads: int | None
    ) -> None:
        X, y = np.split(factor.upper, [len(rounding)], axis=1)
        super().__init__(Dataset(X, y.reshape(len(y), *target_shape), None, rounding, n_threads))
        self.factor = factor
        self.centred = Dense(self.dataset)
        self.column_error = factor.relative_error

    @property
    def costs(self) -> Costs:
        return self.centred.costs

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        """Split each residual into its weighted mean m and a centred part c, which R can give.

        Then Σ w·r·x = Σ w·c·x + m·Σw·mean(x), Σ w·r = m·Σw, and Σ w·r² = Σ w·c² + m²·Σw.
        """
        d = self.n_columns
        high, low = self.factor.mean
        total_weight = self.factor.weight
        zero = DoubleDouble.of(np.zeros(len(sweep.coef)))
        x_mean = DoubleDouble(high[:d], low[:d])
        y_mean = DoubleDouble(high[d:], low[d:]) if sweep.less_y else zero

        # m is the intercept's distance from the one that would make m zero.
        best_high, best_low = compensated_intercepts(sweep.coef, x_mean, y_mean)
        mean_residual = (sweep.intercept.high - best_high) + (sweep.intercept.low - best_low)

        centred = self.centred._sweep(sweep._replace(intercept=zero))
        residual_sum = total_weight * mean_residual
        gradient = centred.gradient + np.outer(residual_sum, x_mean.high)
        squares = centred.squares + total_weight * mean_residual**2
        return ResidualSums(np.column_stack([gradient, residual_sum, squares]))

    def moments(self, *, gram: bool) -> Moments:
        return self.factor.moments(self.n_columns, gram=gram, n_threads=self.n_threads)

    def r_factor(self) -> RFactor:
        return self.factor.triangular(self.n_threads)

    def magnitudes(self) -> Magnitudes:
        return self.factor.magnitudes()

    def rescaled(self, exponents: Exponents) -> Factored:
        factor = self.factor.rescaled(exponents)
        return Factored(factor, self.rounding, self.target_shape, self.n_threads)

    def select(self, selection: Selection) -> Factored:
        columns = np.arange(self.n_columns) if selection.columns is None else selection.columns
        if selection.target is None:
            targets = np.arange(self.n_targets)
        else:
            targets = np.full(selection.copies, selection.target)
        factor = self.factor.select(columns, targets)
        return Factored(factor, self.rounding[columns], (len(targets),), self.n_threads)
