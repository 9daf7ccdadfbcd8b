"""Singletons: rows that are alone in a level of an absorbed category.

That level fits such a row exactly, so the row says nothing of the other parameters. Counted as a
row or as a cluster, it would only make their errors look smaller.
"""

import functools
from operator import add

import numpy as np

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._inference.scores import add_each
from fastgd._kernels.fastgd_driver import count_levels
from fastgd._solvers.fixed_effects.peeling import peel
from fastgd._types import Array


def _codes_with_weight(span: slice, block: Data) -> Array:
    codes = block.codes_of(span)
    return codes if block.weight is None else codes[block.weight > 0]


def _level_counts(spans: list[slice], block: Data, start: int) -> tuple[Array, ...]:
    return tuple(
        count_levels(np.ascontiguousarray(_codes_with_weight(span, block)), span.stop - span.start)
        for span in spans
    )


def _codes_in(spans: list[slice], block: Data, start: int) -> list[Array]:
    return [np.array([_codes_with_weight(span, block) for span in spans], np.int32)]


def level_codes(data: Data, spans: list[slice]) -> Array:
    """Return the level of each row of positive weight in each category, as (categories, rows)."""
    return np.hstack(data.in_blocks(functools.partial(_codes_in, spans), add, data.count_rows()))


def _weights_in(block: Data, start: int) -> list[Array]:
    return [np.ones(block.count_rows()) if block.weight is None else block.weight]


def without_singletons(data: Data, spans: list[slice], *, counts_copies: bool) -> tuple[Data, int]:
    """Return the data with weight 0 for the singletons, and their number.

    `spans` gives each absorbed category's columns of X. Dropping one singleton may leave another
    row alone, so they are dropped until none is left. If weights count copies, as frequency weights
    do, a row that stands for several is not alone.
    """
    counts = data.in_blocks(functools.partial(_level_counts, spans), add_each, data.count_rows())
    if not any((each[:-1] == 1).any() for each in counts):  # The last counts rows with no level.
        return data, 0
    weight = np.concatenate(data.in_blocks(_weights_in, add, data.count_rows()))
    rows = np.flatnonzero(weight > 0)
    columns = level_codes(data, spans).T + np.array([span.start for span in spans], np.int32)
    if counts_copies:  # A row that is listed twice is never alone.
        columns = np.vstack([columns, columns[weight[rows] > 1]])
    alone = peel(columns, data.n_columns).rows
    if len(alone) == len(rows):
        raise ValueError(
            "every row is a singleton: it is alone in an absorbed level, or is left so once others "
            "are dropped. The levels fit such rows exactly, so summary has nothing to estimate from"
        )
    return data.select(Selection(counted=(np.delete(rows, alone),))), len(alone)
