"""Choosing alpha, beside scikit-learn at its default tolerance, and glmnet if R has it."""

import numpy as np
import pytest
import r_peers
from cases import Case, Contestant, contestants, in_r, smoke
from scipy import linalg
from sklearn.linear_model import LassoCV, RidgeCV
from workloads import autoregressive, penalised_optimum

from fastgd import GDRegressor, GDRegressorCV

each_shape = pytest.mark.parametrize(
    ("n", "d"), [(500_000, 100), (50_000, 1000), (500, 20_000), smoke(400, 30)]
)


def five_folds_case(n, d):
    """Return a lasso search over 100 alphas, whose errors are checked on the first fold."""
    X, y = autoregressive(n, d)
    largest = abs((y - y.mean()) @ X).max()
    alphas = largest * np.geomspace(1, 1e-3 if n > d else 1e-2, 100)
    fold, checked = n // 5, [20, 60, 99]
    right = []
    for alpha in alphas[checked]:
        signs = np.sign(GDRegressor(alpha=alpha, l1_ratio=1).fit(X[fold:], y[fold:]).coef_)
        intercept, coef = penalised_optimum(X[fold:], y[fold:], signs, alpha)
        right.append(np.mean((X[:fold] @ coef + intercept - y[:fold]) ** 2))

    def search():
        return GDRegressorCV(alphas=alphas, l1_ratio=1).fit(X, y)

    def error(model):
        return abs(model.mse_path_[checked, 0] / right - 1).max()

    def distance_from_ours(mean_errors):
        """Judge glmnet, which gives only the mean over the folds."""
        return abs(mean_errors / search().mse_path_.mean(axis=1) - 1).max()

    per_row = alphas / (4 * fold)  # The peers divide the loss by the number of training rows.
    entrants = {
        "fastgd": Contestant(search, error),
        # The peers count whatever their error is.
        "LassoCV": Contestant(lambda: LassoCV(alphas=per_row).fit(X, y), error, np.inf),
        "cv.glmnet": Contestant(r_peers.glmnet(X, y, per_row), distance_from_ours, np.inf),
    }
    return Case("five folds, 100 alphas", f"{n:,} × {d:,}", entrants)


@contestants("fastgd", "LassoCV", in_r("cv.glmnet"))
@each_shape
def test_five_folds(race, n, d, name):
    race(name, five_folds_case, n, d)


def leave_one_out_errors(X, y, alphas):
    """Return a ridge's mean squared leave-one-out error at each alpha, from an SVD.

    A row's error is its residual over one minus its leverage.
    """
    n, d = X.shape
    U, singular, _ = linalg.svd(X - X.mean(axis=0), full_matrices=False)
    U, singular = U[:, : n - 1], singular[: n - 1]
    centred = y - y.mean()
    along = centred @ U
    unfitted = alphas / (singular[:, None] ** 2 + alphas)  # the share of each singular direction
    residuals = U @ (unfitted * along[:, None])
    one_minus_leverage = U**2 @ unfitted
    if n > d:  # Add the directions that X does not span.
        residuals += (centred - U @ along)[:, None]
        one_minus_leverage += (1 - 1 / n - (U**2).sum(axis=1))[:, None]
    return ((residuals / one_minus_leverage) ** 2).mean(axis=0)


def leave_one_out_case(n, d):
    X, y = autoregressive(n, d)
    alphas = np.geomspace(1e5, 1e-1, 30)
    right = leave_one_out_errors(X, y, alphas)
    entrants = {
        "fastgd": Contestant(
            lambda: GDRegressorCV(alphas=alphas, cv="loo").fit(X, y),
            lambda model: abs(model.mse_path_[:, 0] / right - 1).max(),
        ),
        "RidgeCV": Contestant(
            lambda: RidgeCV(alphas).fit(X, y),
            lambda model: abs(model.best_score_ / right.min() + 1),
        ),
    }
    return Case("leave-one-out, 30 alphas", f"{n:,} × {d:,}", entrants)


@contestants("fastgd", "RidgeCV")
@each_shape
def test_leave_one_out(race, n, d, name):
    race(name, leave_one_out_case, n, d)
