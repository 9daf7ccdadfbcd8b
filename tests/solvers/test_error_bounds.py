"""The error bound of a direct solver's result holds against exact arithmetic, and is not idle."""

from typing import NamedTuple

import numpy as np
import pytest
from exact import solve_exactly
from scipy import sparse
from tasks import task_for, trace_for

from fastgd._data import Factored, wrap
from fastgd._limits import LAST_DIGIT
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.standardised import Standardised
from fastgd._solvers.direct.dual import DualCholesky
from fastgd._solvers.direct.inverse import Substitution
from fastgd._solvers.direct.refinement import QR, Cholesky, solve_from_r_factor
from fastgd._solvers.planning.factors import r_factor_of
from fastgd._solvers.result import Status

SHAPES = {
    "tall": (60, 6),
    "dependent columns": (60, 5),
    "wide": (6, 11),
    "repeated rows": (6, 11),
}
TALL_SOLVERS = [Cholesky(), Cholesky(LAST_DIGIT), QR(), QR(LAST_DIGIT)]
WIDE_SOLVERS = [DualCholesky(), DualCholesky(LAST_DIGIT), DualCholesky(single=True), QR()]


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    fit_intercept: bool = True
    alpha: float = 0.0

    def data(self, rows=slice(None), form=np.asarray):
        weight = None if self.weight is None else self.weight[rows]
        return wrap(form(self.X[rows]), self.y[rows], weight, None)

    @np.errstate(all="ignore")
    def solve(self, solver, tol=1e-12, form=np.asarray):
        return solver.solve(task_for(self.data(form=form), self.alpha, self.fit_intercept, tol))

    @np.errstate(all="ignore")
    def solve_as_stream(self):
        """Merge the R factors of two halves of the rows, and solve from that alone."""
        first, second = self.data(slice(0, None, 2)), self.data(slice(1, None, 2))
        merged = r_factor_of(first).merge(r_factor_of(second))
        data = Factored(merged, first.rounding, first.target_shape, None)
        loss = DataLoss(data, self.fit_intercept, gram=False)
        return solve_from_r_factor(Standardised(loss, Penalty(self.alpha)), trace_for(data))

    def errors(self, results):
        """Return each result's error, relative as `tol` is, in its worst target."""
        settings = (self.weight, self.fit_intercept, self.alpha, not self.alpha)
        right = np.array([solve_exactly(self.X, y, *settings)["coef"] for y in self.y.T])
        loss = DataLoss(self.data(), self.fit_intercept, gram=False)
        size = np.maximum(abs(right * loss.x_std).max(axis=1), loss.y_std)[:, None]
        return [(abs(result.theta[:, 1:] - right) * loss.x_std / size).max() for result in results]

    def assert_bounded(self, results):
        converged = [result for result in results if result.status is Status.CONVERGED]
        assert converged
        for result, error in zip(converged, self.errors(converged), strict=True):
            assert error <= result.error_bound


def design(rng, shape, condition, offset=0.0):
    """Return an X of this shape, whose independent part has this condition number."""
    n, d = SHAPES[shape]
    rank = min(n, d)
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (n, d))
    X = left * np.geomspace(1, 1 / condition, rank) @ right.T * np.sqrt(n)
    X += offset * rng.standard_normal(d)
    if shape == "dependent columns":
        X = np.round(X * 2**36) / 2**36  # so that the sums are exact
        return np.c_[X, X[:, 0] + X[:, 1], 2 * X[:, 2] - X[:, 3]]
    return np.r_[X, X[:2]] if shape == "repeated rows" else X


def random_case(rng, shape, condition):
    """Draw the means, units, noise, weights, targets and ridge."""
    X = design(rng, shape, condition, offset=rng.choice([0, 3, 1e3]))
    n, d = X.shape
    k = rng.choice([1, 3])  # With three targets, refinement tries plain passes first.
    y = X @ rng.standard_normal((d, k)) + rng.choice([0, 1e-6, 1]) * rng.standard_normal((n, k))
    X *= 2.0 ** (rng.choice([0, 1, 3]) * rng.integers(-3, 4, d))
    weight = rng.uniform(0.1, 2, n) if rng.random() < 0.5 else None
    return Case(X, y, weight, bool(rng.random() < 0.7), rng.choice([0, 0, 1e-8, 1]))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 30))]
)
@pytest.mark.parametrize("digits", [0, 2, 4, 6, 9])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_error_is_within_the_bound(shape, digits, seed):
    rng = np.random.default_rng([seed, digits])
    case = random_case(rng, shape, 10.0**digits)
    solvers = TALL_SOLVERS if len(case.X) > case.X.shape[1] else WIDE_SOLVERS
    results = [case.solve(solver, tol) for solver in solvers for tol in (1e-6, 1e-12)]
    case.assert_bounded([*results, case.solve_as_stream()])


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bound_is_small_if_x_is_well_conditioned(rng, shape):
    X = design(rng, shape, 3)
    case = Case(X, rng.standard_normal((len(X), 1)))
    solver = Cholesky() if len(X) > X.shape[1] else DualCholesky()
    for result in (case.solve(solver), case.solve(QR()), case.solve_as_stream()):
        assert 0 < result.error_bound <= 1e-12


def test_the_bound_of_a_stream_squares_the_condition_number_only_with_residuals(rng):
    X = design(rng, "tall", 1e6)
    fitted = X @ rng.standard_normal((X.shape[1], 1))
    exact = Case(X, fitted)
    # Residuals that are orthogonal to X leave the optimum as it is, but make it more sensitive.
    noise = np.linalg.qr(np.c_[np.ones(len(X)), X, rng.standard_normal(len(X))])[0][:, -1:]
    noisy = Case(X, fitted + noise)
    for case in (exact, noisy):
        case.assert_bounded([case.solve_as_stream()])
    assert exact.solve_as_stream().error_bound < 1e-5 < noisy.solve_as_stream().error_bound


def test_a_float32_factor_of_float64_sums_has_the_error_of_float32(rng):
    """A sparse X sums X·Xᵀ in float64, even when float32 is asked for."""
    for condition in (10, 1e3, 1e4):
        case = Case(design(rng, "wide", condition), rng.standard_normal((6, 1)))
        solvers = (DualCholesky(single=True), DualCholesky())
        case.assert_bounded([case.solve(solver, 1e-6, sparse.csr_array) for solver in solvers])


@np.errstate(all="ignore")
def test_an_inverse_whose_norm_overflows_is_not_taken_to_be_small():
    lower = np.asfortranarray(np.diag(np.append(np.ones(99), 1e-200)))
    inverse = Substitution(lower, 1)
    assert inverse.norm >= 1e200
    assert not inverse.sensitivity(np.full(100, 1e-13)) < 1
