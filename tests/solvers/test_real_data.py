"""Fits of public data sets in their raw units, against LAPACK and against published answers."""

import functools

import numpy as np
import pandas as pd
import pytest
from helpers import dense, fit_error, lapack_coef
from numpy.testing import assert_allclose, assert_array_equal
from penalised_problems import violation
from routes import ROUTES, on_route
from scipy import io, sparse

from fastgd import GDRegressor, GDRegressorCV, solve

TABLES = {
    "california_housing.csv": ("median_house_value", ["ocean_proximity"]),
    "winequality-white.csv": ("quality", []),
    "bike_hour.csv": ("cnt", ["instant", "dteday", "casual", "registered"]),
    "kc_house_data.csv": ("price", ["id", "date"]),
    "gasoline_nir.csv": ("octane", []),
}


@functools.cache
def load(folder, name):
    """Return X and y of a table. They are shared, so no test may change them."""
    target, unused = TABLES[name]
    table = pd.read_csv(folder / "real" / name, sep=";" if "wine" in name else ",").dropna()
    return table.drop(columns=[target, *unused]), table[target]


@pytest.mark.parametrize("name", list(TABLES)[:3])
def test_raw_tables_match_lapack(reference_data, name, route):
    X, y = load(reference_data, name)
    model, right = GDRegressor().fit(X, y), lapack_coef(X, y)
    assert_allclose(model.coef_, right, rtol=1e-9)
    assert_allclose(model.intercept_, y.mean() - X.mean() @ right, rtol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_king_county_has_least_norm(reference_data, form, route):
    X, y = load(reference_data, "kc_house_data.csv")
    null = pd.Series({"sqft_living": 1, "sqft_above": -1, "sqft_basement": -1})
    null = null.reindex(X.columns, fill_value=0).to_numpy()
    right = np.insert(lapack_coef(X.drop(columns="sqft_living"), y), null.argmax(), 0)
    right -= null * (null @ right) / 3
    assert fit_error(solve(form(dense(X)), y).coef, right, X, y) < 1e-12


def _gasoline_case(form, route):
    # Conjugate gradients take thousands of passes over these spectra, which are slow if sparse.
    is_slow = route in ("diagonal", "rough") and (form, route) != (np.asarray, "diagonal")
    return pytest.param(form, route, marks=[pytest.mark.long] if is_slow else [])


@pytest.mark.parametrize(
    ("form", "planner"),
    [_gasoline_case(form, route) for form in (np.asarray, sparse.csr_array) for route in ROUTES],
)
def test_gasoline_has_least_norm(reference_data, form, planner):
    X, y = map(dense, load(reference_data, "gasoline_nir.csv"))
    right = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    with on_route(planner):
        assert fit_error(solve(form(X), y).coef, right, X, y) < 1e-11


@pytest.mark.parametrize("name", ["illc1033", "illc1850"])
def test_illc_matrices(reference_data, name):
    X = io.mmread(reference_data / "real" / f"{name}.mtx", spmatrix=False)
    y = io.mmread(reference_data / "real" / f"{name}_rhs1.mtx", spmatrix=False).ravel()
    coef = solve(X, y, fit_intercept=False).coef
    assert fit_error(coef, lapack_coef(X, y, fit_intercept=False), X, y) < 1e-10
    assert fit_error(coef, solve(X.toarray(), y, fit_intercept=False).coef, X, y) < 1e-12


def test_published_portland_answers(reference_data):
    table = np.loadtxt(reference_data / "real" / "ex1data2.txt", delimiter=",")
    one, two = (solve(table[:, :d], table[:, 2] / 1000) for d in (1, 2))
    assert (round(one.intercept, 2), round(one.coef[0], 4)) == (71.27, 0.1345)
    assert round(two.intercept, 2) == 89.60
    assert (round(two.coef[0], 4), round(two.coef[1], 3)) == (0.1392, -8.738)


def test_published_textbook_iterate(reference_data):
    table = np.loadtxt(reference_data / "real" / "ex1data1.txt", delimiter=",")
    X, y = table[:, :1], table[:, 1]
    iterate, best = solve(X, y, learning_rate=0.01 / 97, max_iter=1500, tol=0), solve(X, y)
    assert (round(iterate.intercept, 4), round(iterate.coef[0], 4)) == (-3.6303, 1.1664)
    assert (round(best.intercept, 6), round(best.coef[0], 6)) == (-3.895781, 1.193034)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("standardize", [False, True])
def test_whole_lasso_path_is_optimal_in_raw_units(reference_data, name, standardize):
    X, y = map(dense, load(reference_data, name))
    settings = {"l1_ratio": 1, "standardize": standardize}
    top = abs((y - y.mean()) @ X / X.std(axis=0) ** standardize).max()
    search = GDRegressorCV(alphas=top * np.logspace(0, -8, 9), **settings).fit(X, y)
    for alpha, coef in zip(search.alphas_, search.coef_path_, strict=True):
        model = GDRegressor(alpha=alpha, **settings).fit(X, y)
        assert violation(model, X, y) < 1e-12
        assert_array_equal(coef != 0, model.coef_ != 0)
        assert fit_error(coef, model.coef_, X, y) < 1e-8


@pytest.mark.parametrize("name", TABLES)
def test_non_negative_fit_is_optimal(reference_data, name):
    X, y = map(dense, load(reference_data, name))
    assert violation(GDRegressor(positive=True).fit(X, y), X, y) < 1e-12
