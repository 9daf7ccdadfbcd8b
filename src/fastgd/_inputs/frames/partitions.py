"""Read a Dask collection: first its metadata, and then its blocks of rows.

The `declared_` functions use only the metadata, so they compute nothing. Dask does not enforce it,
and a block may have other dtypes or another order of columns, so each block is checked when read.
"""

import dataclasses
from typing import Any

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import UNSEEN, Coding
from fastgd._inputs.categories.dictionaries import is_pandas_category
from fastgd._inputs.columns import Columns, Header, pandas_names
from fastgd._inputs.reading import read
from fastgd._types import EPS, Array


def declared_header(values: Any, argument: str) -> Header:
    """Return the header of a Dask collection, of `Columns` already read, or of None."""
    if isinstance(values, Columns):
        return values.header
    if not arrays.is_dask_table(values):
        return Header(argument)
    header = Header(argument, pandas_names(values), "dask")
    header.check_dimensions(is_frame=values.ndim == 2)
    return header


def declared_rounding(X: Any) -> Array:
    """Return the machine epsilon of each column's declared dtype, with shape (d,)."""
    if arrays.is_dask_table(X):
        return np.array([arrays.rounding_of_pandas(dtype) or EPS for dtype in X.dtypes])
    return np.full(X.shape[1], arrays.rounding_of_dtype(X.dtype))


def declared_coding(X: Any, header: Header, coding: Coding) -> Coding:
    """Return the coding to read X's blocks with.

    That is the given one, if it comes from a fit or X is an array. Otherwise X's dtypes say which
    columns are categories, and the result is set to collect their levels from the blocks.
    """
    if coding.categories:
        coding.check(header, X.shape[1])
    if coding.width is not None or not arrays.is_dask_table(X):
        return coding
    categories = {j: UNSEEN for j, dtype in enumerate(X.dtypes) if is_pandas_category(dtype)}
    return Coding(categories, X.shape[1], handle_unknown="add")


def _in_declared_order(partition: Any, header: Header) -> Any:
    """Return the partition with its columns in the declared order.

    A partition that was read from a file has that file's order, which may be another.
    """
    found = partition.columns.tolist()
    if list(map(str, found)) == header.names_as_text:
        return partition
    places = {name: j for j, name in enumerate(found)}
    has_repeats = len(places) < len(found)
    for name in header.names:
        if name not in places or (has_repeats and found.count(name) > 1):
            raise ValueError(
                f"each partition of {header.argument} must have one column {name!r}, but one has "
                f"the columns {found}. Give them all the same columns, or leave that one out."
            )
    return partition.iloc[:, [places[name] for name in header.names]]


def read_block(
    block: Any, header: Header, coding: Coding | None = None, weight: Array | None = None
) -> Columns:
    """Read one computed block as `reading.read` does, unless it has been read already."""
    if isinstance(block, Columns):
        return block
    if header.library and block.ndim == 2:
        block = _in_declared_order(block, header)
    return read(block, header.argument, header.library, coding, weight)


def join(header: Header, pieces: list[tuple[Any, int, int]]) -> Columns | None:
    """Return one block made of the rows start:stop of each piece (block, start, stop).

    This cuts y or the weights where X is cut. The result is None if no block has any rows.
    """
    blocks, row_ranges = [], []
    for block, start, stop in pieces:
        if block.shape[0]:
            blocks.append(read_block(block, header))
            row_ranges.append(slice(start, stop))
    if not blocks:
        return None
    cuts = list(zip(blocks, row_ranges, strict=True))
    values = np.concatenate([block.values[rows] for block, rows in cuts])
    labels = None
    if blocks[0].row_labels is not None:
        first, *rest = (block.row_labels[rows] for block, rows in cuts)
        labels = first.append(rest) if rest else first
    return dataclasses.replace(blocks[0], values=values, row_labels=labels)
