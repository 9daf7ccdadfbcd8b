"""Tables with categories. The kernels read each level's code, so there are no dummies."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastgd._data.backends.cell_factor import r_factor_by_cells
from fastgd._data.backends.dense import Dense, wrap_targets
from fastgd._data.backends.native import Native
from fastgd._data.backends.rows import require_finite
from fastgd._data.backends.sparse import Sparse, summing_error
from fastgd._data.base import Costs, Data
from fastgd._data.capabilities import (
    CompressedColumns,
    LevelCodes,
    Recombinable,
    SparseGram,
    StoredRows,
)
from fastgd._data.selection import RowSet, Selection, take_rows
from fastgd._data.summaries import Magnitudes, Moments, Products, RFactor, RowGram
from fastgd._inputs.arrays import with_native_values
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import FEW_CODED_NUMBERS, Fields, Table
from fastgd._linalg import MAX_FACTORED_COLUMNS
from fastgd._types import Array, DoubleDouble

_PAIRS_PER_SECOND, _BLOCK_ENTRIES, _SAMPLED_ROWS = 3e9, 2**21, 32


def coded_costs(n: float, n_numbers: int, n_categories: int) -> Costs:
    n_fields = n_numbers + n_categories
    return Costs(
        n_rows=n,
        n_bytes=n * (8 * n_fields + 16),
        bytes_per_second=2e10,
        gram=n * n_fields * (n_categories + n_numbers / 16) / _PAIRS_PER_SECOND,
        per_vector=n * n_fields / 5e9,
    )


def coded_sparse_gram_seconds(n: float, n_numbers: int, n_categories: int, d: int) -> float:
    return n * (n_numbers + n_categories) * n_categories * 2e-9 + 1e-7 * d + 2e-3


class Coded(Native, LevelCodes, SparseGram, CompressedColumns, Recombinable):
    X: CodedTable

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, X := dataset.X)
        self.arrays = Fields(X.fields, X.level_counts)
        self.table = Table(self.arrays, self.y, self.weight, self.n_threads)
        self._numeric = np.array(list(X.numbers), int)

    @functools.cached_property
    def costs(self) -> Costs:
        return coded_costs(self.n_rows, len(self._numeric), len(self.X.categories))

    @property
    def row_gram_seconds(self) -> float:
        if self.n_rows > min(self.n_columns, MAX_FACTORED_COLUMNS):
            return np.inf
        return self._as_sparse.row_gram_seconds

    @property
    def sparse_gram_seconds(self) -> float:
        n_numbers, n_categories = len(self._numeric), len(self.X.categories)
        return coded_sparse_gram_seconds(self.n_rows, n_numbers, n_categories, self.n_columns)

    @property
    def column_sweep_seconds(self) -> float:
        return self.n_rows * len(self.X.fields) / 6e8

    @functools.cached_property
    def _as_sparse(self) -> Sparse:
        """A copy, for what is asked only of few rows."""
        return Sparse(self.dataset._replace(X=self.X.tocsr()))

    def _part(self, rows: slice) -> Coded:
        return Coded(take_rows(self.dataset, rows))

    def _slices(self, least_rows: int = 1) -> Iterator[slice]:
        step = max(_BLOCK_ENTRIES // (len(self.X.fields) + self.n_targets), least_rows)
        return (slice(start, start + step) for start in range(0, self.n_rows, step))

    def _rows_at_a_time(self, rows: RowSet) -> int:
        entries = max(_BLOCK_ENTRIES, 8 * min(self.n_columns, 2000) ** 2, 8 * self.n_columns)
        return self.n_rows if isinstance(rows, slice) else entries // len(self.X.fields)

    def _take_columns(self, columns: Array) -> CodedTable:
        return self.X.take_columns(columns)

    def host_matrix(self) -> Any:
        return self.X.tocsr() if self.X.categories else self.X.dense_numbers()

    def codes_of(self, category: slice) -> Array:
        return next(codes for columns, codes in self.X.categories if columns == category)

    def _first_shift(self) -> Array:
        """The medians of a few rows. Shifting a level would fill its column."""
        shift, rows = np.zeros(self.n_columns + self.n_targets), self.n_rows // _SAMPLED_ROWS + 1
        sample = np.sort(self.X[::rows].dense_numbers(), axis=0)
        shift[self._numeric] = sample[len(sample) // 2]
        if self.y is not None:
            shift[self.n_columns :] = np.sort(self.y[::rows], axis=0)[len(sample) // 2]
        return shift

    def _dense_gram(self, shift: Array) -> Array:
        """Of the numbers alone, by the dense kernels."""
        weights = (self.weight if self.weight is None else self.weight[r] for r in self._slices())
        blocks = (self.X[rows].dense_numbers() for rows in self._slices())
        tables = (Table(X, None, w, self.n_threads) for X, w in zip(blocks, weights, strict=True))
        return np.asarray(sum(table.products(shift, gram=True)[0][4] for table in tables))

    def _moments_about(self, shift: Array, *, gram: bool) -> tuple[Moments, Array]:
        sums, counts = self.table.products(shift, gram=gram)
        products, n_rows, shift = Products(*sums), self._n_weighted_rows(), shift.copy()
        counts = products.sums if self.weight is None else counts
        movable = np.ones(len(shift), bool)
        for levels, _ in self.X.categories:
            movable[levels], products.squares[levels] = False, products.sums[levels]
            if counts[j := levels.start + counts[levels].argmax()] == n_rows:
                # It is a constant, which a shift of 1 turns into zeros.
                shift[j], products.sums[j], products.squares[j], products.cross[:, j] = 1, 0, 0, 0
                if products.gram is not None:
                    products.gram[j] = products.gram[:, j] = 0
        if products.gram is not None:
            if len(numeric := self._numeric) > FEW_CODED_NUMBERS:
                products.gram[np.ix_(numeric, numeric)] = self._dense_gram(shift[numeric])
            np.fill_diagonal(products.gram, products.squares[: self.n_columns])
        return Moments.about(shift, n_rows, products, summing_error(self.n_rows)), movable

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        numeric, d = self._numeric, self.n_columns
        full_rows = np.zeros((len(numeric) + 1, d + 1))  # of the numbers, and of the ones
        if len(levels := np.delete(np.arange(d), numeric)):
            X = self.X.take_columns(levels)
            fields, ones = Fields(X.fields, X.level_counts), np.broadcast_to(1.0, self.n_rows)
            vectors = zip([*self.X.numbers.values(), ones], [*mean[numeric], 0.0], strict=True)
            for row, (vector, shift) in zip(full_rows, vectors, strict=True):
                table = Table(fields, with_native_values(vector), self.weight, self.n_threads)
                sums = table.transposed_product(False, np.array([shift]))[0, 0]
                row[levels], row[d] = -sums[:-2], -sums[-2]
        if len(numeric):
            moments = self.select(Selection(numeric)).moments(gram=True)
            full_rows[:, [*numeric, d]] = moments.products_about(mean[numeric])
        scale, size = np.append(scale, with_ones) / np.sqrt(weight), d + with_ones
        values, columns, starts = self.table.coded_gram(full_rows, scale)  # It keeps no zeros.
        return sparse.csr_array((values, columns, starts[: size + 1]), shape=(size, size))

    def _r_factor_of(self, rows: slice) -> RFactor:
        part = take_rows(self.dataset, rows)
        if part.weight is None or part.weight.all():
            return r_factor_by_cells(part)
        if part.weight.any():
            return r_factor_by_cells(take_rows(part, np.flatnonzero(part.weight)))
        return self._part(slice(rows.start, rows.start + 1))._as_sparse.r_factor()

    def magnitudes(self) -> Magnitudes:
        largest = np.full(self.n_columns, 0.5)  # whose exponent is 0: codes cannot be rescaled
        counted = slice(None) if self.weight is None else self.weight > 0
        for f, (j, field) in enumerate(zip(self.X.starts, self.X.fields, strict=False)):
            if j in self.X.numbers:
                require_finite(np, field, self.headers.X, np.broadcast_to(f, self.n_rows))
                largest[j] = abs(field[counted].astype(float)).max(initial=0)
        return self.without_X().magnitudes()._replace(x=largest)

    def without_X(self) -> StoredRows:
        return wrap_targets(self.dataset)

    def _rescaled_X(self, exponents: Array) -> CodedTable:
        fields, counted = list(self.X.fields), True if self.weight is None else self.weight > 0
        for f, j in enumerate(self.X.starts[:-1]):
            if j in self.X.numbers:
                fields[f] = np.where(counted, np.ldexp(fields[f].astype(float), -exponents[j]), 0)
        return CodedTable(fields, self.X.level_counts)

    def _centred_product(self, rows: slice, mean: DoubleDouble, basis: Array) -> Array:
        return self._part(rows)._as_sparse._centred_product(slice(0, self.n_rows), mean, basis)

    def _copy_of_X(self) -> tuple[CodedTable, Array]:
        X = CodedTable([np.array(field) for field in self.X.fields], self.X.level_counts)
        return X, X.dense_numbers()

    def _transposed_arrays(self) -> Any:
        return self._as_sparse._transposed_arrays()

    def row_gram(self, mean: Array, unit: float | None, metric: Array | None) -> RowGram:
        return self._as_sparse.row_gram(mean, unit, metric)

    def compiled_columns(self, columns: Array) -> tuple[Array, ...]:
        X = self._take_columns(columns).tocsr().tocsc()
        return X.data, X.indices, X.indptr

    def set_aside(self, columns: Array, *, as_targets: Array) -> Data:
        y = np.column_stack([self._take_columns(as_targets).tocsr().toarray(), self.y])
        dataset = Selection(columns).of_dataset(self.dataset, self._take_columns(columns))
        return Coded(dataset._replace(y=y))

    def times(self, basis: Array) -> Data:
        rounding = (basis.astype(bool) * self.rounding[:, None]).max(axis=0)
        X = self.table.predict(basis.T, np.zeros(basis.shape[1]))[0]
        return Dense(Dataset(X, self.y, self.weight, rounding, self.n_threads))
