"""A column that is constant but for rounding gets no coefficient, unless a target depends on it."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS
from numpy.testing import assert_allclose
from scipy import sparse

from fastgd import GDRegressor, GDRegressorCV, lstsq

SETTINGS = [
    {},
    {"positive": True},
    {"alpha": 1e-30},
    {"alpha": 1.0, "standardize": True},
    {"alpha": 5.0, "l1_ratio": 1, "standardize": True},
    {"alpha": 0.1, "l1_ratio": 0.5, "standardize": True, "positive": True},
]
each_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)


def rounded_constants(rng, n):
    """A total of shares, and the steps of a time axis."""
    return np.c_[rng.dirichlet(np.ones(5), n).sum(axis=1), np.diff(np.arange(n + 1) * 0.1)]


def problem(rng, n=500, d=3):
    X = rng.standard_normal((n, d))
    return X, rounded_constants(rng, n), X[:, :3].sum(axis=1) + rng.standard_normal(n)


@each_setting
@pytest.mark.parametrize("kind", KINDS)
def test_on_every_kind_of_data(rng, held, settings):
    (X, constants, y), weight = problem(rng), rng.random(500)
    for target in (y, np.c_[y, y[::-1]]):
        model = GDRegressor(**settings).fit(*held(np.c_[X, constants], target, weight))
        right = GDRegressor(**settings).fit(X, target, weight)
        assert not model.coef_[..., 3:].any()
        assert_allclose(model.coef_[..., :3], right.coef_, atol=1e-11)
        assert_allclose(model.intercept_, right.intercept_, atol=1e-11)


@each_setting
def test_in_a_stream(rng, settings):
    (X, constants, y), model = problem(rng), GDRegressor(**settings)
    for rows in np.array_split(np.arange(500), 4):
        model.partial_fit(np.c_[X, constants][rows], y[rows])
    assert_allclose(model.coef_, [*GDRegressor(**settings).fit(X, y).coef_, 0, 0], atol=1e-11)


@pytest.mark.parametrize("settings", [SETTINGS[0], *SETTINGS[3:]], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_in_a_wide_x(rng, settings, form):
    X, constants, y = problem(rng, 40, 200)
    model, right = (GDRegressor(**settings).fit(form(A), y) for A in (np.c_[X, constants], X))
    assert_allclose(model.coef_, [*right.coef_, 0, 0], atol=1e-10)


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[3]], ids=str)
def test_beside_many_levels(rng, settings):
    X, constants, y = problem(rng, 6000)
    table = pd.DataFrame(X, columns=list("abc")).assign(g=pd.Categorical(np.arange(6000) // 3))
    right = GDRegressor(**settings).fit(table, y)
    model = GDRegressor(**settings).fit(table.assign(total=constants[:, 0]), y)
    assert_allclose(model.coef_, [*right.coef_, 0], atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [{"cv": "loo"}, {"standardize": True}, {"l1_ratio": 1, "standardize": True}],
    ids=str,
)
@pytest.mark.parametrize("shape", [(300, 3), (40, 90)])
def test_in_a_search(rng, settings, shape):
    X, constants, y = problem(rng, *shape)
    model, right = (GDRegressorCV(**settings).fit(A, y) for A in (np.c_[X, constants], X))
    assert_allclose(model.alphas_, right.alphas_, rtol=1e-10)
    assert_allclose(model.mse_path_, right.mse_path_, rtol=1e-6)
    assert not model.coef_path_[:, -2:].any()


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[1], *SETTINGS[3:5]], ids=str)
def test_beside_a_column_of_ones(rng, settings):
    X, constants, y = problem(rng)
    design, right = np.c_[X, constants, np.ones(500)], GDRegressor(**settings).fit(X, y + 5)
    coef = GDRegressor(fit_intercept=False, **settings).fit(design, y + 5).coef_
    assert_allclose(design @ coef, right.predict(X), atol=1e-9)
    assert abs(coef).max() < 60
    assert lstsq(design, y).rank == 4


def test_float32_under_standardize(rng):
    X, _, y = problem(rng)
    total = rng.dirichlet(np.ones(5), 500).astype("f4").sum(axis=1)
    assert total.std() > 0
    model = GDRegressor(alpha=1.0, standardize=True).fit(np.c_[X, total].astype("f4"), y)
    assert model.coef_[3] == 0


@each_setting
@pytest.mark.parametrize(("n", "d"), [(500, 3), (100, 60)])
def test_one_that_y_depends_on_is_kept_though_others_explain_far_more(rng, settings, n, d):
    X, faint = rng.standard_normal((n, d)), 1e9 + 1e-4 * rng.standard_normal(n)
    y = 100 * X.sum(axis=1) + 1e4 * (faint - 1e9) + 0.1 * rng.standard_normal(n)
    model = GDRegressor(**settings).fit(np.c_[X, faint, rounded_constants(rng, n)], y)
    right = GDRegressor(**settings).fit(np.c_[X, faint - 1e9], y)
    assert_allclose(model.coef_, [*right.coef_, 0, 0], rtol=1e-9)


@pytest.mark.parametrize("absorb", [[], ["g"]])
def test_summary_cannot_identify_one_unless_y_depends_on_it(rng, absorb):
    (X, constants, y), faint = problem(rng), 1e9 + 1e-4 * rng.standard_normal(500)
    table = pd.DataFrame({"x": X[:, 0], "step": constants[:, 1], "faint": faint})
    table, y = table.assign(g=pd.Categorical(np.arange(500) % 7)), y + 1e4 * (faint - 1e9)
    clean = table.drop(columns="step").assign(faint=faint - 1e9)
    found, right = (
        GDRegressor().fit(T, y).summary(T, y, absorb=absorb).to_frame() for T in (table, clean)
    )
    assert found.loc["step"].isna().all()
    cells = ["x", "faint"], ["coef", "std err"]
    assert_allclose(found.loc[cells], right.loc[cells], rtol=1e-7)
