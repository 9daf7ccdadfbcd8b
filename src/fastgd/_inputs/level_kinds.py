"""Checks that new levels are of a kind, such as numbers or text, that their column already has.

A reader that types each chunk alone may give the postcode 1001 as a number in one chunk, and as
text in the next. Matched by value, those would be two levels, or one that the fit never saw.
"""

import contextlib
from decimal import Decimal, InvalidOperation

import numpy as np

from fastgd._inputs.columns import Header
from fastgd._types import Array

_KINDS: dict[str, tuple[type, ...]] = {
    "durations": (np.timedelta64,),  # first, since NumPy takes it for an integer
    "dates": (np.datetime64,),
    "numbers": (int, float, np.number, np.bool_),
    "text": (str,),
    "bytes": (bytes,),
    "tuples or intervals": (tuple,),
}
_REMEDY = "Give the column one type everywhere, for instance by naming its dtype when it is read."


def _kinds_of(levels: Array) -> set[str]:
    types = set(map(type, levels.tolist())) if levels.dtype == object else {levels.dtype.type}
    return {next(name for name in _KINDS if issubclass(each, _KINDS[name])) for each in types}


def _text_that_repeats_a_number(levels: list[object]) -> str | None:
    numbers = {level for level in levels if isinstance(level, int | float)}
    for text in (level for level in levels if isinstance(level, str)):
        with contextlib.suppress(ValueError, InvalidOperation):
            if float(text) in numbers or Decimal(text) in numbers:  # A float rounds a long id.
                return text
    return None


def check_new_levels(new: Array, known: Array, header: Header, j: int) -> None:
    """Refuse levels of another kind than those that column j is known to have, if it has any.

    A first table may mix kinds, as in 1, 2 and "3+", unless a level is both a number and text.
    """
    if not len(new):
        return
    where = header.in_column(j) or f" in column {j}"
    kinds = _kinds_of(known if len(known) else new)
    if others := _kinds_of(new) - kinds:
        raise ValueError(
            f"X has {' and '.join(sorted(others))}{where}, whose other levels are "
            f"{' and '.join(sorted(kinds))}. {_REMEDY}"
        )
    is_mixed = kinds >= {"numbers", "text"}
    if is_mixed and (text := _text_that_repeats_a_number([*known.tolist(), *new.tolist()])):
        raise ValueError(f"X has the level {text!r}{where} as text and as a number. {_REMEDY}")
