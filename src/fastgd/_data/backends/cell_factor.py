"""The R factor of a table with categories, found without a QR of all its dummy columns.

A *cell* is a set of rows that have the same levels in some categories. The *scatter* of a set of
rows is Σ w·(z − mean)·(z − mean)ᵀ, for z = [x, y], and is what an R factor's RᵀR must equal. As in
the analysis of variance,

    total scatter = scatter of the cells' means + scatter within the cells.

The first term has only one row for each cell, weighted by the cell's total weight. In the second
the dummies of those categories are constant, so it has only the other columns. Each is therefore
much cheaper to factor than the whole, and the two R factors are then merged.

The split is used twice: with cells of all the categories together, and then, on the means of those
cells, with the levels of the largest category alone.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastgd._data.backends.dense import Dense
from fastgd._data.backends.rows import ROWS_PER_COLUMN
from fastgd._data.backends.sparse import Sparse
from fastgd._data.summaries import RFactor, two_sum
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.categories.levels import cells_of
from fastgd._inputs.dataset import Dataset
from fastgd._linalg import blas_threads, merged_triangle, upper_triangle
from fastgd._types import Array

# Demeaning a column costs as much as its QR does beside this many other columns. A heuristic.
_COST_OF_MEANS = 400
# The usual number of entries in a dense block of rows. A heuristic.
_BLOCK_ENTRIES = 2**21


@np.errstate(all="ignore")
def r_factor_by_cells(dataset: Dataset) -> RFactor:
    """Return the R factor of a dataset whose X is a `CodedTable`, and whose weights are all > 0."""
    X, y = dataset.X, dataset.y
    n, d = X.shape
    k = y.size // n
    weight = np.ones(n) if dataset.weight is None else dataset.weight.astype(float)

    # Only the numbers and the targets vary within a cell of all the categories.
    places = np.array([*X.numbers, *range(d, d + k)])
    columns = np.c_[X.dense_numbers(), y].T.copy()
    # The means are kept relative to the heaviest row, so that a large offset costs them no digits.
    shift = np.zeros(d + k)
    shift[places] = columns[:, weight.argmax()]
    codes = [codes for _, codes in X.categories] or [np.zeros(n, np.int8)]
    within = _WithinCells(dataset, places)
    means, cell_weights, members = within.add_rows(columns, weight, codes, shift[places])

    # The table of the cells has each one's levels, and its means in place of the numbers.
    means_of_numbers = iter(means)
    fields = [
        field if n_levels else next(means_of_numbers)
        for field, n_levels in zip(X[members].fields, X.level_counts, strict=True)
    ]
    table = CodedTable(fields, X.level_counts)
    cells = Dataset(table, means[-k:].T, cell_weights, dataset.rounding, dataset.n_threads)

    whole = within.added_to(_r_factor_by_largest_category(cells), n)
    high, low = two_sum(shift, whole.mean.high)
    return replace(whole, mean=two_sum(high, low + whole.mean.low))


def _r_factor_by_largest_category(dataset: Dataset) -> RFactor:
    """Return the R factor of a weighted table, with the levels of its largest category as cells."""
    X, y, weight = dataset.X, dataset.y, dataset.weight
    n, d = X.shape
    span, codes = max(X.categories, key=lambda c: c[0].stop - c[0].start, default=(slice(0), None))
    places = np.delete(np.arange(d + y.shape[1]), span)
    m = len(places)

    # A plain QR costs n·d². The split costs n·m·(m + _COST_OF_MEANS) within the levels, and about
    # 2·d² for each level between them. Both sides of the test are divided by d².
    if codes is None or n * (1 - m * (m + _COST_OF_MEANS) / d**2) < 2 * (span.stop - span.start):
        return Sparse(dataset._replace(X=X.tocsr())).r_factor()

    all_columns = sparse.hstack([X.tocsr(), y], "csr")
    varying_columns = all_columns[:, places]
    within = _WithinCells(dataset, places)
    cell_rows, cell_weights = [], []
    # A level that is split between blocks makes a cell in each. Sorting keeps such levels few.
    n_blocks = 1 + n // max(_BLOCK_ENTRIES // m, ROWS_PER_COLUMN * m)
    for rows in np.array_split(np.argsort(codes, kind="stable"), n_blocks):
        block = varying_columns[rows].toarray(order="F").T
        means, totals, members = within.add_rows(block, weight[rows], [codes[rows]], 0.0)
        cells = all_columns[rows[members]].toarray()
        cells[:, places] = means.T
        cell_rows.append(cells)
        cell_weights.append(totals)

    cells = np.concatenate(cell_rows)
    between = dataset._replace(X=cells[:, :d], y=cells[:, d:], weight=np.concatenate(cell_weights))
    return within.added_to(Dense(between).r_factor(), n)


class _WithinCells:
    """Accumulates the R factor of the scatter within cells, for the m columns that vary in them.

    `places` holds the positions of those columns in [X, y].
    """

    def __init__(self, dataset: Dataset, places: Array) -> None:
        self._places = places
        self._n_threads = dataset.n_threads
        self._n_targets = dataset.y.size // len(dataset.y)
        self._upper = np.zeros((0, len(places)))
        self._merges = 0

    def add_rows(
        self, columns: Array, weight: Array, codes: list[Array], shift: Array | float
    ) -> tuple[Array, Array, Array]:
        """Demean some rows within the cells that `codes` define, and add them to the factor.

        `columns` has shape (m, rows), and is overwritten. Return the cells' means less `shift`, of
        shape (m, cells); each cell's total weight; and the index of one row in each cell.
        """
        cells, members = cells_of(codes)
        totals = np.bincount(cells, weight)
        # Each mean starts at one of its cell's values, so that a constant is removed exactly.
        means = (columns[:, members].T - shift).T
        for mean, column in zip(means, columns, strict=True):
            column -= column[members][cells]
            for _ in range(2):  # The second round removes the rounding error of the first.
                gap = np.bincount(cells, column * weight) / totals
                mean += gap
                column -= gap[cells]

        columns *= np.sqrt(weight)
        with blas_threads(columns.size * len(columns), self._n_threads):
            upper = upper_triangle(columns.T, self._n_targets)
        self._upper = self._merged(self._upper, upper) if self._merges else upper
        self._merges += 1
        return means, totals, members

    def added_to(self, between: RFactor, n_rows: int) -> RFactor:
        """Return the R factor of all `n_rows` rows, given that of the cells' means."""
        widened = np.zeros((len(self._upper), between.upper.shape[1]))
        widened[:, self._places] = self._upper
        upper = self._merged(between.upper, widened)
        merges = max(between.merges, self._merges) + 1
        return replace(between, n_rows=n_rows, upper=upper, merges=merges)

    def _merged(self, a: Array, b: Array) -> Array:
        """Return the R with RᵀR = aᵀa + bᵀb."""
        return merged_triangle(a, b, np.zeros(a.shape[1]), self._n_targets, self._n_threads)
