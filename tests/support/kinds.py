"""The same values, held so that they reach each backend.

`KINDS` lists the ways to hold any matrix. `EVERY_KIND` adds the tables with a category, which can
hold only a matrix that begins with the category's dummies. `with_category` makes such a matrix,
and every kind can hold it, so one problem can be put to all the backends.
"""

import numpy as np
from scipy import sparse

from fastgd._data import wrap
from fastgd._inputs.categories.coding import Coding

# Each way to hold X, and the name of the backend that it reaches.
KINDS = {
    "rows": "Dense",
    "columns": "Dense",
    "mapped": "Mapped",
    "converted": "Converted",
    "sparse": "Sparse",
    "dask": "Distributed",
    "gpu": "Cuda",
}
EVERY_KIND = KINDS | {"categorical": "Coded", "dask categorical": "DistributedCoded"}


def with_category(X, n_levels=3):
    """Return X after the dummies of a category, whose levels take turns down the rows.

    The dummies add up to 1, so the result is rank deficient beside an intercept.
    """
    return np.hstack([np.eye(n_levels)[np.arange(len(X)) % n_levels], X])


def as_table(X):
    """Return a data frame with one category in place of X's leading dummies, and then the rest.

    A fit gives it the same coefficients as X, in the same order.
    """
    import pandas as pd

    is_complete = (np.cumsum(X, axis=1) == 1).all(axis=0)
    n_levels = is_complete.argmax() + 1
    dummies = X[:, :n_levels]
    assert is_complete.any(), "X must begin with the dummies of a category: see with_category"
    assert np.isin(dummies, [0, 1]).all()
    table = pd.DataFrame(X[:, n_levels:]).add_prefix("x")
    table.insert(0, "category", pd.Categorical(dummies.argmax(axis=1)))
    return table


def wrapped(X, y, weight=None):
    """Return the backend for what `held_as` returns. Unlike a bare `wrap`, it reads categories."""
    return wrap(X, y, weight, None, Coding())


def held_as(kind, request, X, y, weight=None):
    """Return (X, y, weight) as a user of this kind of storage would pass them."""
    if kind == "gpu":
        to_gpu = request.getfixturevalue("cupy").asarray
        X, y, weight = (v if v is None else to_gpu(v) for v in (X, y, weight))
    elif kind == "mapped":
        file = request.getfixturevalue("tmp_path") / "X.npy"
        np.save(file, X)
        X = np.load(file, mmap_mode="r")
    elif kind == "converted":
        limit = "fastgd._data.backends.dense._CONVERTED_ELEMENTS"
        request.getfixturevalue("monkeypatch").setattr(limit, X.size // 3)
        X = X.astype(X.dtype.newbyteorder())
    elif kind == "dask":
        import dask.array as da

        X = da.from_array(X, (len(X) // 3, -1))
    elif kind == "categorical":
        X = as_table(X)
    elif kind == "dask categorical":
        import dask.dataframe as dd

        X = dd.from_pandas(as_table(X), npartitions=3)
    else:
        X = {"rows": np.array, "columns": np.asfortranarray, "sparse": sparse.csr_array}[kind](X)
    assert type(wrapped(X, y, weight)).__name__ == EVERY_KIND[kind]
    return X, y, weight
