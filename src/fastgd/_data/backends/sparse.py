"""SciPy's sparse arrays and matrices, read as CSR."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from fastgd._data.backends.dense import Dense, wrap_targets
from fastgd._data.backends.native import Native
from fastgd._data.backends.rows import require_finite
from fastgd._data.base import Costs, Data, Sweep
from fastgd._data.capabilities import CompressedColumns, Recombinable, SparseGram, StoredRows
from fastgd._data.selection import RowSet, take_rows
from fastgd._data.summaries import Magnitudes, Moments, Products, ResidualSums, RowGram
from fastgd._inputs.arrays import with_native_values
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.sparse_structure import check_range, check_start, check_structure
from fastgd._kernels.fastgd_driver import (
    Table,
    UnsortedIndices,
    subtract_outer,
    take_sparse_columns,
)
from fastgd._linalg import MAX_FACTORED_COLUMNS, dots, length, sparse_product
from fastgd._types import EPS, Array, DoubleDouble

_MAX_GRAM_ENTRIES, _PAIRS_PER_SECOND = 5e7, 3e9
_MAX_LONG_ROWS = 64
_ENTRIES_PER_COLUMN = 100  # With more, empty columns cost less than the search for them.


def summing_error(n_terms: float) -> float:
    """A heuristic. Terms are added one by one, for eps / 2 each at worst, in two blocks or more.
    Equal ones, as from dummies, round alike, so the error is taken to grow as their number does."""
    return float(EPS * (64 + n_terms / 64))


def _long_rows(lengths: Array) -> Array:
    """A few rows that would fill a Gram matrix, as sum-to-zero coding gives."""
    longest = max(16 * lengths.sum() / len(lengths), 64)
    rows = np.flatnonzero(lengths > longest)
    return rows[np.argsort(-lengths[rows], kind="stable")[:_MAX_LONG_ROWS]]


def _compressed(X: Any, n_lines: int, length: int) -> tuple[Array, Array, Array, int]:
    """A CSR or CSC matrix as a Table takes it. The kernels check the indices as they read them."""
    check_start(X.indptr, n_lines)
    index = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    indices, indptr = (np.require(v, index, ["C", "A"]) for v in (X.indices, X.indptr))
    return np.ascontiguousarray(with_native_values(X.data)), indices, indptr, length


class Sparse(Native, SparseGram, CompressedColumns, Recombinable):
    """A CSC matrix serves for a gradient or a prediction. Anything else is asked of it as CSR."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, X := dataset.X)
        if X.format == "csc":
            arrays = _compressed(X, self.n_columns, self.n_rows)
            self.table = Table(arrays, self.y, self.weight, self.n_threads, is_csc=True)
        else:
            self._use(X)

    def _use(self, X: Any) -> None:
        if X.format != "csr":
            check_structure(X)
        self.X = X.tocsr()
        self._arrays = _compressed(self.X, self.n_rows, self.n_columns)
        self.table = Table(self._arrays, self.y, self.weight, self.n_threads)

    def _by_rows(self) -> Any:
        if self.X.format != "csr":
            self._use(self.X)
        return self._arrays

    arrays = property(_by_rows)

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        if sweep.compensated:
            self._by_rows()
        return super()._sweep(sweep)

    def compiled_table(self) -> Table:
        self._by_rows()
        return self.table

    def _summed(self, rows: slice) -> Any:
        """A float64 copy of these rows, each column once and in order."""
        values, indices, indptr, _ = self.arrays
        bounds = indptr[rows.start : rows.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        X = sparse.csr_array(
            (values[entries].astype(float), indices[entries].copy(), bounds - bounds[0]),
            shape=(len(bounds) - 1, self.n_columns),
        )
        check_structure(X)
        X.sum_duplicates()
        return X

    @functools.cached_property
    def _row_lengths(self) -> Array:
        return np.diff(self.arrays[2]).astype(float)

    @property
    def _n_stored(self) -> int:
        return len(self.arrays[1])

    @property
    def _n_pairs(self) -> float:
        return float(np.einsum("i,i", self._row_lengths, self._row_lengths))

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs(
            n_rows=self.n_rows,
            n_bytes=12 * self._n_stored + 24 * self.n_rows,
            bytes_per_second=2e10,
            gram=self._n_pairs / _PAIRS_PER_SECOND,
            per_vector=self._n_stored / 8e9,
        )

    @functools.cached_property
    def row_gram_seconds(self) -> float:
        if self.n_rows > min(self.n_columns, MAX_FACTORED_COLUMNS):
            return np.inf
        return float((self._column_counts**2.0).sum() / _PAIRS_PER_SECOND + 1e-8 * self._n_stored)

    @functools.cached_property
    def sparse_gram_seconds(self) -> float:
        lengths, d = self._row_lengths, self.n_columns
        kept_pairs = self._n_pairs - (lengths[_long_rows(lengths)] ** 2).sum()
        if min(kept_pairs, d**2) > _MAX_GRAM_ENTRIES:
            return np.inf
        return float(6e-9 * kept_pairs + 3e-8 * self._n_stored + 1e-6 * d + 3e-3)

    @property
    def column_sweep_seconds(self) -> float:
        return self._n_stored / 6e8

    @functools.cached_property
    def _column_counts(self) -> Array:
        _, indices, indptr, d = self.arrays
        check_range(stored := indices[: indptr[-1]], d)
        return np.bincount(stored, minlength=d)

    def without_empty_columns(self, coef: Array) -> tuple[Data, Array] | None:
        _, indices, _, d = self.arrays
        if len(indices) > _ENTRIES_PER_COLUMN * d:
            return None
        is_used = coef.any(axis=0) | (self._column_counts > 0)
        if not 0 < len(used := np.flatnonzero(is_used)) < d:
            return None
        X = self._take_columns(used)
        names = self.headers.X.names and tuple(self.headers.X.names[j] for j in used)
        headers = self.headers._replace(X=self.headers.X._replace(names=names))
        data = Sparse(self.dataset._replace(X=X, rounding=self.rounding[used], headers=headers))
        data._column_counts = self._column_counts[used]
        return data, used

    def _take_columns(self, columns: Array) -> Any:
        places = np.full(self.n_columns, -1)
        places[columns] = np.arange(len(columns))
        X = sparse.csr_array((self.n_rows, len(columns)))  # Its constructor would read the arrays.
        X.data, X.indices, X.indptr = take_sparse_columns(self.arrays, places)
        return X

    def _rows_at_a_time(self, rows: RowSet) -> int:
        entries = max(2**22, 8 * min(self.n_columns, 2000) ** 2)
        return max(int(entries / (len(self.arrays[0]) / self.n_rows + 1)), 1)

    @functools.cached_property
    def _sliceable(self) -> Dataset:
        self._by_rows()
        check_structure(self.X)
        return self.dataset._replace(X=self.X)

    def _take_rows(self, rows: RowSet) -> Sparse:
        return Sparse(take_rows(self._sliceable, rows))

    def host_matrix(self) -> Any:
        return self._summed(slice(0, self.n_rows))

    def _centred_product(self, rows: slice, mean: DoubleDouble, basis: Array) -> Array:
        X = self._summed(slice(rows.start, min(rows.stop, self.n_rows)))
        shift = mean.high * (np.bincount(X.indices, minlength=self.n_columns) == X.shape[0])
        X.data -= shift[X.indices]
        product: Array = X @ basis
        product -= ((mean.high - shift) + mean.low) @ basis
        return product

    def _copy_of_X(self) -> tuple[Any, Array]:
        check_structure(self.X)
        X = self._summed(slice(0, self.n_rows))
        return X, X.data

    def _transposed_arrays(self) -> Any:
        columns = self._summed(slice(0, self.n_rows)).tocsc()
        return columns.data, columns.indices, columns.indptr, self.n_rows

    def compiled_columns(self, columns: Array) -> tuple[Array, ...]:
        X = self._take_columns(columns).tocsc()
        return X.data, X.indices, X.indptr

    def row_gram(self, mean: Array, unit: float | None, metric: Array | None) -> RowGram:
        columns = Table(self._transposed_arrays(), None, metric, self.n_threads)
        products = Products(*columns.products(np.zeros(self.n_rows), gram=True)[0])
        weighted = (mean if metric is None else mean * metric)[None]
        lower, ones, square = products.gram, np.ones(self.n_rows), dots(weighted, mean[None])[0]
        assert lower is not None
        overlap = self.combine_columns(weighted, compensated=False).high[0] - square / 2
        subtract_outer(lower, overlap, ones, lower=True)
        subtract_outer(lower, ones, overlap, lower=True)
        error = summing_error(np.diff(self.arrays[2]).max() + self.n_columns / 64)
        return RowGram(lower, products.squares + square, error)

    def _dense_rows(self, rows: slice) -> Any:
        return self._summed(rows).toarray()

    def _first_shift(self) -> Array:
        return np.zeros(self.n_columns + self.n_targets)

    def _moments_about(self, shift: Array, *, gram: bool) -> tuple[Moments, Array]:
        self._by_rows()
        try:
            products, counts = self.table.products(shift, gram=gram)
        except UnsortedIndices:  # Squares need repeated entries added up first.
            check_structure(self.X)
            self._use(self._summed(slice(0, self.n_rows)))
            return self._moments_about(shift, gram=gram)
        n_rows = self._n_weighted_rows()
        # Shifting a column with gaps would fill them. Its mean cannot dwarf its deviation anyway.
        movable = np.append(counts == n_rows, np.ones(self.n_targets, bool))
        error = summing_error(self.n_rows)
        return Moments.about(shift, n_rows, Products(*products), error), movable

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        Z = self._summed(slice(0, self.n_rows))
        weights = np.ones(self.n_rows) if self.weight is None else self.weight.astype(float)
        shift = mean * (np.bincount(Z.indices, minlength=self.n_columns) == self.n_rows)
        Z.data -= shift[Z.indices]
        roots, lengths = np.sqrt(weights / weight), np.diff(Z.indptr)
        roots[_long_rows(lengths)] = 0
        Z.data *= np.repeat(roots, lengths)
        Z.data *= scale[Z.indices]
        Z.eliminate_zeros()
        gram = sparse_product(Z.T.tocsr(), Z)
        if not with_ones:
            return gram
        sums, corner = sparse.csr_array((roots @ Z)[None]), np.full((1, 1), length(roots) ** 2)
        blocks = [[gram, sums.T], [sums, corner]]
        return sparse.block_array(blocks, format="csr")

    def _counted(self, rows: slice) -> Any:
        """A checked float64 copy. Rows of weight 0 might overflow, so they are cleared."""
        X = self._summed(rows)
        require_finite(np, X.data, self.headers.X, X.indices)
        if self.weight is not None:
            X.data *= np.repeat(self.weight[rows] > 0, np.diff(X.indptr))
        return X

    def magnitudes(self) -> Magnitudes:
        check_structure(self.X)
        largest = np.zeros(self.n_columns)
        step = max(int(self.block_elements / (len(self.arrays[0]) / self.n_rows + 1)), 1)
        for start in range(0, self.n_rows, step):
            X = self._counted(slice(start, start + step))
            np.maximum.at(largest, X.indices, abs(X.data))
        return self.without_X().magnitudes()._replace(x=largest)

    def without_X(self) -> StoredRows:
        return wrap_targets(self.dataset)

    def set_aside(self, columns: Array, *, as_targets: Array) -> Data:
        X, rounding = self._counted(slice(0, self.n_rows)), self.rounding[columns]
        y = np.column_stack([X[:, as_targets].toarray(), self.y])
        return Sparse(Dataset(X[:, columns], y, self.weight, rounding, self.n_threads))

    def times(self, basis: Array) -> Data:
        rounding = (basis.astype(bool) * self.rounding[:, None]).max(axis=0)
        X = self._counted(slice(0, self.n_rows)) @ basis
        return Dense(Dataset(X, self.y, self.weight, rounding, self.n_threads))

    def _rescaled_X(self, exponents: Array) -> Any:
        X = self._counted(slice(0, self.n_rows))
        X.data = np.ldexp(X.data, -exponents[X.indices])
        return X
