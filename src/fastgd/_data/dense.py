"""NumPy arrays and memory maps."""

import functools
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgd._data.base import Costs, Data, Sweep
from fastgd._data.native import Native, has_native_values
from fastgd._data.partitioned import Partitioned, T
from fastgd._data.rows import Rows
from fastgd._data.summaries import Exponents, Moments, Products
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table
from fastgd._types import EPS, Array

GRAM_FLOPS, DISK_BYTES_PER_SECOND = 1e11, 1e9
_CONVERTED_ELEMENTS = 2**21  # at a time


def _is_native_matrix(X: Array) -> bool:
    return has_native_values(X) and (X.itemsize in X.strides or 1 in X.shape)


def _is_mapped(X: Any) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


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
    def costs(self) -> Costs:
        n, n_bytes, gram = self.n_rows, self.X.nbytes, self.X.size * self.n_columns / GRAM_FLOPS
        if _is_mapped(self.X):
            return Costs(n, n_bytes, DISK_BYTES_PER_SECOND, gram)
        return Costs(n, n_bytes, 2.4e10, gram, single_precision_gram=gram / 2, fits_densely=True)

    def _products(self, shift: Array, *, gram: bool) -> tuple[Moments, bool]:
        products = Products(*self.table.products(shift, gram=gram)[0])
        # A heuristic. A term passes through a tile's sum, a block's and the total: some hundreds
        # of additions, and about n / 2¹⁶ more. Each may err by eps / 2, but their signs differ.
        error = EPS * (64 + self.n_rows / 2**18)
        return Moments.about(shift, self._n_weighted_rows(), products, error), True

    def single_precision_gram(self, mean: Array, scale: Array) -> Array:
        table = Table(self.X, None, self.weight, self.n_threads)
        return table.products(mean, scale, gram=True, single=True)[0][4]

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents)


class Converted(Partitioned):
    """Arrays that the kernels cannot read as they are, converted one block at a time."""

    def __init__(self, dataset: Dataset, exponents: Exponents | None = None) -> None:
        super().__init__(dataset)
        self.exponents = exponents

    @property
    def costs(self) -> Costs:
        speed = DISK_BYTES_PER_SECOND if (is_mapped := _is_mapped(self.X)) else 4e9
        gram = self.X.size * self.n_columns / GRAM_FLOPS
        return Costs(len(self.X), 8 * self.X.size, speed, gram, fits_densely=not is_mapped)

    def _blocks(self) -> Iterator[tuple[slice, Data]]:
        copied = self.n_columns if self.exponents else _copied_columns(self.dataset)
        step = max(_CONVERTED_ELEMENTS // copied, 1)
        for start in range(0, len(self.X), step):
            rows = slice(start, start + step)
            X, y, weight = (v if v is None else v[rows] for v in (self.X, self.y, self.weight))
            block = Dense(self.dataset._replace(X=X, y=y, weight=weight))
            yield rows, Rows.rescaled(block, self.exponents) if self.exponents else block

    def _reduce(self, ask: Callable[[Data], T], merge: Callable[[T, T], T]) -> T:
        return functools.reduce(merge, (ask(block) for _, block in self._blocks()))

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents)

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Array:
        predictions = np.empty((len(self.X), *target_shape))
        for rows, block in self._blocks():
            predictions[rows] = block.predict(coef, intercept, target_shape)
        return predictions
