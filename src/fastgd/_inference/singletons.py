"""Singletons: rows that are alone in a level of an absorbed category.

That level's fixed effect fits such a row exactly, so the row says nothing of the other parameters.
Counted as a row or as a cluster, it would only make their standard errors look smaller. See Correia
(2015), "Singletons, Cluster-Robust Standard Errors and Fixed Effects: A Bad Mix".

A category is given by its *span*: the slice of X's columns that are its levels' dummies.
"""

import functools
from operator import add

import numpy as np

from fastgd._data import Block, Blockwise, Data, StoredRows
from fastgd._data.selection import Selection
from fastgd._inference.blocks import add_each, levels_in, with_weight
from fastgd._kernels.fastgd_driver import count_levels
from fastgd._solvers.fixed_effects.peeling import peel
from fastgd._types import Array


def _level_counts(spans: list[slice], block: Block, start: int) -> tuple[Array, ...]:
    """Count a block's rows of positive weight in each level of each category."""
    counts = []
    for span in spans:
        codes = np.ascontiguousarray(with_weight(levels_in(block, span), block))
        # The kernel's last count is of the rows that have no level.
        counts.append(count_levels(codes, span.stop - span.start)[:-1])
    return tuple(counts)


def _codes_in(spans: list[slice], block: Block, start: int) -> list[Array]:
    return [np.array([with_weight(levels_in(block, span), block) for span in spans], np.int32)]


def level_codes(data: Data, spans: list[slice]) -> Array:
    """Return the level of each row of positive weight in each category, as (categories, rows)."""
    assert isinstance(data, Blockwise)
    return np.hstack(data.in_blocks(functools.partial(_codes_in, spans), add, data.count_rows()))


def _weights_in(block: Block, start: int) -> list[Array]:
    return [np.ones(block.count_rows()) if block.weight is None else block.weight]


def without_singletons(
    data: StoredRows, spans: list[slice], *, frequency_weights: bool
) -> tuple[StoredRows, int]:
    """Return the data with weight 0 for the singletons of these categories, and their number.

    Dropping one singleton may leave another row alone, so they are dropped until none is left.
    With frequency weights, a row of weight 2 or more stands for several rows, and is never alone.
    """
    if not spans:
        return data, 0
    n_rows = data.count_rows()
    counts = data.in_blocks(functools.partial(_level_counts, spans), add_each, n_rows)
    if not any((of_category == 1).any() for of_category in counts):
        return data, 0

    weight = np.concatenate(data.in_blocks(_weights_in, add, n_rows))
    rows = np.flatnonzero(weight > 0)
    # For each of those rows, the columns of X in which it has a 1.
    columns = level_codes(data, spans).T + np.array([span.start for span in spans], np.int32)
    if frequency_weights:  # Listing a row twice keeps it from being alone.
        columns = np.vstack([columns, columns[weight[rows] > 1]])
    singletons = peel(columns, data.n_columns).rows
    if len(singletons) == len(rows):
        raise ValueError(
            "every row is a singleton: it is alone in an absorbed level, or is left so once others "
            "are dropped. The levels fit such rows exactly, so summary has nothing to estimate from"
        )
    return data.select(Selection(counted=(np.delete(rows, singletons),))), len(singletons)
