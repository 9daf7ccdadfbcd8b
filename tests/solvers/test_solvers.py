"""Each route by itself, with nothing to fall back on, on each backend that can serve it."""

import numpy as np
import pytest
from exact import solve_exactly
from hard_cases import CASES, assert_right, dense, settings_of
from helpers import correlate, fit_error, make_data
from kinds import EVERY_KIND, with_category, wrapped
from numpy.testing import assert_allclose
from routes import on_route
from scipy import sparse
from tasks import task_for

from fastgd import solve
from fastgd._data import wrap
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._solvers.active_set.coordinate_descent import SparseCoordinateDescent
from fastgd._solvers.active_set.method import ActiveSetMethod
from fastgd._solvers.active_set.path import ActiveSetPath
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.base import Task
from fastgd._solvers.direct.dual import DualCholesky
from fastgd._solvers.direct.refinement import QR, Cholesky
from fastgd._solvers.iterative.block_elimination import BlockElimination
from fastgd._solvers.iterative.solvers import (
    FixedEffectsCG,
    Float32FactorCG,
    JacobiCG,
    RowSpaceCG,
    SparseFactorCG,
)
from fastgd._solvers.planning.plan import Attempt, Plan
from fastgd._solvers.planning.run import run
from fastgd._solvers.result import Status
from fastgd._solvers.ridge_paths.shifted_lanczos import ShiftedLanczos
from fastgd._solvers.ridge_paths.spectral import RidgeSpectrum
from fastgd._solvers.routes import Route
from fastgd._solvers.textbook.gradient_descent import GradientDescent

# The backends that have each capability. The planner offers a route to no others.
ALL = list(EVERY_KIND)
IN_MEMORY = ["rows", "columns"]
SPARSE = ["sparse", "categorical"]
WITH_LEVELS = ["categorical", "dask categorical"]
ON_HOST = [*IN_MEMORY, "mapped", "converted", *SPARSE]

TALL = [
    (Cholesky(), ALL),
    (QR(), ALL),
    (JacobiCG(), ALL),
    (RowSpaceCG(), ALL),
    (Float32FactorCG(), IN_MEMORY),
    (SparseFactorCG(), ["sparse"]),
    (FixedEffectsCG(), WITH_LEVELS),
    (BlockElimination(lambda problem: np.array([4, 7])), SPARSE),
]
WIDE = [(DualCholesky(), ON_HOST), (DualCholesky(single=True), IN_MEMORY), (RowSpaceCG(), ALL)]
NONSMOOTH = [
    (ActiveSetMethod(whole=True), ALL),
    (ActiveSetMethod(), ALL),
    (ProjectedConjugateGradients(), ALL),
]
STARTS = [(SparseCoordinateDescent(), SPARSE)]
RIDGE_PATHS = [
    (RidgeSpectrum(), ALL),
    (RidgeSpectrum(by_rows=True), ON_HOST),
    (ShiftedLanczos(), ALL),
]
LASSO_PATHS = [(ActiveSetPath(), ALL), (ActiveSetPath(whole=True), ALL)]
TEXTBOOK = [(GradientDescent(), ALL)]


def each(table):
    """Parametrise a test by each method of the table, on each of its backends."""
    pairs = [pytest.param(m, k, id=f"{m.route.name}-{k}") for m, kinds in table for k in kinds]
    return pytest.mark.parametrize(("method", "kind"), pairs)


def test_every_route_is_run_here():
    """The compiled fit is no `Solver`, and has its own tests in tests/kernels."""
    tables = [*TALL, *WIDE, *NONSMOOTH, *STARTS, *RIDGE_PATHS, *LASSO_PATHS, *TEXTBOOK]
    assert {method.route for method, _ in tables} == set(Route) - {Route.COMPILED}


@pytest.fixture
def hold(held):
    with np.errstate(all="ignore"):
        yield lambda X, y, weight=None: wrapped(*held(X, y, weight))


def alone(method, task):
    """Block elimination's regression is planned as if X were too large to factor."""
    with on_route("no factor"):
        return run(Plan((Attempt(method, "the test asks for it"),)), task)


def problem(rng, n=90, d=6, k=2):
    """Return X, which begins with the dummies of a category, y, and weights with a few zeros."""
    X, y = make_data(n, d, k=k)
    X = correlate(X, 5) if n > d else X
    X = X * rng.uniform(0.5, 3, d) + rng.standard_normal(d)
    return with_category(X), y, rng.uniform(0.1, 1, n) * (np.arange(n) % 10 != 7)


