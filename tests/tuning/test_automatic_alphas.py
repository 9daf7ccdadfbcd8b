"""No alpha beneath the automatic ones has a held-out error that is more than 1% lower."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, TimeSeriesSplit

from fastgd import GDRegressorCV

pytestmark = pytest.mark.filterwarnings("error")


def dollars(rng):
    X = rng.normal(size=(500, 3))
    return X, 2e5 * (X @ [1, 0.5, 0.2] + 0.5 * rng.normal(size=500))


def common_factor(rng):
    n, d = rng.choice([(500, 10), (60, 150)])
    X = 10 ** rng.uniform(1, 3) * rng.standard_normal((n, 1)) + rng.standard_normal((n, d))
    return X, X[:, 0] + 2 * (X[:, 1] - X[:, 2]) + rng.standard_normal(n)


def income_beside_markers(rng):
    markers, income = rng.binomial(2, rng.uniform(0.05, 0.5, 200), (100, 200)), rng.normal(size=100)
    y = markers[:, :5].sum(axis=1) + 0.4 * income + rng.standard_normal(100)
    return np.c_[5e4 + 1e4 * income, markers], y


def noise_in_large_units(rng):
    """The error rises as the noise enters, and only later falls."""
    X = rng.standard_normal((120, int(rng.choice([30, 60, 300]))))
    y = X[:, 0] + X[:, 1] + 0.5 * rng.standard_normal(120)
    return X * np.append([1, 10 ** -rng.uniform(0.5, 4)], np.ones(X.shape[1] - 2)), y


def any_units(rng):
    n, d = (int(10 ** rng.uniform(*ends)) for ends in ((1.4, 2.4), (0.5, 2.3)))
    X = rng.standard_normal((n, d)) + rng.random() * rng.standard_normal((n, 1))
    y = X[:, :6] @ rng.standard_normal(min(d, 6)) + 10 ** rng.uniform(-4, 0.5) * rng.normal(size=n)
    return X * 10 ** rng.uniform(0, rng.choice([0, 3, 7]), d), y * 10 ** rng.uniform(-4, 6)


def levels_beside_a_timestamp(rng):
    level, day = rng.integers(60, size=400), rng.uniform(0, 365, 400)
    table = pd.DataFrame({"time": 1.7e9 + 86_400 * day, "level": pd.Categorical(level)})
    return table, day / 200 + rng.standard_normal(60)[level] + rng.standard_normal(400)


def words(rng):
    X = sparse.random_array((150, 400), density=0.03, random_state=rng).tocsr()
    return X, X[:, :150] @ rng.standard_normal(150) + 0.1 * rng.standard_normal(150)


DESIGNS = [
    dollars,
    common_factor,
    income_beside_markers,
    noise_in_large_units,
    any_units,
    levels_beside_a_timestamp,
    words,
]
PENALTIES = [
    {"l1_ratio": 1},
    {"l1_ratio": 0.5, "standardize": True},
    {},
    {"l1_ratio": 0.5},
    {"l1_ratio": 1, "standardize": True},
    {"cv": "loo"},
    {"l1_ratio": 1, "positive": True},
]


def gain_beneath(X, y, settings):
    model = GDRegressorCV(**settings).fit(X, y)
    assert len(model.alphas_) == len(model.mse_path_) == len(model.coef_path_) == 100
    assert_allclose(np.diff(np.log(model.alphas_), 2), 0, atol=1e-9)
    with warnings.catch_warnings(action="ignore"):
        beneath = model.alphas_[-1] * np.geomspace(1, 1e-8, 65)
        own = GDRegressorCV(alphas=beneath, **settings).fit(X, y)
    return 1 - own.mse_path_.mean(axis=1).min() / model.mse_path_.mean(axis=1).min()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "seeds",
    [
        range(3),
        pytest.param(range(3, 7), marks=pytest.mark.slow),
        *(pytest.param(range(s, s + 7), marks=pytest.mark.long) for s in range(7, 140, 7)),
    ],
)
def test_no_alpha_beneath_gains_one_percent(design, seeds):
    for seed in seeds:
        X, y = design(np.random.default_rng(seed))
        assert gain_beneath(X, y, PENALTIES[seed % len(PENALTIES)]) < 0.01, seed


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.slow
def test_where_held_out_rows_extrapolate(l1_ratio):
    """Their error rises far above that of no fit at all, before it falls far beneath it."""
    for seed in range(30):
        rng = np.random.default_rng(seed)
        walks = rng.standard_normal((250, 8)).cumsum(axis=0)
        y = walks @ rng.standard_normal(8) + 0.5 * rng.standard_normal(250)
        X, settings = walks * 10.0 ** rng.integers(-3, 7, 8), {"cv": TimeSeriesSplit()}
        assert gain_beneath(X, y, settings | {"l1_ratio": l1_ratio}) < 0.01, seed


@pytest.mark.parametrize("shape", [(60, 5), (40, 100)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_with_no_noise_the_error_falls_to_rounding(rng, shape, l1_ratio):
    X = rng.standard_normal(shape)
    model = GDRegressorCV(l1_ratio=l1_ratio).fit(X, X[:, 0] - X[:, 1])
    assert model.mse_path_.mean(axis=1).min() < 1e-26 or (shape[1] > shape[0] and not l1_ratio)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_however_few_alphas_are_asked_for(rng, count):
    X, y = dollars(rng)
    model = GDRegressorCV(alphas=count, l1_ratio=0.5, standardize=True).fit(X, y)
    assert len(model.alphas_) == count
    assert model.score(X, y) > 0.8


def test_splits_that_are_given_only_once_serve_the_whole_search(rng):
    (X, y), folds = dollars(rng), KFold(4, shuffle=True, random_state=0)
    once, right = (GDRegressorCV(cv=cv, l1_ratio=0.5).fit(X, y) for cv in (folds.split(X), folds))
    assert_array_equal(once.mse_path_, right.mse_path_)
