"""Reads X, y or the weights, whether an array, a sparse matrix or a table."""

import contextlib
import dataclasses
import sys
from typing import Any

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding, read_coded_array
from fastgd._inputs.columns import Columns, Header
from fastgd._types import Array, ArrayLike

# Narwhals takes a while to import, so it is asked only about the objects of these packages.
_TABLE_LIBRARIES = frozenset(
    {"pandas", "polars", "pyarrow", "modin", "cudf", "narwhals"}
    | {"duckdb", "_duckdb", "ibis", "pyspark", "sqlframe"}
)


def table_library(value: object) -> str | None:
    if arrays.is_instance(value, "pyarrow", "Tensor"):
        return None
    # A proxy, such as formulaic's model matrix, gives the class of what it wraps as its own.
    packages = (kind.__module__.partition(".")[0] for kind in value.__class__.__mro__)
    return next((package for package in packages if package in _TABLE_LIBRARIES), None)


def is_bare_column(value: object) -> bool:
    """Whether it has one of pandas' dtypes, but no row labels."""
    return arrays.is_instance(value, "pandas", "Index") or arrays.is_instance(
        value, "pandas.api.extensions", "ExtensionArray"
    )


def read(
    value: ArrayLike,
    argument: str,
    library: str | None = None,
    coding: Coding | None = None,
    weight: Array | None = None,
) -> Columns:
    """`library` is the one that advice is written for, if the value is a part of the caller's.

    X may have categories if it is given a coding. The weights then say which levels occur.
    """
    if type(value) is not np.ndarray and (own_library := table_library(value)):
        from fastgd._inputs.frames.tables import read_table

        if is_bare_column(value):
            column = read_table(sys.modules["pandas"].Series(value), argument, "pandas array")
            return dataclasses.replace(column, row_labels=None)
        return read_table(value, argument, library or own_library, coding, weight)
    if coding is not None and coding.categories:
        return read_coded_array(value, coding, weight)
    # formulaic keeps the names of an array or a sparse matrix beside it.
    names = tuple(value.model_spec.column_names) if hasattr(value, "model_spec") else ()
    if argument == "X" and arrays.is_sparse(value):
        arrays.check_real(value.dtype, argument)
    else:
        value = arrays.as_array(value, argument)
    return Columns(value, arrays.rounding_of_dtype(value.dtype), Header(argument, names))


class Device:
    """Where the caller's arrays are held: the host, unless a subclass says otherwise."""

    xp: Any = np  # the library that computes there

    def __reduce__(self) -> str:
        return "HOST"  # A dataset that comes back from a worker is still on this one.

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Any work on the arrays goes inside this."""
        return contextlib.nullcontext()

    def read(self, value: ArrayLike, argument: str) -> Columns:
        return read(value, argument)

    def can_write_float64(self, value: ArrayLike, array: Any) -> bool:
        """Whether the array, as `read` gave it, is a float64 view that writes to the value."""
        return isinstance(value, np.ndarray) and value.dtype == np.float64 and value.flags.writeable

    def to_host(self, array: Any) -> Array:
        return np.asarray(array)

    def to_callers_library(self, array: Any) -> Any:
        return array


HOST = Device()
