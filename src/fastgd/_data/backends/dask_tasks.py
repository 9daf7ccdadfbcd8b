"""The tasks that Dask's workers run: ask one block of rows a question, and merge the answers.

A worker wraps its block in the local backend that suits it, and so runs the same kernels as a fit
in memory. Only small answers travel back. `dask.py` builds the graphs of these tasks.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgd._data.backends.dask_blocks import block_length
from fastgd._data.backends.local import wrap_local
from fastgd._data.capabilities import Merge, StoredRows
from fastgd._data.selection import RowSet, Selection, rows_within
from fastgd._data.summaries import Exponents
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.columns import Header, Headers
from fastgd._inputs.dataset import pair, read_dataset
from fastgd._inputs.frames import partitions, row_labels, shuffles
from fastgd._inputs.reading import HOST
from fastgd._types import Array, ArrayLike


class Misaligned(Exception):
    """Blocks of X and y that were paired without knowing their lengths turned out to differ."""


@dataclass(frozen=True)
class Reader:
    """What a worker needs in order to turn its blocks of X, y and the weights into data."""

    headers: Headers
    lineages: list[shuffles.Lineage]  # for X, y and the weights: what may have reordered the rows
    n_threads: int
    coding: Coding | None
    # Changes of units and selections, which are applied to each block in this order.
    changes: tuple[Exponents | Selection, ...] = ()

    @property
    def is_finding_levels(self) -> bool:
        """Whether each block is coded by its own levels, so that their columns may differ."""
        coding = self.coding
        return coding is not None and bool(coding.categories) and coding.handle_unknown == "add"

    def wrap(
        self, X: Any, y: Any = None, weight: Any = None, is_first: bool = True
    ) -> tuple[StoredRows, row_labels.Mismatches]:
        """Return the backend for one block, and any disagreements among its rows' labels.

        The `changes` are not applied.
        """
        if arrays.is_cuda(X):
            return wrap_local(read_dataset(X, y, weight, self.n_threads, self.coding)), {}
        if y is not None:
            y = partitions.read_block(y, self.headers.y)
        if weight is not None:
            weight = partitions.read_block(weight, self.headers.sample_weight)
        weight_values = None if weight is None else weight.values
        X = partitions.read_block(X, self.headers.X, self.coding, weight_values)
        for other, lineage in zip((y, weight), self.lineages[1:], strict=True):
            if other is not None:
                shuffles.check_persisted(X, self.lineages[0], other, lineage, is_first)
        dataset = pair(X, y, weight, self.n_threads, HOST)
        return wrap_local(dataset), row_labels.compare([X, y, weight])


class Answer[T](NamedTuple):
    """The answer of some blocks to a question, and what else reading them showed."""

    result: T
    rounding: Array  # The precision of each column as it is stored, which Dask may have misstated.
    mismatches: row_labels.Mismatches


def ask_block[T](
    question: tuple[Reader, Callable[[StoredRows, int], T]],
    place: tuple[int, Any],
    X: Any,
    y: Any,
    weight: Any,
) -> Answer[T] | None:
    """Return one block's answer, or None if it has no rows.

    `place` holds the block's index and the index of its first row. The second is NaN until the
    rows have been counted.
    """
    reader, ask = question
    index, start = place
    n_rows = block_length(X)
    for other in (y, weight):
        # A weight with no dimensions is one number for all the rows.
        if other is not None and other.ndim and block_length(other) != n_rows:
            raise Misaligned
    if not n_rows:
        return None

    data, mismatches = reader.wrap(X, y, weight, is_first=index == 0)
    for change in reader.changes:
        if isinstance(change, Selection):
            data = data.select(change.within(start, start + n_rows))
        else:
            data = data.rescaled(change)
    rounding = np.zeros(0) if reader.is_finding_levels else data.rounding
    return Answer(ask(data, start), rounding, mismatches)


def merge_answers[T](merge: Merge[T], *answers: Answer[T] | None) -> Answer[T] | None:
    """Merge the answers of consecutive blocks in order. Return None if they were all empty."""
    present = [answer for answer in answers if answer is not None]
    if not present:
        return None
    results, roundings, mismatches = zip(*present, strict=True)
    return Answer(
        functools.reduce(merge, results),
        np.max(roundings, axis=0),
        functools.reduce(row_labels.merge, mismatches),
    )


def predict_block(question: tuple[Reader, tuple[Array, Array, Any]], X: Any) -> ArrayLike:
    """Return one block's predictions. The question holds the arguments of `predict`."""
    reader, (coef, intercept, target_shape) = question
    if not block_length(X):
        return np.empty((0, *target_shape))
    data, _ = reader.wrap(X)
    return data.predict(coef, intercept, target_shape)


# The question and the merge behind `over_rows`.


def ask_row_sets[T](
    sets: Sequence[RowSet],
    ask: Callable[[StoredRows], T],
    merge: Merge[T],
    block: StoredRows,
    start: int,
) -> list[T | None]:
    """Return the answer of each set's rows in this block, whose first row is `start`."""
    stop = start + block.count_rows()
    return block.over_rows([rows_within(rows, start, stop) for rows in sets], ask, merge)


def merge_row_sets[T](
    merge: Merge[T], earlier: list[T | None], later: list[T | None]
) -> list[T | None]:
    """Merge two blocks' answers set by set. None stands for a set with no row in a block."""

    def merge_one(a: T | None, b: T | None) -> T | None:
        if a is None:
            return b
        if b is None:
            return a
        return merge(a, b)

    return [merge_one(a, b) for a, b in zip(earlier, later, strict=True)]


# The question and the merge that find the levels of the categories.


class Levels(NamedTuple):
    """The levels that some blocks hold. They count only if those blocks have any weight."""

    has_weight: bool
    coding: Coding


def levels_in(block: StoredRows) -> Levels:
    """Return the levels that were found in reading this block."""
    assert block.coding is not None
    return Levels(block.weight is None or bool(block.weight.any()), block.coding)


def merge_levels(header: Header, first: Levels, second: Levels) -> Levels:
    """Return the union of the levels of two sets of blocks, ignoring a set with no weight."""
    if first.has_weight and second.has_weight:
        return Levels(True, first.coding.merge(second.coding, header))
    return first if first.has_weight else second
