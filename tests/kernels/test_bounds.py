"""The compiled solvers with a penalty of its own on each column: any l1, l2 and bounds."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

from fastgd._kernels.fastgd_driver import ActiveSet, Table, coordinate_descent, textbook_steps

EPS = np.finfo(float).eps
FORMS = pytest.mark.parametrize("r_form", [False, True], ids=["Gram", "R"])


class Terms(NamedTuple):
    """All that the kernels may read of a penalty."""

    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def draw_data(rng, n, d):
    """Return an X with correlated columns of norm 1, and a y."""
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    X /= np.linalg.norm(X, axis=0)
    return X, X @ rng.standard_normal(d) + rng.standard_normal(n) / np.sqrt(n)


def draw_terms(rng, d, l1=0.0, l2=0.0):
    """Return a penalty with every kind of box, whose l1 and l2 each spare some of the columns."""
    a, b = np.sort(rng.standard_normal((2, d)), axis=0)
    zero, infinite = np.zeros(d), np.full(d, np.inf)
    boxes = [(a, b), (a, a), (a, infinite), (-infinite, b), (-infinite, infinite)]
    boxes += [(zero, abs(b)), (-abs(a), zero), (zero, zero), (-abs(a) / 99, abs(b) / 99)]
    lower, upper = np.array(boxes)[rng.integers(len(boxes), size=d), :, np.arange(d)].T
    shares = rng.random((2, d)) * (rng.random((2, d)) < 0.7)
    return Terms(l1 * shares[0], l2 * shares[1], lower, upper)


def minimise(X, y, terms, r_form, start=None, strengths=(1.0,)):
    """Return u for each strength, for ½ ‖Xu − y‖² plus the penalty."""
    n, d = X.shape
    start = np.zeros(d) if start is None else start
    residual, error = X @ start - y, 64 * EPS
    if r_form:
        Q, R = np.linalg.qr(X)
        lines, errors = R.T, np.full(d, 1e-13)
        # An exact fit could be refined for ever, were there no floor under the gradient's rounding.
        scalars = [[0, (32 * EPS) ** 2 * np.linalg.norm(y)]]
        loss = np.zeros((1, d)), (Q.T @ residual)[None], np.array(scalars)
    else:
        lines, errors = X.T @ X, np.full(d, np.sqrt(8 * error))
        scalars = [[residual @ residual, error * (np.linalg.norm(y) + np.linalg.norm(start))]]
        loss = (residual @ X)[None], np.zeros((1, 0)), np.array(scalars)
    max_rank = d if terms.l2.any() else min(n, d)
    method = ActiveSet(
        lines, errors, is_r_form=r_form, entry_error=error, chance=0, max_rank=max_rank
    )
    for_one_target = terms._replace(l1=terms.l1[None])
    u, reports = method.solve(start[None], *loss, for_one_target, np.array(strengths))
    assert np.all(reports[0, :, 4] < 1e-10), "it is unsolved, or reports a violation"
    return u[0]


def assert_optimal(X, y, terms, u, tol=1e-10):
    """Check the KKT conditions. A coefficient a digit short of a breakpoint fails them."""
    assert np.all((terms.lower <= u) & (u <= terms.upper))
    slope = (X @ u - y) @ X + terms.l2 * u
    to_the_right = slope + np.where(u >= 0, terms.l1, -terms.l1)
    to_the_left = slope + np.where(u > 0, terms.l1, -terms.l1)
    assert np.all(to_the_right[u < terms.upper] >= -tol)
    assert np.all(to_the_left[u > terms.lower] <= tol)


@FORMS
@pytest.mark.parametrize("l2", [0, 0.3])
@pytest.mark.parametrize(("n", "d"), [(5, 1), (20, 7), (60, 33), (200, 110)])
def test_bounded_least_squares_matches_scipy(rng, n, d, l2, r_form):
    X, y = draw_data(rng, n, d)
    terms = draw_terms(rng, d, l2=l2)
    moves = terms.lower < terms.upper  # SciPy takes no box that is a point.
    expected = np.where(moves, 0, terms.lower)
    if moves.any():
        expected[moves] = optimize.lsq_linear(
            np.vstack([X, np.diag(np.sqrt(terms.l2))])[:, moves],
            np.append(y - X @ expected, np.zeros(d)),
            (terms.lower[moves], terms.upper[moves]),
            method="bvls",
            tol=1e-14,
        ).x
    (u,) = minimise(X, y, terms, r_form)
    assert_allclose(u, expected, rtol=0, atol=1e-10)
    for bound in (terms.lower, terms.upper):
        assert_array_equal(u == bound, abs(expected - bound) < 1e-12)


@FORMS
@pytest.mark.parametrize("repeats_columns", [False, True])
@pytest.mark.parametrize(("n", "d"), [(4, 2), (30, 9), (6, 17), (90, 41), (60, 130)])
@pytest.mark.parametrize("n_draws", [6, pytest.param(200, marks=pytest.mark.long)])
def test_paths_meet_the_kkt_conditions_from_any_start(rng, n_draws, n, d, repeats_columns, r_form):
    strengths = [3, 1, 0.01]
    for draw in range(n_draws):
        X, y = draw_data(rng, n, d)
        if repeats_columns:
            X = X[:, rng.integers(d, size=d)] * rng.choice([-1, 1], d)
        terms = draw_terms(rng, d, l1=[0, 0.2, 0.2][draw % 3], l2=[0, 0, 0.5][draw % 3])
        start = rng.standard_normal(d) if draw % 2 else None
        path = minimise(X, y, terms, r_form, start, strengths)
        for strength, u in zip(strengths, path, strict=True):
            scaled = terms._replace(l1=strength * terms.l1, l2=strength * terms.l2)
            assert_optimal(X, y, scaled, u)


@FORMS
def test_a_coefficient_crosses_its_whole_box(r_form):
    terms = Terms(np.full(2, 0.1), np.zeros(2), np.array([-0.3, -0.7]), np.array([0.1, 0.9]))
    start = np.array([terms.lower[0], terms.upper[1]])
    (u,) = minimise(np.eye(2), np.array([5.0, -5.0]), terms, r_form, start)
    assert_array_equal(u, [0.1, -0.7])


@pytest.mark.parametrize(
    ("lower", "upper"), [(1, 0), (np.nan, 1), (0, np.nan), (np.inf, np.inf), (-np.inf, -np.inf)]
)
def test_an_empty_box_is_refused(lower, upper):
    terms = Terms(*np.array([[0.0], [0.0], [lower], [upper]]))
    with pytest.raises(ValueError, match="bounds"):
        minimise(np.eye(1), np.ones(1), terms, r_form=False)


def test_coordinate_descent_reaches_the_optimum(rng):
    n, d = 80, 30
    X, y = draw_data(rng, n, d)
    terms = draw_terms(rng, d, l1=0.2, l2=0.5)
    X *= np.sqrt(1 - terms.l2)  # It needs a curvature of 1, ridge included.
    columns, u = sparse.csc_array(X * np.sqrt(n)), np.zeros(d)
    arrays = columns.data, columns.indices, columns.indptr
    coordinate_descent(arrays, np.full(n, 1 / n), 0 * u, 1 + u, u, -y @ X, terms, 1e-13, 10_000)
    assert_optimal(X, y, terms, u)


@pytest.mark.parametrize("l1", [0, 0.2])
def test_proximal_gradient_descent_reaches_the_optimum(rng, l1):
    d, n_steps = 18, 3000
    X, y = draw_data(rng, 80, d)
    terms = draw_terms(rng, d, l1=l1, l2=0.5)
    path, gradients = np.zeros((2, n_steps + 1, 1, 1 + d))
    rate = 1 / (np.linalg.norm(X, 2) ** 2 + terms.l2.max())
    settings = {"rate": rate, "fit_intercept": False, "limit": np.inf}
    textbook_steps(Table(X, y, None, 1), terms, path, gradients, np.empty(n_steps), **settings)
    assert_optimal(X, y, terms, path[-1, 0, 1:])
    assert_allclose(gradients[:-1], -np.diff(path, axis=0) / rate, rtol=0, atol=1e-12)
