"""Convert a table's columns to real numbers, or say which column holds something else.

A column is *plain* if its dtype is an ordinary float, integer or boolean. Its library converts such
columns in bulk, and a null becomes NaN, which the first pass over X finds. Any other column is
*odd*: decimals, Python objects, text, dates and so on. Those are examined one at a time.

Every reader returns the values and their *rounding*: the machine epsilon of each column's dtype, or
float64's if that is larger. pandas has a reader of its own, because Narwhals' schema for it is slow
on a wide frame and does not know the sparse dtypes.
"""

import itertools
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import narwhals as nw
import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Header
from fastgd._types import EPS, Array

# The rounding of each of Narwhals' plain dtypes.
_PLAIN_ROUNDING: dict[type, float] = {
    nw.Float32: arrays.rounding_of_dtype(np.dtype(np.float32)),
    **dict.fromkeys([nw.Float64, nw.Boolean, nw.Int8, nw.Int16, nw.Int32, nw.Int64], EPS),
    **dict.fromkeys([nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64], EPS),
}


def read_narwhals(table: Any, header: Header) -> tuple[Any, Array | float]:
    """Return the values and the rounding of a Narwhals frame or series."""

    def plain_values(part: Any) -> Array:
        if isinstance(part, nw.DataFrame) and part.implementation.is_pyarrow():
            return _side_by_side(map(plain_values, part.iter_columns()), part.shape)
        return arrays.as_array(part.to_numpy(), header.argument)

    if isinstance(table, nw.Series):
        if type(table.dtype) in _PLAIN_ROUNDING:
            return plain_values(table), _PLAIN_ROUNDING[type(table.dtype)]
        return _read_odd_column(table, header, 0, in_frame=False)
    rounding = [_PLAIN_ROUNDING.get(type(dtype)) for dtype in table.schema.values()]
    if rounding and all(rounding):
        return plain_values(table), np.array(rounding)
    return _read_mixed(
        len(table),
        rounding,
        header,
        plain_values=lambda run: plain_values(table[:, run]),
        odd_column=lambda j: table[:, j],
    )


def read_pandas(table: Any, header: Header) -> tuple[Any, Array | float]:
    """Return the values and the rounding of a pandas frame or series.

    An X whose columns are all sparse, with zero as their fill value, becomes a sparse matrix.
    """
    dtypes = table.dtypes.tolist() if table.ndim == 2 else [table.dtype]
    rounding = list(map(arrays.rounding_of_pandas, dtypes))
    if rounding and all(rounding):
        has_one_dtype = isinstance(dtypes[0], np.dtype) and dtypes.count(dtypes[0]) == len(dtypes)
        is_matrix = header.argument == "X" and table.ndim == 2
        if has_one_dtype:
            values = table.to_numpy()  # This is a view if pandas holds the columns in one block.
        elif is_matrix and all(map(_is_sparse_about_zero, dtypes)):
            values = _sparse_matrix(table)
        else:
            values = _plain_pandas_values(table)
        return values, np.array(rounding)
    if table.ndim == 1:
        return _read_odd_column(nw.from_native(table, series_only=True), header, 0, in_frame=False)
    return _read_mixed(
        len(table),
        rounding,
        header,
        plain_values=lambda run: _plain_pandas_values(table.iloc[:, run]),
        odd_column=lambda j: nw.from_native(table.iloc[:, j], series_only=True),
    )


def read_column(column: Any, header: Header, j: int) -> tuple[Array, float]:
    """Return the values and the rounding of column j of X, without a copy if possible.

    `column` is a series of the frame's own library.
    """
    if arrays.is_instance(getattr(column, "dtype", None), "pandas", "SparseDtype"):
        column = column.sparse.to_dense()  # This keeps the dtype, so a dummy takes a byte a row.
    if arrays.is_instance(column, "pandas", "Series") and arrays.rounding_of_pandas(column.dtype):
        values, rounding = read_pandas(column, header)
        return values, float(np.max(rounding))
    column = nw.from_native(column, series_only=True)
    if type(column.dtype) in _PLAIN_ROUNDING:
        return arrays.as_array(column.to_numpy(), "X"), _PLAIN_ROUNDING[type(column.dtype)]
    return _read_odd_column(column, header, j, in_frame=True)


