"""The whole fit, at default settings and with input checks, beside every peer."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor
from workloads import error_measure, flights, gaussian

from fastgd import GDRegressor


def normal_equations(X, y):
    """As quick as NumPy can make them: no checks, and no centred copy of X."""
    X, y = np.asarray(X), np.asarray(y)
    mean = np.ones(len(X), X.dtype) @ X / len(X)
    gram = X.T @ X - len(X) * np.outer(mean, mean)
    factor = linalg.cho_factor(gram, check_finite=False)
    return linalg.cho_solve(factor, X.T @ (y - y.mean()), check_finite=False)


def lstsq(X, y):
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]


def coef_of(make):
    return lambda X, y: make().fit(X, y).coef_


def intelex():
    return pytest.importorskip("sklearnex.linear_model").LinearRegression()


def glum():
    return pytest.importorskip("glum").GeneralizedLinearRegressor(alpha=0, family="normal")


CONTESTANTS = {
    "fastgd": coef_of(GDRegressor),
    "normal equations": normal_equations,
    "Ridge Cholesky": coef_of(lambda: Ridge(0, solver="cholesky")),
    "Ridge lsqr": coef_of(lambda: Ridge(0, solver="lsqr", tol=1e-10)),
    "intelex": coef_of(intelex),
    "glum": coef_of(glum),
    "LinearRegression": coef_of(LinearRegression),
    "lstsq": lstsq,
    "SGDRegressor": coef_of(lambda: SGDRegressor(random_state=0)),
}
DENSE = [
    (10**7, 10, False),
    (10**6, 100, False),
    (10**6, 100, True),
    (10**5, 1000, False),
    (10**5, 1000, True),
    (40_000, 4000, False),
]


@pytest.fixture(scope="module", params=DENSE, ids=lambda case: "-".join(map(str, case)))
def dense(request):
    n, d, correlated = request.param
    X, y = gaussian(n, d, correlated)
    return f"{n:,} × {d:,}" + ", correlated" * correlated, X, y, error_measure(X, y)


@pytest.mark.parametrize("name", CONTESTANTS)
def test_dense(race, dense, name):
    case, X, y, error = dense
    race("dense fit", case, name, lambda: CONTESTANTS[name](X, y), error, seconds=4)


@pytest.fixture(scope="module", params=["float32", "pandas", "small"])
def other(request):
    if request.param == "small":
        X, y = gaussian(1000, 10)
        return "1,000 × 10", X, y, error_measure(X, y), 1e-6
    X, y = gaussian(10**6, 100)
    if request.param == "pandas":
        frame = pd.DataFrame(np.asfortranarray(X), columns=[f"x{j}" for j in range(100)])
        return "1,000,000 × 100, pandas", frame, pd.Series(y), error_measure(X, y), 1e-6
    X, y = X.astype(np.float32), y.astype(np.float32)
    return "1,000,000 × 100, float32", X, y, error_measure(X, y), 1e-3


@pytest.mark.parametrize("name", list(CONTESTANTS)[:-2])
def test_other_inputs(race, other, name):
    case, X, y, error, allowed = other
    race("other fits", case, name, lambda: CONTESTANTS[name](X, y), error, allowed)


@pytest.fixture(scope="module", params=[False, True], ids=["narrow", "wide"])
def flight_table(request):
    X, y = flights(wide=request.param)
    return X, y, error_measure(X, y, alpha=1.0)


SPARSE = {
    "fastgd": coef_of(lambda: GDRegressor(alpha=1.0)),
    "Ridge, tol=1e-10": coef_of(lambda: Ridge(1.0, tol=1e-10, max_iter=1500)),
    "Ridge": coef_of(lambda: Ridge(1.0)),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse(race, flight_table, name):
    X, y, error = flight_table
    case = f"flights, {X.shape[0]:,} × {X.shape[1]:,}"
    race("sparse fit", case, name, lambda: SPARSE[name](X, y), error, allowed=1e-3)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("name", ["fastgd", "statsmodels"])
def test_summary(race, name, cov_type):
    import statsmodels.api as sm

    X, y = gaussian(10**6, 100)
    design = sm.add_constant(X)
    run = {
        "fastgd": lambda: GDRegressor().fit(X, y).summary(X, y, cov_type=cov_type).stderr,
        "statsmodels": lambda: sm.OLS(y, design).fit(cov_type=cov_type).bse,
    }[name]
    bread = np.linalg.inv(design.T @ design)
    squares = (y - design @ (bread @ (design.T @ y))) ** 2 * 10**6 / (10**6 - 101)
    meat = (design.T * (squares if cov_type == "HC1" else squares.mean())) @ design
    right, case = np.sqrt((bread @ meat @ bread).diagonal()), f"1,000,000 × 100, {cov_type}"
    race("fit and summary", case, name, run, lambda found: abs(found / right - 1).max())
