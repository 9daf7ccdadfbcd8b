"""Read one argument from main memory, whether it is an array, a sparse matrix or a table.

`Device` offers this reading behind an interface that `gpu.Gpu` also implements.
"""

import contextlib
import dataclasses
import sys
from typing import Any

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.categories.encoder import read_coded_array
from fastgd._inputs.columns import Columns, Header
from fastgd._types import Array, ArrayLike

# Narwhals takes a while to import, so it is asked only about the objects of these packages.
_TABLE_LIBRARIES = frozenset(
    {"pandas", "polars", "pyarrow", "modin", "cudf", "narwhals"}
    | {"duckdb", "_duckdb", "ibis", "pyspark", "sqlframe"}
)


def table_library(value: object) -> str | None:
    """Return the name of the data frame library that the value comes from, or None."""
    if arrays.is_instance(value, "pyarrow", "Tensor"):
        return None
    # `__class__`, unlike `type`, sees through a proxy such as formulaic's model matrix.
    for kind in value.__class__.__mro__:
        package = kind.__module__.partition(".")[0]
        if package in _TABLE_LIBRARIES:
            return package
    return None


def is_bare_column(value: object) -> bool:
    """Say whether the value is a pandas Index or extension array, which has no row labels."""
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
    """Return the numbers and the names of one argument, which messages will call `argument`.

    `library` overrides the one that advice in errors is written for: a partition of a Dask frame is
    a pandas frame, but its user needs Dask's advice. X may have categories only if a `coding` is
    given. A level then occurs only if it has a row whose `weight` is not 0.
    """
    own_library = None if type(value) is np.ndarray else table_library(value)
    if own_library:
        from fastgd._inputs.frames.tables import read_table

        if is_bare_column(value):
            column = read_table(sys.modules["pandas"].Series(value), argument, "pandas array")
            return dataclasses.replace(column, row_labels=None)
        return read_table(value, argument, library or own_library, coding, weight)
    if coding is not None and coding.categories:
        return read_coded_array(value, coding, weight)
    # An array or a sparse matrix from formulaic carries the names of its columns.
    names = tuple(value.model_spec.column_names) if hasattr(value, "model_spec") else ()
    if argument == "X" and arrays.is_sparse(value):
        arrays.check_real(value.dtype, argument)
    else:
        value = arrays.as_array(value, argument)
    return Columns(value, arrays.rounding_of_dtype(value.dtype), Header(argument, names))


class Device:
    """The place where the caller's arrays are held. This base class is main memory."""

    xp: Any = np  # the array library that computes on this device

    def __reduce__(self) -> str:
        # Pickle by name, so that `device is HOST` holds for a dataset from another process.
        return "HOST"

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Return the context manager inside which all work on this device's arrays is done."""
        return contextlib.nullcontext()

    def read(self, value: ArrayLike, argument: str) -> Columns:
        """Return the numbers and the names of an argument, which must be on this device."""
        return read(value, argument)

    def can_write_float64(self, value: ArrayLike, array: Any) -> bool:
        """Say whether `array`, as `read` made it of `value`, is a writable float64 view of it."""
        return isinstance(value, np.ndarray) and value.dtype == np.float64 and value.flags.writeable

    def to_host(self, array: Any) -> Array:
        """Return one of this device's arrays as a NumPy array."""
        return np.asarray(array)

    def to_callers_library(self, array: Any) -> Any:
        """Return one of this device's arrays as an array of the library that X came from."""
        return array


# Main memory.
HOST = Device()
