"""Pick the backend for data that is in this process, which is any but a Dask collection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd._data.backends.dense import wrap_dense
from fastgd._data.capabilities import StoredRows
from fastgd._inputs import arrays
from fastgd._inputs.categories.coded_table import CodedTable
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.reading import HOST


def wrap_local(dataset: Dataset) -> StoredRows:
    """Return the backend that suits the dataset's X.

    The backends that need CuPy or SciPy are imported only when they are chosen.
    """
    if dataset.device is not HOST:
        from fastgd._data.backends.cuda.data import Cuda

        return Cuda(dataset)
    if isinstance(dataset.X, CodedTable):
        from fastgd._data.backends.coded import Coded

        return Coded(dataset)
    if arrays.is_sparse(dataset.X):
        from fastgd._data.backends.sparse import Sparse

        return Sparse(dataset)
    return wrap_dense(dataset)


def join(parts: Sequence[Dataset]) -> StoredRows:
    """Stack the rows of several datasets on the host, and return the backend for the result.

    The parts must all store X in the same way, and either all have weights or all have none.
    Everything else, such as the coding of the categories, is taken from the last part.
    """
    first = parts[0]
    matrices = [part.X for part in parts]
    if isinstance(first.X, CodedTable):
        X: Any = CodedTable.stacked(matrices)
    elif arrays.is_sparse(first.X):
        from scipy import sparse

        X = sparse.vstack(matrices, "csr")
    else:
        X = np.concatenate(matrices)
    y = np.concatenate([part.y for part in parts])
    weight = None if first.weight is None else np.concatenate([part.weight for part in parts])
    return wrap_local(parts[-1]._replace(X=X, y=y, weight=weight))