def _plain_pandas_values(table: Any) -> Any:
    """Return a pandas frame or series of plain columns as float64, with NaN for each null."""
    if table.ndim == 1:
        return table.to_numpy(np.float64, na_value=np.nan)
    if all(isinstance(dtype, np.dtype) for dtype in table.dtypes):  # These dtypes have no nulls.
        return table.to_numpy(np.float64)
    return _side_by_side((_plain_pandas_values(column) for _, column in table.items()), table.shape)


def _side_by_side(columns: Iterable[Array], shape: tuple[int, int]) -> Array:
    """Copy the columns into a column-major float64 matrix.

    The libraries' own conversions are slower: they write with a stride, or make Python objects.
    """
    values = np.empty(shape, order="F")
    for j, column in enumerate(columns):
        values[:, j] = column
    return values


def _read_mixed(
    n_rows: int,
    rounding: list[float | None],
    header: Header,
    plain_values: Callable[[slice], Array],
    odd_column: Callable[[int], Any],
) -> tuple[Array, Array]:
    """Read a frame that has odd columns, which are those whose `rounding` is None.

    `plain_values` converts a run of adjacent plain columns at once. `odd_column` returns one column
    as a Narwhals series.
    """
    values = np.empty((n_rows, len(rounding)), order="F")
    is_plain = [each is not None for each in rounding]
    for run_is_plain, run in itertools.groupby(range(len(is_plain)), key=lambda j: is_plain[j]):
        positions = list(run)
        if run_is_plain:
            columns = slice(positions[0], positions[-1] + 1)
            values[:, columns] = plain_values(columns)
            continue
        for j in positions:
            values[:, j], rounding[j] = _read_odd_column(odd_column(j), header, j, in_frame=True)
    return values, np.array(rounding)


def _is_sparse_about_zero(dtype: Any) -> bool:
    """Say whether a pandas dtype is sparse, and the entries that it does not store are zero."""
    return (
        arrays.is_instance(dtype, "pandas", "SparseDtype")
        and isinstance(dtype.fill_value, numbers.Real | np.bool_)
        and bool(dtype.fill_value == 0)
    )


def _sparse_matrix(frame: Any) -> Any:
    """Return a pandas frame of sparse columns as a CSC matrix of float64.

    pandas' own `frame.sparse.to_coo()` fails if there are booleans beside numbers.
    """
    from scipy import sparse

    columns = [column.array for _, column in frame.items()]
    values = np.concatenate([column.sp_values for column in columns], dtype=np.float64)
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    starts = np.cumsum([0, *(column.npoints for column in columns)])
    return sparse.csc_array((values, rows, starts), shape=frame.shape)


def _read_odd_column(column: Any, header: Header, j: int, in_frame: bool) -> tuple[Array, float]:
    """Return a Narwhals series as float64, with its rounding, or raise an error that names it.

    It is column j of its frame, or with `in_frame` False the whole argument.
    """
    if column.null_count():
        raise header.not_finite("NaN", j)
    holds = _declared_non_numbers(column)
    if holds:
        raise header.not_numbers(holds, j, in_frame)
    if column.dtype in (nw.Decimal, nw.Int128, nw.UInt128):  # NumPy has no dtype for these.
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    holds = arrays.non_numbers(values)
    if holds:
        raise header.not_numbers(holds, j, in_frame)
    try:
        return np.asarray(values, np.float64), arrays.rounding_of_dtype(values.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise header.not_numbers("other objects", j, in_frame) from error


def _declared_non_numbers(column: Any) -> str | None:
    """Return a description such as "text" if the column's dtype rules out numbers, or else None."""
    dtype = column.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return "categories"
    if dtype in (nw.String, nw.Binary):
        return "text"
    if dtype.is_temporal():
        return "dates or times"
    if dtype.is_nested():
        return "nested values"
    # An extension type would be read as its storage, so that a period would pass for an integer.
    native = column.to_native()
    name = str(native.type if column.implementation.is_pyarrow() else native.dtype)
    if name.lower().startswith("extension") and "arrow.bool8" not in name:
        return f"values of type {name}"
    return None
