"""The R factor of a coded table, from one row for each combination of levels that occurs.

The rows' scatter is that of the cells' means plus that within the cells, where no level varies.
"""

from dataclasses import replace

import numpy as np

from fastgd._data.sparse import Sparse
from fastgd._data.summaries import RFactor, two_sum
from fastgd._inputs.coded_table import CodedTable
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.levels import cells_of
from fastgd._linalg import blas_threads, merged_triangle, upper_triangle


@np.errstate(all="ignore")
def r_factor_by_cells(dataset: Dataset) -> RFactor:
    """Every row must have some weight."""
    (X, y, weight), (n, d), n_threads = dataset[:3], dataset.X.shape, dataset.n_threads
    cells, members = cells_of([codes for _, codes in X.categories] or [np.zeros(n, np.int8)])
    weight, k = np.ones(n) if weight is None else weight.astype(float), y.size // n
    totals, within = np.bincount(cells, weight), np.c_[X.dense_numbers(), y].T.copy()
    anchor = within[:, weight.argmax()].copy()
    means = within[:, members] - anchor[:, None]
    for mean, column in zip(means, within, strict=True):
        column -= column[members][cells]
        for _ in range(2):  # The second finds the rounding in the first.
            mean += (gap := np.bincount(cells, column * weight) / totals)
            column -= gap[cells]

    of_numbers, pairs = iter(means), zip(X[members].fields, X.level_counts, strict=True)
    fields = [codes if n_levels else next(of_numbers) for codes, n_levels in pairs]
    rows = CodedTable(fields, X.level_counts).tocsr()
    between = Sparse(Dataset(rows, means[-k:].T, totals, dataset.rounding, n_threads)).r_factor()
    with blas_threads(within.size * len(within), n_threads):
        inner = upper_triangle((within * np.sqrt(weight)).T, k)

    below, shift = np.zeros((len(inner), d + k)), np.zeros(d + k)
    places = [*X.numbers, *range(d, d + k)]
    below[:, places], shift[places] = inner, anchor
    upper = merged_triangle(between.upper, below, np.zeros(d + k), k, n_threads)
    high, low = two_sum(shift, between.mean.high)
    mean = two_sum(high, low + between.mean.low)
    return replace(between, n_rows=n, mean=mean, upper=upper, merges=between.merges + 1)
