"""The R factor of a coded table. Rows that share their levels, a *cell*, are factored as one.

The rows' scatter is that of the cells' means plus that within the cells, where those levels do not
vary. That is used twice: for all the categories together, and then for the largest alone.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastgd._data.backends.dense import Dense
from fastgd._data.backends.sparse import Sparse
from fastgd._data.summaries import RFactor, two_sum
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.categories.levels import cells_of
from fastgd._inputs.dataset import Dataset
from fastgd._linalg import blas_threads, merged_triangle, upper_triangle
from fastgd._types import Array

# Heuristics. Taking the means out of a column costs as much as QR does beside 400 others.
_COST_OF_MEANS, _BLOCK_ENTRIES = 400, 2**21


class _Scatter:
    """Within cells, of the columns at `places` in [X, y]."""

    def __init__(self, dataset: Dataset, places: Array) -> None:
        self._places, self._n_threads = places, dataset.n_threads
        self._k = dataset.y.size // len(dataset.y)
        self._upper, self._merges = np.zeros((0, len(places))), 0

    def take_in(
        self, columns: Array, weight: Array, codes: list[Array], anchor: Array | float
    ) -> tuple[Array, Array, Array]:
        """Overwrites `columns`. Returns each cell's means less the anchor, its weight and a row."""
        cells, members = cells_of(codes)
        totals, means = np.bincount(cells, weight), (columns[:, members].T - anchor).T
        for mean, column in zip(means, columns, strict=True):
            column -= column[members][cells]
            for _ in range(2):  # The second finds the rounding in the first.
                mean += (gap := np.bincount(cells, column * weight) / totals)
                column -= gap[cells]
        columns *= np.sqrt(weight)
        with blas_threads(columns.size * len(columns), self._n_threads):
            upper = upper_triangle(columns.T, self._k)
        self._upper = self._merged(self._upper, upper) if self._merges else upper
        self._merges += 1
        return means, totals, members

    def _merged(self, a: Array, b: Array) -> Array:
        return merged_triangle(a, b, np.zeros(a.shape[1]), self._k, self._n_threads)

    def added_to(self, between: RFactor, n_rows: int) -> RFactor:
        below = np.zeros((len(self._upper), between.upper.shape[1]))
        below[:, self._places] = self._upper
        upper, merges = self._merged(between.upper, below), max(between.merges, self._merges) + 1
        return replace(between, n_rows=n_rows, upper=upper, merges=merges)


def _r_factor_by_largest(dataset: Dataset) -> RFactor:
    """The rows go in order of their level, so that few levels are split between blocks."""
    (X, y, weight), (n, d) = dataset[:3], dataset.X.shape
    assert weight is not None
    span, codes = max(X.categories, key=lambda c: c[0].stop - c[0].start, default=(slice(0), None))
    places = np.delete(np.arange(d + y.shape[1]), span)
    m = len(places)
    if codes is None or n * (1 - m * (m + _COST_OF_MEANS) / d**2) < 2 * (span.stop - span.start):
        return Sparse(dataset._replace(X=X.tocsr())).r_factor()

    both, scatter, parts = sparse.hstack([X.tocsr(), y], "csr"), _Scatter(dataset, places), []
    rest, n_blocks = both[:, places], 1 + n // max(_BLOCK_ENTRIES // m, 8 * m)
    for rows in np.array_split(np.argsort(codes, kind="stable"), n_blocks):
        block = rest[rows].toarray(order="F").T
        means, totals, members = scatter.take_in(block, weight[rows], [codes[rows]], 0.0)
        cells = both[rows[members]].toarray()
        cells[:, places] = means.T
        parts.append((cells, totals))
    cells, totals = map(np.concatenate, zip(*parts, strict=True))
    between = Dense(dataset._replace(X=cells[:, :d], y=cells[:, d:], weight=totals))
    return scatter.added_to(between.r_factor(), n)


@np.errstate(all="ignore")
def r_factor_by_cells(dataset: Dataset) -> RFactor:
    """Every row must have some weight."""
    (X, y, weight), (n, d) = dataset[:3], dataset.X.shape
    weight, k = np.ones(n) if weight is None else weight.astype(float), y.size // n
    places, columns = np.array([*X.numbers, *range(d, d + k)]), np.c_[X.dense_numbers(), y].T.copy()
    scatter, shift = _Scatter(dataset, places), np.zeros(d + k)
    shift[places] = columns[:, weight.argmax()]
    codes = [codes for _, codes in X.categories] or [np.zeros(n, np.int8)]
    means, totals, members = scatter.take_in(columns, weight, codes, shift[places])

    of_numbers, pairs = iter(means), zip(X[members].fields, X.level_counts, strict=True)
    fields = [codes if n_levels else next(of_numbers) for codes, n_levels in pairs]
    table = CodedTable(fields, X.level_counts)
    cells = Dataset(table, means[-k:].T, totals, dataset.rounding, dataset.n_threads)
    whole = scatter.added_to(_r_factor_by_largest(cells), n)
    high, low = two_sum(shift, whole.mean.high)
    return replace(whole, mean=two_sum(high, low + whole.mean.low))
