"""Cut Dask collections into blocks of whole rows, and make the blocks of y match those of X."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Columns, Header
from fastgd._inputs.frames import partitions


class Blocks(NamedTuple):
    """One of X, y and the weights, as consecutive blocks of rows."""

    parts: list[Any]  # Each is a delayed block, or `Columns` that are already in memory.
    lengths: tuple[float, ...]  # Each block's number of rows, or NaN if Dask does not know it.

    @property
    def has_known_lengths(self) -> bool:
        return not math.isnan(sum(self.lengths))


def block_length(block: Any) -> int:
    """Return the number of rows in a block that has been computed."""
    return int(block.shape[0])


def split(values: Any) -> Blocks:
    """Return the blocks of a Dask array or frame. Values in memory make a single block."""
    # The graphs are left as they are. If X and y were optimised apart, a source that they share
    # would be fused into both, and so read twice.
    if isinstance(values, da.Array):
        whole_rows = values.rechunk({1: -1}) if values.numblocks[1:] > (1,) else values
        return Blocks(list(whole_rows.to_delayed(optimize_graph=False).ravel()), values.chunks[0])
    if arrays.is_dask(values):
        parts = values.to_delayed(optimize_graph=False)
        return Blocks(parts, (math.nan,) * len(parts))
    return Blocks([values], values.shape[:1])


def counted(named: dict[str, Blocks]) -> dict[str, Blocks]:
    """Return the same blocks with all their lengths known. This reads those that were unknown."""
    count = dask.delayed(block_length)
    counts = {
        name: blocks.lengths if blocks.has_known_lengths else [count(p) for p in blocks.parts]
        for name, blocks in named.items()
    }
    # One computation serves them all, so that a source that they share is read once.
    (lengths,) = dask.compute(counts)
    return {name: Blocks(blocks.parts, tuple(lengths[name])) for name, blocks in named.items()}


def recut(blocks: Blocks, lengths: tuple[float, ...], header: Header) -> Blocks:
    """Cut y or the weights into blocks of X's `lengths`. Raise ValueError if the totals differ.

    All the lengths must be known. `header` names the argument in any message.
    """
    if blocks.lengths == lengths:
        return blocks
    arrays.check_length(sum(lengths), header.argument, sum(blocks.lengths))
    join: Any = functools.partial(partitions.join, header)
    if not isinstance(blocks.parts[0], Columns):
        join = dask.delayed(join)

    old_edges = np.cumsum([0, *blocks.lengths], dtype=np.int64)
    new_edges = np.cumsum([0, *lengths], dtype=np.int64)
    parts = []
    for start, stop in itertools.pairwise(new_edges):
        first = np.searchsorted(old_edges, start, "right") - 1
        end = np.searchsorted(old_edges, stop)
        # Each piece is an old block that overlaps the new one, with the range of its rows to take.
        pieces = [
            (blocks.parts[i], max(start - old_edges[i], 0), stop - old_edges[i])
            for i in range(first, end)
        ]
        parts.append(join(pieces))
    return Blocks(parts, lengths)
