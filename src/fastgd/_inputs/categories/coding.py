"""Which of a table's columns are categories, and the column of X that each of their levels has."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories import levels
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.categories.dictionaries import labels_of
from fastgd._inputs.categories.level_kinds import check_new_levels
from fastgd._inputs.columns import Columns, Header
from fastgd._inputs.frames.column_names import check_labels, check_width
from fastgd._kernels.fastgd_driver import FIELD_DTYPES, count_levels
from fastgd._types import EPS, Array

# By the column's position: its levels, in order of value; and as they were declared, if that is
# another order. Users pickle this.
Categories = dict[int, tuple[Array, Array | None]]

# A category whose levels are yet to be read.
UNSEEN: tuple[Array, Array | None] = (np.arange(0), None)
_LISTED = 5  # at most, of the levels that are unknown


class Coding(NamedTuple):
    """A fit's way of reading X. With no width, X is read as its own dtypes say."""

    categories: Categories = {}  # noqa: RUF012  (It is never changed.)
    width: int | None = None
    names: Array | None = None
    handle_unknown: str = "error"  # or "ignore"; or "add", for a stream

    @property
    def level_counts(self) -> list[int]:
        counts = [0] * (self.width or 0)
        for j, (known, _) in self.categories.items():
            counts[j] = len(known)
        return counts

    @property
    def widths(self) -> Array:
        """In columns of X."""
        return np.maximum(self.level_counts, 1)

    def columns_of(self) -> dict[int, slice]:
        """Each category's columns of X."""
        ends = np.cumsum(self.widths).tolist() if self.categories else []
        return {j: slice(ends[j] - len(v), ends[j]) for j, (v, _) in self.categories.items()}

    def coef_names(self, names: Sequence[str]) -> list[str]:
        each = (
            [f"{name}[{level}]" for level in levels.level_names(self.categories[j][0])]
            if j in self.categories
            else [name]
            for j, name in enumerate(names)
        )
        return list(itertools.chain.from_iterable(each))

    def merge(self, other: Self, header: Header) -> Self:
        """Return the coding with the levels of both. A declared order is taken from the first."""
        both = {}
        for j, (known, order) in self.categories.items():
            found = other.categories[j][0]
            check_new_levels(found[levels.places_among(found, known) < 0], known, header, j)
            both[j] = levels.union(known, found), order
        return self._replace(categories=both)

    def places_in(self, other: Self) -> Array:
        """Each column's place among the other's columns, or −1."""
        starts = np.cumsum([0, *other.widths])
        places = [np.array([start]) for start in starts[:-1]]
        for j, (known, _) in self.categories.items():
            found = levels.places_among(known, other.categories[j][0])
            places[j] = np.where(found < 0, -1, found + starts[j])
        return np.concatenate(places)

    def check(self, header: Header, width: int) -> None:
        """First, since a column out of place would else be taken for one with strange values."""
        if self.width is not None:
            check_labels(header, self.names)
            check_width(width, self.width, "the model")


def _unknown_levels(unknown: Array, header: Header, j: int) -> ValueError:
    names = [*map(repr, levels.level_names(unknown[:_LISTED])), *["..."] * (len(unknown) > _LISTED)]
    return ValueError(
        f"X has levels{header.in_column(j) or f' in column {j}'} that were not in the fit: "
        f"{', '.join(names)}. Drop those rows; or, to predict with nothing added for such a level, "
        "set handle_unknown='ignore'."
    )


def _counted_levels(found: Array, codes: Array, weight: Array) -> tuple[Array, Array]:
    """Leave out the levels whose rows all have weight 0. Those rows get the code −1."""
    arrays.check_length(len(codes), "sample_weight", len(weight))
    occurs = count_levels(codes[weight != 0], len(found))[:-1] > 0
    places = np.where(occurs, np.cumsum(occurs) - 1, -1)
    return found[occurs], levels.recoded(codes, places, int(occurs.sum()))


