"""Dask frames: partitions that are not as declared, and rows that a shuffle has moved."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import follow, make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold

from fastgd import GDRegressor, GDRegressorCV, solve
from fastgd._data import wrap

FEATURES, COEF = ["a", "b", "c"], [1, 2, 3]
TABLE = pd.DataFrame(make_data(400, 3)[0], columns=FEATURES)
TABLE = TABLE.assign(y=TABLE @ COEF, k=np.random.default_rng(1).integers(0, 20, 400))
LOOKUP = pd.DataFrame({"k": range(20), "z": 1.0})
SHUFFLES = {
    "sort_values": lambda frame: frame.sort_values("k"),
    "set_index": lambda frame: frame.set_index("k"),
    "shuffle": lambda frame: frame.shuffle("k"),
    "new labels": lambda frame: frame.sort_values("k").reset_index(drop=True),
    "merge": lambda frame: frame.merge(dd.from_pandas(LOOKUP, 4), on="k", broadcast=False),
}
REMEDY = "columns of one Dask frame"


# The shuffles that run by default on each scheduler. The rest of the pairs are marked long.
QUICK_SHUFFLES = {"threads": ["sort_values", "set_index", "merge"], "cluster": ["shuffle"]}


def on_each_scheduler(test):
    both = pytest.mark.parametrize("scheduler", ["threads", "cluster"], indirect=True)
    return both(pytest.mark.usefixtures("scheduler")(test))


def for_each_shuffle(test):
    """Run the test with the `name` of each shuffle, on each scheduler."""
    cases = [
        pytest.param(scheduler, name, marks=() if name in quick else pytest.mark.long)
        for scheduler, quick in QUICK_SHUFFLES.items()
        for name in SHUFFLES
    ]
    pairs = pytest.mark.parametrize(
        ("scheduler", "name"), cases, indirect=["scheduler"], scope="module"
    )
    return pairs(pytest.mark.usefixtures("scheduler")(test))


@pytest.fixture(scope="module")
def scheduler(request):
    """Use Dask's threads or a local cluster, which shuffle by different methods."""
    if request.param == "threads":
        yield
    else:
        with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
            yield


def spread(table=TABLE, n_partitions=4):
    return dd.from_pandas(table, npartitions=n_partitions)


def from_partitions(*parts):
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0][:0], verify_meta=False)


def assert_right(X, y, weight=None):
    assert_allclose(solve(X, y, sample_weight=weight).coef, COEF, rtol=1e-10)


def test_partitions_are_read_by_column_name(tmp_path):
    TABLE[:200][list("abcy")].to_csv(tmp_path / "0.csv", index=False)
    TABLE[200:][list("ycba")].to_csv(tmp_path / "1.csv", index=False)
    frame = dd.read_csv(tmp_path / "*.csv")
    X = frame.drop(columns="y")
    model = GDRegressor().fit(X, frame["y"])
    assert_allclose(model.coef_, COEF)
    assert_allclose(model.predict(X).compute(), TABLE["y"])
    for features in (X, da.from_array(TABLE[FEATURES].to_numpy(), 150)):
        assert_allclose(solve(features, X).coef, np.eye(3), atol=1e-12)


def test_partition_without_a_column_is_refused():
    X = from_partitions(TABLE[FEATURES][:200], TABLE[["a", "k", "c"]][200:])
    with pytest.raises(ValueError, match="must have one column 'b'"):
        solve(X, TABLE["y"])


def test_partition_is_checked_as_what_it_is():
    first, second = TABLE[FEATURES][:200], TABLE[FEATURES][200:]
    with pytest.raises(ValueError, match="has text in column 'b'"):
        solve(from_partitions(first, second.astype({"b": str})), TABLE["y"])
    data = wrap(from_partitions(first, second.astype({"b": "f4"})), TABLE["y"], None, None)
    data.moments(gram=False)
    assert_array_equal(data.rounding, [2.0**-52, 2.0**-23, 2.0**-52])


