"""Open a frame or a series from any library, and read it as numbers and categories.

A pandas table is handled as it is, and any other is wrapped by Narwhals.
"""

import dataclasses
from collections.abc import Hashable
from typing import Any

import narwhals as nw

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.categories.dictionaries import is_pandas_category
from fastgd._inputs.categories.encoder import read_coded
from fastgd._inputs.columns import Columns, Header, pandas_names
from fastgd._inputs.frames.numeric_columns import read_column, read_narwhals, read_pandas
from fastgd._types import Array


def read_table(
    table: Any,
    argument: str,
    library: str,
    coding: Coding | None = None,
    weight: Array | None = None,
) -> Columns:
    """Return the numbers, names and row labels of a frame or a series.

    Messages call the table `argument`, and give advice for `library`. Categories are refused unless
    a `coding` is given. A level then occurs only if it has a row whose `weight` is not 0.
    """
    if arrays.is_instance(table, "pandas", "DataFrame", "Series"):
        names = pandas_names(table)
        row_labels = table.index
        read_numbers = read_pandas
    else:
        table, names = _open(table, argument)
        row_labels = nw.maybe_get_index(table)
        read_numbers = read_narwhals
    header = Header(argument, names, library)
    header.check_dimensions(is_frame=len(table.shape) == 2)

    if coding is not None:
        is_category = _which_are_categories(table)
        if coding.categories or any(is_category):
            arrays.check_shapes(table.shape, None, None)
            columns = columns_of(table, argument)
            coded = read_coded(columns, is_category, read_column, header, coding, weight)
            return dataclasses.replace(coded, row_labels=row_labels)
    values, rounding = read_numbers(table, header)
    return Columns(values, rounding, header, row_labels)


def columns_of(table: Any, argument: str) -> list[Any]:
    """Return the columns of a frame or a series, each as a series of the table's own library."""
    if arrays.is_instance(table, "pandas", "DataFrame", "Series"):
        return [table] if table.ndim == 1 else [column for _, column in table.items()]
    if not isinstance(table, nw.DataFrame):
        table, _ = _open(table, argument)
    columns = [table] if isinstance(table, nw.Series) else table.iter_columns()
    return [column.to_native() for column in columns]


def _which_are_categories(frame: Any) -> list[bool]:
    """Say for each column of a pandas or Narwhals frame whether its dtype is categorical."""
    if isinstance(frame, nw.DataFrame):
        return [dtype in (nw.Categorical, nw.Enum) for dtype in frame.schema.values()]
    return list(map(is_pandas_category, frame.dtypes.tolist()))


def _open(table: Any, argument: str) -> tuple[Any, tuple[Hashable, ...]]:
    """Return the table wrapped by Narwhals, and the original names of its columns."""
    # Narwhals takes only Arrow's chunked containers, and only if no name is repeated.
    pa = nw.dependencies.get_pyarrow()
    if arrays.is_instance(table, "pyarrow", "Table", "RecordBatch"):
        names = table.column_names
        if len(set(names)) < len(names):
            table = table.rename_columns([str(j) for j in range(len(names))])
        chunked = table if isinstance(table, pa.Table) else pa.Table.from_batches([table])
        return nw.from_native(chunked), tuple(names)
    if arrays.is_instance(table, "pyarrow", "Array"):
        table = pa.chunked_array([table])

    opened = nw.from_native(table, allow_series=True, pass_through=True)
    if isinstance(opened, nw.DataFrame):
        return opened, tuple(opened.columns)
    if isinstance(opened, nw.Series):
        return opened, (opened.name,) if opened.name else ()
    raise _not_in_memory(opened, argument)


def _not_in_memory(table: Any, argument: str) -> ValueError:
    """Return the error for an object that is no eager table, with the code to load a lazy one."""
    if isinstance(table, nw.LazyFrame):
        is_polars = table.implementation.is_polars()
        code = "{}.collect()" if is_polars else "narwhals.from_native({}).collect()"
    elif arrays.is_instance(table, "pyarrow", "RecordBatchReader"):
        code = "{}.read_all()"
    elif arrays.is_instance(table, "pyarrow.dataset", "Dataset", "Scanner"):
        code = "{}.to_table()"
    else:
        return ValueError(f"{argument} must be an array or a table; got a {type(table).__name__}")
    return ValueError(
        f"{argument} is a lazy table. Load it first: `{code.format(argument)}`. "
        "If it is too large for that, pass it to partial_fit in chunks."
    )