def assert_optimal(result, X, y, weight, fit_intercept, alpha):
    """It has converged, is within 1e-12 of the exact optimum, and is within its own bound."""
    assert result.status is Status.CONVERGED
    assert result.error_bound <= 1e-12
    for theta, target in zip(result.theta, y.T, strict=True):
        right = solve_exactly(X, target, weight, fit_intercept, alpha)
        error = fit_error(theta[1:], right["coef"], X, target)
        assert error <= min(1e-12, result.error_bound + 1e-14)
        assert_allclose(theta[0], right["intercept"], atol=1e-10)


@each(TALL)
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0, False), (3.0, True)])
def test_reaches_the_optimum(rng, hold, method, alpha, fit_intercept):
    X, y, weight = problem(rng)
    result = alone(method, task_for(hold(X, y, weight), alpha, fit_intercept))
    assert result.solver == method.name
    assert_optimal(result, X, y, weight, fit_intercept, alpha)


@each([entry for entry in TALL if entry[0].route is not Route.FLOAT32_FACTOR_CG])
def test_dependent_columns_get_the_least_norm(rng, hold, method):
    X, y = with_category(rng.integers(-9, 10, (90, 6))), rng.standard_normal(90)
    X[:, 7] = 2 * X[:, 3] - X[:, 6]
    result = alone(method, task_for(hold(X, y)))
    right = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert result.status is Status.CONVERGED
    assert fit_error(result.theta[0, 1:], right, X, y) <= 1e-12


@each(WIDE)
def test_reaches_the_optimum_of_a_wide_ridge(rng, hold, method):
    X, y, weight = problem(rng, 12, 20, k=1)
    result = alone(method, task_for(hold(X, y, weight), 3.0))
    assert_optimal(result, X, y, weight, True, 3.0)


PENALTIES = [{"alpha": 4.0, "l1_ratio": 0.5}, {"alpha": 1.0, "positive": True}]


@each(NONSMOOTH)
@pytest.mark.parametrize("penalty", PENALTIES, ids=["elastic net", "positive"])
def test_reaches_the_optimum_of_a_nonsmooth_penalty(rng, hold, method, penalty):
    X, y, weight = problem(rng, k=1)
    result = alone(method, task_for(hold(X, y[:, 0], weight), **penalty))
    assert (result.solver, result.status) == (method.name, Status.CONVERGED)
    assert_kkt(result.theta[0], X, y[:, 0], weight, **penalty)


def assert_kkt(theta, X, y, weight, alpha, l1_ratio=0.0, positive=False, atol=1e-9):
    """The KKT conditions hold at θ, by their definition."""
    residuals, coef, l1 = weight * (theta[0] + X @ theta[1:] - y), theta[1:], alpha * l1_ratio
    gradient = residuals @ X + (alpha - l1) * coef
    assert np.count_nonzero(coef) > 0
    assert_allclose(residuals.sum(), 0, atol=atol)
    assert_allclose((gradient + l1 * np.sign(coef))[coef != 0], 0, atol=atol)
    assert ((-gradient if positive else abs(gradient))[coef == 0] <= l1 + atol).all()
    assert not positive or coef.min() >= 0


@each(STARTS)
@pytest.mark.parametrize("penalty", PENALTIES, ids=["elastic net", "positive"])
def test_a_start_comes_near_the_optimum_and_claims_no_more(rng, hold, method, penalty):
    X, y, _ = problem(rng, k=1)
    result = alone(method, task_for(hold(X, y[:, 0]), **penalty))
    assert (result.status, result.error_bound) == (Status.UNPROVEN, np.inf)
    assert_allclose(result.loss, solve(X, y, **penalty).loss, rtol=1e-6)


ALPHAS = np.array([30.0, 3.0, 0.3])


def followed(method, data, penalty):
    """Return the path's coefficients, having checked that it vouches for all of them."""
    coef = np.zeros((len(ALPHAS), data.n_targets, data.n_columns))
    loss = DataLoss(data, True, gram=False)
    assert method.follow(loss, penalty, ALPHAS, np.zeros(coef.shape[1:]), coef) == len(ALPHAS)
    return coef


