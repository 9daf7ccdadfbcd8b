"""`partial_fit`: any chunks give the answer of `fit`, and a refused chunk changes nothing."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hard_cases import CASES, assert_right, settings_of
from helpers import correlate, fit_error, make_data
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fastgd import GDRegressor

X, y = make_data(90, 4, k=2)


@pytest.mark.parametrize("seed", range(8))
def test_any_chunks_equal_fit_after_every_one(seed):
    rng = np.random.default_rng(seed)
    weight = rng.random(90) * (rng.random(90) < 0.8)
    settings = {"alpha": 2.0 * (seed % 2), "fit_intercept": seed % 4 < 2}
    order = np.append(weight.argmax(), rng.permutation(np.delete(np.arange(90), weight.argmax())))
    model, seen = GDRegressor(**settings), []
    for i, rows in enumerate(np.split(order, [1, 2, 3, 5, 6, 40])):
        form = sparse.csr_array if i % 2 else np.asarray
        model = pickle.loads(pickle.dumps(model.partial_fit(form(X[rows]), y[rows], weight[rows])))
        seen += list(rows)
        right = GDRegressor(**settings).fit(X[seen], y[seen], weight[seen])
        assert_allclose(model.coef_, right.coef_, atol=1e-11)
        assert_allclose(model.intercept_, right.intercept_, atol=1e-11)
        assert_allclose(model.loss_curve_, right.loss_curve_[[0, -1]], atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name):
    case = CASES[name]()
    model, weight = GDRegressor(**settings_of(case)), case.get("sample_weight")
    for rows in np.array_split(np.arange(len(case["y"])), 7):
        model.partial_fit(
            case["X"][rows], case["y"][rows], None if weight is None else weight[rows]
        )
    assert_right(case, model.predict(case["X"]), model.coef_)


def test_tiny_penalty_splits_repeated_columns_evenly():
    twins = 1e6 * X[:, [0, 0, 1]]
    first, second, _ = GDRegressor(alpha=1e-3).partial_fit(twins, y[:, 0]).coef_
    assert_allclose(first, second, rtol=1e-12)


def test_state_does_not_grow():
    model = GDRegressor().partial_fit(X[:5], y[:5])
    size = len(pickle.dumps(model))
    for _ in range(50):
        model.partial_fit(X, y)
    assert len(pickle.dumps(model)) <= size + 16  # The counts take a few more bytes.


def test_settings_may_change_between_chunks():
    model = GDRegressor().partial_fit(X[:50], y[:50])
    model.set_params(alpha=3.0, fit_intercept=False).partial_fit(X[50:], y[50:])
    assert_allclose(model.coef_, GDRegressor(alpha=3.0, fit_intercept=False).fit(X, y).coef_, 1e-12)


def test_chunks_of_weight_zero_are_no_rows():
    model = GDRegressor().partial_fit(X[:3], y[:3], np.zeros(3))
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert_allclose(model.partial_fit(X, y).coef_, GDRegressor().fit(X, y).coef_, rtol=1e-12)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ((X * np.nan, y), "X contains NaN"),
        ((X[:, :3], y), "3 features"),
        ((X, y[:, 0]), "earlier chunks"),
        ((X, y, -np.ones(90)), "negative"),
        ((X * 1e300, y, np.full(90, 1e300)), "overflow"),
    ],
)
def test_refused_chunk_changes_nothing(chunk, message):
    model = GDRegressor().partial_fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*chunk)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (GDRegressor().fit(X, y), "after fit"),
        (GDRegressor().partial_fit(X, y).fit(X, y), "after fit"),
        (GDRegressor(solver="gd"), "textbook solver"),
        (GDRegressor(learning_rate=0.1), "textbook solver"),
    ],
)
def test_absent_where_rows_would_be_forgotten(model, reason):
    assert not hasattr(model, "partial_fit")
    with pytest.raises(AttributeError, match=reason):
        model.partial_fit(X, y)


def test_too_many_columns_are_refused_before_allocating():
    wide = sparse.eye_array(3, 20_001, format="csr")
    with pytest.raises(ValueError, match=r"20,000 columns.*Use fit"):
        GDRegressor().partial_fit(wide, y[:3])
    with pytest.raises(ValueError, match=r"20,000 columns.*fewer columns"):
        GDRegressor().fit(wide, y[:3, 0]).summary(wide, y[:3, 0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_pickled_by_version_0_1_still_work():
    """The file holds a fit on these rows, and a stream of the first 20."""
    stored = pickle.loads(Path(__file__).with_name("pickled_0_1.pkl").read_bytes())
    rows, targets = pd.DataFrame(stored["X"], columns=["a", "b"]), stored["y"]
    right = GDRegressor().fit(rows, targets)
    for model in (stored["fit"], stored["stream"].partial_fit(rows[20:], targets[20:])):
        assert_allclose(model.predict(rows), right.predict(rows), rtol=1e-12)
        assert_allclose(model.summary(rows, targets).stderr, right.summary(rows, targets).stderr)


@pytest.mark.parametrize("condition", [1, 30, 1e7])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_batches_of_chunks_are_as_accurate_as_qr(condition, form):
    """These rows make three full batches, and leave some chunks waiting."""
    rows, targets = make_data(40_000, 20, k=2)
    rows, model = correlate(rows, condition) + 5, GDRegressor()
    for start in range(0, 40_000, 1000):
        model.partial_fit(form(rows[start : start + 1000]), targets[start : start + 1000])
    backlog, _ = model._backlog
    assert 0 < backlog.n_waiting < 10_000
    right = GDRegressor().fit(rows, targets)
    assert fit_error(model.coef_, right.coef_, rows, targets) < 1e-14 * condition
    assert_allclose(model.loss_curve_[-1], right.loss_curve_[-1], rtol=1e-12 * condition)


def test_a_chunk_may_be_overwritten_once_it_is_passed():
    model, rows, targets = GDRegressor(), np.empty((30, 4)), np.empty((30, 2))
    for start in (0, 30, 60):
        rows[:], targets[:] = X[start : start + 30], y[start : start + 30]
        model.partial_fit(rows, targets)
    rows[:] = np.nan
    assert_allclose(model.coef_, GDRegressor().fit(X, y).coef_, rtol=1e-12)


def test_the_model_is_that_of_the_settings_at_the_last_chunk():
    model = GDRegressor(alpha=3.0, store_path=True).partial_fit(X, y)
    model.set_params(alpha=0.0, store_path=False)
    assert {"coef_", "path_", "n_iter_"} <= {*dir(model)}
    assert_allclose(model.coef_, GDRegressor(alpha=3.0).fit(X, y).coef_, rtol=1e-12)
    assert not hasattr(model.partial_fit(X, y), "path_")


def test_a_pickle_holds_no_row():
    assert X[5].tobytes() not in pickle.dumps(GDRegressor().partial_fit(X, y))


def test_coefficients_that_are_assigned_are_used():
    model = GDRegressor().partial_fit(X, y[:, 0])
    model.coef_ = np.zeros(4)
    assert_allclose(model.predict(X), model.intercept_)