def test_column_that_is_not_finite_is_named():
    frame = spread(TABLE.assign(b=TABLE["b"].mask(TABLE.index == 333)))
    message = "contains NaN or a null in column 'b'"
    with pytest.raises(ValueError, match=f"X {message}"):
        solve(frame[FEATURES], frame["y"])
    with pytest.raises(ValueError, match=f"y {message}"):
        solve(frame[["a"]], frame[["y", "b"]].repartition(npartitions=3))
    with pytest.raises(ValueError, match=f"X {message}"):
        GDRegressor().fit(TABLE[FEATURES], TABLE["y"]).predict(frame[FEATURES]).compute()


def test_advice_on_text_works():
    frame = spread(TABLE.astype({"k": str}))
    X = frame.drop(columns="y")
    with pytest.raises(ValueError, match="in column 'k'") as error:
        solve(X, frame["y"])
    for step in range(3):
        assert_allclose(solve(follow(error, step, X=X, dd=dd), frame["y"]).coef[:3], COEF)


def test_advice_on_a_series_as_x_works():
    frame = spread()
    with pytest.raises(ValueError, match="is the one column 'a'") as error:
        solve(frame["a"], frame["a"])
    assert_allclose(solve(follow(error, 0, X=frame["a"]), frame["a"]).coef, [1])


def test_whole_number_names_in_another_order_are_refused():
    frame = spread(TABLE.set_axis([1, 7, 30, 0, 99], axis=1))
    with pytest.raises(ValueError, match="same order"):
        GDRegressor().fit(frame[[1, 7, 30]], frame[0]).predict(frame[[30, 7, 1]])


@for_each_shuffle
def test_columns_of_one_shuffled_frame_are_paired(name):
    frame = SHUFFLES[name](spread())
    assert_right(frame[FEATURES], frame["y"], frame["a"] ** 2)
    assert_right(frame[FEATURES], frame["y"].repartition(npartitions=2))
    data = wrap(frame[FEATURES], frame["y"], None, None)
    assert_allclose(data.residuals(np.array([COEF], float), np.zeros(1)), np.zeros(400), atol=1e-13)
    frame = frame.persist()
    assert_right(frame[FEATURES], frame["y"])
    assert_right(frame[FEATURES], frame["y"].values)
    assert_right(frame[FEATURES].values, frame["y"].values)
    assert_right(frame[FEATURES], frame["y"].compute().to_numpy())


@for_each_shuffle
def test_columns_with_shuffles_of_their_own_are_refused(name):
    frame = SHUFFLES[name](spread())
    X, y = frame[FEATURES], frame["y"]
    for arguments in (
        (X, y.values),
        (X.values, y.values),
        (X, y, frame["a"].abs().values),
        (X, y.persist()),
        (X, TABLE["y"]),
        (X, TABLE["y"].to_numpy()),
        (TABLE[FEATURES], y),
    ):
        with pytest.raises(ValueError, match=REMEDY):
            GDRegressor().fit(*arguments)


@for_each_shuffle
def test_columns_persisted_apart_are_right_or_refused(name):
    frame = SHUFFLES[name](spread())
    X, y = frame[FEATURES], frame["y"]
    for arguments in ((X.persist(), y.persist()), (X.persist(), y.values.persist())):
        try:
            coef = solve(*arguments).coef
        except ValueError as error:
            assert REMEDY in str(error)  # noqa: PT017
        else:
            assert_allclose(coef, COEF)


def test_repeated_labels_do_not_vouch_for_persisted_columns():
    frame = spread().set_index("k").assign(c=lambda frame: frame["c"] + 0)
    for y in (frame["y"].persist(), TABLE.set_index("k").sort_index()["y"]):
        with pytest.raises(ValueError, match=REMEDY):
            solve(frame[FEATURES].persist(), y)


def test_labels_that_moved_between_partitions_are_refused():
    moved = TABLE.sample(frac=1, random_state=0)
    for X, y in (
        (spread(moved)[FEATURES], moved["y"]),  # from_pandas sorts the labels.
        (spread()[FEATURES], from_partitions(moved[:100], moved[100:])["y"]),
        (from_partitions(TABLE[200:], TABLE[:200])[FEATURES], spread(n_partitions=2)["y"]),
        (moved[FEATURES], spread()["y"]),
    ):
        with pytest.raises(ValueError, match=f"same row labels in different orders.*{REMEDY}"):
            solve(X, y)


