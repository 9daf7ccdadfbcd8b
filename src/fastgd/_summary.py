"""The Gaussian likelihood behind least squares: standard errors, tests and intervals."""

import html
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fastgd._data import Data
from fastgd._linalg import condition_number, norms
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.factor import Factorisation
from fastgd._solvers.plan import factorise, require_factorable
from fastgd._types import EPS, Array

_COVARIANCE_ERROR = 1e-8  # by a pessimistic bound; past it, QR takes over from Cholesky
_REFINEMENTS = 3  # Each gains at least that much, or the digits that QR has.
_EXACT = 1e-8  # of y's deviation: larger residuals are noise, even if rounding made them
_HEADINGS = ("", "coef", "std err", "t", "P>|t|", "[0.025", "0.975]")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `GDRegressor.summary` returns. It prints as a table.

    Attributes
    ----------
    names : list of str
    params, stderr, t_values, p_values : ndarray
        Intercept first. All but `params` are NaN for a coefficient that cannot be identified.
        In an exact fit, a coefficient that is zero but for rounding has NaN for t and p.
    sigma : float
        The residual standard deviation, √(RSS / df_resid).
    sigma_mle : float
        The σ of greatest likelihood, √(RSS / n_rows).
    log_likelihood, aic, bic : float
        `aic` and `bic` count `rank` parameters, and not σ.
    r_squared : float
        About the mean when the model can fit a constant, and otherwise about zero.
    rank : int
        Counts the intercept.
    condition_number : float
        Of the centred, scaled columns; infinite when they are dependent.
    n_rows, df_resid : int
        The rows of positive weight, and that count less `rank`.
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

    def conf_int(self, level: float = 0.95) -> Array:
        """Lower and upper limits from Student's t, of shape (len(params), 2)."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}")
        reach = -special.stdtrit(self.df_resid, (1 - level) / 2) * self.stderr
        return np.column_stack([self.params - reach, self.params + reach])

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        columns = (self.params, self.stderr, self.t_values, self.p_values, *self.conf_int().T)
        for name, *values in zip(self.names, *columns, strict=True):
            forms = zip(values, (".6g", ".4g", ".3g", ".3g", ".6g", ".6g"), strict=True)
            cells = ("" if math.isnan(value) else format(value, form) for value, form in forms)
            unknown = ("not identified", "", "", "", "", "")
            rows.append((name, *(unknown if math.isnan(values[1]) else cells)))
        return rows

    def _notes(self) -> list[str]:
        label = "uncentred R-squared (about zero)" if self._about_zero else "R-squared"
        notes = [
            f"rows {self.n_rows}, rank {self.rank}, condition number {self.condition_number:.3g}",
            f"{label} {self.r_squared:.6g}, sigma {self.sigma:.6g} "
            f"on {self.df_resid} degrees of freedom",
            f"log-likelihood {self.log_likelihood:.8g}, AIC {self.aic:.8g}, BIC {self.bic:.8g}",
        ]
        if np.isnan(self.stderr).any():
            notes.append("not identified: other values fit equally well, as columns are dependent")
        if self._exact:
            notes.append(
                "exact fit: the residuals are only rounding, so there is no noise to test by"
            )
        return notes

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in rows
        ]
        rule = "-" * len(lines[0])
        return "\n".join([lines[0], rule, *lines[1:], rule, *self._notes()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        body = "".join(row("td", cells) for cells in self._rows())
        # The classes stop a notebook from reading the $ in a column's name as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{row("th", _HEADINGS)}</thead>'
            f"<tbody>{body}</tbody></table><p>{'<br>'.join(self._notes())}</p>"
        )


def _rounding(problem: Problem, intercept: Array, coef: Array) -> float:
    """A bound on the rounding in a fitted value. The 4 is a heuristic."""
    terms = abs(problem.u_of(coef)[0]) @ problem.rms + abs(intercept[0])
    return float(4 * EPS * terms)


def _optimum(
    problem: Problem, factor: Factorisation, theta: Array, df_resid: int
) -> tuple[Array, float]:
    """θ, and the mean squared residual at the optimum. Raises unless θ is that optimum.

    Where there is so little noise that the fit's own error would show in the tests, θ is refined.
    """
    intercept, coef = problem.loss.from_callers(theta)
    rounding = _rounding(problem, intercept, coef)
    for turn in range(_REFINEMENTS):
        point = problem.evaluate(coef, compensated=True)
        whitened = factor.inverse.whiten(point.gradient)
        distance, move = norms(whitened)[0], -factor.inverse.colour(whitened)
        gap = max(abs(intercept - point.intercept.high - point.intercept.low)[0] - rounding, 0)
        loss = float(max(point.value[0] - distance**2, 0))
        # θ will do if it is within a hundredth of a standard error, or as near as a fit to the
        # default tol comes.
        if math.hypot(distance, gap) <= math.sqrt(loss / df_resid) / 100:
            break
        error = max(abs(move).max(initial=0), gap)
        if not (turn or error <= 2e-6 * problem.size(problem.u_of(coef))[0]):
            raise ValueError(
                "the model is not the least-squares optimum of this data, so its statistics would "
                "mislead. Pass the X, y and sample_weight that it was fitted on, and fit to "
                "convergence"
            )
        intercept, coef = problem.moved(point, move)
        theta = problem.loss.to_callers(intercept, coef)
    return theta, loss


def _unit_errors(problem: Problem, factor: Factorisation) -> Array:
    """The standard errors of [intercept, coef] when σ² equals the total weight."""
    errors = np.full(1 + problem.loss.n_columns, np.nan)
    inverse, dependence = factor.inverse.explicit(), factor.dependence
    mean = problem.loss.x_mean.high
    identified = dependence.identified() if dependence else True
    errors[1 + problem.varying] = np.where(identified, inverse.row_norms, np.nan) / problem.scale
    scaled_mean = mean[problem.varying] / problem.scale
    # A constant column, or a full set of dummies, can stand in for the intercept.
    has_constant = np.delete(mean, problem.varying).any()
    if not has_constant and (not dependence or dependence.determines(scaled_mean)):
        errors[0] = math.hypot(1, norms(inverse.whiten(scaled_mean[None]))[0])
    return errors


def _fits_constant(problem: Problem, factor: Factorisation) -> bool:
    """Whether there is an intercept, or the columns add up to one."""
    mean = problem.loss.moments.mean.high[None, problem.varying] / problem.scale
    # What the columns leave unexplained of a constant, against a heuristic bound on its rounding.
    unexplained = abs(1 - norms(factor.inverse.whiten(mean))[0])
    return problem.loss.fit_intercept or bool(unexplained < 64 * EPS * factor.inverse.norm)


@np.errstate(all="ignore")
def summarise(
    data: Data, theta: Array, names: list[str], penalty: Penalty, fit_intercept: bool
) -> Summary:
    if penalty.positive:
        raise ValueError("summary needs positive=False: t tests do not hold under a constraint")
    if penalty.alpha:
        raise ValueError("summary needs alpha=0: a penalty biases the coefficients and their tests")
    if len(theta) > 1:
        raise ValueError("summary takes one target; fit a model to each column of y")
    require_factorable(data.n_columns, "summary", "Select fewer columns, or bootstrap with fit.")
    problem, factor = factorise(data, fit_intercept, _COVARIANCE_ERROR)
    factor = factor._replace(inverse=(inverse := factor.inverse.explicit()))
    moments, L = problem.loss.moments, inverse.L
    n, rank = moments.n_rows, L.shape[1] + int(fit_intercept)
    if n <= rank:
        raise ValueError(
            f"summary needs more rows than parameters: {n} rows are fitted exactly by rank {rank}, "
            "which leaves nothing to estimate the noise from"
        )
    theta, loss = _optimum(problem, factor, theta, n - rank)
    rounding = _rounding(problem, *problem.loss.from_callers(theta))
    is_exact = math.sqrt(loss) <= min(rounding, _EXACT * problem.y_std[0])
    about_mean = _fits_constant(problem, factor)
    total = moments.squares[-1] / moments.weight if about_mean else problem.y_std[0] ** 2

    x, y, weight_exponent = problem.loss.exponents
    first, unit_errors = 0 if fit_intercept else 1, _unit_errors(problem, factor)
    # Rounding need not average out over the rows, as noise does.
    sizes = np.array([[math.sqrt(loss / (n - rank))], [rounding]])
    stderr, resolution = np.ldexp(unit_errors * sizes, y - np.pad(x, (1, 0)))[:, first:]
    params = theta[0, first:]
    t_values = np.where(is_exact & (abs(params) <= resolution), np.nan, params / stderr)
    log_rss = np.log(loss * moments.weight) + (2 * y[0] + weight_exponent) * math.log(2)
    root_rss = np.ldexp(math.sqrt(loss * moments.weight), y[0] + weight_exponent // 2)
    log_weights = data.sum_of_log_weights()
    log_likelihood = float(log_weights - n * (log_rss + math.log(2 * math.pi / n) + 1)) / 2
    return Summary(
        names=["intercept", *map(str, names)][first:],
        params=params,
        stderr=stderr,
        t_values=t_values,
        p_values=2 * special.stdtr(n - rank, -abs(t_values)),
        sigma=float(root_rss / math.sqrt(n - rank)),
        sigma_mle=float(root_rss / math.sqrt(n)),
        log_likelihood=log_likelihood,
        aic=2 * rank - 2 * log_likelihood,
        bic=math.log(n) * rank - 2 * log_likelihood,
        r_squared=float(1 - np.divide(loss, total)),
        rank=rank,
        condition_number=condition_number(L, data.n_threads)
        if L.shape[1] == data.n_columns
        else math.inf,
        n_rows=n,
        df_resid=n - rank,
        _about_zero=not about_mean,
        _exact=bool(is_exact),
    )
