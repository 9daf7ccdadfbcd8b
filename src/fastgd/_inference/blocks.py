"""A way to merge the answers that blocks of rows give to `Data.in_blocks`."""

from operator import add
from typing import Any


def add_each(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of arrays, entry by entry."""
    return tuple(map(add, first, second, strict=True))
