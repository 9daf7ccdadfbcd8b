"""NumPy arrays and memory maps."""

import functools
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgd._data.base import Data, Load
from fastgd._data.native import Native, has_native_values
from fastgd._data.partitioned import Partitioned, Result
from fastgd._data.summaries import Exponents, Moments, merge_sums
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import WIDE_COLUMNS, Table
from fastgd._types import EPS, Array

_CONVERTED_ELEMENTS = 2**21  # at a time
_TINY_ELEMENTS = 2**12
_SLAB_ROWS = 2**14  # whose residuals stay in cache


def _is_native_matrix(X: Array) -> bool:
    return has_native_values(X) and (X.itemsize in X.strides or 1 in X.shape)


def _place_of(X: Any, unless_mapped: str) -> str:
    while isinstance(X, np.ndarray):
        X = X.base
    return "mapped" if isinstance(X, mmap.mmap) else unless_mapped


def _copied_columns(dataset: Dataset) -> int:
    """How many values of each row must be converted before the kernels can read it."""
    beside = (v.size // len(v) for v in (dataset.y, dataset.weight) if not has_native_values(v))
    return int(dataset.X.shape[1]) * (not _is_native_matrix(dataset.X)) + sum(beside)


def wrap_dense(dataset: Dataset) -> Data:
    too_large = len(dataset.X) * _copied_columns(dataset) > _CONVERTED_ELEMENTS
    return Converted(dataset) if too_large else Dense(dataset)


class Dense(Native):
    def __init__(self, dataset: Dataset) -> None:
        X = dataset.X
        super().__init__(dataset, X if _is_native_matrix(X) else X.astype(np.float64))
        self.table = Table(self.X, self.y, self.weight, self.n_threads)

    @property
    def load(self) -> Load:
        return Load(_place_of(self.X, "memory"), self.n_rows, self.X.nbytes, self.n_columns)

    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        row_step, column_step = self.X.strides
        if exact or self.n_columns < WIDE_COLUMNS or not row_step == self.X.itemsize != column_step:
            return super().sweep(theta, offset, targets, exact)
        slabs = (slice(start, start + _SLAB_ROWS) for start in range(0, self.n_rows, _SLAB_ROWS))
        parts = (self._sweep_twice(rows, theta, offset[0], targets) for rows in slabs)
        return functools.reduce(merge_sums, parts)

    @np.errstate(all="ignore")
    def _sweep_twice(self, rows: slice, theta: Array, offset: Array, targets: bool) -> Array:
        """Wide column-major X must be read twice anyway, so the threads share out its columns."""
        columns = Table(self.X[rows].T, theta.T, None, self.n_threads)
        y = self.y[rows].T if targets else 0.0
        residual = weighed = columns.transposed_product() + (offset[:, None] - y)
        if self.weight is not None:
            residual = np.where(self.weight[rows] == 0, 0 * y, residual)
            weighed = residual * self.weight[rows]
        gradient = np.empty(theta.shape[::-1])
        columns.predict(np.ascontiguousarray(weighed), np.zeros((2, len(theta))), gradient)
        sums = np.column_stack([gradient.T, weighed.sum(axis=1), (weighed * residual).sum(axis=1)])
        return np.array([sums, np.zeros_like(sums)])

    def descend(self, *arguments: Any) -> int:
        if self.X.size <= _TINY_ELEMENTS and self.n_columns < 8:
            # Rows this short leave most of a vector empty; columns fill it.
            return Table(np.asfortranarray(self.X), self.y, self.weight, 1).descend(*arguments)
        return super().descend(*arguments)

    def _products(self, shift: Array, gram: bool) -> tuple[Moments, bool]:
        squares, _, rows = self.table.products(shift, 1.0, gram, False)
        # Chains of additions are short: a tile, then a block's tiles, then the blocks.
        accuracy = EPS * (64 + self.n_rows / 2**18)
        return Moments.about(shift, self._n_weighted_rows(), squares, rows, accuracy), True

    def rough_gram(self, mean: Array, scale: Array, weight: float) -> Array:
        table = Table(self.X, None, self.weight, self.n_threads)
        rows = table.products(mean, scale / np.sqrt(weight), True, True)[2]
        return rows[: self.n_columns, : self.n_columns]

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents)


class Converted(Partitioned):
    """Arrays that the kernels cannot read as they are, converted one block at a time."""

    def __init__(self, dataset: Dataset, exponents: Exponents | None = None) -> None:
        super().__init__(dataset)
        self.exponents = exponents

    @property
    def load(self) -> Load:
        return Load(_place_of(self.X, "converted"), len(self.X), 8 * self.X.size, self.n_columns)

    def _blocks(self) -> Iterator[tuple[slice, Dense]]:
        copied = self.n_columns if self.exponents else _copied_columns(self.dataset)
        step = max(_CONVERTED_ELEMENTS // copied, 1)
        for start in range(0, len(self.X), step):
            rows = slice(start, start + step)
            X, y, weight = (v if v is None else v[rows] for v in (self.X, self.y, self.weight))
            block = Dense(self.dataset._replace(X=X, y=y, weight=weight))
            yield rows, block.rescaled_copy(self.exponents) if self.exponents else block

    def _reduce(
        self, ask: Callable[[Data], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return functools.reduce(merge, (ask(block) for _, block in self._blocks()))

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents)

    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Array:
        predictions = np.empty((len(self.X), *target_shape))
        for rows, block in self._blocks():
            predictions[rows] = block.predict(theta, intercept, target_shape)
        return predictions
