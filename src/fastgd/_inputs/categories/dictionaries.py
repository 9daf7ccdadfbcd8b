"""Read a column from any frame library as `Labels`: integer codes and a dictionary of values.

Where the library already holds codes, they are used as they are. `labels_of` is the way in.
"""

import sys
from typing import Any

import numpy as np

from fastgd._inputs.arrays import is_instance
from fastgd._inputs.categories.levels import Labels, cells_of, labels_of_array, recoded
from fastgd._types import Array


def is_pandas_category(dtype: Any) -> bool:
    """Say whether a pandas dtype is categorical: pandas' own, or an Arrow dictionary."""
    return bool(dtype.kind == "O" and dtype.name.startswith(("category", "dictionary")))


def _objects(values: Any) -> Array:
    """Return a vector of objects. `np.array` would make a matrix of tuples or lists."""
    return np.fromiter(values, object, len(values))


def _with_nulls(n_rows: int) -> Labels:
    """Return labels that are all null. Any null gets a column refused, wherever it is."""
    return Labels(np.full(n_rows, -1), np.arange(0))


def _of_records(fields: list[Labels]) -> Labels:
    """Combine a struct's fields, so that each label is the tuple of their values."""
    codes, example_rows = cells_of(field.codes.astype(np.int64) for field in fields)
    if any((field.codes < 0).any() for field in fields):
        return _with_nulls(len(codes))
    values = (field.dictionary[field.codes[example_rows]] for field in fields)
    return Labels(codes, _objects(list(zip(*values, strict=True))))


def _of_pandas(column: Any) -> Labels:
    """Return the labels of a pandas Series."""
    if is_instance(column.dtype, "pandas", "CategoricalDtype"):
        return Labels(column.array.codes, column.dtype.categories.to_numpy(), is_declared=True)
    if is_instance(column.dtype, "pandas", "ArrowDtype"):
        return _of_arrow(column.array.__arrow_array__())
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        return labels_of_array(column.to_numpy())
    try:
        codes, distinct = column.factorize()
    except TypeError:  # pandas cannot hash records or lists.
        return labels_of_array(column.to_numpy())
    return Labels(codes, distinct.to_numpy())


def _arrow_codes(indices: Any) -> Array:
    """Return a dictionary's indices, with −1 for a null."""
    if indices.null_count:
        indices = indices.cast("int32").fill_null(-1)
    return np.asarray(indices.to_numpy())


def _of_arrow_dictionaries(column: Any) -> Labels:
    """Return the labels of an Arrow dictionary column, whose chunks may each have a dictionary.

    Arrow's own way to unify them fails on nulls, on extension types, and on more levels than the
    type of the indices can count.
    """
    # Lay the dictionaries end to end, but not again for a chunk that repeats the one before.
    dictionaries: list[Any] = []
    pieces = []  # each chunk's codes, and the range that its dictionary has in the concatenation
    start = end = 0
    for chunk in column.chunks:
        if not (dictionaries and chunk.dictionary.equals(dictionaries[-1])):
            dictionaries.append(chunk.dictionary)
            start = end
            end += len(chunk.dictionary)
        pieces.append((_arrow_codes(chunk.indices), slice(start, end)))

    # Encoding the concatenation maps every chunk's dictionary into a common one.
    common = _of_arrow(sys.modules["pyarrow"].chunked_array(dictionaries, column.type.value_type))
    parts = [recoded(own, common.codes[span], len(common.dictionary)) for own, span in pieces]
    codes = parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=np.int32)
    return Labels(codes, common.dictionary, is_declared=column.type.ordered)


def _of_arrow_extension(column: Any) -> Labels:
    """Return the labels of an Arrow extension type, such as periods or UUIDs.

    The codes come from the underlying storage. Only one row of each is made into a Python object.
    """
    storage = [chunk.storage for chunk in column.chunks]
    stored = _of_arrow(sys.modules["pyarrow"].chunked_array(storage, column.type.storage_type))
    codes, example_rows = cells_of([stored.codes])
    examples = column.take(example_rows)
    is_pandas = column.type.extension_name.startswith("pandas.")
    values = _objects(examples.to_pandas() if is_pandas else examples.to_pylist())
    return Labels(codes, values)


def _of_arrow(column: Any) -> Labels:
    """Return the labels of an Arrow ChunkedArray."""
    pa = sys.modules["pyarrow"]
    if pa.types.is_dictionary(column.type):
        return _of_arrow_dictionaries(column)
    if isinstance(column.type, pa.BaseExtensionType):
        return _of_arrow_extension(column)
    if pa.types.is_struct(column.type):
        return _of_records(list(map(_of_arrow, column.flatten())))
    if pa.types.is_nested(column.type):
        return labels_of_array(_objects(column.to_pylist()))
    whole = column.dictionary_encode().combine_chunks()
    return Labels(_arrow_codes(whole.indices), whole.dictionary.to_numpy(zero_copy_only=False))


def _of_polars(column: Any) -> Labels:
    """Return the labels of a polars Series."""
    pl = sys.modules["polars"]
    if column.null_count():
        return _with_nulls(len(column))
    if isinstance(column.dtype, pl.BaseExtension):  # such as pandas' periods
        return _of_arrow(column.to_frame().to_arrow()[0])
    if column.dtype == pl.Struct:
        return _of_records(list(map(_of_polars, column.struct.unnest())))
    if column.dtype in (pl.List, pl.Array, pl.Int128, pl.UInt128):  # NumPy has no such dtypes.
        return labels_of_array(_objects(column.to_list()))
    if column.dtype == pl.Enum:
        codes = column.to_physical().to_numpy()
        return Labels(codes, column.dtype.categories.to_numpy(), is_declared=True)
    if column.dtype not in (pl.Categorical, pl.String):
        return labels_of_array(column.to_numpy())
    distinct = column.unique()
    if column.dtype == pl.String:
        codes = column.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return Labels(codes, distinct.to_numpy())
    # A Categorical may share its codes with every other one in the process, so the dictionary is
    # filled in only where this column uses it.
    physical = distinct.to_physical().to_numpy()
    dictionary = np.empty(int(physical.max(initial=0)) + 1, object)
    dictionary[physical] = distinct.cast(pl.String).to_numpy()
    return Labels(column.to_physical().to_numpy(), dictionary)


def labels_of(column: Any) -> Labels:
    """Return the labels of a column of any dtype, given in its own library's form."""
    if is_instance(column, "pandas", "Series"):
        return _of_pandas(column)
    if is_instance(column, "pyarrow", "ChunkedArray"):
        return _of_arrow(column)
    if is_instance(column, "polars", "Series"):
        return _of_polars(column)
    return labels_of_array(column.to_numpy() if hasattr(column, "to_numpy") else column)
