"""Picks the kind of data for arrays that are in this process."""

from fastgd._data.base import Data
from fastgd._data.dense import wrap_dense
from fastgd._inputs import arrays
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.reading import HOST


def wrap_local(dataset: Dataset) -> Data:
    if dataset.device is not HOST:
        from fastgd._data.cuda.data import Cuda

        return Cuda(dataset)
    if arrays.is_sparse(dataset.X):
        from fastgd._data.sparse import Sparse

        return Sparse(dataset)
    return wrap_dense(dataset)