def _read_category(
    column: Any, header: Header, j: int, coding: Coding, weight: Array | None = None
) -> tuple[Array, tuple[Array, Array | None]]:
    """Return each row's code, and the column's entry in `Categories`."""
    labels = _labels(column, header, j)
    if (factorised := labels.factorised()) is None:
        raise header.not_finite("NaN", j)
    found, codes = factorised
    known, order = coding.categories.get(j, UNSEEN)
    order = order if len(known) else labels.declared_order(found)
    # A table needs a level in each category, so a first one with no weight at all keeps them.
    if weight is not None and (len(known) or weight.any()):
        found, codes = _counted_levels(found, codes, weight)
    if not len(known):
        check_new_levels(found, known, header, j)
        return codes, (found, order)

    places = levels.places_among(found, known)
    check_new_levels(new := found[places < 0], known, header, j)
    if len(new) and coding.handle_unknown == "error":
        raise _unknown_levels(new, header, j)
    if len(new) and coding.handle_unknown == "add":
        known = levels.union(known, new)
        places = levels.places_among(found, known)
    return levels.recoded(codes, places, len(known)), (known, order)


def _labels(column: Any, header: Header, j: int) -> levels.Labels:
    try:
        return labels_of(column)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"X has values{header.in_column(j)} that cannot be levels") from error


def _numbers_of_array(values: Array, header: Header, j: int) -> tuple[Array, float]:
    if levels.has_nulls(values):
        raise header.not_finite("NaN", j)
    if holds := arrays.non_numbers(values):
        raise header.not_numbers(holds, j, in_frame=True)
    values = arrays.as_array(values, "X")
    return values, arrays.rounding_of_dtype(values.dtype)


def _numbers_of_category(column: Any, header: Header, j: int) -> tuple[Array, float]:
    codes, (found, _) = _read_category(column, header, j, Coding())
    numbers, rounding = _numbers_of_array(found, header, j)
    return numbers[codes], rounding


def read_coded(
    columns: Sequence[Any],
    is_category: Sequence[bool],
    read_numbers: Callable[[Any, Header, int], tuple[Array, float]],
    header: Header,
    coding: Coding,
    weight: Array | None,
) -> Columns:
    """Columns that the kernels can read as they are stay where they are.

    A level occurs only if it has a row whose weight is not 0.
    """
    coding.check(header, len(columns))
    weight = None if weight is None or weight.ndim != 1 or weight.all() else weight
    fields, rounding, categories = [], [EPS] * len(columns), {}
    for j, column in enumerate(columns):
        if j in coding.categories or (is_category[j] and coding.width is None):
            field, categories[j] = _read_category(column, header, j, coding, weight)
        else:
            read = _numbers_of_category if is_category[j] else read_numbers
            field, rounding[j] = read(column, header, j)
            is_readable = field.dtype in FIELD_DTYPES and field.flags.aligned
            field = field if is_readable else field.astype(float)
        fields.append(field)
    coding = coding._replace(categories=categories, width=len(columns))
    table, by_column = CodedTable(fields, coding.level_counts), np.repeat(rounding, coding.widths)
    if not categories:
        return Columns(table.dense_numbers(), by_column, header)
    return Columns(table, by_column, header, coding=coding)


def read_coded_array(value: Any, coding: Coding, weight: Array | None) -> Columns:
    """An array or a list of rows, for a fit that had categories."""
    if arrays.is_sparse(value) or arrays.is_cuda(value):
        raise ValueError("the model was fitted on a table with categories, so X must be a table")
    if not isinstance(value, np.ndarray):
        value = np.array(value, object)
    elif type(value) is not np.ndarray:
        arrays.check_unmasked(value, "X")
    arrays.check_shapes(value.shape, None, None)
    columns = list(np.asarray(value).T)
    is_category = [False] * len(columns)
    return read_coded(columns, is_category, _numbers_of_array, Header("X"), coding, weight)
