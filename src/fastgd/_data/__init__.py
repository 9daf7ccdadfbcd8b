"""Where X lives. `wrap` picks the kind of data; `base.Data` lists what every kind can do."""

import numpy as np

from fastgd._data.base import Data
from fastgd._data.dense import wrap_dense
from fastgd._inputs import arrays
from fastgd._types import ArrayLike

__all__ = ["Data", "wrap", "wrap_labelled"]


def wrap(X: ArrayLike, y: ArrayLike, weight: ArrayLike, n_threads: int | None) -> Data:
    """Check shapes and dtypes, which is cheap. Values are checked by the first pass over them."""
    if arrays.is_dask(X):
        from fastgd._data.dask import wrap_dask

        return wrap_dask(X, y, weight, n_threads)
    if arrays.is_cuda(X):
        from fastgd._data.cuda.data import wrap_cuda

        return wrap_cuda(X, y, weight, n_threads)

    is_sparse = arrays.is_sparse(X)
    matrix = X if is_sparse else arrays.as_array(X, "X")
    arrays.check_real(matrix.dtype, "X")
    arrays.check_matrix_shape(matrix.shape)
    n_rows, n_columns = matrix.shape
    if y is not None:
        y = arrays.as_array(y, "y")
    if weight is not None:
        weight = arrays.as_array(weight, "sample_weight")
        if weight.ndim == 0:
            weight = np.broadcast_to(weight, n_rows)
    arrays.check_beside_rows(n_rows, y, weight)
    rounding = arrays.rounding_of(X if hasattr(X, "dtypes") else matrix, n_columns)
    if is_sparse:
        from fastgd._data.sparse import Sparse

        return Sparse(matrix, y, weight, rounding, n_threads)
    return wrap_dense(matrix, y, weight, rounding, n_threads)


def wrap_labelled(X: ArrayLike, y: ArrayLike, weight: ArrayLike, n_threads: int | None) -> Data:
    if y is None:
        raise ValueError("least squares requires y to be passed, but the target y is None")
    return wrap(X, y, weight, n_threads)
