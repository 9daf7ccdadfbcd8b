"""Types and constants that every layer uses."""

from typing import Any, NamedTuple, Self

import numpy as np

# A NumPy array of any shape and dtype.
type Array = np.ndarray[Any, np.dtype[Any]]
# Whatever a user may pass: an array, a list, a sparse matrix, a data frame, a Dask or CUDA array.
type ArrayLike = Any

# The machine epsilon of float64: the gap between 1 and the next larger number.
EPS = 2.0**-52


class DoubleDouble(NamedTuple):
    """A vector with about 32 digits, held as the unevaluated sum high + low of two in float64.

    See Dekker (1971), "A floating-point technique for extending the available precision".
    """

    high: Array  # the values, rounded to float64
    low: Array  # what that rounding left out

    @classmethod
    def of(cls, values: Array) -> Self:
        """Return a float64 vector in this form, with low parts of zero."""
        return cls(values, np.zeros(len(values)))
