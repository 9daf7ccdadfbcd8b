"""Of many optima, the one of least norm, also where X is too large for any factor."""

import numpy as np
import pytest
from helpers import indicators, one_hot
from numpy.testing import assert_allclose
from routes import on_route
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning

from fastgd import solve


def zipf(rng, n, n_levels):
    chance = 1 / np.arange(1, n_levels + 1)
    return rng.choice(n_levels, n, p=chance / chance.sum())


def word_counts(rng, n, d, words):
    places = np.repeat(np.arange(n), words), zipf(rng, n * words, d)
    return sparse.csr_array((np.ones(n * words), places), shape=(n, d))


def least_norm_by_rows(X, y, alpha=0.0):
    """For independent rows. Their Gram matrix is of whole numbers, and so exact."""
    factor = linalg.cho_factor((X @ X.T).toarray() + alpha * np.eye(len(y)))
    sides, dual = np.c_[y, np.ones(len(y))], np.zeros((len(y), 2))
    for _ in range(2):
        dual += linalg.cho_solve(factor, sides - X @ (X.T @ dual) - alpha * dual)
    return X.T @ (dual[:, 0] - dual[:, 1] * dual[:, 0].sum() / dual[:, 1].sum())


def assert_optimal(X, y, solution, alpha=0.0):
    residual = X @ solution.coef + solution.intercept - y
    assert abs(X.T @ residual + alpha * solution.coef).max() < 1e-7


@pytest.mark.parametrize("alpha", [0, pytest.param(1e-10, marks=pytest.mark.long)])
@pytest.mark.parametrize("extra", ["nothing", "rating", "count"])
@pytest.mark.parametrize("route", ["small", "no factor"], indirect=True)
@pytest.mark.slow
def test_wide_text(rng, route, extra, alpha):
    n = 2100
    top = {"nothing": 1, "rating": 6, "count": 300}[extra]
    X = sparse.hstack([word_counts(rng, n, 60_000, 30), rng.integers(0, top, (n, 1))], "csr")
    y = rng.standard_normal(n)
    assert_allclose(solve(X, y, alpha=alpha).coef, least_norm_by_rows(X, y, alpha), atol=1e-9)


def test_running_out_of_steps_beside_a_heavy_column_keeps_what_was_gained(rng):
    X = sparse.hstack([word_counts(rng, 2100, 60_000, 30), rng.lognormal(12, 1, (2100, 1))])
    with on_route("no factor"), pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        solution = solve(X, rng.standard_normal(2100), max_iter=30)
    assert solution.loss < solution.loss_curve[0] / 10


@pytest.mark.slow
def test_tall_text(rng):
    X, y = word_counts(rng, 1500, 1400, 6), rng.standard_normal(1500)
    centred = X.toarray() - X.mean(axis=0)
    right = linalg.lstsq(centred, y - y.mean(), cond=1e-10, lapack_driver="gelsy")[0]
    with on_route("no factor"):
        assert_allclose(solve(X, y).coef, right, atol=1e-9)


@pytest.mark.parametrize("alpha", [0, 1e-10])
def test_each_set_of_dummies_sums_to_zero(rng, alpha):
    n = 100_000
    blocks = [indicators(zipf(rng, n, 25_000)), one_hot(rng, n, [300]), one_hot(rng, n, [3])]
    X = sparse.hstack([*blocks, rng.standard_normal((n, 1))], "csr")
    y = rng.standard_normal(n)
    solution = solve(X, y, alpha=alpha)
    assert_optimal(X, y, solution, alpha)
    *sets, _ = np.split(solution.coef, np.cumsum([block.shape[1] for block in blocks]))
    assert_allclose([coef.sum() for coef in sets], 0, atol=1e-9)


@pytest.mark.parametrize("route", ["small", "no factor"], indirect=True)
@pytest.mark.slow
def test_thousands_of_nested_groups(rng, route):
    """Adding to a group and taking from each of its members changes no prediction."""
    member, y = rng.integers(0, 22_000, 80_000), rng.standard_normal(80_000)
    member[:22_000] = np.arange(22_000)
    X = sparse.hstack([indicators(member), indicators(member // 10)], "csr")
    solution = solve(X, y)
    assert_optimal(X, y, solution)
    members, groups = np.split(solution.coef, [22_000])
    assert_allclose(members.reshape(-1, 10).sum(axis=1), groups, atol=1e-9)


def test_many_barely_connected_components(rng):
    n, worker = 40_000, np.arange(40_000) % 5000
    firm = np.clip(worker // 10 + (rng.random(n) < 0.01) * rng.integers(-1, 2, n), 0, 499)
    X = sparse.hstack([indicators(worker), indicators(firm), one_hot(rng, n, [5])], "csr")
    y = rng.standard_normal(n)
    solution = solve(X, y)
    assert_optimal(X, y, solution)
    linked = X[:, :5500]
    _, component = sparse.csgraph.connected_components(linked.T @ linked)
    signed = solution.coef[:5500] * np.repeat([1, -1], [5000, 500])
    assert_allclose(np.bincount(component, signed), 0, atol=1e-9)
