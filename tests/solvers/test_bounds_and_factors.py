"""`Terms` by itself, and each L1 solver under bounds and factors that differ from column to column.

No setting asks for those. The solvers take them from a subclass of `Penalty`, which shows that they
know of no breakpoint or factor but through the penalty.
"""

import itertools

import numpy as np
import pytest
from helpers import correlate, fit_error, make_data
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import lsq_linear
from tasks import trace_for

from fastgd._data import wrap
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Box, Penalty, Terms
from fastgd._model.problem import Problem
from fastgd._solvers.active_set.coordinate_descent import SparseCoordinateDescent
from fastgd._solvers.active_set.method import ActiveSetMethod
from fastgd._solvers.active_set.path import ActiveSetPath
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.base import Task
from fastgd._solvers.result import Status

# Every kind of box: none, half lines, around zero, ending at zero, away from zero, and points.
BOXES = np.array(
    [
        *[(-inf, inf), (0, inf), (-inf, 0), (-0.5, inf), (-inf, -0.25), (-0.5, 0.75)],
        *[(0, 0.5), (-0.5, 0), (0.25, 1), (-1, -0.5), (0.5, 0.5), (0, 0)],
    ]
)


@pytest.fixture(params=[0.0, 0.75], ids=["no L1 term", "an L1 term"])
def terms(request):
    """A column for each kind of box."""
    ones = np.ones(len(BOXES))
    return Terms(request.param * ones, 0.5 * ones, *BOXES.T)


def grid_of(terms):
    """Return feasible points, of shape (m, d), which include every breakpoint."""
    return terms.project(np.arange(-3, 3, 1 / 64)[:, None])


def test_value_adds_up_the_columns_of_each_row():
    terms = Terms(np.array([[1.0, 2], [3, 0]]), np.array([4.0, 1]), *BOXES[:2].T)
    assert_array_equal(terms.value(np.array([[-1.0, 2], [1, 4]])), [9, 13])
    assert_array_equal(terms.on(np.array([1])).value(np.array([[2.0], [4]])), [6, 8])


def test_prox_is_the_least_point_and_meets_the_kkt_conditions(terms):
    def objective(z):
        return (z - start) ** 2 / 2 + step * (terms.l1 * abs(z) + terms.l2 * z**2 / 2)

    for start, step in itertools.product(np.linspace(-3, 3, 25), [0.3, 2.0]):
        z = terms.prox(np.full(len(BOXES), start), step)
        assert_array_equal(terms.project(z), z)
        assert (objective(z) <= objective(grid_of(terms)).min(axis=0) + 1e-15).all()
        gradient = (z - start) / step + terms.l2 * z
        assert_allclose(terms.least_subgradient(z, gradient), 0, atol=1e-14)


@pytest.mark.parametrize("gradient", [-2.0, -0.5, 0.0, 0.5, 2.0])
def test_slopes_are_one_sided_differences(terms, gradient):
    def slopes_at(coef):
        for moved in (coef + 1 / 128, coef - 1 / 128):
            rise = gradient * (moved - coef) + terms.l1 * (abs(moved) - abs(coef))
            yield np.where(terms.project(moved) == moved, 128 * rise, inf)

    upward, downward = slopes_at(coef := grid_of(terms))
    assert_array_equal(terms.one_sided_slopes(coef, gradient), [upward, downward])
    least = np.select([upward < 0, downward < 0], [upward, -downward], 0)
    assert_array_equal(terms.least_subgradient(coef, gradient), least)
    assert_array_equal(terms.is_free(coef), upward == -downward)
    assert_array_equal(terms.violations(gradient), -np.minimum(*slopes_at(terms.project(0.0))))


@pytest.mark.parametrize("move", [-4.0, -0.375, 0.375, 4.0])
def test_a_move_is_stopped_at_its_first_breakpoint_and_no_sooner(terms, move):
    coef = grid_of(terms)
    end = terms.stopped(coef, coef + move)
    assert_array_equal(terms.project(end), end)
    assert not ((coef * end < 0) & (terms.l1 > 0)).any()
    assert not terms.is_free(end)[end != coef + move].any()
    assert_array_equal(end == coef, coef == (terms.upper if move > 0 else terms.lower))


