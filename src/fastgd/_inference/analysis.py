"""The regression on the columns that the table shows. Sizes are in its loss's units."""

import math
from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._inference import estimates
from fastgd._inference.absorption import Absorbed
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.intervals import Spread, null_vectors
from fastgd._inference.optimum import refined
from fastgd._inference.sandwich import Sandwich
from fastgd._inputs.coding import Coding
from fastgd._inputs.groups import Clusters
from fastgd._linalg import norms
from fastgd._model.loss import DataLoss
from fastgd._solvers.plan import factorise
from fastgd._types import Array

_COVARIANCE_ERROR = 1e-8  # by a pessimistic bound; past it, QR takes over from Cholesky
_EXACT = 1e-8  # of y's deviation: larger residuals are noise, even if rounding made them
_NEGATIVE = -1e-9  # of the classical variance: beneath this, a robust one is not just rounding
LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


def count_rows(loss: DataLoss, counts_copies: bool) -> int:
    if counts_copies:
        return round(float(np.ldexp(loss.moments.weight, loss.exponents.weight)))
    return loss.moments.n_rows


def check_rank(n_rows: int, rank: int) -> None:
    if n_rows <= rank:
        raise ValueError(
            f"summary needs more rows than parameters: {n_rows} rows are fitted exactly by rank "
            f"{rank}, which leaves nothing to estimate the noise from"
        )


class Analysis:
    """`rows` are entries of [intercept, coef]. Their covariance is unit² · T·C·Tᵀ."""

    C: Array | None = None  # the identity, until it is made robust
    is_mended = False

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
        noise = absorbed.x_noise if absorbed else 0.0
        self.problem, factor = factorise(data, has_intercept, _COVARIANCE_ERROR, noise)
        self.factor = factor._replace(inverse=(inverse := factor.inverse.explicit()))
        self.L, self.loss, self.n_threads = inverse.L, self.problem.loss, data.n_threads
        self.n, self.counts_copies = count_rows(self.loss, counts_copies), counts_copies
        self.rank = inverse.rank + (absorbed.rank() if absorbed else int(has_intercept))
        check_rank(self.n, self.rank)

        x, y, _ = self.loss.exponents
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

    def _sandwich(self) -> Sandwich:
        return Sandwich(self.problem, self.factor, self.optimum.coef, self.unit or 1)

    def make_robust(self, cov_type: str) -> None:
        power, n_copies = LEVERAGE_POWERS.get(cov_type, 0), self.n if self.counts_copies else None
        self.C = self._sandwich().of_rows(power, n_copies)
        if cov_type == "HC1":
            self.C *= self.n / (self.n - self.rank)

    def make_clustered(self, clusters: list[Clusters], G: int, K: int) -> None:
        self.C = self._sandwich().of_all_clusters(clusters)
        self.C *= G / (G - 1) * (self.n - 1) / (self.n - K)
        if len(clusters) == 2:
            T, exponents = (v[self.is_identified[self.rows]] for v in (self.T, self.exponents))
            if (estimates.variances(T, self.C, self.n_threads) < _NEGATIVE * norms(T) ** 2).any():
                in_units = np.ldexp(T, (exponents - exponents.max())[:, None])
                self.C = estimates.without_negative_variance(in_units, self.C, self.n_threads)
                self.is_mended = True

    def tests(self) -> tuple[Array, Array, Array]:
        """The parameters, their standard errors and t, in the caller's units."""
        variances = np.maximum(estimates.variances(self.T, self.C, self.n_threads), 0)
        errors = np.where(self.is_identified[self.rows], np.sqrt(variances), np.nan)
        stderr = np.ldexp(errors * self.unit, self.exponents)
        params = self.optimum.theta[0, self.rows]
        # Rounding need not average out over the rows, as noise does.
        is_rounding = abs(params) <= np.ldexp(norms(self.T) * self.rounding, self.exponents)
        return params, stderr, np.where(self.is_exact & is_rounding, np.nan, params / stderr)

    def wald(self, most_tested: float) -> tuple[float, int]:
        """F, and how many it tests. A column of ones that the caller brought is an intercept."""
        varies = self.loss.x_std_about_mean > 0
        is_tested = self.problem.of_columns(self.is_identified[1:] & varies)
        if not 0 < (count := int(is_tested.sum())) <= most_tested:
            return math.nan, count
        return estimates.wald(self.problem, self.factor, is_tested, self.C, self.unit), count

    def goodness(self, log_weights: float) -> dict[str, Any]:
        """Fields of `Summary`."""
        loss, value, n, rank = self.loss, self.optimum.value, self.n, self.rank
        (_, y, weight_exponent), weight = loss.exponents, loss.moments.weight
        about_mean = estimates.fits_constant(self.problem, self.factor)
        is_uncentred = about_mean and not loss.fit_intercept
        total = loss.moments.squares[-1] / weight if is_uncentred else self.y_std**2
        log_rss = np.log(value * weight) + (2 * y[0] + weight_exponent) * math.log(2)
        root_rss = np.ldexp(math.sqrt(value * weight), y[0] + weight_exponent // 2)
        log_likelihood = float(log_weights - n * (log_rss + math.log(2 * math.pi / n) + 1)) / 2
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
            "_about_zero": not about_mean,
            "_exact": bool(self.is_exact),
        }

    def spread(self, columns: Array, coding: Coding) -> Spread:
        (x, y, _), (shift, gap, basis) = self.loss.exponents, self.coordinates
        return Spread(
            shift=np.ldexp(shift, x),
            gap=np.ldexp(gap, x),
            basis=np.ldexp(basis, -x[:, None]),
            C=self.C,
            unit=float(np.ldexp(self.unit, y[0])),
            has_intercept=self.loss.fit_intercept,
            rows=self.rows,
            coding=tuple(coding),
            columns=columns,
            coef=np.ldexp(self.optimum.coef[0], y[0] - x),
            y_mean=float(np.ldexp(self.loss.y_mean.high[0], y[0])),
            null_vectors=np.ldexp(null_vectors(self.problem, self.factor), -x[:, None]),
            n_threads=self.n_threads,
        )
