"""What every estimator of the covariance returns.

Covariances are of γ, the coefficients of the 1 + q orthonormal columns [1, z] of `coordinates.py`.
They are divided by unit², the classical variance of each entry of γ, which is σ² / Σ w. Any
parameter or prediction is a combination t·γ, whose variance is then unit² · t·C·tᵀ.

*The table's rows* are those of the printed summary: one for each parameter that is shown.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._linalg import dots, products_of_rows
from fastgd._types import Array

_UNSEEN_SHARE = 1e-8  # a heuristic: a smaller share of a variance is the rounding of a true zero


class Covariance(NamedTuple):
    """The matrix C = Cov(γ) / unit², and the limits of what it can be trusted for."""

    C: Array | None = None  # (1 + q, 1 + q), or None for the identity
    least_variance: float = 0.0  # Along a direction of length 1, a smaller one is only rounding.
    # As orthonormal rows for each clustering, the directions whose noise C cannot see. They are
    # explained in `confined_directions.py`.
    confined: Array | None = None

    @property
    def has_confined_directions(self) -> bool:
        return self.confined is not None and len(self.confined) > 0

    def is_unseen(self, combinations: Array, n_threads: int | None) -> Array:
        """Mark the rows t of `combinations` that have a part along a confined direction."""
        if not self.has_confined_directions:
            return np.zeros(len(combinations), bool)
        assert self.confined is not None
        parts = products_of_rows(combinations, self.confined, n_threads)
        return np.asarray(dots(parts, parts) > _UNSEEN_SHARE * dots(combinations, combinations))

    def variances(self, combinations: Array, n_threads: int | None) -> Array:
        """Return t·C·tᵀ for each row t, or NaN where that is negative or only rounding."""
        classical = dots(combinations, combinations)
        if self.C is None:
            return classical
        robust = dots(combinations, products_of_rows(combinations, self.C, n_threads))
        return np.where(robust >= self.least_variance * classical, robust, np.nan)


class CovarianceEstimate(NamedTuple):
    """A covariance, with all else that the t and F tests need to know of its kind."""

    cov_type: str  # its name, for the user
    covariance: Covariance  # with any small-sample correction
    df_t: int  # the degrees of freedom of the t tests, and of the F test's denominator
    is_confined: Array  # for each of the table's rows: it is known to rest on noise that C misses
    max_rank: float = math.inf  # a bound on C's rank, and so on the restrictions that F can test
    cluster_counts: tuple[int, ...] = ()  # the number of clusters in each clustering, if any