def test_snapping_moves_only_what_is_near_zero_or_a_bound(terms):
    coef = grid_of(terms)
    near = terms.project(coef + 1e-9)
    is_place = (coef == 0) | (coef == terms.lower) | (coef == terms.upper)
    assert_array_equal(terms.snapped(near, 1e-8), np.where(is_place, coef, near))


def per_column(alpha, l1_ratio, s, lower, upper):
    """Return a penalty with these factors and bounds, each of shape (d,), in the caller's units."""

    class PerColumn(Penalty):
        box = Box(lower, upper)

        def factors(self, loss):
            return s, 0

        def on(self, columns):
            return per_column(self.alpha, self.l1_ratio, s[columns], lower[columns], upper[columns])

    return PerColumn(alpha, l1_ratio)


def draw(seed, n, d):
    """Return X, y, the factors, and the bounds. Some factors are 0, and many boxes allow zero."""
    rng = np.random.default_rng(seed)
    X, y = make_data(n, d, seed)
    units = rng.lognormal(0, 1, d)
    X = ((correlate(X, 5) if n > d else X) + rng.standard_normal(d)) * units
    kinds = np.append(np.arange(len(BOXES)), rng.integers(3, size=d - len(BOXES)))
    lower, upper = BOXES[rng.permutation(kinds)].T / units
    return X, y, rng.uniform(0.3, 3, d) * units * (np.arange(d) != 1), lower, upper


def solved(solver, X, y, penalty, start=None):
    data = wrap(
        sparse.csr_array(X) if isinstance(solver, SparseCoordinateDescent) else X, y, None, None
    )
    trace = trace_for(data)
    if start is not None:
        trace.theta[0, 1:] = start
    with np.errstate(all="ignore"):
        problem = Problem(DataLoss(data, True, gram=False), penalty)
        return solver.solve(Task.begin(problem, trace, 1e-12))


def assert_kkt(coef, X, y, alpha, l1_ratio, s, lower, upper, allowed):
    """coef is in its box, and no feasible move of one coefficient lowers the objective."""
    assert ((lower <= coef) & (coef <= upper)).all()
    X, y = X - X.mean(axis=0), y - y.mean()
    gradient = (X @ coef - y) @ X + alpha * (1 - l1_ratio) * s**2 * coef
    allowed = allowed * np.linalg.norm(X, axis=0) * np.linalg.norm(y)
    for sign, can_move in ((1, coef < upper), (-1, coef > lower)):
        slope = sign * gradient + alpha * l1_ratio * s * np.where(sign * coef < 0, -1, 1)
        assert (slope >= -allowed)[can_move].all()


SOLVERS = {
    "whole": ActiveSetMethod(whole=True),
    "R factor": ActiveSetMethod(whole=True, by_r_factor=True),
    "working sets": ActiveSetMethod(first_size=2),
    "projected": ProjectedConjugateGradients(first_size=2),
    "columns": SparseCoordinateDescent(),
}
each_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
each_seed = pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 40), marks=pytest.mark.long)], ids=["few", "many"]
)


def accuracy_of(solver, result):
    """Check that the solver has ended as it should, and return the error that is allowed it."""
    is_rough = isinstance(solver, SparseCoordinateDescent)
    assert result.status is (Status.UNPROVEN if is_rough else Status.CONVERGED)
    return 1e-3 if is_rough else 1e-12


@each_solver
@each_seed
@pytest.mark.parametrize("alpha", [0, 2.0])
def test_bounded_ridge_equals_lsq_linear_within_the_error_bound(solver, alpha, seeds):
    for seed in seeds:
        X, y, s, lower, upper = draw(seed, 70, 20)
        result = solved(solver, X, y, per_column(alpha, 0, s, lower, upper))
        coef, allowed = result.theta[0, 1:], accuracy_of(solver, result)

        # lsq_linear takes no box that is a point, so those columns go to the right-hand side.
        A = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.diag(s)])
        right, is_open = np.where(lower == upper, lower, 0), lower < upper
        b = np.append(y - y.mean(), np.zeros(len(s))) - A @ right
        reference = lsq_linear(A[:, is_open], b, (lower[is_open], upper[is_open]), "bvls", 1e-14)
        right[is_open] = reference.x
        assert fit_error(coef, right, X, y) <= min(allowed, result.error_bound + 2e-14)
        assert_allclose(result.theta[0, 0], (y - X @ coef).mean(), rtol=1e-9)
        if result.status is Status.CONVERGED:
            is_pinned = (coef == lower) | (coef == upper)
            assert_array_equal(is_pinned[is_open], reference.active_mask != 0)


