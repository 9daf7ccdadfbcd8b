"""Read a table with categories as a `CodedTable`, and match its levels with those of a fit.

Throughout, j is a column's position in the table, and `header` names that column in errors. The
*rounding* of a column is the machine epsilon of its dtype.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories import levels
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.categories.coding import UNSEEN, Category, Coding
from fastgd._inputs.categories.dictionaries import labels_of
from fastgd._inputs.categories.level_kinds import check_new_levels
from fastgd._inputs.categories.plain_values import has_nulls
from fastgd._inputs.columns import Columns, Header
from fastgd._kernels.fastgd_driver import FIELD_DTYPES, count_levels
from fastgd._types import EPS, Array

# The most unknown levels that a message lists.
_MAX_LISTED = 5


def read_coded(
    columns: Sequence[Any],
    is_category: Sequence[bool],
    read_numbers: Callable[[Any, Header, int], tuple[Array, float]],
    header: Header,
    coding: Coding,
    weight: Array | None,
) -> Columns:
    """Return X for a table's columns, with the coding that includes any levels found in them.

    `is_category` says which columns have a categorical dtype. That decides how they are read only
    before any fit; afterwards the `coding` does. `read_numbers(column, header, j)` returns the
    values and the rounding of a numeric column, which is not copied if the kernels can read it.
    A level occurs only if it has a row whose `weight` is not 0.
    """
    coding.check(header, len(columns))
    if weight is not None and (weight.ndim != 1 or weight.all()):
        weight = None  # These weights cannot remove a level.

    fields, categories = [], {}
    rounding = [EPS] * len(columns)
    for j, column in enumerate(columns):
        if j in coding.categories or (is_category[j] and coding.width is None):
            field, categories[j] = _read_category(column, header, j, coding, weight)
        else:
            read = _numbers_of_category if is_category[j] else read_numbers
            field, rounding[j] = read(column, header, j)
            if field.dtype not in FIELD_DTYPES or not field.flags.aligned:
                field = field.astype(float)
        fields.append(field)

    coding = coding._replace(categories=categories, width=len(columns))
    table = CodedTable(fields, coding.level_counts)
    rounding_of_x = np.repeat(rounding, coding.widths)
    if not categories:
        return Columns(table.dense_numbers(), rounding_of_x, header)
    return Columns(table, rounding_of_x, header, coding=coding)


def read_coded_array(value: Any, coding: Coding, weight: Array | None) -> Columns:
    """Read an array or a list of rows as the table of a fit that had categories."""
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


def _read_category(
    column: Any, header: Header, j: int, coding: Coding, weight: Array | None = None
) -> tuple[Array, Category]:
    """Return each row's code, and the levels that the codes refer to.

    A row gets the code −1 if its level has no weight, or is unknown and to be ignored.
    """
    labels = _labels(column, header, j)
    factorised = labels.factorised()
    if factorised is None:
        raise header.not_finite("NaN", j)
    found, codes = factorised

    known, declared = coding.categories.get(j, UNSEEN)
    is_first_table = len(known) == 0
    if is_first_table:
        declared = labels.declared_order(found)
    # A category needs at least one level, so a first table with no weight at all keeps them all.
    if weight is not None and (not is_first_table or weight.any()):
        found, codes = _without_weightless_levels(found, codes, weight)
    if is_first_table:
        check_new_levels(found, known, header, j)
        return codes, (found, declared)

    places = levels.places_among(found, known)
    new = found[places < 0]
    check_new_levels(new, known, header, j)
    if len(new) and coding.handle_unknown == "error":
        raise _unknown_levels(new, header, j)
    if len(new) and coding.handle_unknown == "add":
        known = levels.union(known, new)
        places = levels.places_among(found, known)
    return levels.recoded(codes, places, len(known)), (known, declared)


def _labels(column: Any, header: Header, j: int) -> levels.Labels:
    try:
        return labels_of(column)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(
            f"X has values{header.in_column(j)} that cannot be levels; convert them to text"
        ) from error


def _without_weightless_levels(found: Array, codes: Array, weight: Array) -> tuple[Array, Array]:
    """Return the levels that have a row of nonzero weight, and the codes among those or −1."""
    arrays.check_length(len(codes), "sample_weight", len(weight))
    occurs = count_levels(codes[weight != 0], len(found))[:-1] > 0
    places = np.where(occurs, np.cumsum(occurs) - 1, -1)
    return found[occurs], levels.recoded(codes, places, int(occurs.sum()))


def _unknown_levels(unknown: Array, header: Header, j: int) -> ValueError:
    names = [repr(name) for name in levels.level_names(unknown[:_MAX_LISTED])]
    if len(unknown) > _MAX_LISTED:
        names.append("...")
    return ValueError(
        f"X has levels{header.in_column_or_position(j)} that were not in the fit: "
        f"{', '.join(names)}. Drop those rows; or, to predict with nothing added for such a level, "
        "set handle_unknown='ignore'."
    )


def _numbers_of_array(values: Array, header: Header, j: int) -> tuple[Array, float]:
    """Return the values and the rounding of a NumPy vector, which may hold Python objects."""
    if has_nulls(values):
        raise header.not_finite("NaN", j)
    holds = arrays.non_numbers(values)
    if holds:
        raise header.not_numbers(holds, j, in_frame=True)
    values = arrays.as_array(values, "X")
    return values, arrays.rounding_of_dtype(values.dtype)


def _numbers_of_category(column: Any, header: Header, j: int) -> tuple[Array, float]:
    """Return the values and the rounding of a category, where the fit had a numeric column."""
    codes, (found, _) = _read_category(column, header, j, Coding())
    numbers, rounding = _numbers_of_array(found, header, j)
    return numbers[codes], rounding
