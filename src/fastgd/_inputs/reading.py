"""Reads X, y or the weights, whether an array, a sparse matrix or a table."""

import dataclasses
import sys

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Columns, Header
from fastgd._types import ArrayLike

# Narwhals takes a while to import, so it is asked only about the objects of these packages.
_TABLE_LIBRARIES = frozenset(
    {"pandas", "polars", "pyarrow", "modin", "cudf", "narwhals"}
    | {"duckdb", "_duckdb", "ibis", "pyspark", "sqlframe"}
)


def _table_library(value: object) -> str | None:
    if arrays.is_instance(value, "pyarrow", "Tensor"):
        return None
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in _TABLE_LIBRARIES), None)


def _is_bare_column(value: object) -> bool:
    """Whether it has one of pandas' dtypes, but no row labels."""
    return arrays.is_instance(value, "pandas", "Index") or arrays.is_instance(
        value, "pandas.api.extensions", "ExtensionArray"
    )


def read(value: ArrayLike, argument: str, library: str | None = None) -> Columns:
    """`library` is the one that advice is written for, if the value is a part of the caller's."""
    if type(value) is not np.ndarray and (own_library := _table_library(value)):
        from fastgd._inputs.tables import read_table

        if _is_bare_column(value):
            column = read_table(sys.modules["pandas"].Series(value), argument, "pandas array")
            return dataclasses.replace(column, row_labels=None)
        return read_table(value, argument, library or own_library)
    if argument == "X" and arrays.is_sparse(value):
        arrays.check_real(value.dtype, argument)
    else:
        value = arrays.as_array(value, argument)
    return Columns(value, arrays.rounding_of_dtype(value.dtype), Header(argument))
