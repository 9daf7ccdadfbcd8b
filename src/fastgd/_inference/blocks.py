"""Helpers for `in_blocks`: to read one block of rows, and to merge the answers of two."""

from operator import add
from typing import Any

from fastgd._data import Block, LevelCodes
from fastgd._data.selection import Selection
from fastgd._types import Array


def add_each(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of arrays, entry by entry."""
    return tuple(map(add, first, second, strict=True))


def with_weight(values: Array, block: Block) -> Array:
    """Given a value for each of a block's rows, return those of the rows of positive weight."""
    return values if block.weight is None else values[block.weight > 0]


def columns_of(block: Block, columns: Array) -> Block:
    """Return a block with only these columns of X, which must ascend."""
    part = block.select(Selection(columns))
    assert isinstance(part, Block)
    return part


def levels_in(block: Block, span: slice) -> Array:
    """Return each row's level, or −1 for none, in the category whose dummies are these columns."""
    assert isinstance(block, LevelCodes)
    return block.codes_of(span)
