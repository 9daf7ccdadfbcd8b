"""What `summary` returns, and how it is shown."""

import functools
import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from fastgd._inference.intervals import Spread
from fastgd._inputs.settings import check_choice
from fastgd._types import Array, ArrayLike

_HEADINGS = ("", "coef", "std err", "t", "P>|t|", "[0.025", "0.975]")
_MOST_ROWS, _FIRST_ROWS, _LAST_ROWS, _MOST_NAMED = 60, 30, 10, 8
_ENOUGH_CLUSTERS = 30  # a common rule of thumb


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `GDRegressor.summary` returns. It prints as a table.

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
    _about_zero: bool = False
    _exact: bool = False
    # A summary pickled by version 0.1 has none of the rest, and gets these.
    cov_type: str = "nonrobust"
    f_value: float = math.nan
    f_p_value: float = math.nan
    _n_tested: int = 0
    _cluster_counts: tuple[int, ...] = ()
    _absorbed: tuple[tuple[str, int], ...] = ()  # names, and counts of levels
    _references: tuple[str, ...] = ()
    _counts_copies: bool = False
    _spread: dict[str, Any] | None = None
    # One pickled by version 0.2 has none of the rest, except perhaps the last.
    n_singletons: int = 0
    _rank_is_exact: bool = False  # even with more than two absorbed categories
    _confined: tuple[int, ...] = ()  # the rows that have no error for that reason
    _without_variance: tuple[int, ...] = ()  # and those whose variance is negative or rounding
    _is_mended: bool = False

    @property
    def adj_r_squared(self) -> float:
        return 1 - (1 - self.r_squared) * (self.n_rows - (not self._about_zero)) / self.df_resid

    def _kept(self, what: str) -> Spread:
        if self._spread is None:
            raise AttributeError(f"version 0.1 did not keep what {what} needs; call summary again")
        return Spread(**self._spread)

    @functools.cached_property
    def covariance(self) -> Array:
        with np.errstate(all="ignore"):
            matrix, unknown = self._kept("covariance").covariance(), np.isnan(self.stderr)
        matrix[unknown] = matrix[:, unknown] = np.nan
        return matrix

    @property
    def _df_t(self) -> int:
        return min(self._cluster_counts) - 1 if self._cluster_counts else self.df_resid

    def _limits(self, centres: Array, errors: Array, level: float) -> Array:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}")
        reach = -special.stdtrit(self._df_t, (1 - level) / 2) * errors
        return np.column_stack([centres - reach, centres + reach])

    def conf_int(self, level: float = 0.95) -> Array:
        """Lower and upper limits from Student's t, of shape (len(params), 2)."""
        return self._limits(self.params, self.stderr, level)

    def predict_interval(
        self,
        X: ArrayLike,
        level: float = 0.95,
        kind: Literal["observation", "mean"] = "observation",
    ) -> Array:
        """Limits of shape (n, 2): for a new y of weight 1 at each row of X, or for its mean.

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
            centres, errors = self._kept("predict_interval").at(X)
        return self._limits(centres, np.hypot(errors, self.sigma * (kind != "mean")), level)

    def _columns(self) -> tuple[Array, ...]:
        return self.params, self.stderr, self.t_values, self.p_values, *self.conf_int().T

    def to_frame(self) -> Any:
        """The whole table, as a pandas frame whose index is `names`."""
        import pandas as pd

        return pd.DataFrame(dict(zip(_HEADINGS[1:], self._columns(), strict=True)), self.names)

    def _is_unidentified(self) -> Array:
        is_unidentified = np.isnan(self.stderr)
        is_unidentified[[*self._confined, *self._without_variance]] = False
        return np.asarray(is_unidentified)

    def _rows(self) -> list[tuple[str, ...]]:
        table, count = np.column_stack(self._columns()), len(self.names)
        is_unidentified = self._is_unidentified()

        def row(i: int) -> tuple[str, ...]:
            if is_unidentified[i]:
                return self.names[i], "not identified", "", "", "", "", ""
            forms = zip(table[i], (".6g", ".4g", ".3g", ".3g", ".6g", ".6g"), strict=True)
            coef, error, *rest = ("" if math.isnan(v) else format(v, form) for v, form in forms)
            return self.names[i], coef, error or "unknown", *rest

        if count <= _MOST_ROWS:
            return list(map(row, range(count)))
        gap = ("...", "", "", "", "", "", "")
        return [*map(row, range(_FIRST_ROWS)), gap, *map(row, range(count - _LAST_ROWS, count))]

    def _errors(self) -> str:
        if not self._cluster_counts:
            kind = "" if self.cov_type == "nonrobust" else ", robust to unequal variances"
            return f"standard errors: {self.cov_type}{kind}"
        counts = " and ".join(map(str, self._cluster_counts))
        return (
            f"standard errors: clustered, {counts} clusters, t on {self._df_t} degrees of freedom"
        )

    def _notes(self) -> list[str]:
        label = "uncentred R-squared (about zero)" if self._about_zero else "R-squared"
        rows = f"rows {self.n_rows}{' (weights are frequencies)' * self._counts_copies}"
        notes = [
            self._errors(),
            f"{rows}, rank {self.rank}, condition number {self.condition_number:.3g}",
            f"{label} {self.r_squared:.6g}, adjusted {self.adj_r_squared:.6g}, "
            f"sigma {self.sigma:.6g} on {self.df_resid} degrees of freedom",
        ]
        if not math.isnan(self.f_value):
            test = f"F({self._n_tested}, {self._df_t}) {self.f_value:.6g}"
            notes.append(f"{test}, p {self.f_p_value:.3g}")
        notes.append(
            f"log-likelihood {self.log_likelihood:.8g}, AIC {self.aic:.8g}, BIC {self.bic:.8g}"
        )
        if self._references:
            more = ", ..." * (len(self._references) > _MOST_NAMED)
            notes.append(
                f"levels are shown against {', '.join(self._references[:_MOST_NAMED])}{more}"
            )
        if self._absorbed:
            absorbed = (f"{name} ({count} levels)" for name, count in self._absorbed)
            notes.append(f"absorbed: {', '.join(absorbed)}")
        if self.n_singletons:
            notes.append(
                f"singletons dropped: {self.n_singletons}, each alone in an absorbed level"
            )
        return [*notes, *self._cautions(), *self._reasons_for_nan()]

    def _cautions(self) -> Iterator[str]:
        if len(self.names) > _MOST_ROWS:
            n_hidden = len(self.names) - _FIRST_ROWS - _LAST_ROWS
            yield f"{n_hidden} rows are left out here; to_frame() has them all"
        if len(self._absorbed) > 2 and not self._rank_is_exact:
            yield "the rank of so many absorbed levels is an upper bound: it may be high, never low"
        if self._cluster_counts and (fewest := min(self._cluster_counts)) < _ENOUGH_CLUSTERS:
            yield (
                f"too few clusters to trust: with only {fewest}, errors and p-values tend to be "
                f"too small; {_ENOUGH_CLUSTERS} or more are usually asked for"
            )
        if self._is_mended:
            yield "a two-way variance was negative, so negative eigenvalues were raised to zero"

    def _reasons_for_nan(self) -> Iterator[str]:
        if self._confined:
            unit = "cluster" if self._cluster_counts else "row"
            yield f"no std err: the estimate rests on one {unit}, whose noise the fit absorbs"
            yield f"  as when a column, or the level that it is set against, is in one {unit} only"
        if self._without_variance:
            negative = "negative or " * (len(self._cluster_counts) == 2)
            yield f"no std err: the estimate of its variance is {negative}only rounding"
        if self._n_tested and math.isnan(self.f_value) and not self._exact:
            yield "no F test: too few clusters, or rows, bear on some of what it would test"
        if self._is_unidentified().any():
            yield "not identified: other values fit equally well, as columns are dependent"
            culprit = "column that is constant, or that others make"
            if self._absorbed:
                culprit = "columns that do not vary within the absorbed levels"
            yield f"  to mend it, make dummies with drop_first=True, and drop any {culprit}"
        if self._exact:
            yield "exact fit: the residuals are only rounding, so there is no noise to test by"

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]).rstrip()
            for name, *cells in rows
        ]
        rule = "-" * len(lines[0])
        return "\n".join([lines[0], rule, *lines[1:], rule, *self._notes()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        body = "".join(row("td", cells) for cells in self._rows())
        notes = "<br>".join(map(html.escape, self._notes()))
        plain = 'class="tex2jax_ignore mathjax_ignore"'  # or a notebook reads a $ as mathematics
        return (
            f"<table {plain}><thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
            f"<p {plain}>{notes}</p>"
        )
