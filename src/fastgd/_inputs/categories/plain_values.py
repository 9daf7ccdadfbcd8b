"""Convert any library's values to *plain* ones, which can serve as the levels of a category.

A plain array has a NumPy dtype of numbers, dates or durations. Or else it holds objects: text,
bytes, numbers, NumPy's dates and durations, and tuples of these. So levels from different libraries
can be compared, and a fit can be unpickled with no library but NumPy.
"""

import datetime
import numbers
from typing import Any

import numpy as np

from fastgd._inputs.arrays import is_instance
from fastgd._types import Array

# A pandas Interval becomes the tuple (INTERVAL, left end, right end, name), to sort by its ends.
INTERVAL = "interval"


def plain(values: Array) -> Array:
    """Return a vector's values as plain ones, in a NumPy dtype if one holds them all exactly."""
    if values.dtype.kind in "biufmM":
        return values
    items = values.tolist()
    types = set(map(type, items))
    if types != {str}:
        items = list(map(_plain_value, items))
        types = set(map(type, items))
    if len(types) == 1 and types <= {bool, int, float, np.datetime64, np.timedelta64}:
        typed = np.array(items)
        integers_overflowed = types == {int} and typed.dtype.kind not in "iu"
        if not integers_overflowed:
            return typed
    return np.fromiter(items, object, len(items))


def _plain_value(value: Any) -> Any:
    """Return one value as a plain one. An object of an unknown type is replaced by its text."""
    if isinstance(value, np.generic):
        return value if value.dtype.kind in "mM" else _plain_value(value.item())
    if type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, datetime.date | datetime.timedelta):
        return _plain_time(value)
    if isinstance(value, str):  # A subclass, such as an enum, may print as something else.
        return str.__str__(value)
    if isinstance(value, numbers.Real) or is_instance(value, "decimal", "Decimal"):
        is_whole = abs(value) < np.inf and value == int(value)
        return int(value) if is_whole else float(value)
    if is_instance(value, "pandas", "Interval"):
        return INTERVAL, _plain_value(value.left), _plain_value(value.right), str(value)
    if isinstance(value, tuple):
        return tuple(map(_plain_value, value))
    return str(value)


def _plain_time(value: Any) -> Any:
    """Return a date, time stamp or duration as NumPy's. One with a time zone is moved to UTC."""
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if hasattr(value, "to_numpy"):  # This keeps the nanoseconds of pandas' own types.
        return value.to_numpy()
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else np.datetime64(value)


def has_nulls(values: Array) -> bool:
    """Say whether a vector holds None, NaN, NaT or pandas' NA, even inside a tuple."""
    if values.dtype != object:
        return values.dtype.kind in "fmM" and bool(np.isnan(values).any())
    items = values.tolist()
    if set(map(type, items)) == {str}:
        return False
    return any(map(_is_null, items))


def _is_null(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_null, value))
    return bool(value is None or type(value).__name__ == "NAType" or value != value)
