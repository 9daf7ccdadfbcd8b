"""The stored fields of a `Summary`, whose docstring describes the public ones."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd._types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """The statistics of a least-squares fit, as plain arrays and numbers.

    Users pickle these fields by name, so none may be renamed. A new field needs a default, which an
    older pickle then gets. The fields with an underscore are hidden from users, and serve the notes
    under the table and the methods of `Summary`.
    """

    names: list[str]
    params: Array
    stderr: Array
    t_values: Array
    p_values: Array
    sigma: float
    sigma_mle: float
    log_likelihood: float
    aic: float
    bic: float
    r_squared: float
    rank: int
    condition_number: float
    n_rows: int
    df_resid: int
    _about_zero: bool = False  # R² is uncentred, since the model cannot fit a constant.
    _exact: bool = False  # The residuals are only rounding.

    # A pickle from version 0.1 has none of the fields below.
    cov_type: str = "nonrobust"
    f_value: float = math.nan
    f_p_value: float = math.nan
    _n_tested: int = 0  # the numerator's degrees of freedom in the F test
    _cluster_counts: tuple[int, ...] = ()  # the number of clusters in each clustering
    _absorbed: tuple[tuple[str, int], ...] = ()  # each absorbed category's name and count of levels
    _references: tuple[str, ...] = ()  # the reference level of each category in the table
    _counts_copies: bool = False  # The weights are frequency weights.
    _spread: dict[str, Any] | None = None  # the fields of an `intervals.Spread`

    # A pickle from version 0.2 has none of the fields below, except perhaps the last.
    n_singletons: int = 0
    _rank_is_exact: bool = False  # It is exact even if over two categories are absorbed.
    _confined: tuple[int, ...] = ()  # the table's rows that rest on one cluster, or one row of X
    _without_variance: tuple[int, ...] = ()  # those whose variance is negative, or only rounding
    _is_mended: bool = False  # Version 0.2 raised the covariance's negative eigenvalues to zero.

    @property
    def adj_r_squared(self) -> float:
        """R² adjusted for the number of parameters."""
        df_total = self.n_rows if self._about_zero else self.n_rows - 1
        return 1 - (1 - self.r_squared) * df_total / self.df_resid

    @property
    def _df_t(self) -> int:
        """The degrees of freedom of the t tests, and of the F test's denominator."""
        return min(self._cluster_counts) - 1 if self._cluster_counts else self.df_resid

    def _is_unidentified(self) -> Array:
        """Mark the parameters that are not identified.

        They are found by their missing errors, since an older pickle may hold values for them.
        """
        is_unidentified = np.isnan(self.stderr)
        is_unidentified[[*self._confined, *self._without_variance]] = False
        return np.asarray(is_unidentified)
