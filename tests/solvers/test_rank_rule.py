"""A direction within the rounding of the stored values is left out only if y owes nothing to it."""

import ml_dtypes
import numpy as np
import pytest
from exact import solve_exactly
from helpers import fit_error, lapack_coef, one_hot
from numpy.testing import assert_allclose
from routes import ROUTES, on_route
from scipy import sparse

from fastgd import GDRegressor

N = 3000


@pytest.fixture(params=[*ROUTES, "stream", "sparse", "sparse without a factor"])
def fit(request):
    def by_this_route(X, y, weight=None, **settings):
        model = GDRegressor(**settings)
        if request.param == "stream":
            for rows in np.array_split(np.arange(len(X)), 7):
                model.partial_fit(X[rows], y[rows], None if weight is None else weight[rows])
            return model
        if request.param.startswith("sparse"):
            if X.dtype == np.float16:
                pytest.skip("SciPy has no sparse float16")
            X = sparse.csr_array(X)
        return model.fit(X, y, weight)

    others = {"stream": "small", "sparse": "rough", "sparse without a factor": "no factor"}
    with on_route(others.get(request.param, request.param)):
        yield by_this_route


def cubic_in_the_year(rng, n=N):
    year = rng.uniform(1990, 2020, n)
    t = (year - 2005) / 15
    return np.c_[year, year**2, year**3].astype("f4"), t**3 - 0.6 * t


def start_and_end(rng, n=N):
    start, seconds = 1.7e9 + rng.uniform(0, 3e7, n), rng.uniform(0, 900, n)
    return np.c_[start, start + seconds].astype("f4"), seconds / 60


def half_precision_pressure(rng):
    X = np.c_[rng.normal(1013, 0.9, N), rng.normal(20, 5, N)].astype("f2")
    return X, X.astype(float) @ [2, 0.1]


def one_huge_row(rng):
    X = rng.standard_normal((N, 3)).astype("f4")
    X[0, :2] = 999999999
    return X, X.astype(float) @ [1, -2, 3]


def nanosecond_timestamps(rng):
    start, gap = 17 * 10**17 + rng.integers(0, 10**12, N), rng.integers(100, 1500, N)
    return np.c_[start, start + gap], gap


def one_of_two_rounded_twins(rng):
    celsius = rng.normal(15, 8, N).astype("f4")
    return np.c_[celsius, celsius + np.float32(273.15)], 2.0 * celsius


def total_beside_its_parts(rng, n=N):
    parts = rng.lognormal(3, 1, (n, 2))
    return np.c_[parts, parts.sum(axis=1)].astype("f4"), parts @ [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        cubic_in_the_year,
        start_and_end,
        half_precision_pressure,
        one_huge_row,
        nanosecond_timestamps,
        one_of_two_rounded_twins,
    ],
)
def test_direction_that_y_depends_on_is_kept(rng, fit, make):
    X, y = make(rng)
    model = fit(X, y)
    assert fit_error(model.coef_, lapack_coef(X, y), X, y) < 1e-6
    assert model.summary(X, y).rank == X.shape[1] + 1


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_heavy_row_does_not_flatten_the_rest(rng, fit, fit_intercept):
    X, weight = rng.normal(5, 1, (N, 3)).astype("f4"), np.append(1e18, np.ones(N - 1))
    model = fit(X, X.astype(float) @ [1, -2, 3], weight, fit_intercept=fit_intercept)
    assert_allclose(model.coef_, [1, -2, 3], rtol=1e-6)


def test_total_that_adds_nothing_counts_once(rng, fit):
    X, y = total_beside_its_parts(rng)
    y += rng.standard_normal(N)
    model = fit(X, y)
    assert_allclose(model.coef_, [0, 1, 1], atol=0.01)
    assert model.summary(X, y).rank == 3


def test_bfloat16_has_its_own_rounding(rng):
    parts = rng.uniform(1, 9, (N, 2))
    X = np.c_[parts, parts.sum(axis=1)].astype(ml_dtypes.bfloat16)
    model = GDRegressor().fit(X, parts @ [1, 2] + rng.standard_normal(N))
    assert_allclose(model.coef_, [0, 1, 1], atol=0.02)
    assert_allclose(model.predict(X), model.predict(X.astype(float)), rtol=1e-14)


def test_column_that_varies_only_by_rounding_gets_nothing(rng, fit):
    x = rng.random(N)
    assert fit(np.c_[x, (x + 0.3) - x], x + rng.standard_normal(N)).coef_[1] == 0


def test_each_direction_is_judged_apart(rng, fit):
    (total, linear), (powers, cubic) = total_beside_its_parts(rng), cubic_in_the_year(rng)
    X, y = np.c_[total, powers], linear + cubic + 0.01 * rng.standard_normal(N)
    model = fit(X, y)
    assert_allclose(model.coef_[:3], [0, 1, 1], atol=0.01)
    assert_allclose(model.coef_[3:], lapack_coef(X[:, 1:], y)[2:], rtol=1e-3)


