"""Where X lives, and the sums over its rows that the rest of the package asks for.

Start at `base.py`, whose `Data` lists the operations that every backend supports. `wrap`, below,
picks the backend for the user's arrays.

    base.py          `Data`, and the nominal `Costs` of a pass (one reading of X)
    capabilities.py  operations that only some backends support; callers ask with `isinstance`
    summaries.py     what the passes return: statistics of sets of rows, which can be merged
    selection.py     how to name a part of the data: some columns, one target, some rows
    leverage.py      leave-one-out errors of ridge fits, block by block
    backends/        dense, sparse, categorical, Dask and GPU data
    views/           data that is derived from other data
"""

from fastgd._data.backends.local import join, wrap_local
from fastgd._data.base import Data
from fastgd._data.capabilities import (
    Block,
    Blockwise,
    CompressedColumns,
    Float32Gram,
    LevelCodes,
    Recombinable,
    RowSpace,
    Selectable,
    SparseGram,
    StoredRows,
)
from fastgd._data.views.factored import Factored
from fastgd._data.views.partialled import Projection, partial_out
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import read_dataset
from fastgd._types import ArrayLike

__all__ = [
    "Block",
    "Blockwise",
    "CompressedColumns",
    "Data",
    "Factored",
    "Float32Gram",
    "LevelCodes",
    "Projection",
    "Recombinable",
    "RowSpace",
    "Selectable",
    "SparseGram",
    "StoredRows",
    "join",
    "partial_out",
    "wrap",
    "wrap_labelled",
]


def wrap(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike,
    n_threads: int | None,
    coding: Coding | None = None,
) -> StoredRows:
    """Return the backend for the user's X, y and weights. Either of the last two may be None.

    Only shapes and dtypes are checked here, which is cheap. Values are checked by the first pass
    over them. `coding` says how to turn categories into codes; without one, they are refused.
    """
    if arrays.is_dask(X):
        from fastgd._data.backends.dask import wrap_dask

        return wrap_dask(X, y, weight, n_threads, coding)
    return wrap_local(read_dataset(X, y, weight, n_threads, coding))


def wrap_labelled(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike,
    n_threads: int | None,
    coding: Coding | None = None,
) -> StoredRows:
    """Return what `wrap` does, but raise ValueError if y is None."""
    if y is None:
        raise ValueError("least squares requires y to be passed, but the target y is None")
    return wrap(X, y, weight, n_threads, coding)
