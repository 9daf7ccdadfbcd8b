"""The same values, held as each kind of data."""

import numpy as np
from scipy import sparse

from fastgd._data import wrap

# Each way to hold X, and the kind of data that it makes.
KINDS = {
    "rows": "Dense",
    "columns": "Dense",
    "mapped": "Dense",
    "converted": "Converted",
    "sparse": "Sparse",
    "dask": "Distributed",
    "gpu": "Cuda",
}


def held_as(kind, request, X, y, weight=None):
    if kind == "gpu":
        to_gpu = request.getfixturevalue("cupy").asarray
        X, y, weight = (v if v is None else to_gpu(v) for v in (X, y, weight))
    elif kind == "mapped":
        np.save(file := request.getfixturevalue("tmp_path") / "X.npy", X)
        X = np.load(file, mmap_mode="r")
    elif kind == "converted":
        limit = "fastgd._data.backends.dense._CONVERTED_ELEMENTS"
        request.getfixturevalue("monkeypatch").setattr(limit, X.size // 3)
        X = X.astype(X.dtype.newbyteorder())
    elif kind == "dask":
        import dask.array as da

        X = da.from_array(X, (len(X) // 3, -1))
    else:
        X = {"rows": np.array, "columns": np.asfortranarray, "sparse": sparse.csr_array}[kind](X)
    assert type(wrap(X, y, weight, None)).__name__ == KINDS[kind]
    return X, y, weight