@each_solver
@each_seed
@pytest.mark.parametrize("l1_ratio", [1, 0.4])
@pytest.mark.parametrize("shape", [(70, 20), (25, 120)], ids=["tall", "wide"])
def test_a_bounded_elastic_net_meets_the_kkt_conditions(solver, l1_ratio, shape, seeds):
    for seed in seeds:
        X, y, *columns = draw(seed, *shape)
        alpha = 0.05 * len(y) * y.std()
        start = np.full(shape[1], 0.01) if seed % 2 else None  # It is outside many of the boxes.
        result = solved(solver, X, y, per_column(alpha, l1_ratio, *columns), start)
        coef = result.theta[0, 1:]
        assert_kkt(coef, X, y, alpha, l1_ratio, *columns, accuracy_of(solver, result))
        scaled = columns[0] * coef
        penalty = alpha * (l1_ratio * abs(scaled).sum() + (1 - l1_ratio) * scaled @ scaled / 2)
        assert_allclose(result.loss, len(y) * np.var(y - X @ coef) / 2 + penalty, rtol=1e-9)


@each_seed
@pytest.mark.parametrize(
    "method",
    [
        ActiveSetPath(whole=True),
        ActiveSetPath(whole=True, by_r_factor=True),
        ActiveSetPath(first_size=2, least_run=2),
    ],
    ids=["whole", "R factor", "working sets"],
)
@pytest.mark.parametrize(("l1_ratio", "shape"), [(1, (25, 120)), (0.4, (25, 120)), (0, (70, 20))])
def test_a_bounded_path_meets_the_kkt_conditions(method, l1_ratio, shape, seeds):
    for seed in seeds:
        X, y, *columns = draw(seed, *shape)
        alphas = len(y) * y.std() * np.geomspace(2, 0.02, 7)
        path = np.zeros((len(alphas), 1, shape[1]))
        loss = DataLoss(wrap(X, y, None, None), True, gram=False)
        penalty = per_column(1.0, l1_ratio, *columns)
        assert method.follow(loss, penalty, alphas, path[0].copy(), path) == len(alphas)
        for alpha, (coef,) in zip(alphas, path, strict=True):
            assert_kkt(coef, X, y, alpha, l1_ratio, *columns, 1e-8)


@each_solver
def test_bounds_and_factors_are_in_the_callers_units(solver):
    """In such units the loss rescales X and y."""
    X, y, s, lower, upper = draw(0, 70, 20)
    right = solved(solver, X, y, per_column(9.0, 1, s, lower, upper)).theta[0, 1:]
    x_unit, y_unit = 2.0 ** np.linspace(-300, 300, 20).round(), 2.0**250
    ratio = y_unit / x_unit
    penalty = per_column(9.0 * y_unit, 1, s * x_unit, lower * ratio, upper * ratio)
    result = solved(solver, X * x_unit, y * y_unit, penalty)
    assert fit_error(result.theta[0, 1:] / ratio, right, X, y) <= accuracy_of(solver, result)


@each_solver
def test_a_constant_column_keeps_to_its_box(solver):
    X, y, s, lower, upper = draw(0, 70, 20)
    X[:, 3], lower[3], upper[3] = 2, 5, 6
    result = solved(solver, X, y, per_column(0.0, 0, s, lower, upper))
    intercept, coef = result.theta[0, 0], result.theta[0, 1:]
    assert coef[3] == 5
    assert_kkt(coef, X, y, 0, 0, s, lower, upper, accuracy_of(solver, result))
    assert_allclose(intercept, (y - X @ coef).mean(), rtol=1e-9)


def test_targets_in_different_units_cannot_share_bounds():
    X, y, *columns = draw(0, 70, 20)
    with pytest.raises(ValueError, match="fit them one at a time"):
        solved(SOLVERS["whole"], X, np.c_[y, y * 2.0**400], per_column(0.0, 0, *columns))
