"""The base class for data that the compiled kernels read in place: dense, sparse and coded."""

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
    """Data on the host whose passes are run by a `Table`, the kernels' handle on X, y and w.

    A subclass sets `table` and `arrays` when it is made.
    """

    table: Table
    arrays: Any  # X alone, in the form that `Table` takes, for pairing it with another y.

    def __init__(self, dataset: Dataset, X: Any) -> None:
        """Use `X` in place of the dataset's, and convert y and w if the kernels need that."""
        y = with_native_values(dataset.y)
        weight = with_native_values(dataset.weight)
        super().__init__(dataset._replace(X=X, y=y, weight=weight))

    @abstractmethod
    def _transposed_arrays(self) -> Any:
        """Return Xᵀ in the form that `Table` takes."""

    @abstractmethod
    def _copy_of_X(self) -> tuple[Any, Array]:
        """Return a copy of X, and an array of the numbers that are stored in it."""

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        return ResidualSums(*self.table.sweep(*sweep))

    def compiled_table(self) -> Table:
        return self.table

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        predictions, is_finite = self.table.predict(coef, intercept)
        if not is_finite:
            self.magnitudes()  # This raises, and names the column, if X is at fault.
        return predictions.reshape(self.n_rows, *target_shape)

    def _left_product(self, factors: Array, arrays: Any, compensated: bool) -> ResidualSums:
        """Return factors @ M as the `gradient`, where M is the matrix that `arrays` holds.

        That product is the gradient at zero of a problem whose targets are −factorsᵀ.
        """
        table = Table(arrays, -factors.T, None, self.n_threads)
        return ResidualSums(*table.transposed_product(compensated))

    def combine_rows(self, factors: Array, *, compensated: bool) -> ResidualSums:
        return self._left_product(factors, self.arrays, compensated)

    def combine_columns(self, coef: Array, *, compensated: bool) -> DoubleDouble:
        if compensated:  # The kernels have no compensated prediction, but Xᵀ's gradient serves.
            return self._left_product(coef, self._transposed_arrays(), compensated).exact_gradient
        predictions, _ = self.table.predict(coef, np.zeros(len(coef)))
        return DoubleDouble(predictions.T, np.zeros_like(predictions.T))

    def copy_within(self, max_rows: int, max_magnitude: float) -> Dataset | None:
        if self.n_rows >= max_rows:
            return None
        X, stored = self._copy_of_X()
        y = np.array(self.y)
        weight = None if self.weight is None else np.array(self.weight)
        for values in (stored, y, weight):
            if values is not None and not is_within(values.ravel("K"), max_magnitude):
                return None
        return Dataset(X, y, weight, self.rounding, self.n_threads).coded_as(self.coding)
