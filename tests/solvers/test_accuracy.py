"""The default solver is right on hard data, whichever route it takes."""

import numpy as np
import pytest
from exact import solve_exactly
from hard_cases import CASES, assert_right, dense, settings_of
from helpers import correlate, fit_error, lapack_coef, make_data, one_hot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastgd import GDRegressor, solve


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("form", ["as given", "sparse"])
def test_hard_case(name, form, route):
    case = CASES[name]()
    X = sparse.csr_array(case["X"]) if form == "sparse" else case["X"]
    model = GDRegressor(**settings_of(case)).fit(X, case["y"], case.get("sample_weight"))
    assert model.converged_
    assert_right(case, model.predict(X), model.coef_)


@pytest.mark.parametrize("name", CASES)
def test_hard_case_sorted_and_repeated_to_a_million_rows(name):
    case = CASES[name]()
    y = case["y"].ravel()
    copies = 10**6 // len(y) // (4 if name == "wide_min_norm" else 1)
    rows = np.repeat(np.argsort(y), copies)
    X = case["X"].toarray() if sparse.issparse(case["X"]) else case["X"]
    weight = case["sample_weight"][rows] if "sample_weight" in case else None
    model = GDRegressor(alpha=case.get("l2", 0) * copies).fit(X[rows], y[rows], weight)
    assert_right(case, model.predict(X), model.coef_)


