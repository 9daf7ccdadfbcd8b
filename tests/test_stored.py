"""What users pickled with version 0.1 opens whole. The file is never written again."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastgd import DivergenceError, GDRegressor, solve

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


@pytest.fixture
def stored():
    return pickle.loads(Path(__file__).with_name("pickled_format_1.pkl").read_bytes())


def test_everything_prints(stored):
    assert all(repr(value) for value in stored.values())
    assert "area" in stored["summary"]._repr_html_()


@pytest.mark.parametrize("name", MODELS)
def test_fitted_estimators(stored, name):
    new = MODELS[name]()
    assert_allclose(stored[name].predict(X), new.predict(X), 1e-10)
    assert stored[name].solver_ is None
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


def test_solution_path_and_error(stored):
    assert_allclose(stored["solution"].coef, solve(X, y).coef, 1e-10)
    assert stored["solution"].solver is None
    assert_allclose(stored["textbook"].path_, MODELS["textbook"]().path_, 1e-10)
    with pytest.raises(DivergenceError) as caught:
        solve(X, y, learning_rate=1.0)
    assert_allclose(stored["diverged"].max_learning_rate, caught.value.max_learning_rate, 1e-6)
