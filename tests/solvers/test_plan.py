"""Which method the planner chooses, and what it tells the user."""

import numpy as np
import pytest
from helpers import correlate, indicators, make_data, one_hot
from numpy.testing import assert_allclose
from routes import force_route
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastgd import GDRegressor, solve
from fastgd._solvers.planning.prices import Prices
from fastgd._solvers.result import Status


def gaussian(n, d, condition=1):
    return correlate(make_data(n, d)[0], condition)


@pytest.mark.parametrize(
    ("make", "settings", "solver", "reason"),
    [
        (lambda rng: gaussian(50, 3), {}, "cholesky", "a short side"),
        (lambda rng: gaussian(300, 150), {}, "cholesky", "X is small"),
        (lambda rng: gaussian(50, 3, 1e8), {}, "qr", "too nearly dependent"),
        (lambda rng: gaussian(5, 30), {}, "cholesky", "X is small"),
        (lambda rng: np.ones((50, 300)), {}, "cholesky", "no column varies"),
        (lambda rng: gaussian(4000, 140), {}, "cholesky", "passes over X"),
        (lambda rng: one_hot(rng, 90_000, [25_000]), {"alpha": 1.0}, "cg", "too large"),
        (lambda rng: one_hot(rng, 3000, [9000] * 9), {}, "cg", "X is wide"),
        (lambda rng: gaussian(50, 3), {"solver": "gd"}, "gd", "asks for it"),
        (lambda rng: gaussian(50, 3), {"learning_rate": 0.01}, "gd", "asks for it"),
    ],
)
def test_the_method_is_reported(rng, capsys, make, settings, solver, reason):
    X = make(rng)
    y = rng.standard_normal(X.shape[0])
    seen = []
    assert solve(X, y, callback=seen.append, **settings).solver == seen[-1].solver == solver
    assert GDRegressor(verbose=True, **settings).fit(X, y).solver_ == solver
    out, err = capsys.readouterr()
    assert f"fastgd: {solver}, because " in err
    assert reason in err
    assert not out


def test_a_stream_reports_qr(capsys):
    assert GDRegressor(verbose=True).partial_fit(*make_data(9, 2)).solver_ == "qr"
    assert capsys.readouterr().err == "fastgd: qr, because a stream keeps only its R factor\n"


def far_apart_twins():
    X = np.round(10 * make_data(200, 40)[0])
    return np.hstack([X, X * 2.0 ** np.arange(40)])


@pytest.mark.parametrize(
    ("X", "settings", "status", "remedy"),
    [
        (gaussian(200, 8, 1e11), {}, Status.ILL_CONDITIONED, "raise alpha"),
        (far_apart_twins(), {}, Status.NOT_LEAST_NORM, "raise alpha"),
        (gaussian(200, 8, 1e3), {"max_iter": 2}, Status.OUT_OF_STEPS, "Raise max_iter"),
        (gaussian(200, 8, 1e3), {"solver": "gd"}, Status.OUT_OF_STEPS, "solver='auto'"),
    ],
)
def test_the_warning_gives_the_cause_that_was_found(rng, monkeypatch, X, settings, status, remedy):
    force_route(monkeypatch, "no factor")
    with pytest.warns(ConvergenceWarning, match=f"{status.value}.*{remedy}") as caught:
        assert not solve(X, rng.standard_normal(200), **settings).converged
    assert [warning.filename for warning in caught] == [__file__]


def test_descent_goes_on_if_the_preconditioner_that_it_gave_way_to_cannot_be_built(
    rng, monkeypatch
):
    X = sparse.hstack([indicators(np.arange(400) % 40), gaussian(400, 8, 30)], "csr")
    y = rng.standard_normal(400)
    right, original = solve(X, y, alpha=1.0).coef, Prices.__init__

    def with_no_factor(self, data, tol):
        original(self, data, tol)
        self.is_small, self.cholesky, self.qr = False, np.inf, np.inf
        self.preconditioned, self.precondition = 2, lambda problem: (lambda _: None, 0)

    monkeypatch.setattr(Prices, "__init__", with_no_factor)
    assert_allclose(solve(X, y, alpha=1.0).coef, right, atol=1e-10)


def test_a_later_solver_leaves_the_losses_of_an_earlier_one(monkeypatch):
    X, y = make_data(200, 8)
    X = correlate(X, 1e3)
    force_route(monkeypatch, "impatient")
    solution = solve(X, y, coef_init=solve(X, y).coef / 2, store_path=True)
    residuals = solution.path @ np.c_[np.ones(200), X].T - y
    assert (solution.solver, solution.n_iter > 1) == ("cholesky", True)
    assert_allclose(solution.loss_curve, (residuals**2).sum(axis=1) / 2, rtol=1e-9)
