"""Peeling, which finds null vectors of three or more categories whose levels have few rows each.

A *cell* is a combination of levels, one from each category, that occurs in some row. A level that
is in only one cell can fit that cell whatever the other levels do. So that level, the cell's
*pivot*, is peeled away with the cell, which may leave other levels in only one cell.

A level that loses all its cells to other pivots is *free*: the pivots can make up for any change in
its coefficient. Each free level therefore gives a null vector of the dummy columns.

This is Gaussian elimination on those columns that have a single entry, which needs no arithmetic.
It is the first step of the structured Gaussian elimination in LaMacchia and Odlyzko (1991),
"Solving large sparse linear systems over finite fields".
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._data import Block, Blockwise, LevelCodes
from fastgd._inputs.categories.levels import cells_of
from fastgd._types import Array

# A heuristic: the search for null vectors stops peeling after this many rounds.
_MAX_ROUNDS = 200
# A heuristic: null vectors with more entries than this in all, for each column of X, are not used.
_MAX_ENTRIES_PER_LEVEL = 3


class Peeled(NamedTuple):
    """The outcome of `peel`."""

    rows: Array  # the cells that were peeled away, as rows of `cells`, in the order of peeling
    pivots: Array  # the level that fits each of them
    free: Array  # the other levels that have lost all their cells


def peel(cells: Array, size: int, max_rounds: float = math.inf) -> Peeled:
    """Peel away each cell that is alone in one of its levels, until there is no such cell.

    `cells` has shape (n_cells, n_categories), and lists each cell's levels. The levels of all the
    categories share one numbering, from 0 to `size` − 1.
    """
    n_cells, n_categories = cells.shape
    counts = np.bincount(cells.ravel(), minlength=size)
    # This is the sum of the indices of a level's cells. Once one cell is left, it is that cell's.
    index_sums = np.bincount(cells.ravel(), np.arange(n_cells).repeat(n_categories), size)
    is_free = counts > 0
    leaves = np.flatnonzero(counts == 1)  # the levels with one cell
    found = [np.zeros((2, 0), int)]  # the cells and the pivots of each round
    while len(leaves) and len(found) < max_rounds:
        # Several leaves may share a cell. The first becomes its pivot, and the rest are free.
        rows, first = np.unique(index_sums[leaves].astype(int), return_index=True)
        found.append(np.array([rows, leaves[first]]))
        touched = cells[rows].ravel()
        np.subtract.at(counts, touched, 1)
        np.subtract.at(index_sums, touched, rows.repeat(n_categories).astype(float))
        leaves = touched[counts[touched] == 1]
    rows, pivots = np.hstack(found)
    is_free[pivots] = False
    return Peeled(rows, pivots, np.flatnonzero(is_free & (counts == 0)))


def _distinct(cells: Array) -> Array:
    """Return the rows of `cells` without repeats."""
    return cells[cells_of(cells.T)[1]]


def _merge_cells(a: Array, b: Array) -> Array:
    return _distinct(np.vstack([a, b]))


def _cells_in(categories: list[slice], block: Block, start: int) -> Array:
    """Return the cells of a block's rows of positive weight, with each level as its column of X."""
    assert isinstance(block, LevelCodes)
    rows = slice(None) if block.weight is None else block.weight > 0
    columns = [block.codes_of(span)[rows] + np.int32(span.start) for span in categories]
    return _distinct(np.column_stack(columns))


def peeled_null_vectors(data: Blockwise, categories: list[slice]) -> Any:
    """Return a null vector for each free level, or None if they would have too many entries.

    `categories` gives each category's columns of X. The vectors are changes in the coefficients,
    and are the rows of a sparse matrix of shape (n_free, n_columns).
    """
    d = data.n_columns
    cells_in = functools.partial(_cells_in, categories)
    cells = data.in_blocks(cells_in, _merge_cells, data.count_rows())
    rows, pivots, free = peel(cells, d, _MAX_ROUNDS)

    # A change in a level calls for the opposite change in the pivot of each of its cells. Row i of
    # `response` holds those for level i.
    peeled = cells[rows]
    others = peeled[peeled != pivots[:, None]]
    places = (others, pivots.repeat(len(categories) - 1))
    response = sparse.csr_array((np.full(len(others), -1.0), places), shape=(d, d))

    # Those changes call for more, in pivots that were peeled earlier, so the series ends.
    changes = [sparse.eye_array(d, format="csr")[free]]
    while changes[-1].nnz:
        changes.append(changes[-1] @ response)
        if sum(change.nnz for change in changes) > _MAX_ENTRIES_PER_LEVEL * d:
            return None
    return sum(reversed(changes))
