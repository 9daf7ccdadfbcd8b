"""Names shared by every layer."""

from typing import Any, NamedTuple, Self

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
# An array, a list, a sparse matrix, a data frame, or a Dask or CUDA array.
type ArrayLike = Any

EPS = 2.0**-52


class DoubleDouble(NamedTuple):
    """Unevaluated sums, high + low, good to about 32 digits."""

    high: Array
    low: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values, np.zeros(len(values)))