def test_one_target_is_enough_to_keep_a_direction(rng, fit):
    X, y = start_and_end(rng)
    model = fit(X, np.c_[1e9 * rng.standard_normal(N), 1e-9 * y])
    assert_allclose(model.coef_[1], 1e-9 * lapack_coef(X, y), rtol=1e-6)


def test_with_no_rows_to_spare_nothing_is_put_down_to_chance(rng, fit):
    X, y = (1e4 + 1e-3 * rng.standard_normal((20, 60))).astype("f4"), rng.standard_normal(20)
    assert_allclose(fit(X, y).predict(X), y, atol=1e-5)


@pytest.mark.parametrize(("statistic", "rank"), [(35, 3), (38, 4)])
def test_threshold_is_what_chance_could_do(rng, statistic, rank):
    """For one direction that is 1 + 2√14 + 28 = 36.5 times σ²."""
    X, _ = total_beside_its_parts(rng)
    *_, direction, noise = np.linalg.qr(np.c_[np.ones(N), X, rng.standard_normal(N)])[0].T
    y = np.sqrt(statistic) * direction + np.sqrt(N - 4) * noise
    assert GDRegressor().fit(X, y).summary(X, y).rank == rank


def test_penalty_has_one_optimum_whatever_the_dtype(rng, fit):
    X, y = total_beside_its_parts(rng)
    y += rng.standard_normal(N)
    right = solve_exactly(X, y, l2=1e-4)["coef"]
    assert fit_error(fit(X, y, alpha=1e-4).coef_, right, X, y) < 1e-6


@pytest.mark.parametrize("effect", [0, 1])
def test_one_float32_chunk_does_not_spoil_the_stream(rng, effect):
    year = rng.uniform(1990, 2020, N)
    X = np.c_[year, year**2, year**3]
    y = effect * ((year - 2005) / 15) ** 3 + 0.1 * rng.standard_normal(N)
    X[:5] = X[:5].astype("f4")
    stream = GDRegressor().partial_fit(X[:5].astype("f4"), y[:5]).partial_fit(X[5:], y[5:])
    assert fit_error(stream.coef_, lapack_coef(X, y), X, y) < 1e-7


def test_one_hot_design_on_which_gesdd_can_fail():
    i, j = np.divmod(np.arange(11 * 152), 152)
    X, y = np.hstack([np.eye(11)[i], np.eye(152)[j]]), i + j / 10
    X = np.hstack([X, X[:, :76]])
    assert_allclose(GDRegressor().partial_fit(X, y).predict(X), y, atol=1e-9)


class TestBesideTooManyLevelsForAFactor:
    n, n_levels = 120_000, 21_000

    def fit(self, rng, columns, y, **settings):
        """The columns' coefficients, and a design with the levels' means taken out."""
        dummies = one_hot(rng, self.n, [self.n_levels])
        y = y + dummies @ rng.standard_normal(self.n_levels)
        X = sparse.hstack([columns, dummies], "csr").astype(columns.dtype)
        both, counts = np.c_[columns, y], np.maximum(dummies.sum(axis=0), 1)
        within = both - dummies @ (dummies.T @ both / counts[:, None])
        coef = GDRegressor(**settings).fit(X, y).coef_
        return coef[: columns.shape[1]], within[:, :-1], within[:, -1]

    @pytest.mark.parametrize(
        "make", [cubic_in_the_year, pytest.param(start_and_end, marks=pytest.mark.long)]
    )
    def test_real_direction_is_kept(self, rng, make):
        coef, X, y = self.fit(rng, *make(rng, self.n))
        assert_allclose(coef, lapack_coef(X, y), rtol=1e-6)

    def test_total_counts_once(self, rng):
        X, y = total_beside_its_parts(rng, self.n)
        assert_allclose(self.fit(rng, X, y + rng.standard_normal(self.n))[0], [0, 1, 1], atol=0.01)

    def test_fee_in_whole_numbers_is_kept(self, rng):
        price, fee = np.round(rng.lognormal(11.3, 1, self.n)), rng.random(self.n) < 0.01
        X, y = np.c_[price, price + fee].astype("f4"), fee + 0.01 * rng.standard_normal(self.n)
        coef, X, y = self.fit(rng, X, y)
        assert_allclose(coef, lapack_coef(X, y), rtol=1e-6)

    @pytest.mark.parametrize(
        ("dtype", "alpha"),
        [
            ("f4", 0),
            ("f8", 1e-9),
            *(
                pytest.param(*case, marks=pytest.mark.long)
                for case in [("f4", 1e-9), ("f4", 1), ("f8", 0), ("f8", 1)]
            ),
        ],
    )
    def test_proportional_columns_share_in_proportion(self, rng, alpha, dtype):
        price = rng.integers(1000, 400_000, self.n)
        coef, *_ = self.fit(rng, np.c_[price, 12 * price].astype(dtype), price / 1e5, alpha=alpha)
        assert_allclose(coef[1], 12 * coef[0], rtol=1e-9)
