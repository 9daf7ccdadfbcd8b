"""Columns that are *confined*: zero outside one cluster or, with no clusters, outside one row.

The fit makes the residuals orthogonal to each column. So a confined column's score is zero in every
cluster, its own included, and a sandwich estimator never sees the noise that its coefficient has
absorbed. Its standard error comes out far too small, whatever the data, and must not be reported.

This file finds such columns of X as it was given. `confined_directions.py` finds combinations of
them too, but sees the columns only after demeaning, which spreads them over other clusters.
"""

from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._data import Block, StoredRows
from fastgd._inference.blocks import columns_of
from fastgd._inference.model import Model
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._types import Array

_SAMPLED_ROWS = 128  # a heuristic: so many rows of a block show most columns not to be confined
_BLOCK_ELEMENTS = 2**21  # entries of X that are read at a time


def _nonzero_entries(block: Block, rows: Array | None) -> Any:
    """Return these rows of a block, or all of them, as a COO matrix."""
    if rows is None:
        return sparse.coo_array(block.host_matrix().astype(float))
    parts = block.over_rows([rows], lambda part: [_nonzero_entries(part, None)], add)[0]
    return sparse.vstack(parts, "coo")


class _Scan(NamedTuple):
    """A search for the least and the greatest code of a cluster in which a column is not zero."""

    columns: Array  # of X, ascending
    clusterings: list[Clusters]  # With none, each row is a cluster, whose code is its place.
    frequency_weights: bool
    only_a_sample: bool  # of each block's rows

    def extremes(self, block: Block, start: int) -> Array:
        """Return the greatest and the least code, in the shape (2, clusterings, columns).

        The least is negated, so that one maximum merges both across blocks. Both are −∞ for a
        column of zeros.
        """
        n_rows = block.count_rows()
        sample = np.arange(0, n_rows, n_rows // _SAMPLED_ROWS + 1) if self.only_a_sample else None
        if len(self.columns) < block.n_columns:
            block = columns_of(block, self.columns)
        entries = _nonzero_entries(block, sample)
        rows = entries.row if sample is None else sample[entries.row]
        if block.weight is None:
            weight = np.ones(len(rows))
        else:
            weight = host_array(block.weight, "sample_weight")[rows]
        is_nonzero = (entries.data != 0) & (weight > 0)
        places = rows[is_nonzero].astype(np.int64) + start
        columns = entries.col[is_nonzero]

        # Without clusters, a row's copies are clusters of their own. Such a row counts as the range
        # of codes from its place to its place + ½, so that its greatest exceeds its least.
        copies_are_clusters = self.frequency_weights and not self.clusterings
        widths = 0.5 * (copies_are_clusters & (weight[is_nonzero] > 1))
        all_codes = [clusters.codes[places] for clusters in self.clusterings] or [places]
        extremes = np.full((2, len(all_codes), len(self.columns)), -np.inf)
        for i, codes in enumerate(all_codes):
            np.maximum.at(extremes[0, i], columns, codes + widths)
            np.maximum.at(extremes[1, i], columns, -1.0 * codes)
        return extremes


def _merge_extremes(first: Array, second: Array) -> Array:
    return np.asarray(np.maximum(first, second))


def _confined_among(
    data: StoredRows, columns: Array, clusterings: list[Clusters], frequency_weights: bool
) -> Array:
    """Return those of the columns that are confined in some clustering.

    A sample of the rows clears most columns. Only the rest are read in full.
    """
    n_rows = data.count_rows()
    for only_a_sample in (True, False):
        if not len(columns):
            break
        row_length = min(len(columns), max(data.costs.n_bytes // (8 * n_rows), 1))
        block_rows = n_rows if only_a_sample else int(_BLOCK_ELEMENTS // row_length) + 1
        scan = _Scan(columns, clusterings, frequency_weights, only_a_sample)
        greatest, minus_least = data.in_blocks(scan.extremes, _merge_extremes, block_rows)
        columns = columns[(greatest <= -minus_least).any(axis=0)]
    return columns


def has_confined_column(model: Model, clusterings: list[Clusters]) -> Array:
    """Mark the shown parameters whose own column is confined, or whose reference level's is.

    A level's parameter is its difference from its category's reference level, and so needs both.
    """
    design, regression = model.design, model.regression
    both = np.array([design.columns, design.reference_columns])
    found = _confined_among(model.data, np.unique(both), clusterings, regression.frequency_weights)
    is_confined = np.isin(both, found).any(axis=0)
    with_intercept = np.append(False, is_confined)
    return np.asarray(with_intercept[regression.entries])
