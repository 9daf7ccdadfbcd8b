"""Each frame library's way to a column's codes and its dictionary of values."""

import sys
from typing import Any

import numpy as np

from fastgd._inputs.arrays import is_instance
from fastgd._inputs.levels import Labels, labels_of_array


def is_pandas_category(dtype: Any) -> bool:
    return bool(dtype.kind == "O" and dtype.name.startswith(("category", "dictionary")))


def _of_pandas(column: Any) -> Labels:
    if is_instance(column.dtype, "pandas", "CategoricalDtype"):
        return Labels(column.array.codes, column.dtype.categories.to_numpy(), column.dtype.ordered)
    if is_pandas_category(column.dtype):
        return _of_arrow(column.array.__arrow_array__())
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        return labels_of_array(column.to_numpy())
    codes, distinct = column.factorize()
    return Labels(codes, distinct.to_numpy())


def _of_arrow(column: Any) -> Labels:
    is_dictionary = sys.modules["pyarrow"].types.is_dictionary(column.type)
    if is_dictionary and any(chunk.dictionary.null_count for chunk in column.chunks):
        return _of_arrow(column.cast(column.type.value_type))  # Arrow cannot unify those.
    whole = (column if is_dictionary else column.dictionary_encode()).combine_chunks()
    codes = whole.indices.cast("int32").fill_null(-1) if whole.null_count else whole.indices
    dictionary = whole.dictionary.to_numpy(zero_copy_only=False)
    return Labels(codes.to_numpy(), dictionary, whole.type.ordered)


def _of_polars(column: Any) -> Labels:
    pl = sys.modules["polars"]
    if column.null_count():
        return Labels(np.full(len(column), -1), np.arange(0))
    if column.dtype == pl.Enum:
        return Labels(column.to_physical().to_numpy(), column.dtype.categories.to_numpy(), True)
    if column.dtype not in (pl.Categorical, pl.String):
        return labels_of_array(column.to_numpy())
    distinct = column.unique()
    if column.dtype == pl.String:
        codes = column.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return Labels(codes, distinct.to_numpy())
    # The physical codes may be shared with every other category in the process.
    physical = distinct.to_physical().to_numpy()
    dictionary = np.empty(int(physical.max(initial=0)) + 1, object)
    dictionary[physical] = distinct.cast(pl.String).to_numpy()
    return Labels(column.to_physical().to_numpy(), dictionary)


def labels_of(column: Any) -> Labels:
    """Of a column of any dtype, in its own library's form."""
    if is_instance(column, "pandas", "Series"):
        return _of_pandas(column)
    if is_instance(column, "pyarrow", "ChunkedArray"):
        return _of_arrow(column)
    if is_instance(column, "polars", "Series"):
        return _of_polars(column)
    return labels_of_array(column.to_numpy() if hasattr(column, "to_numpy") else column)
