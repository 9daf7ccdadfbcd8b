"""NIST's certified regressions. `lre` is the number of digits that agree with theirs."""

import nist
import numpy as np
import pytest
from scipy import sparse

from fastgd import GDRegressor


@pytest.fixture(params=nist.NAMES)
def name(request):
    return request.param


@pytest.fixture
def problem(name, reference_data):
    return nist.load(name, reference_data / "nist")


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_fit_reaches_the_ceiling(name, problem, form):
    model = GDRegressor(fit_intercept=problem.fit_intercept).fit(form(problem.X), problem.y)
    assert nist.lre(nist.parameters(model), problem.coef) >= nist.CEILINGS[name] - 0.3


def test_rows_repeated_to_a_million_lose_nothing_above_tol(name, problem):
    copies = 10**6 // len(problem.y)
    model = GDRegressor(fit_intercept=problem.fit_intercept)
    model.fit(np.tile(problem.X, (copies, 1)), np.tile(problem.y, copies))
    assert nist.lre(nist.parameters(model), problem.coef) >= min(nist.CEILINGS[name] - 0.3, 12)


def test_summary_matches_the_certified_statistics(name, problem):
    model = GDRegressor(fit_intercept=problem.fit_intercept).fit(problem.X, problem.y)
    summary = model.summary(problem.X, problem.y)
    stderr, sigma, r_squared = {"Filip": (7, 8, 10)}.get(name, (13, 13.5, 13))
    assert nist.lre(summary.stderr, problem.coef_sd) >= stderr
    assert nist.lre(summary.sigma, problem.residual_sd) >= sigma
    assert nist.lre(summary.r_squared, problem.r_squared) >= r_squared


@pytest.mark.parametrize(("name", "digits"), [("Filip", 6), ("Longley", 12)])
@pytest.mark.parametrize("chunk", [1, 5, 100])
def test_partial_fit_is_as_accurate_as_qr(problem, digits, chunk):
    model = GDRegressor()
    for start in range(0, len(problem.y), chunk):
        model.partial_fit(problem.X[start : start + chunk], problem.y[start : start + chunk])
    assert nist.lre(nist.parameters(model), problem.coef) >= digits
