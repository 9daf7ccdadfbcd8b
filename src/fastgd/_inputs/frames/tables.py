"""Reads a frame or a series as numbers, or says which column is wrong and what to do about it.

Narwhals says what a column holds. But its schema for pandas is slow on a wide frame and has no
sparse dtypes, so pandas itself is asked which of its columns are plain numbers. In those a
null becomes NaN, which the first pass finds.
"""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding, read_coded
from fastgd._inputs.categories.dictionaries import is_pandas_category
from fastgd._inputs.columns import Columns, Header, pandas_names
from fastgd._types import EPS, Array

# The dtypes that every library turns into a NumPy matrix by itself, and their rounding.
_PLAIN: dict[type, float] = {
    nw.Float32: arrays.rounding_of_dtype(np.dtype(np.float32)),
    **dict.fromkeys([nw.Float64, nw.Boolean, nw.Int8, nw.Int16, nw.Int32, nw.Int64], EPS),
    **dict.fromkeys([nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64], EPS),
}


def read_table(
    table: Any,
    argument: str,
    library: str,
    coding: Coding | None = None,
    weight: Array | None = None,
) -> Columns:
    """Without a coding, categories are refused. The weights say which levels occur."""
    is_pandas = arrays.is_instance(table, "pandas", "DataFrame", "Series")
    table, names = (table, pandas_names(table)) if is_pandas else _open(table, argument)
    header = Header(argument, names, library)
    header.check_dimensions(is_frame=len(table.shape) == 2)
    row_labels = table.index if is_pandas else nw.maybe_get_index(table)
    if coding is not None and (coded := _read_coded(table, header, coding, weight)):
        return dataclasses.replace(coded, row_labels=row_labels)
    read = _read_pandas if is_pandas else _read_narwhals
    values, rounding = read(table, header)
    return Columns(values, rounding, header, row_labels)


def columns_of(table: Any, argument: str) -> list[Any]:
    """Each in its own library's form."""
    if arrays.is_instance(table, "pandas", "DataFrame", "Series"):
        return [table] if table.ndim == 1 else [column for _, column in table.items()]
    opened = _open(table, argument)[0] if not isinstance(table, nw.DataFrame) else table
    columns = [opened] if isinstance(opened, nw.Series) else opened.iter_columns()
    return [column.to_native() for column in columns]


def _read_coded(table: Any, header: Header, coding: Coding, weight: Array | None) -> Columns | None:
    """None, if neither the table nor the fit has a category."""
    if isinstance(table, nw.DataFrame):
        is_category = [dtype in (nw.Categorical, nw.Enum) for dtype in table.schema.values()]
    else:
        is_category = list(map(is_pandas_category, table.dtypes.tolist()))
    if not (coding.categories or any(is_category)):
        return None
    arrays.check_shapes(table.shape, None, None)
    return read_coded(columns_of(table, "X"), is_category, _read_numbers, header, coding, weight)


def _read_numbers(column: Any, header: Header, j: int) -> tuple[Array, float]:
    """One column of a frame, in place if it can be."""
    if arrays.is_instance(getattr(column, "dtype", None), "pandas", "SparseDtype"):
        column = column.sparse.to_dense()  # A dummy then takes one byte a row, and not eight.
    if arrays.is_instance(column, "pandas", "Series") and arrays.rounding_of_pandas(column.dtype):
        values, rounding = _read_pandas(column, header)
        return values, float(np.max(rounding))
    column = nw.from_native(column, series_only=True)
    if plain := _PLAIN.get(type(column.dtype)):
        return arrays.as_array(column.to_numpy(), "X"), plain
    return _read_odd_column(column, header, j, in_frame=True)


def _open(table: Any, argument: str) -> tuple[Any, tuple[Hashable, ...]]:
    """The table as Narwhals holds it, and its columns' names."""
    # Of Arrow's containers, Narwhals takes only the chunked ones, and no repeated names.
    pa = nw.dependencies.get_pyarrow()
    if arrays.is_instance(table, "pyarrow", "Table", "RecordBatch"):
        names = table.column_names
        if len(set(names)) < len(names):
            table = table.rename_columns(list(map(str, range(len(names)))))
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


def _side_by_side(columns: Iterable[Array], shape: tuple[int, int]) -> Array:
    """The libraries' own ways to do this write across the rows, or pass through objects."""
    values = np.empty(shape, order="F")
    for j, column in enumerate(columns):
        values[:, j] = column
    return values


