"""Statistics of the fit as a whole, which do not depend on the kind of covariance.

With n rows, weights w, residuals r and RSS = Σ w·r², the Gaussian log-likelihood at its maximum is

    ½ Σ log w − (n / 2)·(log(2π·RSS / n) + 1).

The first term is there only if the weights are precisions. AIC and BIC count the model's rank as
its number of parameters, and do not count σ.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._inference.model import Model
from fastgd._linalg import condition_number


class GoodnessOfFit(NamedTuple):
    """The fields of a `Summary` that have these names, in the caller's units."""

    sigma: float  # √(RSS / (n − rank))
    sigma_mle: float  # √(RSS / n)
    log_likelihood: float
    aic: float
    bic: float
    r_squared: float  # of the whole model, with any fixed effects
    condition_number: float  # of the shown columns, standardised


def goodness_of_fit(model: Model) -> GoodnessOfFit:
    """Return the model's residual deviation, likelihood, R² and condition number."""
    regression, loss = model.regression, model.regression.loss
    n, rank, mean_square = regression.n_rows, regression.rank, regression.optimum.mean_square

    # In the caller's units RSS could overflow, so only √RSS and log RSS are taken there.
    y_exponent, weight_exponent = loss.exponents.y[0], loss.exponents.weight
    rss = mean_square * loss.moments.weight
    log_rss = np.log(rss) + (2 * y_exponent + weight_exponent) * math.log(2)
    sqrt_rss = np.ldexp(math.sqrt(rss), y_exponent + weight_exponent // 2)
    log_weights = 0.0 if regression.frequency_weights else model.data.sum_of_log_weights()
    log_likelihood = float(log_weights - n * (log_rss + math.log(2 * math.pi / n) + 1)) / 2

    # Without an intercept, `y_std` is y's root mean square, which gives the uncentred R². But if
    # the columns can fit a constant, R² must compare with y's variance around its mean.
    if regression.has_implicit_constant:
        y_variance = loss.moments.squares[-1] / loss.moments.weight
    else:
        y_variance = regression.y_std**2

    has_full_rank = regression.n_slopes == len(model.columns)
    condition = condition_number(regression.L, regression.n_threads) if has_full_rank else math.inf
    return GoodnessOfFit(
        sigma=float(sqrt_rss / math.sqrt(n - rank)),
        sigma_mle=float(sqrt_rss / math.sqrt(n)),
        log_likelihood=log_likelihood,
        aic=2 * rank - 2 * log_likelihood,
        bic=math.log(n) * rank - 2 * log_likelihood,
        r_squared=float(1 - np.divide(mean_square, y_variance)),
        condition_number=condition,
    )
