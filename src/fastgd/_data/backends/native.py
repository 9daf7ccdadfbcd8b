"""Data that the compiled kernels read in place."""

from abc import abstractmethod
from typing import Any

import numpy as np

from fastgd._data.backends.rows import Rows
from fastgd._data.base import Sweep
from fastgd._data.capabilities import RowSpace
from fastgd._data.summaries import ResidualSums
from fastgd._inputs.arrays import with_native_values
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table, is_within
from fastgd._types import Array, DoubleDouble


class Native(Rows, RowSpace):
    table: Table
    arrays: Any  # X, as a Table takes it

    def __init__(self, dataset: Dataset, X: Any) -> None:
        y, weight = with_native_values(dataset.y), with_native_values(dataset.weight)
        super().__init__(dataset._replace(X=X, y=y, weight=weight))

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        return ResidualSums(*self.table.sweep(*sweep))

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        predictions, is_finite = self.table.predict(coef, intercept)
        if not is_finite:
            self.magnitudes()
        return predictions.reshape(self.n_rows, *target_shape)

    @abstractmethod
    def _transposed_arrays(self) -> Any: ...

    def _combine(self, arrays: Any, factors: Array, compensated: bool) -> ResidualSums:
        table = Table(arrays, -factors.T, None, self.n_threads)
        return ResidualSums(*table.transposed_product(compensated))

    def combine_rows(self, factors: Array, *, compensated: bool) -> ResidualSums:
        return self._combine(self.arrays, factors, compensated)

    def combine_columns(self, coef: Array, *, compensated: bool) -> DoubleDouble:
        if compensated:
            return self._combine(self._transposed_arrays(), coef, compensated).exact_gradient
        fitted = self.table.predict(coef, np.zeros(len(coef)))[0].T
        return DoubleDouble(fitted, np.zeros_like(fitted))

    @abstractmethod
    def _copy_of_X(self) -> tuple[Any, Array]:
        """And the array that holds its values."""

    def copy_within(self, max_rows: int, max_magnitude: float) -> Dataset | None:
        if self.n_rows >= max_rows:
            return None
        X, values = self._copy_of_X()
        y, weight = np.array(self.y), None if self.weight is None else np.array(self.weight)
        if all(v is None or is_within(v.ravel("K"), max_magnitude) for v in (values, y, weight)):
            return Dataset(X, y, weight, self.rounding, self.n_threads).coded_as(self.coding)
        return None

    def compiled_table(self) -> Table:
        return self.table
