"""What users pickled with a released version opens whole. The files are never written again."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastgd import DivergenceError, GDRegressor, GDRegressorCV, lstsq, solve

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

i = np.arange(60)
X = pd.DataFrame({"area": 50 + i * 7 % 23, "age": np.sin(i), "rooms": 1.0 + i % 4})
y = X.to_numpy() @ [2, -1, 5] + np.cos(3 * i)
Y, weight = np.c_[y, i % 7], 1.0 + i % 3
MODELS = {
    "fit": lambda: GDRegressor().fit(X, y),
    "ridge": lambda: GDRegressor(alpha=2.0, n_threads=1).fit(X, Y, weight),
    "textbook": lambda: GDRegressor(learning_rate=1e-6, max_iter=5, tol=0, store_path=True).fit(
        X, y
    ),
    "stream": lambda: GDRegressor(alpha=0.5).partial_fit(X[:25], Y[:25], weight[:25]),
}


LEVELS = {
    "city": np.array(["Oslo", "Bern", "Rome"])[i % 7 % 3],
    "shop": i // 6,
    "day": pd.to_datetime(i % 5, unit="D"),
}
TABLE = X.assign(**{name: pd.Categorical(values) for name, values in LEVELS.items()})
TARGET = y + i % 7 % 3
MODELS_OF_TABLES = {
    "categories": lambda: GDRegressor(handle_unknown="ignore").fit(TABLE, TARGET, weight),
    "lasso": lambda: GDRegressor(alpha=5.0, l1_ratio=0.8, standardize=True, positive=True).fit(
        TABLE, TARGET
    ),
    "search": lambda: GDRegressorCV(alphas=[0.1, 1, 10], l1_ratio=0.5, cv=3).fit(TABLE, TARGET),
    "levels_stream": lambda: GDRegressor(alpha=0.5).partial_fit(TABLE[:25], TARGET[:25]),
}


def load(version):
    return pickle.loads(Path(__file__).with_name(f"pickled_format_{version}.pkl").read_bytes())


@pytest.fixture(params=[1, 2])
def version(request):
    """Format 1 is that of version 0.1. Format 2, of version 0.2, holds the same and more."""
    return request.param


@pytest.fixture
def stored(version):
    return load(version)


def test_everything_prints(stored):
    assert all(repr(value) for value in stored.values())
    assert "area" in stored["summary"]._repr_html_()


@pytest.mark.parametrize("name", MODELS)
def test_fitted_estimators(stored, version, name):
    new = MODELS[name]()
    assert_allclose(stored[name].predict(X), new.predict(X), 1e-10)
    assert stored[name].solver_ == (None if version == 1 else new.solver_)
    assert clone(stored[name]).get_params() == new.get_params()


def test_unfitted_estimator(stored):
    assert not hasattr(stored["unfitted"], "solver_")
    assert_allclose(stored["unfitted"].fit(X, y).coef_, solve(X, y, alpha=3.0).coef, 1e-10)


def test_stream_goes_on(stored):
    resumed = stored["stream"].partial_fit(X[25:], Y[25:], weight[25:])
    assert pickle.loads(pickle.dumps(resumed)).solver_ == "qr"
    assert_allclose(resumed.coef_, GDRegressor(alpha=0.5).fit(X, Y, weight).coef_, 1e-9)


def test_summaries(stored):
    new = MODELS["fit"]().summary(X, y)
    assert_allclose(stored["fit"].summary(X, y).stderr, new.stderr, 1e-9)
    assert_allclose(stored["summary"].conf_int(), new.conf_int(), 1e-9)


def test_solution_path_and_error(stored, version):
    assert_allclose(stored["solution"].coef, solve(X, y).coef, 1e-10)
    assert stored["solution"].solver == (None if version == 1 else "cholesky")
    assert_allclose(stored["textbook"].path_, MODELS["textbook"]().path_, 1e-10)
    with pytest.raises(DivergenceError) as caught:
        solve(X, y, learning_rate=1.0)
    assert_allclose(stored["diverged"].max_learning_rate, caught.value.max_learning_rate, 1e-6)


@pytest.mark.filterwarnings("ignore:the least of the alphas")
@pytest.mark.parametrize("name", MODELS_OF_TABLES)
def test_estimators_with_categories(name):
    old, new = load(2)[name], MODELS_OF_TABLES[name]()
    assert_allclose(old.predict(TABLE[:25]), new.predict(TABLE[:25]), 1e-9)
    assert old.coef_names_ == new.coef_names_
    assert clone(old).get_params() == new.get_params()
    if name == "search":
        assert_allclose(old.coef_path_, new.coef_path_, atol=1e-5)


def test_stream_with_categories_goes_on():
    resumed = load(2)["levels_stream"].partial_fit(TABLE[25:], TARGET[25:])
    assert_allclose(resumed.coef_, GDRegressor(alpha=0.5).fit(TABLE, TARGET).coef_, atol=1e-9)


def test_robust_summaries():
    stored, shown = load(2), TABLE.drop(columns="shop")
    clustered = GDRegressor().fit(shown, TARGET).summary(shown, TARGET, groups=TABLE["shop"])
    absorbed = (
        GDRegressor()
        .fit(TABLE, TARGET)
        .summary(TABLE, TARGET, absorb=["shop", "day"], cov_type="HC1")
    )
    for old, new in [(stored["clustered"], clustered), (stored["absorbed"], absorbed)]:
        assert_allclose(old.to_frame(), new.to_frame(), 1e-7)
        assert_allclose(old.covariance, new.covariance, 1e-7, 1e-12)
        assert old.n_singletons == 0
        assert "area" in str(old)
    limits = stored["clustered"].predict_interval(shown)
    assert_allclose(limits, clustered.predict_interval(shown), 1e-8)


def test_results_of_functions():
    stored = load(2)
    assert_allclose(stored["levels_solution"].coef, solve(TABLE, TARGET, alpha=1.0).coef, 1e-9)
    assert_allclose(stored["lstsq"].solution, lstsq(X[["area", "age"]], TARGET).solution, 1e-12)
