"""`Summary`, which `GDRegressor.summary` returns.

This file has its methods. Its stored fields and its printed forms are in `_inference/report`.
Pickles name this module, so the class must stay here.
"""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from fastgd._inference.intervals import Spread
from fastgd._inference.report.statistics import Statistics
from fastgd._inference.report.table import COLUMNS, Table
from fastgd._inputs.settings import check_choice
from fastgd._types import Array, ArrayLike


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Statistics):
    """The standard errors, tests and likelihood of a least-squares fit. It prints as a table.

    Attributes
    ----------
    names : list of str
    params, stderr, t_values, p_values : ndarray
        Intercept first. What the data cannot estimate is NaN, and the table says why: all four for
        a parameter that is not identified, and all but `params` for one whose robust or clustered
        error cannot be had. In an exact fit, t and p are NaN for a coefficient of zero.
    covariance : ndarray
        Of `params`, with NaN in the rows and columns of those that have no error.
    cov_type : str
    f_value, f_p_value : float
        Wald's test of what R² measures: that the table's columns explain no more than a constant.
        They are NaN if there is nothing to test, or if its covariance is singular.
    sigma : float
        The residual standard deviation, √(RSS / df_resid).
    sigma_mle : float
        The σ of greatest likelihood, √(RSS / n_rows).
    log_likelihood, aic, bic : float
        `aic` and `bic` count `rank` parameters, and not σ.
    r_squared, adj_r_squared : float
        About the mean when the model can fit a constant, and otherwise about zero.
    rank : int
        Counts the intercept and the absorbed levels.
    condition_number : float
        Of the centred, scaled columns, less any absorbed effects; infinite when they are dependent.
    n_rows, df_resid : int
        The rows of positive weight, or the sum of the frequencies; and that count less `rank`.
    n_singletons : int
        The rows that were dropped for being alone in an absorbed level. `n_rows` leaves them out.
    """

    @functools.cached_property
    def covariance(self) -> Array:
        """The covariance of `params`, with NaN in the rows and columns of any without an error."""
        with np.errstate(all="ignore"):
            matrix = self._spread_for("covariance").covariance()
        has_no_error = np.isnan(self.stderr)
        matrix[has_no_error] = np.nan
        matrix[:, has_no_error] = np.nan
        return matrix

    def conf_int(self, level: float = 0.95) -> Array:
        """Return confidence limits from Student's t, lower and upper, of shape (len(params), 2)."""
        return self._limits(self.params, self.stderr, level)

    def predict_interval(
        self,
        X: ArrayLike,
        level: float = 0.95,
        kind: Literal["observation", "mean"] = "observation",
    ) -> Array:
        """Return limits of shape (n, 2): for a new y of weight 1 at each row of X, or for its mean.

        They are NaN at a level that the fit never saw, at a row that breaks a dependence among the
        fit's columns, and where a robust or clustered error cannot be had.
        """
        check_choice("kind", kind, ("observation", "mean"))
        if self._absorbed:
            raise ValueError(
                "predict_interval needs the errors of the effects that absorb leaves out; "
                "call summary without absorb"
            )
        with np.errstate(all="ignore"):
            predictions, errors = self._spread_for("predict_interval").predict(X)
        if kind == "observation":
            errors = np.hypot(errors, self.sigma)
        return self._limits(predictions, errors, level)

    def to_frame(self) -> Any:
        """Return the whole table as a pandas frame, whose index is `names`."""
        import pandas as pd

        return pd.DataFrame(self._table_values(), index=self.names, columns=list(COLUMNS))

    def __repr__(self) -> str:
        return Table.of(self, self._table_values()).as_text()

    def _repr_html_(self) -> str:
        return Table.of(self, self._table_values()).as_html()

    def _table_values(self) -> Array:
        """Return the table's numbers, with a row for each name and a column for each heading."""
        tests = self.params, self.stderr, self.t_values, self.p_values
        return np.column_stack([*tests, self.conf_int()])

    def _limits(self, centres: Array, errors: Array, level: float) -> Array:
        """Return centres ± q·errors, where Student's t lies within ±q with probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}")
        half_widths = -special.stdtrit(self._df_t, (1 - level) / 2) * errors
        return np.column_stack([centres - half_widths, centres + half_widths])

    def _spread_for(self, member: str) -> Spread:
        """Return the factors of the covariance, or say that this member cannot do without them."""
        if self._spread is None:
            raise AttributeError(
                f"version 0.1 did not keep what {member} needs; call summary again"
            )
        return Spread(**self._spread)
