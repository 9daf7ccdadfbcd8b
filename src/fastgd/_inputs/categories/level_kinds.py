"""Check that new levels are of a kind, such as numbers or text, that their column already has.

A CSV reader that infers each chunk's types alone may give the postcode 1001 as a number in one
chunk, and as text in the next. Matched by value, those would silently be two different levels.
"""

from decimal import Decimal, InvalidOperation

import numpy as np

from fastgd._inputs.columns import Header
from fastgd._types import Array

# The types of each kind of level, under its name in messages. The first match counts.
_KINDS: dict[str, tuple[type, ...]] = {
    "durations": (np.timedelta64,),  # first, since NumPy takes it for an integer
    "dates": (np.datetime64,),
    "numbers": (int, float, np.number, np.bool_),
    "text": (str,),
    "bytes": (bytes,),
    "tuples or intervals": (tuple,),
}
# The advice that ends each error here.
_REMEDY = "Give the column one type everywhere, for instance by naming its dtype when it is read."


def kinds_of(levels: Array) -> set[str]:
    """Return the names of the kinds, such as "numbers" and "text", that the levels include."""
    types = set(map(type, levels.tolist())) if levels.dtype == object else {levels.dtype.type}
    return {next(name for name in _KINDS if issubclass(each, _KINDS[name])) for each in types}


def _read_as_number(text: str) -> tuple[float | Decimal, ...]:
    """Return the text as a float and as a Decimal, or () if it is not a number.

    Both are needed: only the float equals the level 0.1, and only the Decimal equals a long id.
    """
    try:
        return float(text), Decimal(text)
    except ValueError, InvalidOperation:
        return ()


def check_numbers_beside_text(levels: Array, subject: str, where: str = "") -> None:
    """Refuse levels that include both a number and its text, such as 1001 and "01001".

    The message starts with `subject`, then the text, and then `where`.
    """
    if levels.dtype != object:
        return
    items = levels.tolist()
    numbers = {level for level in items if isinstance(level, int | float)}
    if not numbers:
        return
    for text in (level for level in items if isinstance(level, str)):
        if not numbers.isdisjoint(_read_as_number(text)):
            raise ValueError(f"{subject} {text!r}{where} as text and as a number. {_REMEDY}")


def check_new_levels(new: Array, known: Array, header: Header, j: int) -> None:
    """Refuse `new` levels of another kind than the `known` levels of column j, if it has any.

    A first table may mix kinds, as in 1, 2 and "3+", unless a level is both a number and text.
    """
    if not len(new):
        return
    where = header.in_column_or_position(j)
    kinds = kinds_of(known if len(known) else new)
    others = kinds_of(new) - kinds
    if others:
        raise ValueError(
            f"X has {' and '.join(sorted(others))}{where}, whose other levels are "
            f"{' and '.join(sorted(kinds))}. {_REMEDY}"
        )
    if kinds >= {"numbers", "text"}:
        both = np.concatenate([known, new], dtype=object)
        check_numbers_beside_text(both, "X has the level", where)