def whole_numbers_with_known_optimum(rng, n, d, nearly_equal=0.0):
    """Every row comes twice with opposite residuals, so `coef` is the optimum exactly."""
    X = rng.integers(-50, 51, (n // 2, d)).astype(float)
    if nearly_equal:
        X[:, 1] = X[:, 0] + nearly_equal * X[:, 1]
    coef, noise = rng.integers(-9, 10, d).astype(float), rng.integers(-300, 300, n // 2)
    return np.vstack([X, X]), np.concatenate([X @ coef + noise, X @ coef - noise]) + 7, coef


@pytest.mark.parametrize(
    "gap",
    [2.0**-16, *(pytest.param(gap, marks=pytest.mark.long) for gap in (0, 2.0**-8, 2.0**-28))],
)
def test_nearly_equal_columns_among_hundreds_are_noticed(rng, gap):
    X, y, right = whole_numbers_with_known_optimum(rng, 40_000, 700, gap)
    assert fit_error(solve(X, y).coef, right, X, y) <= 1e-12


def test_repeated_column_and_lone_level_among_hundreds(rng):
    X, y, right = whole_numbers_with_known_optimum(rng, 40_000, 700)
    lone = np.zeros(len(y))
    lone[12_345] = 1
    y[[12_345, 32_345]] = y[[12_345, 32_345]].mean() + np.array([5, 0])
    X = np.column_stack([X, 2 * X[:, 0], lone])
    right = np.concatenate([[right[0] / 5], right[1:], [2 * right[0] / 5, 5]])
    assert fit_error(solve(X, y).coef, right, X, y) <= 1e-12


@pytest.mark.parametrize(
    ("condition", "order"),
    [
        (1, "F"),
        (1e3, "C"),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [(1, "C"), (30, "C"), (30, "F"), (1e3, "F")]
        ),
    ],
)
@pytest.mark.slow
def test_correlated_columns_match_lapack_and_repeat_bit_for_bit(condition, order):
    X, y = make_data(12_000, 600)
    X = np.asarray(correlate(X, condition), order=order)
    solution = solve(X, y)
    assert fit_error(solution.coef, lapack_coef(X, y), X, y) <= 1e-12
    assert_allclose(
        solution.loss, ((X @ solution.coef + solution.intercept - y) ** 2).sum() / 2, 1e-9
    )
    assert_array_equal(solve(X, y).loss_curve, solution.loss_curve)
    assert_array_equal(solve(X, y).coef, solution.coef)


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_too_many_levels_for_any_factor(rng, alpha):
    X, y = one_hot(rng, 150_000, [21_000, 50, 7]), rng.standard_normal(150_000)
    solution = solve(X, y, alpha=alpha)
    residual = X @ solution.coef + solution.intercept - y
    assert abs(X.T @ residual + alpha * solution.coef).max() < 1e-8
    assert abs(solution.coef).max() < 10


@pytest.mark.parametrize("alpha", [0, 1.0])
def test_thousands_of_nested_levels(rng, alpha):
    group, n = rng.integers(0, 40, 60_000), 60_000
    codes = [
        group,
        50 * group + rng.integers(0, 50, n),
        (25 * group + rng.integers(0, 27, n)) % 1000,
    ]
    levels = [sparse.eye_array(code.max() + 1, format="csr")[code] for code in codes]
    X = sparse.hstack([*levels, 1e6 + rng.standard_normal((n, 1))], "csr")
    y = rng.standard_normal(n) + np.sin(group)
    coef = solve(X, y, alpha=alpha).coef
    X.data[X.data > 1] -= 1e6  # exactly, so that the check itself loses no digits
    residual = X @ coef - y
    assert abs(X.T @ (residual - residual.mean()) + alpha * coef).max() < 1e-8
    assert abs(coef).max() < 10


def test_wide_sparse_matrix_has_least_norm(rng):
    X = sparse.random_array((300, 40_000), density=0.01, format="csr", random_state=rng)
    y = rng.standard_normal(300)
    centred = dense(X) - dense(X).mean(axis=0)
    right = centred.T @ np.linalg.pinv(centred @ centred.T, rcond=1e-10) @ (y - y.mean())
    assert fit_error(solve(X, y).coef, right, X, y) < 1e-12


@pytest.mark.parametrize("alpha", [0, 1.0])
@pytest.mark.slow
def test_wide_sparse_matrix_with_columns_in_raw_units(rng, alpha):
    words = sparse.random_array((400, 12_000), density=0.003, format="csr", random_state=rng)
    raw, y = rng.standard_normal((400, 2)) * [1e7, 1e4] + [1.7e9, 0], rng.standard_normal(400)
    # The raw columns are too large to feel the penalty, or the norm: project them out.
    free = np.linalg.qr(np.column_stack([np.ones(400), raw - raw.mean(axis=0)]), "complete")[0][
        :, 3:
    ]
    rest = free.T @ words
    right = rest.T @ np.linalg.solve(rest @ rest.T + alpha * np.eye(397), free.T @ y)
    coef = solve(sparse.hstack([words, raw]), y, alpha=alpha).coef
    assert_allclose(coef[:-2], right, atol=1e-9)


def test_few_dependent_columns_among_a_million_empty_ones():
    X, y = make_data(500, 3)
    filled = sparse.csr_array(np.column_stack([X, 2 * X[:, 0]]))
    hashed = sparse.hstack([filled, sparse.csr_array((500, 10**6))], "csr")
    assert_allclose(solve(hashed, y).coef[:4], solve(filled, y).coef, rtol=1e-11)


def test_wide_ridge_on_more_columns_than_a_square_factor_allows(rng):
    X, y = make_data(40, 25_000)
    X *= np.geomspace(1e-3, 1e3, 25_000)
    centred = X - X.mean(axis=0)
    left, singular, right_vectors = np.linalg.svd(centred, full_matrices=False)
    right = (singular / (singular**2 + 5) * (left.T @ (y - y.mean())))[:-1] @ right_vectors[:-1]
    assert fit_error(solve(X, y, alpha=5.0).coef, right, X, y) < 1e-12


@pytest.mark.parametrize("spacing", [2**10, 2**16, 2**24])
def test_column_that_barely_varies_beyond_its_rounding(spacing, route):
    steps = np.arange(50)
    solution = solve((2**60 + spacing * steps)[:, None], 3.0 * steps)
    assert solution.n_iter < 10
    assert_allclose(solution.coef, 3 / spacing, rtol=1e-12)


def test_one_step_that_is_within_tol_has_converged():
    assert solve(*make_data(50, 3), max_iter=1).converged


def test_stopping_short_is_never_silent():
    X, y = make_data(6000, 900)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = GDRegressor(max_iter=1).fit(correlate(X, 1e5), y)
    assert (model.converged_, model.n_iter_) == (False, 1)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(30, 90), rng.integers(2, 8)
    X, y = make_data(n, d, seed)
    X = correlate(X, 10 ** rng.uniform(0, 7)) * 10 ** rng.uniform(-8, 8, d)
    weight = 10 ** rng.uniform(-3, 3, n) * (rng.random(n) < 0.9) if seed % 2 else np.ones(n)
    return X, y, weight, seed % 3 > 0, 10 ** rng.uniform(-9, 3) * (seed % 5 < 2)


@pytest.mark.parametrize("seed", range(20))
def test_random_problems_match_exact_arithmetic(seed, route):
    X, y, weight, fit_intercept, alpha = random_problem(seed)
    right = solve_exactly(X, y, weight, fit_intercept, alpha)["coef"]
    solution = solve(X, y, sample_weight=weight, fit_intercept=fit_intercept, alpha=alpha)
    assert fit_error(solution.coef, right, X, y) <= 1e-12


@pytest.mark.parametrize("seed", range(5))
class TestAlgebra:
    @pytest.fixture
    def data(self, seed):
        X, y = make_data(80, 5, seed)
        return np.random.default_rng(seed), np.round(X * 1024) / 1024, y

    def test_rescaling_a_column_or_y_rescales_the_coefficients(self, data, route):
        rng, X, y = data
        units, y_unit = 10 ** rng.uniform(-150, 150, 5), 10 ** rng.uniform(-150, 150)
        solution = solve(X * units, y * y_unit)
        assert_allclose(solution.coef * units / y_unit, solve(X, y).coef, 1e-10)
        assert solution.solver == ("cg" if route in ("diagonal", "rough") else "cholesky")

    def test_shifting_a_column_moves_only_the_intercept(self, data, route):
        rng, X, y = data
        shift = np.round(10 ** rng.uniform(0, 12, 5))
        plain, shifted = solve(X, y), solve(X + shift, y)
        assert fit_error(shifted.coef, plain.coef, X, y) <= 2e-12
        assert_allclose(shifted.intercept, plain.intercept - shift @ plain.coef, rtol=1e-10)

    def test_row_order_is_irrelevant(self, data, route):
        rng, X, y = data
        order = rng.permutation(len(y))
        assert fit_error(solve(X[order], y[order]).coef, solve(X, y).coef, X, y) <= 2e-12

    def test_weights_equal_repeated_rows(self, data, route):
        rng, X, y = data
        counts = rng.integers(0, 4, len(y))
        weighted = solve(X, y, sample_weight=counts, alpha=2.0)
        repeated = solve(X.repeat(counts, axis=0), y.repeat(counts), alpha=2.0)
        assert fit_error(weighted.coef, repeated.coef, X, y) <= 2e-12
        assert_allclose(weighted.loss, repeated.loss, rtol=1e-10)

    def test_targets_are_independent(self, data, route):
        _, X, y = data
        together = solve(X, np.column_stack([y, np.full(80, 0.1), 1e-90 * y]))
        alone = solve(X, y).coef
        assert_allclose(together.coef, [alone, 0 * alone, 1e-90 * alone], rtol=1e-10)
        assert together.intercept[1] == 0.1
