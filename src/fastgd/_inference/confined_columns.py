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
        """With no ways to cluster, each row is one, or several if its weight counts copies."""
        self.ways, self.counts_copies = ways, counts_copies

    def __call__(self, columns: Array, samples: bool, block: Data, start: int) -> Array:
        """Return the greatest, and minus the least, in the shape (2, ways, columns)."""
        n_rows = block.count_rows()
        rows = np.arange(0, n_rows, n_rows // _SAMPLED_ROWS + 1) if samples else None
        if len(columns) < block.n_columns:
            block = block.select(Selection(columns))
        entries = _entries(block, rows)
        places = entries.row if rows is None else rows[entries.row]
        weight = np.ones(len(places))
        if block.weight is not None:
            weight = host_array(block.weight, "sample_weight")[places]
        counts = (entries.data != 0) & (weight > 0)
        places, of_column = places[counts].astype(np.int64) + start, entries.col[counts]
        spans = 0.5 * (self.counts_copies and not self.ways) * (weight[counts] > 1)

        labels = [way.codes[places] for way in self.ways] or [places]
        ends = np.full((2, len(labels), len(columns)), -np.inf)
        for way, label in enumerate(labels):
            np.maximum.at(ends[0, way], of_column, label + spans)
            np.maximum.at(ends[1, way], of_column, -1.0 * label)
        return ends


def _merge_ends(first: Array, second: Array) -> Array:
    return np.asarray(np.maximum(first, second))


def confined_columns(
    data: Data, columns: Array, ways: list[Clusters], *, counts_copies: bool
) -> Array:
    """Return those of the columns, which ascend, that are confined in either way of clustering."""
    scan, n_rows = _Scan(ways, counts_copies=counts_copies), data.count_rows()
    for samples in (True, False):  # A few rows clear most columns.
        if len(columns):
            row_length = min(len(columns), max(data.costs.n_bytes // (8 * n_rows), 1))
            most_rows = n_rows if samples else int(_BLOCK_ELEMENTS // row_length) + 1
            ask = functools.partial(scan, columns, samples)
            greatest, minus_least = data.in_blocks(ask, _merge_ends, most_rows)
            columns = columns[(greatest <= -minus_least).any(axis=0)]
    return columns
