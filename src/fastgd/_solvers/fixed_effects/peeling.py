"""Null vectors of three or more categories whose levels have few rows each.

A *cell* is a combination of levels that occurs. A level in only one cell can fit that cell whatever
the others do, so the two are peeled away, which may leave other levels in only one. A level that
loses its last cell to another is free: any change to it can be made up for by the peeled ones.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._data import Data
from fastgd._inputs.categories.levels import cells_of
from fastgd._types import Array

_MAX_ROUNDS, _MAX_ENTRIES_PER_LEVEL = 200, 3  # heuristics


def _distinct(cells: Array) -> Array:
    return cells[cells_of(cells.T)[1]]


def _cells_in(categories: list[slice], block: Data, start: int) -> Array:
    rows = slice(None) if block.weight is None else block.weight > 0
    columns = [block.codes_of(span)[rows] + np.int32(span.start) for span in categories]
    return _distinct(np.column_stack(columns))


class Peeled(NamedTuple):
    rows: Array  # the cells that were peeled away, in order
    pivots: Array  # the level that fits each of them
    free: Array  # the other levels that have lost all their cells


def peel(cells: Array, size: int, max_rounds: float = math.inf) -> Peeled:
    """Peel away each cell that is alone in one of its levels, until none is left.

    `cells` has a row for each, which lists its levels. They are numbered from 0 to `size`.
    """
    counts = np.bincount(cells.ravel(), minlength=size)
    # Once a level has one cell left, this sum is that cell.
    sums = np.bincount(cells.ravel(), np.arange(len(cells)).repeat(cells.shape[1]), size)
    is_free, leaves, found = counts > 0, np.flatnonzero(counts == 1), [np.zeros((2, 0), int)]
    while len(leaves) and len(found) < max_rounds:
        rows, first = np.unique(sums[leaves].astype(int), return_index=True)
        found.append(np.array([rows, leaves[first]]))
        touched = cells[rows].ravel()
        np.subtract.at(counts, touched, 1)
        np.subtract.at(sums, touched, rows.repeat(cells.shape[1]).astype(float))
        leaves = touched[counts[touched] == 1]
    rows, pivots = np.hstack(found)
    is_free[pivots] = False
    return Peeled(rows, pivots, np.flatnonzero(is_free & (counts == 0)))


def peeled_null_vectors(data: Data, categories: list[slice]) -> Any:
    """As the rows of a sparse matrix, in the units of coef. None if they would be too full."""
    ask, d = functools.partial(_cells_in, categories), data.n_columns
    cells = data.in_blocks(ask, lambda a, b: _distinct(np.vstack([a, b])), data.count_rows())
    rows, pivots, free = peel(cells, d, _MAX_ROUNDS)
    peeled = cells[rows]
    is_other = peeled != pivots[:, None]
    places = peeled[is_other], pivots.repeat(len(categories) - 1)
    # A change to a level calls for the opposite in each level that fits a cell of its.
    response = sparse.csr_array((np.full(len(places[0]), -1.0), places), shape=(d, d))
    changes = [sparse.eye_array(d, format="csr")[free]]
    while changes[-1].nnz:
        changes.append(changes[-1] @ response)
        if sum(change.nnz for change in changes) > _MAX_ENTRIES_PER_LEVEL * d:
            return None
    return sum(reversed(changes))
