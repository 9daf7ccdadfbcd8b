"""Find, sort, match and name the levels of a category.

*Levels* are a vector of distinct values, in order of value and in the form that `plain_values`
gives them. *Codes* are a vector of integers with an entry for each row: the position of its level,
or −1 if it has none.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs.categories.plain_values import INTERVAL, has_nulls, plain
from fastgd._kernels.fastgd_driver import count_levels
from fastgd._types import Array


class Labels(NamedTuple):
    """A column in dictionary encoding, as its library holds it: row i is dictionary[codes[i]].

    Unlike levels, the dictionary is in any order, and may have repeats and unused values.
    """

    codes: Array  # −1 for a null
    dictionary: Array
    is_declared: bool = False  # whether the user chose the dictionary's order

    def factorised(self) -> tuple[Array, Array] | None:
        """Return the levels that occur and each row's code among them, or None if any is null."""
        size = len(self.dictionary)
        kernels_read_dtype = self.codes.dtype.kind == "i" and self.codes.itemsize <= 4
        dtype = self.codes.dtype if kernels_read_dtype else np.int32
        codes = np.ascontiguousarray(self.codes, dtype)
        counts = count_levels(codes, size)  # The last of these size + 1 counts is of the code −1.
        used = np.flatnonzero(counts[:size])
        values = self.dictionary[used]
        if counts[size] or has_nulls(values):
            return None

        # Sort the values that are used, and give equal ones the same place.
        values = plain(values)
        order = _order(values)
        values = values[order]
        is_first = np.append(True, values[1:] != values[:-1])[: len(values)]
        places = np.full(size, -1)
        places[used[order]] = np.cumsum(is_first) - 1
        levels = values[is_first]
        return levels, recoded(codes, places, len(levels))

    def declared_order(self, found: Array) -> Array | None:
        """Return the dictionary's plain values, if the user declared an order other than by value.

        `found` holds the levels that occur. If the dictionary equals it, no sort is needed to tell.
        """
        is_found = self.dictionary.dtype == found.dtype and np.array_equal(self.dictionary, found)
        if not self.is_declared or is_found:
            return None
        declared = plain(self.dictionary)
        is_sorted = (np.diff(_order(declared)) > 0).all()
        return None if is_sorted else declared


def labels_of_array(values: Array) -> Labels:
    """Return the dictionary encoding of a NumPy vector of any dtype."""
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        # Integers in a narrow range need no sort, since the whole range can be the dictionary.
        if most - least < min(2 * len(values), 2**31 - 1) and most < 2**63:
            codes = np.subtract(values, least, dtype=np.int64).astype(np.int32)
            return Labels(codes, np.arange(most - least + 1) + least)
    if values.dtype.kind in "biufmM":
        dictionary, inverse = np.unique(values, return_inverse=True)
        return Labels(inverse, dictionary)
    items = values.tolist()
    if not {dict, list, np.ndarray}.isdisjoint(map(type, items)):
        items = list(map(_hashable, items))
    code_of: dict[Any, int] = {}
    codes = np.array([code_of.setdefault(value, len(code_of)) for value in items], np.int32)
    return Labels(codes, np.fromiter(code_of, object, len(code_of)))


def cells_of(categories: Iterable[Array]) -> tuple[Array, Array]:
    """Group the rows into cells, where the rows of a cell have equal codes in every category.

    `categories` holds the codes of each. Return each row's cell, and one example row of each cell.
    """
    cells: Any = 0
    for codes in categories:
        n_codes = int(codes.max(initial=0)) + 2  # Codes start at −1.
        pairs = np.multiply(cells, n_codes, dtype=np.int64) + codes
        # Numbering the pairs afresh after each category keeps them from overflowing.
        factorised = labels_of_array(pairs).factorised()
        assert factorised is not None
        distinct, cells = factorised
    example_rows = np.empty(len(distinct), np.int64)
    example_rows[cells] = np.arange(len(cells))
    return cells, example_rows


def places_among(levels: Array, known: Array) -> Array:
    """Return the position of each of `levels` among the `known` levels, or −1 if it is absent."""
    if levels.dtype == known.dtype and np.array_equal(levels, known):
        return np.arange(len(known))
    if levels.dtype.kind == known.dtype.kind != "O" and len(known):
        places = np.minimum(np.searchsorted(known, levels), len(known) - 1)
        return np.where(known[places] == levels, places, -1)
    # Python compares an integer with a float exactly, where NumPy would round a large one.
    place_of = dict(zip(_items(known), range(len(known)), strict=True))
    return np.array([place_of.get(item, -1) for item in _items(levels)], np.intp)


def union(known: Array, levels: Array) -> Array:
    """Return the levels that are in either vector, in order of value."""
    if not len(known):
        return levels
    new = levels[places_among(levels, known) < 0]
    if not len(new):
        return known
    if known.dtype.kind == new.dtype.kind:
        both = np.concatenate([known, new])
    else:
        both = plain(np.fromiter([*_items(known), *_items(new)], object))
    return both[_order(both)]


def recoded(codes: Array, places: Array, n_levels: int) -> Array:
    """Return the codes with each c replaced by places[c], which is under n_levels. −1 stays −1.

    New codes get the smallest signed dtype that holds them. If none changes, they are not copied.
    """
    dtype = np.min_scalar_type(-n_levels - 1)
    is_identity = len(places) <= n_levels and np.array_equal(places, np.arange(len(places)))
    if is_identity and codes.itemsize >= dtype.itemsize:
        return codes
    lookup = np.empty(len(places) + 1, dtype)
    lookup[:-1] = places
    lookup[-1] = -1  # The code −1 indexes this entry.
    return np.asarray(lookup[codes])


def level_names(levels: Array) -> list[str]:
    """Return the text that stands for each level in names and messages."""
    if levels.dtype.kind == "M":
        return list(np.datetime_as_string(levels, "auto").tolist())
    if levels.dtype != object:
        return list(map(str, levels.tolist() if levels.dtype.kind in "iu" else levels))
    return [
        level[-1] if type(level) is tuple and level[:1] == (INTERVAL,) else str(level)
        for level in levels
    ]


def _items(levels: Array) -> list[Any]:
    """Return the levels as a list. Times stay NumPy's, since `tolist` can make integers of them."""
    return list(levels) if levels.dtype.kind in "mM" else levels.tolist()


def _order(values: Array) -> Array:
    """Return the indices that sort plain values."""
    if values.dtype != object:
        return np.argsort(values, kind="stable")
    items = values.tolist()
    try:
        return np.array(sorted(range(len(items)), key=items.__getitem__), np.intp)
    except TypeError:  # Mixed types have no order, so they are sorted by repr, with text last.
        return np.argsort([f"{isinstance(item, str)} {item!r}" for item in items])


def _hashable(value: Any) -> Any:
    """Return a record or a list as the tuple of its values, and anything else as it is."""
    if isinstance(value, dict):
        return tuple(map(_hashable, value.values()))
    if isinstance(value, list | np.ndarray):
        return tuple(map(_hashable, value))
    return value
