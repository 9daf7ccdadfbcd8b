"""The classical summary: against statsmodels, on dependent columns, and on exact fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import indicators, make_data
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from fastgd import GDRegressor

X, y = make_data(120, 4)
X = X * [1, 100, 0.01, 5] + [0, 1000, 0, 3]
COUNTERPARTS = {
    "params": "params",
    "stderr": "bse",
    "t_values": "tvalues",
    "p_values": "pvalues",
    "log_likelihood": "llf",
    "aic": "aic",
    "bic": "bic",
    "r_squared": "rsquared",
    "df_resid": "df_resid",
}


def summary_of(X, y, weight=None, **settings):
    return GDRegressor(**settings).fit(X, y, weight).summary(X, y, weight)


@pytest.mark.parametrize("constant", ["intercept", "column", "none"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_agrees_with_statsmodels(rng, constant, weighted, form):
    weight = rng.random(120) * (rng.random(120) < 0.9) if weighted else np.ones(120)
    design, rows = X if constant == "none" else sm.add_constant(X), weight > 0
    right = sm.WLS(y[rows], design[rows], weight[rows]).fit()
    given = form(design if constant == "column" else X)
    summary = summary_of(
        given, y, weight if weighted else None, fit_intercept=constant == "intercept"
    )
    for ours, theirs in COUNTERPARTS.items():
        assert_allclose(getattr(summary, ours), getattr(right, theirs), rtol=1e-8, err_msg=ours)
    assert_allclose(summary.conf_int(0.9), right.conf_int(0.1), rtol=1e-8)
    assert_allclose([summary.sigma**2, summary.sigma_mle**2], [right.scale, right.ssr / right.nobs])
    assert summary.rank == design.shape[1]


def test_condition_number_and_extreme_units():
    plain, extreme = summary_of(X, y), summary_of(X * [1e170, 1, 1e-170, 1], y * 1e100)
    assert_allclose(plain.condition_number, np.linalg.cond((X - X.mean(0)) / X.std(0)), rtol=1e-12)
    assert_allclose(extreme.t_values, plain.t_values, rtol=1e-10)
    assert_allclose(extreme.log_likelihood, plain.log_likelihood - 120 * np.log(1e100))


@pytest.mark.parametrize(
    ("extra", "unidentified"),
    [
        (3 * X[:, :1], [1, 5]),
        (X[:, :1] + 273.15, [0, 1, 5]),
        (np.eye(3)[np.arange(120) % 3], [0, 5, 6, 7]),
        (np.ones((120, 1)), [0, 5]),
        (np.zeros((120, 1)), [5]),
    ],
)
def test_unidentified_coefficients_are_marked(extra, unidentified):
    design = np.hstack([X, extra])
    summary = summary_of(design, y)
    right = summary_of(design[:, :-1], y)
    assert list(np.flatnonzero(np.isnan(summary.stderr))) == unidentified
    assert summary.to_frame().iloc[unidentified].isna().all(axis=None)
    assert list(np.flatnonzero(np.isnan(summary.params))) == unidentified
    assert summary.rank == right.rank
    known = ~np.isnan(summary.stderr)
    assert_allclose(summary.stderr[known], right.stderr[known[:-1]], rtol=1e-10)
    assert str(summary).count("not identified") == len(unidentified) + 1
    assert "nan" not in str(summary)


def test_names_are_the_tables_own():
    frame = pd.DataFrame(X, columns=["<b>", "a&b", "c", "d"])
    summary = summary_of(frame, y)
    assert summary.names == ["intercept", *frame.columns]
    assert "a&b" in str(summary)


def test_converged_textbook_and_streamed_fits_are_accepted():
    X, y = make_data(120, 4)
    for model in (GDRegressor(solver="gd").fit(X, y), GDRegressor().partial_fit(X, y)):
        assert_allclose(model.summary(X, y).stderr, summary_of(X, y).stderr, rtol=1e-9)


def test_misleading_requests_are_refused():
    model = GDRegressor().fit(X, y)
    for request, message in [
        (lambda: summary_of(X, y, alpha=1.0), "alpha=0"),
        (lambda: GDRegressor(alpha=1e-9).fit(X, y).set_params(alpha=0).summary(X, y), "alpha=0"),
        (lambda: summary_of(X, np.column_stack([y, y])), "one target"),
        (lambda: summary_of(X[:5], y[:5]), "more rows than parameters"),
        (
            lambda: summary_of(X, y, solver="gd", tol=0, max_iter=99),
            "not the least-squares optimum",
        ),
        (lambda: model.summary(X[1:], y[1:]), "not the least-squares optimum"),
        (lambda: model.summary(X, y + 0.1), "not the least-squares optimum"),
        (lambda: model.summary(X, y, np.arange(120)), "not the least-squares optimum"),
        (lambda: model.summary(X, y).conf_int(95), "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            request()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n", "decimals"), [(30, 0), (200, 2), (200_000, 2)])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_exact_fit_tests_no_column_that_plays_no_part(seed, n, decimals, method):
    X = np.random.default_rng(seed).uniform(1, 100, (n, 4)).round(decimals)
    y = (1.19 if decimals else 2) * X[:, 0] + X[:, 1]
    summary = getattr(GDRegressor(), method)(X, y).summary(X, y)
    assert np.isnan(summary.p_values[[0, 3, 4]]).all()
    assert (summary.p_values[1:3] < 1e-100).all()
    assert "exact fit" in str(summary)
    assert "exact fit" in summary._repr_html_()
    assert "nan" not in str(summary)


@pytest.mark.parametrize("noise", [1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_error_of_the_fit_is_not_taken_for_an_effect(rng, noise, solver):
    X, errors = rng.standard_normal((5000, 4)), rng.standard_normal(5000)
    summary = summary_of(X, X[:, 0] + noise * errors, solver=solver)
    assert_allclose(summary.t_values[2:], summary_of(X, errors).t_values[2:], atol=0.02)
    assert "exact fit" not in str(summary)


@pytest.mark.parametrize(
    ("design", "fit_intercept", "labelled"),
    [(X, True, False), (X, False, True), (sm.add_constant(X), False, False)],
)
def test_r_squared_about_zero_is_labelled(design, fit_intercept, labelled):
    summary = summary_of(design, y, fit_intercept=fit_intercept)
    assert ("about zero" in str(summary)) == ("about zero" in summary._repr_html_()) == labelled


@pytest.fixture(scope="module")
def workers_and_firms():
    """Return numbers, two barely connected sets of dummies, y, and an R factor of the centred X.

    That R factor leaves out the first dummy of each set.
    """
    rng = np.random.default_rng(0)
    worker = np.arange(30_000) % 400
    firm = (worker // 8 + (rng.random(30_000) < 0.02) * rng.integers(-1, 2, 30_000)) % 50
    numbers, y = rng.standard_normal((30_000, 2)), rng.standard_normal(30_000)
    blocks = [indicators(codes) for codes in (worker, firm)]
    design = sparse.hstack([numbers, *(block[:, 1:] for block in blocks)]).toarray("F")
    design -= design.mean(axis=0)
    return numbers, blocks, y, linalg.qr(design, overwrite_a=True, mode="raw")[1]


@pytest.mark.parametrize(
    ("dropped", "error"),
    [
        (0, 1e-8),
        (1, 3e-11),
        pytest.param(0, 3e-11, marks=pytest.mark.long),
        pytest.param(1, 1e-8, marks=pytest.mark.long),
    ],
)
def test_hundreds_of_sparse_dummies(workers_and_firms, monkeypatch, dropped, error):
    """Their Cholesky factor is checked on X, or at the smaller error sharpened there."""
    monkeypatch.setattr("fastgd._inference.regression._COVARIANCE_ERROR", error)
    numbers, blocks, y, R = workers_and_firms
    X = sparse.hstack([numbers, *(block[:, dropped:] for block in blocks)], "csr")
    summary = GDRegressor().fit(X, y).summary(X, y)
    unit_errors = np.linalg.norm(np.linalg.inv(R), axis=1)[: 450 if dropped else 2]
    assert summary.rank == 451
    assert_allclose(summary.stderr[1:][: len(unit_errors)], summary.sigma * unit_errors, rtol=error)
    right = np.linalg.cond(R / np.linalg.norm(R, axis=0)) if dropped else np.inf
    assert_allclose(summary.condition_number, right, rtol=1e-5)
