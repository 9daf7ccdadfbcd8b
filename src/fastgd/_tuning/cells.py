"""Splits as unions of *cells*: sets of rows that every split treats alike.

One reading then gives each cell's summary, and a split's are merged from those.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastgd._data.selection import RowSet
from fastgd._types import Array, ArrayLike


class Cells(NamedTuple):
    rows: list[RowSet]
    # How many times each split takes each cell, of shape (splits, cells).
    train: Array
    test: Array

    def rows_of(self, counts: Array) -> tuple[RowSet, ...]:
        return tuple(self.rows[cell] for cell in np.repeat(np.arange(len(counts)), counts))


def folds(n_rows: int, n_splits: int, max_cells: int) -> Iterator[Cells]:
    """scikit-learn's `KFold`, without an index for each row."""
    if n_splits > n_rows:
        raise ValueError(f"cv={n_splits} needs as many rows, but X has only n_samples={n_rows}")
    size, n_longer = divmod(n_rows, n_splits)
    edges = [i * size + min(i, n_longer) for i in range(n_splits + 1)]
    for first in range(0, n_splits, max_cells):
        inner = edges[first : first + max_cells + 1]
        pairs = list(itertools.pairwise(sorted({0, *inner, n_rows})))
        test = 1 * np.equal.outer(inner[:-1], [start for start, _ in pairs])
        yield Cells(list(itertools.starmap(slice, pairs)), 1 - test, test)


def _counts(rows: ArrayLike, n_rows: int) -> Array:
    """How often each row is named, by position or by a mask."""
    try:
        rows = np.arange(n_rows)[rows if np.size(rows) else slice(0)]
    except IndexError as error:
        raise ValueError(f"cv must give positions among X's {n_rows} rows: {error}") from None
    return np.bincount(rows, minlength=n_rows)


def _cells(labels: Array, counts: Array) -> Cells:
    ends = np.cumsum(np.bincount(labels))
    order = np.argsort(labels.astype(np.min_scalar_type(len(ends))), kind="stable")
    rows = [
        slice(int(part[0]), int(part[-1]) + 1) if part[-1] - part[0] < len(part) else part
        for part in np.split(order, ends[:-1])
    ]
    return Cells(rows, counts[::2], counts[1::2])


def _refined(labels: Array, counts: Array, taken: Array) -> tuple[Array, Array]:
    """Cut each cell by how many times its rows are taken."""
    base = int(taken.max()) + 1
    codes = labels * base + taken
    is_present = np.bincount(codes) > 0
    parents, times = np.divmod(np.flatnonzero(is_present), base)
    return (np.cumsum(is_present) - 1)[codes], np.vstack([counts[:, parents], times])


def of_splits(
    n_rows: int, splits: Iterable[tuple[ArrayLike, ArrayLike]], max_cells: int
) -> Iterator[Cells]:
    """As many splits at a time as leave about so many cells."""
    state = fresh = np.zeros(n_rows, int), np.empty((0, 1), int)
    for train, test in splits:
        if state[1].shape[1] >= max_cells:
            yield _cells(*state)
            state = fresh
        for rows in (train, test):
            state = _refined(*state, _counts(rows, n_rows))
    if state is fresh:
        raise ValueError("cv gave no splits; if it is a generator, it may have been used up")
    yield _cells(*state)
