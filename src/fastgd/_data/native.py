"""Data that the compiled kernels read in place."""

from typing import Any

import numpy as np

from fastgd._data.rows import Rows
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table
from fastgd._types import Array


def has_native_values(values: Array | None) -> bool:
    return values is None or (
        values.dtype.char in "fd" and values.dtype.isnative and values.flags.aligned
    )


def with_native_values(values: Any) -> Any:
    """An array, or None, as the kernels read it."""
    return values if has_native_values(values) else values.astype(np.float64)


class Native(Rows):
    table: Table

    def __init__(self, dataset: Dataset, X: Any) -> None:
        y, weight = with_native_values(dataset.y), with_native_values(dataset.weight)
        super().__init__(dataset._replace(X=X, y=y, weight=weight))

    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        return self.table.sweep(np.ascontiguousarray(theta), offset, targets, exact)

    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        predictions = np.empty((self.n_rows, len(theta)))
        self.table.predict(theta, np.array([intercept, 0 * intercept]), predictions)
        return self._checked(predictions, target_shape)

    def descend(self, *arguments: Any) -> int:
        return self.table.descend(*arguments)
