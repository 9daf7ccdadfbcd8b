"""Where X lives. `wrap` picks the kind of data; `base.Data` lists what every kind can do."""

from fastgd._data.backends.local import join, wrap_local
from fastgd._data.base import Data
from fastgd._data.views.factored import Factored
from fastgd._data.views.partialled import Projection, partial_out
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import read_dataset
from fastgd._types import ArrayLike

__all__ = ["Data", "Factored", "Projection", "join", "partial_out", "wrap", "wrap_labelled"]


def wrap(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike,
    n_threads: int | None,
    coding: Coding | None = None,
) -> Data:
    """Check shapes and dtypes, which is cheap. Values are checked by the first pass over them.

    Without a coding, categories are refused.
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
) -> Data:
    if y is None:
        raise ValueError("least squares requires y to be passed, but the target y is None")
    return wrap(X, y, weight, n_threads, coding)
