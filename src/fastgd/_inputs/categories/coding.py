"""A fit's record of which columns are categories, and of their levels.

The caller's table and the design matrix X have different columns. A numeric column of the table is
one column of X, and a category is one column of X for each level, in order of value. Here j is
always a position in the table.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastgd._inputs.categories import levels
from fastgd._inputs.categories.level_kinds import check_new_levels
from fastgd._inputs.columns import Header
from fastgd._inputs.frames.column_names import check_labels, check_width
from fastgd._types import Array

# A category's levels in order of value; and the order in which the user declared them, or None if
# that is no different. Estimators are pickled with these, so they stay plain tuples of arrays.
type Category = tuple[Array, Array | None]
# Each category, under its position j.
type Categories = dict[int, Category]

# A category whose levels have not been read yet.
UNSEEN: Category = (np.arange(0), None)


class Coding(NamedTuple):
    """The rule for reading a table as X.

    `Coding()` is the rule before any fit, under which the table's dtypes say which columns are
    categories. A `Solution` is pickled with these fields as a tuple, so their order is fixed.
    """

    categories: Categories = {}  # noqa: RUF012  (The default is never changed.)
    width: int | None = None  # the number of columns of the table, or None before any fit
    names: Array | None = None  # the names of those columns, as text
    # What to do with a new level: "error", "ignore", or "add" it, as `partial_fit` does.
    handle_unknown: str = "error"

    @property
    def level_counts(self) -> list[int]:
        """The number of levels of each column of the table, which is 0 for a numeric one."""
        counts = [0] * (self.width or 0)
        for j, (known, _) in self.categories.items():
            counts[j] = len(known)
        return counts

    @property
    def widths(self) -> Array:
        """The number of columns of X that each column of the table stands for."""
        return np.maximum(self.level_counts, 1)

    def columns_of(self) -> dict[int, slice]:
        """Return the columns of X that each category has, under its position j."""
        if not self.categories:
            return {}
        ends = np.cumsum(self.widths).tolist()
        return {
            j: slice(ends[j] - len(known), ends[j]) for j, (known, _) in self.categories.items()
        }

    def coef_names(self, names: Sequence[str]) -> list[str]:
        """Return a name for each column of X, given the table's. A level's is as "city[Oslo]"."""
        coef_names = []
        for j, name in enumerate(names):
            if j in self.categories:
                known, _ = self.categories[j]
                coef_names += [f"{name}[{level}]" for level in levels.level_names(known)]
            else:
                coef_names.append(name)
        return coef_names

    def merge(self, other: Self, header: Header) -> Self:
        """Return the coding with the levels of both. Any declared order is taken from this one."""
        merged = {}
        for j, (known, declared) in self.categories.items():
            found, _ = other.categories[j]
            is_new = levels.places_among(found, known) < 0
            check_new_levels(found[is_new], known, header, j)
            merged[j] = (levels.union(known, found), declared)
        return self._replace(categories=merged)

    def places_in(self, other: Self) -> Array:
        """Return the position of each column of X under another coding of the same table.

        A level that the other coding lacks gets −1.
        """
        starts = np.cumsum([0, *other.widths])
        places = [np.array([start]) for start in starts[:-1]]
        for j, (known, _) in self.categories.items():
            found = levels.places_among(known, other.categories[j][0])
            places[j] = np.where(found < 0, -1, found + starts[j])
        return np.concatenate(places)

    def check(self, header: Header, width: int) -> None:
        """Refuse a table whose columns are not the fit's, by name or by number.

        Call this before reading values, or a misplaced column is reported as having unknown levels.
        """
        if self.width is not None:
            check_labels(header, self.names)
            check_width(width, self.width, "the model")
