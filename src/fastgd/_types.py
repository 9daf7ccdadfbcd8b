"""Names shared by every layer."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# An array, a list, a sparse matrix, a data frame, or a Dask or CUDA array.
ArrayLike: TypeAlias = Any

EPS = 2.0**-52
