"""Each solver by itself, with no planner to fall back on, on each kind of data."""

import numpy as np
import pytest
from exact import solve_exactly
from hard_cases import CASES, assert_right, dense, settings_of
from helpers import correlate, fit_error, make_data
from kinds import KINDS
from numpy.testing import assert_allclose
from scipy import sparse
from tasks import task_for

from fastgd import solve
from fastgd._data import wrap
from fastgd._solvers.base import Task
from fastgd._solvers.direct.refinement import QR, Cholesky, Float32Cholesky
from fastgd._solvers.fixed_effects.schur import SparseFactor
from fastgd._solvers.gd import GradientDescent
from fastgd._solvers.iterative.block_elimination import BlockElimination
from fastgd._solvers.iterative.cg import ConjugateGradients
from fastgd._solvers.iterative.preconditioners import CallersUnits, float32_cholesky
from fastgd._solvers.planning import plan
from fastgd._solvers.result import Status

# Each solver, the name that it reports, and the kinds that declare what it needs.
SOLVERS = {
    "Cholesky": (Cholesky(), "cholesky", KINDS),
    "float32 Cholesky": (Float32Cholesky(), "cholesky", ["rows", "columns"]),
    "QR": (QR(), "qr", KINDS),
    "Jacobi": (ConjugateGradients(), "cg", KINDS),
    "caller's units": (ConjugateGradients(CallersUnits), "cg", KINDS),
    "float32": (ConjugateGradients(float32_cholesky), "cg", ["rows", "columns"]),
    "Schur": (ConjugateGradients(lambda p: SparseFactor(p).finish(p)), "cg", ["sparse"]),
    "block": (BlockElimination(np.array([1, 4]), ConjugateGradients().solve), "cg", ["sparse"]),
}
PAIRS = [(name, kind) for name, (*_, kinds) in SOLVERS.items() for kind in kinds]


@pytest.fixture
def hold(held):
    with np.errstate(all="ignore"):
        yield lambda X, y, weight=None: wrap(*held(X, y, weight), None)


@pytest.mark.parametrize(("name", "kind"), PAIRS)
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0, True), (0, False), (3.0, True)])
def test_reaches_the_optimum(rng, hold, name, alpha, fit_intercept):
    (X, y), weight = make_data(90, 6, k=2), rng.random(90) * (rng.random(90) < 0.9)
    X = correlate(X, 5) * [1, 2, 0.5, 1, 3, 1] + rng.standard_normal(6)
    solver, reported, _ = SOLVERS[name]
    result = solver.solve(task_for(hold(X, y, weight), alpha=alpha, fit_intercept=fit_intercept))
    assert (result.solver, result.status) == (reported, Status.CONVERGED)
    for theta, target in zip(result.theta, y.T, strict=True):
        right = solve_exactly(X, target, weight, fit_intercept, alpha)
        assert fit_error(theta[1:], right["coef"], X, target) <= 1e-12
        assert_allclose(theta[0], right["intercept"], atol=1e-10)


@pytest.mark.parametrize(("name", "kind"), [pair for pair in PAIRS if "float32" not in pair[0]])
def test_dependent_columns_get_the_least_norm(rng, hold, name):
    X, y = rng.integers(-9, 10, (90, 6)).astype(float), rng.standard_normal(90)
    X[:, 4] = 2 * X[:, 0] - X[:, 3]
    result = SOLVERS[name][0].solve(task_for(hold(X, y)))
    right = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert result.status is Status.CONVERGED
    assert fit_error(result.theta[0, 1:], right, X, y) <= 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_descent_takes_the_same_steps(rng, hold):
    (X, y), weight = make_data(90, 3, k=2), rng.random(90)
    right = solve(X, y, sample_weight=weight, alpha=2.0, solver="gd")
    task = task_for(hold(X, y, weight), alpha=2.0, tol=1e-6, begin=Task)
    result = GradientDescent(None, plan.minimise).solve(task)
    assert (result.solver, result.status) == ("gd", Status.CONVERGED)
    assert_allclose(task.trace.solution(result).loss_curve, right.loss_curve, rtol=1e-12)
    assert_allclose(result.theta[:, 1:], right.coef, rtol=1e-12)


# What each solver must say that it cannot do. It must do all the other hard cases by itself.
BEYOND = {
    "Cholesky": {"degree10_polynomial": Status.ILL_CONDITIONED},
    "QR": {},
    "Jacobi": {
        "degree10_polynomial": Status.ILL_CONDITIONED,
        "float32_whole_numbers": Status.RANK_UNCERTAIN,
        "duplicates_in_far_apart_units": Status.NOT_LEAST_NORM,
    },
}


@pytest.mark.parametrize("name", BEYOND)
@pytest.mark.parametrize("form", [dense, sparse.csr_array])
@pytest.mark.parametrize("case_name", CASES)
@np.errstate(all="ignore")
def test_hard_case(name, form, case_name):
    case = CASES[case_name]()
    X = case["X"] if form is dense and isinstance(case["X"], np.ndarray) else form(case["X"])
    data = wrap(X, case["y"], case.get("sample_weight"), None)
    (theta,), status, *_ = SOLVERS[name][0].solve(task_for(data, **settings_of(case)))
    assert status is BEYOND[name].get(case_name, Status.CONVERGED)
    if status is Status.CONVERGED:
        assert_right(case, data.predict(theta[None, 1:], theta[:1], ()), theta[1:])


@pytest.mark.parametrize(
    ("solver", "condition", "settings", "status"),
    [
        (Cholesky(), 1e9, {}, Status.ILL_CONDITIONED),
        (Float32Cholesky(), 1e4, {}, Status.ILL_CONDITIONED),
        (ConjugateGradients(), 1e11, {}, Status.ILL_CONDITIONED),
        (ConjugateGradients(pass_budget=3), 1e3, {}, Status.TOO_SLOW),
        (ConjugateGradients(lambda problem: None), 1, {}, Status.NO_PRECONDITIONER),
        (ConjugateGradients(), 1e3, {"max_iter": 2}, Status.OUT_OF_STEPS),
        (QR(), 1e9, {"max_iter": 1}, Status.OUT_OF_STEPS),
        (QR(), 1, {"callback": lambda so_far: True}, Status.STOPPED),
    ],
)
@np.errstate(all="ignore")
def test_says_why_it_fell_short(solver, condition, settings, status):
    X, y = make_data(200, 8)
    data = wrap(correlate(X, condition), y, None, None)
    assert solver.solve(task_for(data, **settings)).status is status