@on_each_scheduler
@pytest.mark.parametrize("labels", [np.arange(400), np.arange(400) // 10])
@pytest.mark.slow
def test_columns_that_were_never_shuffled_are_paired(labels):
    table = TABLE.set_axis(labels)
    X, y = spread(table)[FEATURES], spread(table)["y"]
    assert_right(X, y.values)
    assert_right(X.persist(), y.persist())
    assert_right(X.values.persist(), y.values.persist())
    assert_right(X, spread(table, 3)["y"].reset_index(drop=True))
    assert_right(X, table["y"])
    assert_right(table[FEATURES], y)


@for_each_shuffle
def test_predictions_wait_for_a_shuffle_to_be_persisted(name):
    model, frame = GDRegressor().fit(TABLE[FEATURES], TABLE["y"]), SHUFFLES[name](spread())
    for predict in (model.predict, model.summary(TABLE[FEATURES], TABLE["y"]).predict_interval):
        with pytest.raises(ValueError, match=r"frame.persist\(\)"):
            predict(frame[FEATURES])
    frame = frame.persist()
    assert_allclose(*dask.compute(model.predict(frame[FEATURES]), frame["y"].values), atol=1e-12)


CUTS = {
    "loc": lambda frame: frame.loc[5:350],
    "loc to the end": lambda frame: frame.loc[150:],
    "loc, persisted": lambda frame: frame.persist().loc[5:350],
    "partitions": lambda frame: frame.partitions[1:3],
    "concat": lambda frame: dd.concat([frame.loc[5:350], frame]),
    "repartition": lambda frame: frame.repartition(divisions=[0, 100, 200, 250, 399]),
}


@on_each_scheduler
@pytest.mark.parametrize("name", CUTS)
def test_predictions_for_a_frame_that_was_cut(name):
    model, frame = GDRegressor().fit(TABLE[FEATURES], TABLE["y"]), CUTS[name](spread())
    predictions, right = model.predict(frame[FEATURES]), frame.compute()["y"]
    assert predictions.npartitions == frame.npartitions
    assert_allclose(predictions.compute(), right, atol=1e-12)
    assert_allclose(predictions.mean().compute(), right.mean())


def test_a_search_checks_its_groups():
    frame, model = spread(), GDRegressorCV(alphas=[1.0], cv=GroupKFold(4))
    with pytest.raises(ValueError, match="same row labels in different orders"):
        model.fit(frame[FEATURES], frame["y"], groups=TABLE["k"].sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="y and groups have the same row labels"):
        model.fit(frame[FEATURES].values, frame["y"], groups=TABLE["k"][::-1])
    shuffled = frame.sort_values("k")
    with pytest.raises(ValueError, match="Persist the frame"):
        model.fit(shuffled[FEATURES], shuffled["y"], groups=TABLE["k"].to_numpy())


def test_checks_cost_no_read():
    reads = []

    def read(start):
        reads.append(start)
        return TABLE[start : start + 100]

    frame = dd.from_map(read, range(0, 400, 100), meta=TABLE[:0])
    with dask.config.set(scheduler="synchronous"):
        data = wrap(frame[FEATURES], frame["y"].reset_index(drop=True), None, None)
        assert not reads
        data.moments(gram=True)
    assert sorted(reads) == [0, 100, 200, 300]


@pytest.mark.parametrize(("n_threads", "per_task"), [(None, 1), (-1, 1), (2, 2)])
def test_tasks_use_one_thread_unless_asked(n_threads, per_task):
    assert wrap(spread()[FEATURES], None, None, n_threads).reader.n_threads == per_task


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e80, 1), (1, 1e80), (1e-80, 1e-80)])
def test_a_summary_in_extreme_units_equals_that_in_memory(rng, x_unit, y_unit):
    """The reference level is dropped before the rest is rescaled."""
    x = rng.standard_normal(60)
    X = pd.DataFrame({"level": pd.Categorical(np.arange(60) % 4), "x": x * x_unit})
    y = pd.Series((x + rng.standard_normal(60)) * y_unit)
    model = GDRegressor().fit(X, y)
    with dask.config.set(scheduler="synchronous"):
        summary = model.summary(dd.from_pandas(X, 3), dd.from_pandas(y, 3))
    assert_allclose(summary.stderr, model.summary(X, y).stderr, rtol=1e-10)