@each(RIDGE_PATHS)
def test_follows_a_ridge_path(rng, hold, method):
    X, y, weight = problem(rng, 12, 20)
    mean = np.average(X, 0, weight), np.average(y, 0, weight)
    gram, cross = ((X - mean[0]).T * weight @ (v - m) for v, m in zip((X, y), mean, strict=True))
    right = [np.linalg.solve(gram + alpha * np.eye(len(gram)), cross).T for alpha in ALPHAS]
    assert_allclose(followed(method, hold(X, y, weight), Penalty(1.0)), right, atol=1e-7)


@each(LASSO_PATHS)
def test_follows_an_elastic_net_path(rng, hold, method):
    X, y, weight = problem(rng)
    path = followed(method, hold(X, y, weight), Penalty(1.0, 0.5))
    for alpha, coefs in zip(ALPHAS, path, strict=True):
        for coef, target in zip(coefs, y.T, strict=True):
            theta = np.append(np.average(target - X @ coef, 0, weight), coef)
            assert_kkt(theta, X, target, weight, alpha, 0.5, atol=1e-6)


@each(TEXTBOOK)
def test_gradient_descent_takes_the_same_steps(rng, hold, method):
    (X, y), weight = make_data(90, 3, k=2), rng.random(90)
    X = with_category(X)
    right = solve(X, y, sample_weight=weight, alpha=20.0, solver="gd")
    task = task_for(hold(X, y, weight), alpha=20.0, tol=1e-6, begin=Task)
    result = method.solve(task)
    assert (result.solver, result.status) == ("gd", Status.CONVERGED)
    assert result.error_bound <= 1.1e-6  # It is measured against an optimum good to 1e-7.
    assert_allclose(task.trace.solution(result).loss_curve, right.loss_curve, rtol=1e-12)
    assert_allclose(result.theta[:, 1:], right.coef, rtol=1e-11)


# What each solver must say that it cannot do. It must do all the other hard cases by itself.
BEYOND = {
    Cholesky(): {"degree10_polynomial": {Status.ILL_CONDITIONED}},
    QR(): {},
    JacobiCG(): {
        # Which of the two it notices first depends on rounding, which differs between builds.
        "degree10_polynomial": {Status.ILL_CONDITIONED, Status.STALLED},
        "float32_whole_numbers": {Status.RANK_UNCERTAIN},
        "duplicates_in_far_apart_units": {Status.NOT_LEAST_NORM},
    },
}


@pytest.mark.parametrize("solver", BEYOND, ids=lambda solver: solver.route.name)
@pytest.mark.parametrize("form", [dense, sparse.csr_array])
@pytest.mark.parametrize("case_name", CASES)
@np.errstate(all="ignore")
def test_hard_case(solver, form, case_name):
    case = CASES[case_name]()
    X = case["X"] if form is dense and isinstance(case["X"], np.ndarray) else form(case["X"])
    data = wrap(X, case["y"], case.get("sample_weight"), None)
    (theta,), status, *_ = solver.solve(task_for(data, **settings_of(case)))
    assert status in BEYOND[solver].get(case_name, {Status.CONVERGED})
    if status is Status.CONVERGED:
        assert_right(case, data.predict(theta[None, 1:], theta[:1], ()), theta[1:])


@pytest.mark.parametrize(
    ("solver", "condition", "settings", "status"),
    [
        (Cholesky(), 1e9, {}, Status.ILL_CONDITIONED),
        (JacobiCG(), 1e11, {}, Status.ILL_CONDITIONED),
        (JacobiCG(pass_budget=3), 1e3, {}, Status.TOO_SLOW),
        (Float32FactorCG(), 1e9, {}, Status.NO_PRECONDITIONER),
        (JacobiCG(), 1e3, {"max_iter": 2}, Status.OUT_OF_STEPS),
        (QR(), 1e9, {"max_iter": 1}, Status.OUT_OF_STEPS),
        (QR(), 1, {"callback": lambda so_far: True}, Status.STOPPED),
        (ActiveSetMethod(matrix_budget=0), 1, {"positive": True}, Status.TOO_LARGE),
    ],
)
@np.errstate(all="ignore")
def test_says_why_it_fell_short(solver, condition, settings, status):
    X, y = make_data(200, 8)
    result = solver.solve(task_for(wrap(correlate(X, condition), y, None, None), **settings))
    assert (result.status, result.error_bound) == (status, np.inf)
