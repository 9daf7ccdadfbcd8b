"""NumPy arrays and memory maps."""

import functools
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastgd._data.backends.native import Native
from fastgd._data.backends.partitioned import Partitioned
from fastgd._data.backends.rows import Rows
from fastgd._data.base import Costs, Data, Steps, T
from fastgd._data.selection import RowSet, Selection, take_rows
from fastgd._data.summaries import (
    SINGLE_PRECISION_ERROR,
    Exponents,
    Moments,
    Products,
    ResidualSums,
    RowGram,
)
from fastgd._inputs.arrays import has_native_values
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table, dense_gram_error, suits_blas
from fastgd._linalg import blas_threads
from fastgd._types import Array, DoubleDouble

GRAM_FLOPS, _SWEEP_FLOPS, DISK_BYTES_PER_SECOND = 2.2e11, 1.2e11, 1e9
_CONVERTED_ELEMENTS = 2**21  # at a time
_SELECTED_ELEMENTS = 2**23  # More than this are not copied, but gathered anew in each pass.
_TALL_SAMPLE = (112, 28)


def _is_native_matrix(X: Array) -> bool:
    return has_native_values(X) and (X.itemsize in X.strides or 1 in X.shape)


def _is_mapped(X: Any) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def _costs(X: Array, n_bytes: int, bytes_per_second: float) -> Costs:
    (n, d), is_mapped = X.shape, _is_mapped(X)
    return Costs(
        n_rows=n,
        n_bytes=n_bytes,
        bytes_per_second=DISK_BYTES_PER_SECOND if is_mapped else bytes_per_second,
        gram=X.size * d / GRAM_FLOPS,
        row_gram=X.size * n / GRAM_FLOPS,
        per_vector=4 * X.size / _SWEEP_FLOPS,
        fits_densely=not is_mapped,
    )


