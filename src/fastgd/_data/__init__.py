"""Where X lives. `wrap` picks the kind of data; `base.Data` lists what every kind can do."""

import numpy as np

from fastgd._data.base import Data
from fastgd._data.dense import wrap_dense
from fastgd._inputs import arrays, row_labels
from fastgd._inputs.columns import Columns, Headers
from fastgd._inputs.reading import read
from fastgd._inputs.shuffles import Lineage, check_lineages, lineage_of
from fastgd._types import ArrayLike

__all__ = ["Data", "wrap", "wrap_columns", "wrap_labelled"]


def wrap(X: ArrayLike, y: ArrayLike, weight: ArrayLike, n_threads: int | None) -> Data:
    """Check shapes and dtypes, which is cheap. Values are checked by the first pass over them."""
    if arrays.is_dask(X):
        from fastgd._data.dask import wrap_dask

        return wrap_dask(X, y, weight, n_threads)
    if arrays.is_cuda(X):
        from fastgd._data.cuda.data import wrap_cuda

        return wrap_cuda(X, y, weight, n_threads)

    matrix = read(X, "X")
    targets, weights = _read_beside(y, "y"), _read_beside(weight, "sample_weight")
    data = wrap_columns(matrix, targets, weights, n_threads)
    row_labels.check(row_labels.compare([matrix, targets, weights]), data.headers)
    return data


def _read_beside(value: ArrayLike, argument: str) -> Columns | None:
    """y or the weights, beside an X that is in memory."""
    if value is None:
        return None
    if arrays.is_dask(value):
        check_lineages(Lineage(), lineage_of(value), argument)
        return read(value.compute(), argument, "dask")
    return read(value, argument)


def wrap_columns(
    X: Columns, y: Columns | None, weight: Columns | None, n_threads: int | None
) -> Data:
    """Pair the rows by position, whatever their labels."""
    arrays.check_matrix_shape(X.shape)
    n_rows, n_columns = X.shape
    targets, weights = (None if each is None else each.values for each in (y, weight))
    if weights is not None and weights.ndim == 0:
        weights = np.broadcast_to(weights, n_rows)
    headers = Headers.of(X, y, weight)
    arrays.check_beside_rows(n_rows, targets, weights, headers.sample_weight.in_column(0))
    rounding = np.full(n_columns, X.rounding)
    if arrays.is_sparse(X.values):
        from fastgd._data.sparse import Sparse

        return Sparse(X.values, targets, weights, rounding, n_threads, headers)
    return wrap_dense(X.values, targets, weights, rounding, n_threads, headers)


def wrap_labelled(X: ArrayLike, y: ArrayLike, weight: ArrayLike, n_threads: int | None) -> Data:
    if y is None:
        raise ValueError("least squares requires y to be passed, but the target y is None")
    return wrap(X, y, weight, n_threads)
