"""Columns that are *confined*: zero outside one cluster or, for robust errors, outside one row.

The fit makes the residuals orthogonal to each column. So a confined column's score is zero in every
cluster, its own included, and the sandwich never sees the noise that its coefficient has absorbed.
Its error comes out far too small, whatever the data, and must not be reported.

This file finds such columns of X as it was given. `confined_directions.py` finds combinations of
them too, but sees the columns only once absorbed effects are taken out, which spreads them.
"""

import functools
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._types import Array

_SAMPLED_ROWS, _BLOCK_ELEMENTS = 128, 2**21


def _entries(block: Data, rows: Array | None) -> Any:
    """Return these rows, or all of them, as a COO matrix."""
    if rows is None:
        return sparse.coo_array(block.host_matrix().astype(float))
    parts = block.over_rows([rows], lambda part: [_entries(part, None)], add)[0]
    return sparse.vstack(parts, "coo")


class _Scan:
    """Finds the least and the greatest cluster in which each of some columns is not zero."""

    def __init__(self, ways: list[Clusters], *, counts_copies: bool) -> None:
        """`ways` holds one clustering or two. With none, each row is a cluster of its own."""
        self.ways, self.counts_copies = ways, counts_copies

    def __call__(self, columns: Array, only_a_sample: bool, block: Data, start: int) -> Array:
        """Return the greatest and the least, in the shape (2, ways, columns).

        The least is negated, so that one maximum merges both ends across blocks.
        """
        n_rows = block.count_rows()
        rows = np.arange(0, n_rows, n_rows // _SAMPLED_ROWS + 1) if only_a_sample else None
        if len(columns) < block.n_columns:
            block = block.select(Selection(columns))
        entries = _entries(block, rows)
        places = entries.row if rows is None else rows[entries.row]
        weight = np.ones(len(places))
        if block.weight is not None:
            weight = host_array(block.weight, "sample_weight")[places]
        is_nonzero = (entries.data != 0) & (weight > 0)
        places, of_column = places[is_nonzero].astype(np.int64) + start, entries.col[is_nonzero]
        # A row that stands for several copies is several clusters, so its two ends must differ.
        is_several = (self.counts_copies and not self.ways) & (weight[is_nonzero] > 1)

        labels = [way.codes[places] for way in self.ways] or [places]
        ends = np.full((2, len(labels), len(columns)), -np.inf)
        for way, label in enumerate(labels):
            np.maximum.at(ends[0, way], of_column, label + 0.5 * is_several)
            np.maximum.at(ends[1, way], of_column, -1.0 * label)
        return ends


def _merge_ends(first: Array, second: Array) -> Array:
    return np.asarray(np.maximum(first, second))


def confined_columns(
    data: Data, columns: Array, ways: list[Clusters], *, counts_copies: bool
) -> Array:
    """Return those of the columns, which ascend, that are confined in either way of clustering."""
    scan, n_rows = _Scan(ways, counts_copies=counts_copies), data.count_rows()
    for only_a_sample in (True, False):  # A few rows clear most columns.
        if len(columns):
            row_length = min(len(columns), max(data.costs.n_bytes // (8 * n_rows), 1))
            most_rows = n_rows if only_a_sample else int(_BLOCK_ELEMENTS // row_length) + 1
            ask = functools.partial(scan, columns, only_a_sample)
            greatest, minus_least = data.in_blocks(ask, _merge_ends, most_rows)
            columns = columns[(greatest <= -minus_least).any(axis=0)]
    return columns