def _read_narwhals(table: Any, header: Header) -> tuple[Array, Array | float]:
    """The values, and each column's rounding."""

    def values_of(plain: Any) -> Array:
        if isinstance(plain, nw.DataFrame) and plain.implementation.is_pyarrow():
            return _side_by_side(map(values_of, plain.iter_columns()), plain.shape)
        return arrays.as_array(plain.to_numpy(), header.argument)

    if isinstance(table, nw.Series):
        if own := _PLAIN.get(type(table.dtype)):
            return values_of(table), own
        return _read_odd_column(table, header, 0, in_frame=False)
    rounding = [_PLAIN.get(type(dtype)) for dtype in table.schema.values()]
    if rounding and all(rounding):
        return values_of(table), np.array(rounding)
    return _read_mixed(
        len(table), rounding, header, lambda run: values_of(table[:, run]), lambda j: table[:, j]
    )


def _read_pandas(table: Any, header: Header) -> tuple[Any, Array | float]:
    """The values, and each column's rounding."""
    dtypes = table.dtypes.tolist() if table.ndim == 2 else [table.dtype]
    rounding = list(map(arrays.rounding_of_pandas, dtypes))

    def values_of(plain: Any) -> Any:
        if plain.ndim == 1:
            return plain.to_numpy(np.float64, na_value=np.nan)
        if all(isinstance(dtype, np.dtype) for dtype in plain.dtypes):  # They hold no nulls.
            return plain.to_numpy(np.float64)
        return _side_by_side((values_of(column) for _, column in plain.items()), plain.shape)

    if rounding and all(rounding):
        if isinstance(dtypes[0], np.dtype) and dtypes.count(dtypes[0]) == len(dtypes):
            return table.to_numpy(), np.array(rounding)  # a view, if it is one block
        is_matrix = header.argument == "X" and table.ndim == 2
        is_sparse = is_matrix and all(map(_is_sparse_about_zero, dtypes))
        return (_sparse_matrix if is_sparse else values_of)(table), np.array(rounding)
    if table.ndim == 1:
        return _read_odd_column(nw.from_native(table, series_only=True), header, 0, in_frame=False)
    return _read_mixed(
        len(table),
        rounding,
        header,
        lambda run: values_of(table.iloc[:, run]),
        lambda j: nw.from_native(table.iloc[:, j], series_only=True),
    )


def _read_mixed(
    n_rows: int,
    rounding: list[float | None],
    header: Header,
    plain_values: Callable[[slice], Array],
    odd_column: Callable[[int], Any],
) -> tuple[Array, Array]:
    """Runs of plain columns at once, and the odd ones, whose rounding is None, one by one."""
    values, is_plain = np.empty((n_rows, len(rounding)), order="F"), list(map(bool, rounding))
    for plain, group in itertools.groupby(range(len(is_plain)), is_plain.__getitem__):
        places = list(group)
        if plain:
            run = slice(places[0], places[-1] + 1)
            values[:, run] = plain_values(run)
        else:
            for j in places:
                values[:, j], rounding[j] = _read_odd_column(
                    odd_column(j), header, j, in_frame=True
                )
    return values, np.array(rounding)


def _is_sparse_about_zero(dtype: Any) -> bool:
    return (
        arrays.is_instance(dtype, "pandas", "SparseDtype")
        and isinstance(dtype.fill_value, numbers.Real | np.bool_)
        and bool(dtype.fill_value == 0)
    )


def _sparse_matrix(frame: Any) -> Any:
    """`frame.sparse.to_coo()` would make objects of booleans beside numbers."""
    from scipy import sparse

    columns = [column.array for _, column in frame.items()]
    values = np.concatenate([column.sp_values for column in columns], dtype=np.float64)
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    starts = np.cumsum([0, *(column.npoints for column in columns)])
    return sparse.csc_array((values, rows, starts), shape=frame.shape)


def _read_odd_column(column: Any, header: Header, j: int, in_frame: bool) -> tuple[Array, float]:
    if column.null_count():
        raise header.not_finite("NaN", j)
    if holds := _declared_non_numbers(column):
        raise header.not_numbers(holds, j, in_frame)
    if column.dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if holds := arrays.non_numbers(values):
        raise header.not_numbers(holds, j, in_frame)
    try:
        return np.asarray(values, np.float64), arrays.rounding_of_dtype(values.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise header.not_numbers("other objects", j, in_frame) from error


def _declared_non_numbers(column: Any) -> str | None:
    """What the column holds, if its dtype says that it is not numbers."""
    dtype, native = column.dtype, column.to_native()
    if dtype in (nw.Categorical, nw.Enum):
        return "categories"
    if dtype in (nw.String, nw.Binary):
        return "text"
    if dtype.is_temporal():
        return "dates or times"
    if dtype.is_nested():
        return "nested values"
    # An extension type is read as its storage: a period, for one, as an integer.
    name = str(native.type if column.implementation.is_pyarrow() else native.dtype)
    if name.lower().startswith("extension") and "arrow.bool8" not in name:
        return f"values of type {name}"
    return None
