"""The levels of a category, as plain arrays that any library's values can be matched against.

They are numbers, dates or durations; or else Python's own text, bytes, numbers and tuples. So they
can be pickled with no library but NumPy.
"""

import datetime
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs.arrays import is_instance
from fastgd._kernels.fastgd_driver import count_levels
from fastgd._types import Array

_INTERVAL = "interval"  # It begins a tuple of the ends, to sort by, and then the name.


def _plain_time(value: Any) -> Any:
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if hasattr(value, "to_numpy"):  # pandas' own, which may have nanoseconds
        return value.to_numpy()
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else np.datetime64(value)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value if value.dtype.kind in "mM" else _plain_value(value.item())
    if type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, datetime.date | datetime.timedelta):
        return _plain_time(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Real) or is_instance(value, "decimal", "Decimal"):
        return int(value) if abs(value) < np.inf and value == int(value) else float(value)
    if is_instance(value, "pandas", "Interval"):
        return _INTERVAL, _plain_value(value.left), _plain_value(value.right), str(value)
    return tuple(map(_plain_value, value)) if isinstance(value, tuple) else str(value)


def plain(values: Array) -> Array:
    if values.dtype.kind in "biufmM":
        return values
    items = values.tolist()
    if (kinds := set(map(type, items))) != {str}:
        items = list(map(_plain_value, items))
        kinds = set(map(type, items))
    if len(kinds) == 1 and kinds <= {bool, int, float, np.datetime64, np.timedelta64}:
        typed = np.array(items)
        if kinds != {int} or typed.dtype.kind in "iu":
            return typed
    return np.fromiter(items, object, len(items))


def _items(levels: Array) -> list[Any]:
    return list(levels) if levels.dtype.kind in "mM" else levels.tolist()


def _order(levels: Array) -> Array:
    if levels.dtype != object:
        return np.argsort(levels, kind="stable")
    items = levels.tolist()
    try:
        return np.array(sorted(range(len(items)), key=items.__getitem__), np.intp)
    except TypeError:  # Values of different types have no order.
        return np.argsort([f"{isinstance(item, str)} {item!r}" for item in items])


def places_among(levels: Array, known: Array) -> Array:
    """Each one's place among the known levels, which are in order; or −1."""
    if levels.dtype == known.dtype and np.array_equal(levels, known):
        return np.arange(len(known))
    if levels.dtype.kind == known.dtype.kind != "O" and len(known):
        places = np.minimum(np.searchsorted(known, levels), len(known) - 1)
        return np.where(known[places] == levels, places, -1)
    lookup = dict(zip(_items(known), range(len(known)), strict=True))  # 10 is 10.0, exactly.
    return np.array([lookup.get(item, -1) for item in _items(levels)], np.intp)


def union(known: Array, levels: Array) -> Array:
    if not len(known):
        return levels
    if not len(new := levels[places_among(levels, known) < 0]):
        return known
    if known.dtype.kind == new.dtype.kind:
        both = np.concatenate([known, new])
    else:
        both = plain(np.fromiter([*_items(known), *_items(new)], object))
    return both[_order(both)]


def level_names(levels: Array) -> list[str]:
    if levels.dtype.kind == "M":
        return list(np.datetime_as_string(levels, "auto").tolist())
    if levels.dtype != object:
        return list(map(str, levels.tolist() if levels.dtype.kind in "iu" else levels))
    return [v[-1] if type(v) is tuple and v[:1] == (_INTERVAL,) else str(v) for v in levels]


def recoded(codes: Array, places: Array, n_levels: int) -> Array:
    """With code c moved to places[c], in the least dtype that the kernels read. −1 stays −1."""
    dtype = np.min_scalar_type(-n_levels - 1)
    is_same = len(places) <= n_levels and np.array_equal(places, np.arange(len(places)))
    if is_same and codes.itemsize >= dtype.itemsize:
        return codes
    return np.asarray(np.append(places, -1).astype(dtype)[codes])


class Labels(NamedTuple):
    """A column as its library holds it. The dictionary may have repeats, and values never used."""

    codes: Array  # −1 for a null
    dictionary: Array
    is_declared: bool = False  # whether the dictionary's order is the user's own

    def declared_order(self, found: Array) -> Array | None:
        """Return the dictionary as plain levels, if the user declared it in another order than by
        value. `found` holds the levels that occur."""
        is_found = self.dictionary.dtype == found.dtype and np.array_equal(self.dictionary, found)
        if not self.is_declared or is_found:
            return None
        declared = plain(self.dictionary)
        return None if (np.diff(_order(declared)) > 0).all() else declared

    def factorised(self) -> tuple[Array, Array] | None:
        """The levels that occur, and each row's code among them. None if there is a null."""
        size, codes = len(self.dictionary), self.codes
        is_readable = codes.dtype.kind == "i" and codes.itemsize <= 4
        codes = np.ascontiguousarray(codes, codes.dtype if is_readable else np.int32)
        counts = count_levels(codes, size)
        used = np.flatnonzero(counts[:size])
        values = self.dictionary[used]
        if counts[size] or has_nulls(values):
            return None
        levels, places = plain(values), np.full(size, -1)
        order = _order(levels)
        levels = levels[order]
        is_new = np.append(True, levels[1:] != levels[:-1])[: len(levels)]
        places[used[order]] = np.cumsum(is_new) - 1
        return levels[is_new], recoded(codes, places, int(is_new.sum()))


def has_nulls(values: Array) -> bool:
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


def _hashable(value: Any) -> Any:
    """Return a record or a list as the tuple of its values."""
    if isinstance(value, dict | list | np.ndarray):
        return tuple(map(_hashable, value.values() if isinstance(value, dict) else value))
    return value


def labels_of_array(values: Array) -> Labels:
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least < min(2 * len(values), 2**31 - 1) and most < 2**63:  # No sort is needed.
            codes = np.subtract(values, least, dtype=np.int64).astype(np.int32)
            return Labels(codes, np.arange(most - least + 1) + least)
    if values.dtype.kind in "biufmM":
        return Labels(*np.unique(values, return_inverse=True)[::-1])
    items = values.tolist()
    if not {dict, list, np.ndarray}.isdisjoint(map(type, items)):
        items = list(map(_hashable, items))
    lookup: dict[Any, int] = {}
    codes = np.array([lookup.setdefault(value, len(lookup)) for value in items], np.int32)
    return Labels(codes, np.fromiter(lookup, object, len(lookup)))


def cells_of(categories: Iterable[Array]) -> tuple[Array, Array]:
    """Rows with the same codes make a cell. Returns each row's, and one row of each."""
    cells: Any = 0
    for codes in categories:
        joint = np.multiply(cells, int(codes.max(initial=0)) + 2, dtype=np.int64) + codes
        factorised = labels_of_array(joint).factorised()
        assert factorised is not None
        levels, cells = factorised
    members = np.empty(len(levels), np.int64)
    members[cells] = np.arange(len(cells))
    return cells, members
