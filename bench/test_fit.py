"""The whole fit, at default settings and with input checks, beside every peer."""

import contextlib
import importlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from cases import Case, contestants, judged, optional, smoke
from report import DENSE_FITS
from scipy import linalg
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor
from workloads import error_measure, flights, gaussian

from fastgd import GDRegressor

# The contestants of every dense case. The largest cases have two more.
NAMES = [
    "fastgd",
    "normal equations",
    "Ridge Cholesky",
    "Ridge lsqr",
    optional("intelex", "sklearnex"),
    optional("glum", "glum"),
    "LinearRegression",
]


def normal_equations(X, y):
    """Return coef as quickly as NumPy can: with no checks, and no centred copy of X."""
    X, y = np.asarray(X), np.asarray(y)
    mean = np.ones(len(X), X.dtype) @ X / len(X)
    gram = X.T @ X - len(X) * np.outer(mean, mean)
    factor = linalg.cho_factor(gram, check_finite=False)
    return linalg.cho_solve(factor, X.T @ (y - y.mean()), check_finite=False)


def dense_calls(X, y):
    """Return, by name, each contestant's call for coef."""

    def fit(estimator, **settings):
        return estimator(**settings).fit(X, y).coef_

    @contextlib.contextmanager
    def imported(module, estimator, **settings):
        yield partial(fit, getattr(importlib.import_module(module), estimator), **settings)

    return {
        "fastgd": partial(fit, GDRegressor),
        "normal equations": partial(normal_equations, X, y),
        "Ridge Cholesky": partial(fit, Ridge, alpha=0, solver="cholesky"),
        "Ridge lsqr": partial(fit, Ridge, alpha=0, solver="lsqr", tol=1e-10),
        "intelex": imported("sklearnex.linear_model", "LinearRegression"),
        "glum": imported("glum", "GeneralizedLinearRegressor", alpha=0, family="normal"),
        "LinearRegression": partial(fit, LinearRegression),
        "lstsq": lambda: np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0],
        "SGDRegressor": partial(fit, SGDRegressor, random_state=0),
    }


def dense_case(n, d, correlated):
    X, y = gaussian(n, d, correlated)
    label = f"{n:,} × {d:,}" + ", correlated" * correlated
    return Case(DENSE_FITS, label, judged(dense_calls(X, y), error_measure(X, y)))


@contestants(*NAMES, "lstsq", "SGDRegressor")
@pytest.mark.parametrize(
    ("n", "d", "correlated"),
    [
        (10**7, 10, False),
        (10**6, 100, False),
        (10**6, 100, True),
        (10**5, 1000, False),
        (10**5, 1000, True),
        (40_000, 4000, False),
    ],
)
@pytest.mark.benchmark(max_time=4)
def test_dense(race, n, d, correlated, name):
    race(name, dense_case, n, d, correlated)


def other_input_case(form):
    X, y = gaussian(1000, 10) if form == "small" else gaussian(10**6, 100)
    if form == "float32":
        X, y = X.astype(np.float32), y.astype(np.float32)
    error = error_measure(X, y)
    if form == "pandas":
        X = pd.DataFrame(np.asfortranarray(X), columns=[f"x{j}" for j in range(100)])
        y = pd.Series(y)
    label = "1,000 × 10" if form == "small" else f"1,000,000 × 100, {form}"
    allowed = 1e-3 if form == "float32" else 1e-6
    return Case("other fits", label, judged(dense_calls(X, y), error, allowed))


@contestants(*NAMES)
@pytest.mark.parametrize("form", ["float32", "pandas", smoke("small")])
def test_other_inputs(race, form, name):
    race(name, other_input_case, form)


def flights_case(width):
    X, y = flights(wide=width == "wide")
    calls = {
        "fastgd": lambda: GDRegressor(alpha=1.0).fit(X, y).coef_,
        "Ridge, tol=1e-10": lambda: Ridge(1.0, tol=1e-10, max_iter=1500).fit(X, y).coef_,
        "Ridge": lambda: Ridge(1.0).fit(X, y).coef_,
    }
    label = f"flights, {X.shape[0]:,} × {X.shape[1]:,}"
    return Case("sparse fit", label, judged(calls, error_measure(X, y, alpha=1.0), 1e-3))


@contestants("fastgd", "Ridge, tol=1e-10", "Ridge")
@pytest.mark.parametrize("width", ["narrow", "wide"])
def test_sparse(race, width, name):
    race(name, flights_case, width)


def summary_case(cov_type):
    import statsmodels.api as sm

    X, y = gaussian(10**6, 100)
    design = sm.add_constant(X)
    calls = {
        "fastgd": lambda: GDRegressor().fit(X, y).summary(X, y, cov_type=cov_type).stderr,
        "statsmodels": lambda: sm.OLS(y, design).fit(cov_type=cov_type).bse,
    }
    bread = np.linalg.inv(design.T @ design)
    squares = (y - design @ (bread @ (design.T @ y))) ** 2 * 10**6 / (10**6 - 101)
    meat = (design.T * (squares if cov_type == "HC1" else squares.mean())) @ design
    right = np.sqrt((bread @ meat @ bread).diagonal())
    entrants = judged(calls, lambda stderr: abs(stderr / right - 1).max())
    return Case("fit and summary", f"1,000,000 × 100, {cov_type}", entrants)


@contestants("fastgd", "statsmodels")
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_summary(race, cov_type, name):
    race(name, summary_case, cov_type)
