"""Reads the blocks of a Dask collection, which may not be what Dask declared them to be."""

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
    if isinstance(values, Columns):
        return values.header
    if not arrays.is_dask_table(values):
        return Header(argument)
    header = Header(argument, pandas_names(values), "dask")
    header.check_dimensions(is_frame=values.ndim == 2)
    return header


def declared_rounding(X: Any) -> Array:
    if arrays.is_dask_table(X):
        return np.array([arrays.rounding_of_pandas(dtype) or EPS for dtype in X.dtypes])
    return np.full(X.shape[1], arrays.rounding_of_dtype(X.dtype))


def declared_coding(X: Any, header: Header, coding: Coding) -> Coding:
    """Where no fit has settled which columns are categories, X's own dtypes do."""
    if coding.categories:
        coding.check(header, X.shape[1])
    if coding.width is not None or not arrays.is_dask_table(X):
        return coding
    categories = {j: UNSEEN for j, dtype in enumerate(X.dtypes) if is_pandas_category(dtype)}
    return Coding(categories, X.shape[1], handle_unknown="add")


def _in_declared_order(partition: Any, header: Header) -> Any:
    """A partition keeps the order of its own file."""
    found = partition.columns.tolist()
    if list(map(str, found)) == header.names_as_text:
        return partition
    places = {name: j for j, name in enumerate(found)}
    for name in header.names:
        if name not in places or (len(places) < len(found) and found.count(name) > 1):
            raise ValueError(
                f"each partition of {header.argument} must have one column {name!r}, but one has "
                f"the columns {found}. Give them all the same columns, or leave that one out."
            )
    return partition.iloc[:, [places[name] for name in header.names]]


def read_block(
    block: Any, header: Header, coding: Coding | None = None, weight: Array | None = None
) -> Columns:
    if isinstance(block, Columns):
        return block
    if header.library and block.ndim == 2:
        block = _in_declared_order(block, header)
    return read(block, header.argument, header.library, coding, weight)


def join(header: Header, pieces: list[tuple[Any, int, int]]) -> Columns | None:
    """One block from rows `start` to `stop` of each (block, start, stop)."""
    cut = [(read_block(block, header), slice(*ends)) for block, *ends in pieces if block.shape[0]]
    if not cut:
        return None
    values, labels = np.concatenate([block.values[rows] for block, rows in cut]), None
    if cut[0][0].row_labels is not None:
        first, *rest = (block.row_labels[rows] for block, rows in cut)
        labels = first.append(rest) if rest else first
    return dataclasses.replace(cut[0][0], values=values, row_labels=labels)
