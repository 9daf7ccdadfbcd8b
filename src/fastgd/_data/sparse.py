"""SciPy's sparse arrays and matrices, read as CSR."""

from typing import Any

import numpy as np
from scipy import sparse

from fastgd._data.base import Costs, Data
from fastgd._data.dense import Dense
from fastgd._data.native import Native, with_native_values
from fastgd._data.rows import require_finite
from fastgd._data.summaries import Magnitudes, Moments, Products
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import DAMAGED_SPARSE, Table, UnsortedIndices
from fastgd._linalg import sparse_product
from fastgd._types import EPS, Array

_MAX_GRAM_ENTRIES = 5e7


def _check_range(indices: Array, end: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= end):
        raise ValueError(DAMAGED_SPARSE)


def _check_start(indptr: Array, n_lines: int) -> None:
    if len(indptr) != n_lines + 1 or indptr[0]:
        raise ValueError(DAMAGED_SPARSE)


def _check_structure(X: Any) -> None:
    """SciPy's own routines trust the indices, and crash on bad ones."""
    if X.format == "coo":
        for indices, end in zip((X.row, X.col), X.shape, strict=True):
            _check_range(indices, end)
            if len(indices) != len(X.data):
                raise ValueError(DAMAGED_SPARSE)
    elif X.format in ("csr", "csc", "bsr"):
        major, minor = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
        if X.format == "csc":
            major, minor = minor, major
        _check_start(X.indptr, major)
        _check_range(X.indptr, min(len(X.indices), len(X.data)) + 1)
        _check_range(X.indices[: X.indptr[-1]], minor)
        _check_range(np.diff(X.indptr), len(X.indices) + 1)


class Sparse(Native):
    def __init__(self, dataset: Dataset) -> None:
        if dataset.X.format != "csr":  # The kernels check CSR themselves, as they read it.
            _check_structure(dataset.X)
        super().__init__(dataset, dataset.X.tocsr())
        self._use(self.X)

    def _use(self, X: Any) -> None:
        _check_start(X.indptr, self.n_rows)
        index = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
        values = np.ascontiguousarray(with_native_values(X.data))
        indices, indptr = (np.require(v, index, ["C", "A"]) for v in (X.indices, X.indptr))
        self.X, self.arrays = X, (values, indices, indptr)
        self.table = Table((*self.arrays, self.n_columns), self.y, self.weight, self.n_threads)

    def _summed(self, rows: slice) -> Any:
        """A float64 copy of these rows, each column once and in order."""
        values, indices, indptr = self.arrays
        bounds = indptr[rows.start : rows.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        X = sparse.csr_array(
            (values[entries].astype(float), indices[entries].copy(), bounds - bounds[0]),
            shape=(len(bounds) - 1, self.n_columns),
        )
        _check_structure(X)
        X.sum_duplicates()
        return X

    @property
    def costs(self) -> Costs:
        n_stored = len(self.arrays[0])
        pairs = n_stored**2 / self.n_rows
        gram = pairs / 1e8 if min(pairs, self.n_columns**2) <= _MAX_GRAM_ENTRIES else np.inf
        n, n_bytes = self.n_rows, 12 * n_stored
        return Costs(n, n_bytes, 6e9, gram=pairs / 3e9, sparse_gram=gram, can_recombine=True)

    def _dense_rows(self, rows: slice) -> Any:
        return self._summed(rows).toarray()

    def _first_shift(self) -> Array:
        return np.zeros(self.n_columns + self.n_targets)

    def _products(self, shift: Array, *, gram: bool) -> tuple[Moments, Array]:
        try:
            products, counts = self.table.products(shift, gram=gram)
        except UnsortedIndices:  # Squares need repeated entries added up first.
            _check_structure(self.X)
            self._use(self._summed(slice(0, self.n_rows)))
            return self._products(shift, gram=gram)
        n_rows = self._n_weighted_rows()
        # Shifting a column with gaps would fill them. Its mean cannot dwarf its deviation anyway.
        movable = np.append(counts == n_rows, np.ones(self.n_targets, bool))
        # A heuristic. Rows are added one by one, for eps / 2 each at worst, in two blocks or more.
        # Equal terms, as from dummies, round alike, so the error is taken to grow as n does.
        error = EPS * (64 + self.n_rows / 64)
        return Moments.about(shift, n_rows, Products(*products), error), movable

    def sparse_gram(self, mean: Array, scale: Array, weight: float) -> Any:
        Z = self._summed(slice(0, self.n_rows))
        weights = np.ones(self.n_rows) if self.weight is None else self.weight.astype(float)
        shift = mean * (np.bincount(Z.indices, minlength=self.n_columns) == self.n_rows)
        Z.data -= shift[Z.indices]
        Z.data *= np.repeat(np.sqrt(weights / weight), np.diff(Z.indptr))
        Z.data *= scale[Z.indices]
        sums = sparse.csr_array(((mean - shift) * scale)[None])
        blocks = [[sparse_product(Z.T.tocsr(), Z), sums.T], [sums, np.ones((1, 1))]]
        return sparse.block_array(blocks, format="csr")

    def _counted(self, rows: slice) -> Any:
        """A checked float64 copy. Rows of weight 0 might overflow, so they are cleared."""
        X = self._summed(rows)
        require_finite(np, X.data, self.headers.X, X.indices)
        if self.weight is not None:
            X.data *= np.repeat(self.weight[rows] > 0, np.diff(X.indptr))
        return X

    def magnitudes(self) -> Magnitudes:
        _check_structure(self.X)
        largest = np.zeros(self.n_columns)
        step = max(int(self.block_elements / (len(self.arrays[0]) / self.n_rows + 1)), 1)
        for start in range(0, self.n_rows, step):
            X = self._counted(slice(start, start + step))
            np.maximum.at(largest, X.indices, abs(X.data))
        beside = Dense(self.dataset._replace(X=np.zeros((self.n_rows, 1))))
        return beside.magnitudes()._replace(x=largest)

    def select(self, columns: Array, *, as_targets: Array) -> Data:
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
