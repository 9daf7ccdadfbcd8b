"""Columns are matched by name, and rows by position unless their labels say otherwise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import follow, make_data
from numpy.testing import assert_allclose

from fastgd import GDRegressor, loss_gradient, plot, solve

X, Y = make_data(40, 3, k=3)
y = Y[:, 0]
RIGHT = GDRegressor().fit(X, y)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def named(names, values=X):
    return pd.DataFrame(values, columns=names)


def lettered(make, values):
    return make(dict(zip("abc", values.T, strict=True)))


def reordered(table):
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, [0, 2, 1]]
    return table.select(["a", "c", "b"])


TABLES = {
    "text": lambda values: named(list("abc"), values),
    "whole numbers": lambda values: named([1, 7, 30], values),
    "default": lambda values: named(None, values),
    "mixed": lambda values: named(["a", 1, 2.5], values),
    "levels": lambda values: named(pd.MultiIndex.from_product([["a"], [1, 2, 3]]), values),
    "dates": lambda values: named(pd.date_range("2020", periods=3), values),
    "polars": lambda values: lettered(pl.DataFrame, values),
    "Arrow table": lambda values: lettered(pa.table, values),
    "record batch": lambda values: lettered(pa.record_batch, values),
}


@pytest.mark.parametrize("kind", TABLES)
def test_columns_of_x_in_another_order_are_refused(kind):
    table = TABLES[kind](X)
    stored = pickle.dumps(GDRegressor(warm_start=True).partial_fit(table, y))
    assert b"pandas" not in stored
    model, other = pickle.loads(stored), reordered(table)
    for call in (model.fit, model.partial_fit, model.score, model.summary):
        with pytest.raises(ValueError, match="same order"):
            call(other, y)
    for picture in (plot.residuals, plot.descent):
        with pytest.raises(ValueError, match="same order"):
            picture(model, other, y)
    with pytest.raises(ValueError, match="same order") as error:
        model.predict(other)
    mended = follow(error, 0, X=other, Timestamp=pd.Timestamp)
    assert_allclose(model.predict(mended), RIGHT.predict(X))
    assert_allclose(model.set_params(warm_start=False).fit(other, y).coef_, RIGHT.coef_[[0, 2, 1]])


@pytest.mark.parametrize("kind", TABLES)
def test_columns_of_y_in_another_order_are_refused(kind):
    table = TABLES[kind](Y)
    model = GDRegressor(warm_start=True).partial_fit(X, table)
    for call in (model.fit, model.partial_fit, model.score):
        with pytest.raises(ValueError, match="Target names must be in the same order"):
            call(X, reordered(table))
    assert_allclose(model.score(X, table), model.score(X, Y))


def test_names_match_across_libraries():
    model = GDRegressor().fit(named([1, 7, 30]), y)
    assert_allclose(model.predict(pl.DataFrame(X, ["1", "7", "30"])), RIGHT.predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(pl.DataFrame(X, ["7", "1", "30"]))


def test_other_whole_number_names_are_refused():
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- 14\n.*missing:\n- 7\n"):
        GDRegressor().fit(named([1, 7, 30]), y).predict(named([1, 14, 30]))


@pytest.mark.parametrize(
    ("first", "second"),
    [(named([1, 2, 3]), named(None)), (named([1, 7, 30]), X), (named(None), X)],
)
def test_default_labels_and_arrays_go_by_position(first, second):
    for fitted, given in ((first, second), (second, first)):
        assert_allclose(GDRegressor().fit(fitted, y).predict(given), RIGHT.predict(X))


@pytest.mark.parametrize("unnamed", [X, named(None)])
def test_names_on_one_side_only_bring_a_warning(unnamed):
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        GDRegressor().fit(named(list("abc")), y).predict(unnamed)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        GDRegressor().fit(unnamed, y).predict(named(list("abc")))


def test_name_of_a_single_target_is_free():
    model = GDRegressor().fit(X, pd.Series(y, name="train"))
    assert_allclose(model.score(X, pd.Series(y, name="test")), RIGHT.score(X, y))


def test_names_of_a_later_chunk_bind_the_next():
    model = GDRegressor().partial_fit(X, Y).partial_fit(named([1, 7, 30]), named(list("abc"), Y))
    for chunk in ((named([7, 1, 30]), Y), (X, named(list("bac"), Y))):
        with pytest.raises(ValueError, match="same order"):
            model.partial_fit(*chunk)


@pytest.mark.parametrize("table", [named(list("aab")), pa.table(list(X.T), list("aab"))])
def test_names_may_repeat(table):
    assert_allclose(GDRegressor().fit(table, y).predict(table), RIGHT.predict(X))


@pytest.mark.parametrize(
    ("names", "shown"), [([1, 7, 30], ["1", "7", "30"]), (None, ["x0", "x1", "x2"])]
)
def test_summary_shows_whole_number_names(names, shown):
    model = GDRegressor().fit(named(names), y)
    assert model.summary(X, y).names == ["intercept", *shown]
    assert not hasattr(model, "feature_names_in_")


ORDER = np.random.default_rng(0).permutation(40)
UNIQUE = [
    pd.RangeIndex(40),
    pd.Index([f"row {i}" for i in range(40)]),
    pd.Index([np.nan, *range(39)]),
    pd.Index([*range(20), *"abcdefghijklmnopqrst"]),
    pd.date_range("2020", periods=40, tz="UTC"),
    pd.MultiIndex.from_product([list("abcd"), range(10)]),
    pd.MultiIndex.from_product([list("abcd"), range(10)]).to_flat_index(),
    pd.CategoricalIndex(range(40)),
]


@pytest.mark.parametrize("labels", UNIQUE)
def test_same_row_labels_in_another_order_are_refused(labels):
    frame, series = pd.DataFrame(X, labels), pd.Series(y, labels).iloc[ORDER]
    for call in (GDRegressor().fit, GDRegressor().partial_fit, RIGHT.score, RIGHT.summary):
        with pytest.raises(ValueError, match="X and y have the same row labels") as error:
            call(frame, series)
    by_label, by_position = (follow(error, step, X=frame, y=series) for step in (0, 1))
    assert_allclose(solve(frame, by_label).coef, RIGHT.coef_)
    assert_allclose(solve(frame, by_position).coef, solve(X, y[ORDER]).coef)
    with pytest.raises(ValueError, match="X and y have the same row labels"):
        loss_gradient(np.ones(3), frame, series)


def test_weights_are_compared_with_x_and_with_y():
    weight = pd.Series(np.arange(40.0)).iloc[ORDER]
    for X_, y_, first in ((named(None), y, "X"), (X, pd.Series(y), "y")):
        with pytest.raises(ValueError, match=f"{first} and sample_weight have the same") as error:
            solve(X_, y_, sample_weight=weight)
        mended = follow(error, 0, X=X_, y=y_, sample_weight=weight)
        right = solve(X, y, sample_weight=np.arange(40))
        assert_allclose(solve(X_, y_, sample_weight=mended).coef, right.coef)


def test_repeated_row_labels():
    labels = np.arange(40) // 4
    frame, series = pd.DataFrame(X, labels), pd.Series(y, labels[ORDER])
    assert_allclose(solve(frame, pd.Series(y, labels.copy())).coef, RIGHT.coef_)
    with pytest.raises(ValueError, match="Labels repeat") as error:
        solve(frame, series)
    assert_allclose(solve(frame, follow(error, 0, y=series)).coef, RIGHT.coef_)


@pytest.mark.parametrize("dtype", [float, np.int8, object, "Int64", "category"])
def test_row_labels_are_compared_by_value(dtype):
    assert_allclose(solve(named(None), pd.Series(y, UNIQUE[0].astype(dtype))).coef, RIGHT.coef_)
    with pytest.raises(ValueError, match="same row labels"):
        solve(named(None), pd.Series(y, pd.Index(ORDER).astype(dtype)))


@pytest.mark.parametrize("labels", [pd.RangeIndex(1, 41), ORDER * 2, *UNIQUE[1:-1]])
def test_unrelated_row_labels_go_by_position(labels):
    assert_allclose(solve(named(None), pd.Series(y, labels)).coef, RIGHT.coef_)


def test_same_instants_in_another_time_zone_are_the_same_labels():
    times = pd.date_range("2020", periods=40, tz="UTC")
    fit = solve(pd.DataFrame(X, times), pd.Series(y, times.tz_convert("Asia/Tokyo")))
    assert_allclose(fit.coef, RIGHT.coef_)