def _copied_columns(dataset: Dataset) -> int:
    """How many values of each row must be converted before the kernels can read it."""
    beside = (v.size // len(v) for v in (dataset.y, dataset.weight) if not has_native_values(v))
    return int(dataset.X.shape[1]) * (not _is_native_matrix(dataset.X)) + sum(beside)


def wrap_targets(dataset: Dataset) -> Data:
    """With one column of zeros for X."""
    X = np.broadcast_to(0.0, (dataset.X.shape[0], 1))
    return wrap_dense(
        dataset._replace(X=X, rounding=dataset.rounding[:1], coding=None, categories=())
    )


def wrap_dense(dataset: Dataset) -> Data:
    too_large = len(dataset.X) * _copied_columns(dataset) > _CONVERTED_ELEMENTS
    return Converted(dataset) if too_large else Dense(dataset)


class Dense(Native):
    _taken: tuple[Array, Any] | None = None  # a shift and its products, from a quick fit

    def __init__(self, dataset: Dataset) -> None:
        X = dataset.X
        super().__init__(dataset, X if _is_native_matrix(X) else X.astype(np.float64))
        self.arrays, self.table = self.X, Table(self.X, self.y, self.weight, self.n_threads)

    @property
    def costs(self) -> Costs:
        costs = _costs(self.X, self.X.nbytes, 5.5e10)
        return costs._replace(single_precision_gram=costs.gram / 2) if costs.fits_densely else costs

    def sample(self) -> Array:
        n, d = self.X.shape
        rows, columns = _TALL_SAMPLE if n > d else _TALL_SAMPLE[::-1]
        return np.array(self.X[:: -(-n // rows), :: -(-d // columns)], float)

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        if self.X.dtype != np.float64 or not suits_blas(self.n_rows, self.n_columns, len(coef)):
            return super().predict(coef, intercept, target_shape)
        with blas_threads(2 * self.X.size * len(coef), self.n_threads), np.errstate(all="ignore"):
            predictions = np.matmul(self.X, coef.T, order="C")
            predictions += intercept
        if not np.isfinite(predictions[:, 0]).all():  # Any fault of X's shows in every target.
            self.magnitudes()
        return predictions

    def without_X(self) -> Data:
        return wrap_targets(self.dataset)

    def _take_columns(self, columns: Array) -> Array:
        return self.table.take_columns(columns)

    def select(self, selection: Selection) -> Data:
        columns = selection.columns
        if columns is not None and self.n_rows * len(columns) > _SELECTED_ELEMENTS:
            return Converted(self.dataset).select(selection)
        return super().select(selection)

    def _copy_of_X(self) -> tuple[Array, Array]:
        X = np.array(self.X)
        return X, X

    def _transposed_arrays(self) -> Array:
        return np.asarray(self.X.T)

    def quick_fit(
        self, terms: tuple[float, float, bool], fit_intercept: bool, tol: float
    ) -> Steps | None:
        steps, self._taken = self.table.quick_fit(terms, fit_intercept, tol, self.rounding.max())
        return Steps(*steps) if steps else None

    def _first_shift(self) -> Array:
        return self._taken[0] if self._taken else self.table.shift()

    def _products(self, shift: Array, *, gram: bool) -> tuple[Moments, bool]:
        taken, self._taken = self._taken, None
        products = Products(*(taken[1] if taken else self.table.products(shift, gram=gram)[0]))
        error = dense_gram_error(self.n_rows)
        return Moments.about(shift, self._n_weighted_rows(), products, error), True

    def single_precision_gram(self, mean: Array, scale: Array) -> Array:
        table = Table(self.X, None, self.weight, self.n_threads)
        return np.asarray(table.products(mean, scale, gram=True, single=True)[0][4])

    def row_gram(self, mean: Array, unit: float | None, metric: Array | None) -> RowGram:
        lower = self.table.row_gram(mean, unit, metric)
        if unit is None:
            return RowGram(lower, lower.diagonal(), dense_gram_error(self.n_columns))
        lower *= unit**2
        return RowGram(lower, lower.diagonal(), SINGLE_PRECISION_ERROR)

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents)


class Converted(Partitioned):
    """Arrays that the kernels cannot read as they are, converted one block at a time."""

    def __init__(
        self, dataset: Dataset, exponents: Exponents | None = None, columns: Array | None = None
    ) -> None:
        """Given `columns`, it has only those of X. The rounding and the exponents are theirs."""
        super().__init__(dataset)
        self.exponents, self.columns, self.n_columns = exponents, columns, len(dataset.rounding)

    @property
    def costs(self) -> Costs:
        costs = _costs(self.X[:, : self.n_columns], 8 * self.X.size, 1e10)
        return costs if self.columns is None else costs._replace(row_gram=np.inf)

    def select(self, selection: Selection) -> Data:
        columns = self.columns if selection.columns is None else selection.columns
        if self.columns is not None and selection.columns is not None:
            columns = self.columns[selection.columns]
        exponents = self.exponents and selection.of_exponents(self.exponents)
        return Converted(selection.beside(self.X, self.dataset), exponents, columns)

    def _take_rows(self, rows: RowSet) -> Data:
        return Converted(take_rows(self.dataset, rows), self.exponents, self.columns)

    def _gathered(self, X: Array) -> Array:
        if self.columns is None:
            return X
        if _is_native_matrix(X):
            return Table(X, None, None, self.n_threads).take_columns(self.columns)
        return X[:, self.columns]

    def without_X(self) -> Data:
        return wrap_targets(self.dataset)

    def _blocks(self) -> Iterator[tuple[slice, Data]]:
        copies_all = self.exponents or self.columns is not None
        copied = self.n_columns if copies_all else _copied_columns(self.dataset)
        step = max(_CONVERTED_ELEMENTS // max(copied, 1), 1)
        for start in range(0, len(self.X), step):
            rows = slice(start, start + step)
            part = take_rows(self.dataset, rows)
            block = Dense(part._replace(X=self._gathered(part.X)))
            yield rows, Rows.rescaled(block, self.exponents) if self.exponents else block

    def _reduce_placed(self, ask: Callable[[Data, int], T], merge: Callable[[T, T], T]) -> T:
        return functools.reduce(merge, (ask(block, rows.start) for rows, block in self._blocks()))

    def rescaled(self, exponents: Exponents) -> Data:
        return Converted(self.dataset, exponents, self.columns)

    def row_gram(self, mean: Array, unit: float | None, metric: Array | None) -> RowGram:
        step = max(_CONVERTED_ELEMENTS // len(self.X), len(self.X))
        lower = np.zeros((len(self.X),) * 2)
        for columns in (slice(start, start + step) for start in range(0, self.n_columns, step)):
            block = Dense(self.dataset._replace(X=self.X[:, columns], y=None, weight=None))
            weights = None if metric is None else metric[columns]
            lower += block.row_gram(mean[columns], unit, weights).lower
        return RowGram(lower, lower.diagonal(), dense_gram_error(self.n_columns))

    def combine_rows(self, factors: Array, *, compensated: bool) -> ResidualSums:
        blocks = self._blocks()
        sums = (b.combine_rows(factors[:, rows], compensated=compensated) for rows, b in blocks)
        return functools.reduce(ResidualSums.merge, sums)

    def combine_columns(self, coef: Array, *, compensated: bool) -> DoubleDouble:
        parts = (b.combine_columns(coef, compensated=compensated) for _, b in self._blocks())
        return DoubleDouble(*map(np.hstack, zip(*parts, strict=True)))

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Array:
        predictions = np.empty((len(self.X), *target_shape))
        for rows, block in self._blocks():
            predictions[rows] = block.predict(coef, intercept, target_shape)
        return predictions
