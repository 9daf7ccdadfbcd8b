import pickle
import re

import numpy as np
import pytest
from helpers import correlate, fit_error, make_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastgd import DivergenceError, GDRegressor, solve


def numpy_loop(X, y, weight, alpha, fit_intercept, rate, steps):
    design = np.column_stack([np.ones(len(X)), X]) if fit_intercept else X
    penalty = np.append([0] * fit_intercept, np.full(X.shape[1], alpha))
    theta, path, losses = np.zeros((y.shape[1], design.shape[1])), [], []
    for _ in range(steps + 1):
        residual = theta @ design.T - y.T
        path.append(theta)
        losses.append(((weight * residual**2).sum() + (penalty * theta**2).sum()) / 2)
        theta = theta - rate * ((weight * residual) @ design + penalty * theta)
    return np.array(path), np.array(losses)


def stable_limit(X, alpha=0.0):
    design = np.column_stack([np.ones(len(X)), X])
    return 2 / np.linalg.eigvalsh(design.T @ design + np.diag([0] + [alpha] * X.shape[1]))[-1]


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_iterates_equal_a_numpy_loop(rng, form, fit_intercept, alpha):
    (X, y), weight = make_data(61, 4, k=2), rng.random(61)
    path, losses = numpy_loop(X, y, weight, alpha, fit_intercept, 2e-3, 150)
    model = GDRegressor(
        alpha=alpha,
        fit_intercept=fit_intercept,
        learning_rate=2e-3,
        max_iter=150,
        tol=0,
        store_path=True,
    ).fit(form(X), y, weight)
    assert model.n_iter_ == 150
    assert_allclose(model.path_, path, rtol=1e-11, atol=1e-14)
    assert_allclose(model.loss_curve_, losses, rtol=1e-12)


@pytest.mark.parametrize("condition", [1, 20])
@pytest.mark.parametrize("tol", ["auto", 1e-3, 1e-11])
def test_stops_within_tol_and_not_long_after(condition, tol):
    X, y = make_data(200, 5)
    X = correlate(X, condition)
    solution = solve(X, y, solver="gd", tol=tol, max_iter=10**5, store_path=True)
    best, bound = solve(X, y).coef, 1e-6 if tol == "auto" else tol
    assert solution.converged
    assert fit_error(solution.coef, best, X, y) <= bound
    assert fit_error(solution.path[solution.n_iter // 2, 1:], best, X, y) > bound


def test_slow_intercept_is_waited_for():
    X, y = make_data(100, 2)
    X = 10 * (X - X.mean(axis=0))
    assert_allclose(solve(X, y, solver="gd").intercept, y.mean(), rtol=1e-5)


def test_dependent_columns_converge_to_an_optimum():
    X, y = make_data(100, 2)
    X = np.column_stack([X, X[:, 0] + 1])
    solution = solve(X, y, solver="gd")
    assert solution.converged
    assert_allclose(solution.loss, solve(X, y).loss, rtol=1e-9)


def test_column_that_varies_only_by_rounding_does_not_hold_up_the_end():
    X, y = make_data(100, 2)
    X = np.column_stack([X, (X[:, 0] / 9 + 0.3) - X[:, 0] / 9])
    assert_allclose(solve(X, y, solver="gd").loss, solve(X[:, :2], y).loss, rtol=1e-9)


@pytest.mark.parametrize("units", [[2000, 1], [1, 1e-9]])
def test_stall_on_raw_units_is_not_convergence(units):
    X, y = make_data(50, 2)
    with pytest.warns(ConvergenceWarning, match="solver='auto'"):
        model = GDRegressor(solver="gd").fit((X + 3) * units, y)
    assert (model.converged_, model.n_iter_) == (False, 10_000)
    assert (np.diff(model.loss_curve_) <= 1e-12 * model.loss_curve_[0]).all()


def test_nearly_equal_columns_hide_an_error_from_the_gradient():
    X, y = make_data(50, 2)
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    with pytest.warns(ConvergenceWarning):
        solve(X, y, solver="gd")


@pytest.mark.parametrize("excess", [1, 1.001, 3, 1e200])
@pytest.mark.parametrize("shape", [(40, 3), (50, 300)])
def test_rate_at_or_past_the_limit_raises(excess, shape):
    X, y = make_data(*shape)
    limit = stable_limit(X, alpha=2.0)
    with pytest.raises(DivergenceError, match="learning_rate") as caught:
        solve(X, y, alpha=2.0, learning_rate=excess * limit, max_iter=50)
    error = pickle.loads(pickle.dumps(caught.value))
    losses = error.solution.loss_curve
    assert_allclose(error.max_learning_rate, limit, rtol=1e-12)
    assert f"{limit:.6g}" in str(error)
    numbers = map(float, re.findall(r"\d[\d.]*e-\d+|0\.\d+", str(error)))
    assert min(numbers) == pytest.approx(limit / 2, rel=0.01)  # No lower rate is suggested.
    assert ("mean loss" in str(error)) == (excess < shape[0])
    assert np.isfinite(error.solution.path).all()
    assert len(error.solution.path) == len(losses)
    assert (losses[:-1] <= 1e4 * losses[0]).all()
    if excess < 1e200:
        assert losses[-1] > 1e4 * losses[0] or len(losses) == 51


def test_rate_just_under_the_limit_converges():
    X, y = make_data(40, 3)
    assert solve(X, y, learning_rate=0.99 * stable_limit(X)).converged


def test_overflowing_units_are_refused():
    X, y = make_data(40, 3)
    with pytest.raises(ValueError, match="overflow"):
        solve(1e200 * X, y, solver="gd")


@pytest.mark.parametrize("rate", [1e-3, 1e3])
def test_a_start_at_which_the_loss_overflows_is_refused(rate):
    with pytest.raises(ValueError, match="J overflows float64 at coef_init"):
        solve(*make_data(40, 3), learning_rate=rate, coef_init=[1e200, 0, 0])


def test_bits_do_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr("fastgd._kernels.threads._core_count", lambda: 5)
    X, y = make_data(60_000, 20)
    first, *others = (solve(X, y, solver="gd", store_path=True, n_threads=n) for n in (1, 2, 5))
    for other in others:
        assert_array_equal(other.path, first.path)
        assert_array_equal(other.loss_curve, first.loss_curve)
