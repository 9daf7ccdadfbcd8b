"""The regression on the columns that the table shows. Sizes are in its loss's units."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data
from fastgd._inference import estimates
from fastgd._inference.absorbed_rank import Rank
from fastgd._inference.absorption import Absorbed
from fastgd._inference.confined_directions import covariance_from_exact_rows
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.dominant_clusters import dominant_clusters
from fastgd._inference.estimates import Covariance
from fastgd._inference.intervals import Spread, null_vectors
from fastgd._inference.optimum import refined
from fastgd._inference.sandwich import clustered_covariance, robust_covariance
from fastgd._inference.scores import Scores
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.groups import Clusters
from fastgd._linalg import dots, norms, products_of_rows
from fastgd._model.loss import DataLoss
from fastgd._solvers.planning.factors import factorise
from fastgd._types import Array

_COVARIANCE_ERROR = 1e-8  # by a pessimistic bound; past it, QR takes over from Cholesky
_EXACT = 1e-8  # of y's deviation: larger residuals are noise, even if rounding made them
_NO_RESIDUAL = 1e-7  # of their root mean square: a little over the error in absorbing effects
LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


def count_rows(loss: DataLoss, counts_copies: bool) -> int:
    if counts_copies:
        return round(float(np.ldexp(loss.moments.weight, loss.exponents.weight)))
    return loss.moments.n_rows


def check_rank(n_rows: int, rank: Rank) -> None:
    if n_rows > rank.value:
        return
    if not rank.is_exact:
        raise ValueError(
            f"summary needs more rows than parameters, and cannot show that it has them: there are "
            f"{n_rows} rows, and the absorbed levels are too many for their rank to be counted "
            f"more closely than as at most {rank.value}. Absorb fewer categories."
        )
    raise ValueError(
        f"summary needs more rows than parameters: {n_rows} rows are fitted exactly by rank "
        f"{rank.value}, which leaves nothing to estimate the noise from"
    )


def identified_beside_levels(absorbed: Absorbed) -> Array:
    """Say which of [intercept, coef] the data identifies, once these levels are taken out."""
    errors = absorbed.x_noise, absorbed.x_rounding
    return estimates.identified(*factorise(absorbed.data, True, _COVARIANCE_ERROR, *errors))


class Tests(NamedTuple):
    """Each field has an entry for each row of the table. The first three are NaN where the data
    cannot give them, and the last two mark the reasons why an identified row has no error."""

    params: Array
    stderr: Array
    t_values: Array
    is_confined: Array
    lacks_variance: Array  # It is negative, or only rounding.


class Analysis:
    """The estimates, and their covariance unit² · T·C·Tᵀ.

    `rows` says which entry of [intercept, coef] each row of the table shows. T gives those entries
    from the coefficients γ of the orthonormal columns in `coordinates.py`. C is the covariance of γ
    over unit², its classical variance.
    """

    covariance = Covariance()  # the classical one, until it is made robust

    def __init__(
        self,
        data: Data,
        theta: Array,
        rows: Array,
        *,
        has_intercept: bool,
        counts_copies: bool,
        absorbed: Absorbed | None,
    ) -> None:
        errors = (absorbed.x_noise, absorbed.x_rounding) if absorbed else (0.0, 0.0)
        self.problem, factor = factorise(data, has_intercept, _COVARIANCE_ERROR, *errors)
        self.factor = factor._replace(inverse=(inverse := factor.inverse.explicit()))
        self.L, self.loss, self.n_threads = inverse.L, self.problem.loss, data.n_threads
        self.n, self.counts_copies = count_rows(self.loss, counts_copies), counts_copies
        constants = absorbed.rank if absorbed else Rank(int(has_intercept), is_exact=True)
        self.is_absorbed = absorbed is not None
        self.rank = inverse.rank + constants.value
        check_rank(self.n, constants._replace(value=self.rank))

        x, y, _ = self.loss.exponents
        # y's deviation, the fit's size and the error of absorbing, from before the effects went.
        whole = (absorbed.y_std, absorbed.size, absorbed.y_noise) if absorbed else (0, 0, 0)
        y_std, size, y_noise = np.ldexp(whole, -y[0])
        self.optimum = refined(self.problem, self.factor, theta, self.n - self.rank, size)
        self.y_std, self.rounding = y_std or self.loss.y_std[0], max(self.optimum.rounding, y_noise)
        self.is_exact = math.sqrt(self.optimum.value) <= min(self.rounding, _EXACT * self.y_std)
        self.unit = math.sqrt(self.optimum.value / (self.n - self.rank))

        self.rows, self.coordinates = rows, Coordinates.of(self.problem, self.L)
        self.T = estimates.loadings(self.coordinates, has_intercept)[rows]
        self.exponents = (y - np.pad(x, (1, 0)))[rows]
        self.is_identified = estimates.identified(self.problem, self.factor)
        self.has_implicit_constant = estimates.has_implicit_constant(self.problem, self.factor)

    def _scores(self) -> Scores:
        return Scores(self.problem, self.factor, self.optimum.coef, self.unit or 1)

    def _adopt(self, covariance: Covariance, correction: float) -> None:
        assert covariance.C is not None
        # The residuals' own rounding makes a variance too. In an exact fit there is no other.
        of_residuals = math.inf if self.is_exact else self.rounding**2 / self.optimum.value
        least_variance = correction * (covariance.least_variance + of_residuals)
        self.covariance = Covariance(correction * covariance.C, least_variance, covariance.confined)

    def make_robust(self, cov_type: str) -> None:
        power, n_copies = LEVERAGE_POWERS.get(cov_type, 0), self.n if self.counts_copies else None
        correction = self.n / (self.n - self.rank) if cov_type == "HC1" else 1
        self._adopt(robust_covariance(self._scores(), power, n_copies), correction)

    def make_clustered(self, clusters: list[Clusters], n_clusters: int, n_parameters: int) -> None:
        correction = n_clusters / (n_clusters - 1) * (self.n - 1) / (self.n - n_parameters)
        self._adopt(clustered_covariance(self._scores(), clusters), correction)

    def _rests_on_exact_rows(self) -> Array:
        """Mark the table's rows that owe most of their variance to rows with no residual."""
        if not self.is_absorbed or self.covariance.C is None or self.is_exact:
            return np.zeros(len(self.T), bool)
        max_residual = _NO_RESIDUAL * math.sqrt(self.n - self.rank)  # over `unit`
        part = covariance_from_exact_rows(self._scores(), max_residual)
        variances = dots(self.T, products_of_rows(self.T, part, self.n_threads))
        return np.asarray(variances > dots(self.T, self.T) / 2)

    def dominant_clusters(self, clusters: Clusters, is_confined: Array) -> list[int]:
        """Return the clusters that dominate a row of the table that would else get an error."""
        is_open = self.is_identified[self.rows] & ~is_confined
        return dominant_clusters(self._scores(), self.T[is_open], clusters)

    def tests(self, is_confined: Array) -> Tests:
        """Return the table in the caller's units, given the rows whose own columns are confined."""
        is_identified, covariance = self.is_identified[self.rows], self.covariance
        is_confined = is_confined | covariance.is_unseen(self.T, self.n_threads)
        is_confined = is_identified & (is_confined | self._rests_on_exact_rows())
        variances = covariance.variances(self.T, self.n_threads)
        lacks_variance = is_identified & ~is_confined & np.isnan(variances)
        errors = np.where(is_identified & ~is_confined, np.sqrt(variances), np.nan)
        stderr = np.ldexp(errors * self.unit, self.exponents)
        params = np.where(is_identified, self.optimum.theta[0, self.rows], np.nan)
        # Rounding need not average out over the rows, as noise does.
        is_rounding = abs(params) <= np.ldexp(norms(self.T) * self.rounding, self.exponents)
        t_values = np.where(self.is_exact & is_rounding, np.nan, params / stderr)
        return Tests(params, stderr, t_values, is_confined, lacks_variance)

    def wald(self, tests: Tests, most_tested: float) -> tuple[float, int]:
        """Return F for the columns explaining no more than a constant, and how many it tests."""
        count, confined = self.L.shape[1] - self.has_implicit_constant, self.covariance.confined
        has_unseen_noise = tests.is_confined.any() or (confined is not None and len(confined))
        if has_unseen_noise or not 0 < count <= most_tested:
            return math.nan, count
        return estimates.wald(self.problem, self.factor, self.covariance, self.unit), count

    def fit_statistics(self, sum_of_log_weights: float) -> dict[str, Any]:
        """Return the fields of `Summary` that describe the fit as a whole."""
        loss, value, n, rank = self.loss, self.optimum.value, self.n, self.rank
        (_, y, weight_exponent), weight = loss.exponents, loss.moments.weight
        total = loss.moments.squares[-1] / weight if self.has_implicit_constant else self.y_std**2
        log_rss = np.log(value * weight) + (2 * y[0] + weight_exponent) * math.log(2)
        root_rss = np.ldexp(math.sqrt(value * weight), y[0] + weight_exponent // 2)
        log_likelihood = (
            float(sum_of_log_weights - n * (log_rss + math.log(2 * math.pi / n) + 1)) / 2
        )
        return {
            "sigma": float(root_rss / math.sqrt(n - rank)),
            "sigma_mle": float(root_rss / math.sqrt(n)),
            "log_likelihood": log_likelihood,
            "aic": 2 * rank - 2 * log_likelihood,
            "bic": math.log(n) * rank - 2 * log_likelihood,
            "r_squared": float(1 - np.divide(value, total)),
            "rank": rank,
            "n_rows": n,
            "df_resid": n - rank,
            "_about_zero": not (loss.fit_intercept or self.has_implicit_constant),
            "_exact": bool(self.is_exact),
        }

    def spread(self, columns: Array, coding: Coding) -> Spread:
        """Return what intervals at new rows need, in the caller's units."""
        (x, y, _), (shift, gap, basis) = self.loss.exponents, self.coordinates
        return Spread(
            shift=np.ldexp(shift, x),
            gap=np.ldexp(gap, x),
            basis=np.ldexp(basis, -x[:, None]),
            unit=float(np.ldexp(self.unit, y[0])),
            has_intercept=self.loss.fit_intercept,
            rows=self.rows,
            coding=tuple(coding),
            columns=columns,
            coef=np.ldexp(self.optimum.coef[0], y[0] - x),
            y_mean=float(np.ldexp(self.loss.y_mean.high[0], y[0])),
            null_vectors=np.ldexp(null_vectors(self.problem, self.factor), -x[:, None]),
            n_threads=self.n_threads,
            **self.covariance._asdict(),
        )
