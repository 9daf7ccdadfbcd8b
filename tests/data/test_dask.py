"""The Dask backend gives the fits that memory does, and reads the data no more than it must.

Tests of what crosses between processes run on a local cluster of two workers. The others run in
this process, which is much quicker.
"""

import os
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hard_cases import CASES, assert_right, dense, settings_of
from helpers import correlate, make_data
from numpy.testing import assert_allclose
from panels import panel, partitioned

from fastgd import GDRegressor, solve

X, y = make_data(600, 5)
X = X * [1, 10, 0.1, 1, 1] + [0, 50, 0, 0, 1]
UNEVEN = ((250, 0, 1, 300, 0, 49), (2, 3))


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def scheduler(request):
    """Send the graphs to the cluster if the test asks for `client`, and else run them here."""
    on_cluster = "client" in request.fixturenames
    with dask.config.set(scheduler="dask.distributed" if on_cluster else "synchronous"):
        yield


def assert_same_fit(model, right):
    assert_allclose(model.coef_, right.coef_, rtol=1e-9)
    assert_allclose(model.intercept_, right.intercept_, rtol=1e-9)


def unknown(array, chunks):
    """Return a Dask array of these values whose blocks have unknown lengths."""
    array = da.from_array(array, chunks)
    return array[da.ones(len(array), dtype=bool, chunks=array.chunks[:1])]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda w: (da.from_array(X, UNEVEN), da.from_array(y, 77), da.from_array(w, 600)),
        lambda w: (da.from_array(X, UNEVEN), y, w),
        lambda w: (unknown(X, 100), unknown(y, 100), unknown(w, 100)),
        lambda w: (unknown(X, 200), unknown(y, 250), da.from_array(w, 200)),
        lambda w: (unknown(X, UNEVEN), pd.Series(y), list(w)),
    ],
    ids=["uneven", "local y", "unknown", "unknown and misaligned", "unknown with local y"],
)
def test_arrays_match_memory(rng, arrange):
    weight = rng.random(600) * (np.arange(600) >= 250)  # The first block counts for nothing.
    arrays = arrange(weight)
    model, right = GDRegressor().fit(*arrays), GDRegressor().fit(X, y, weight)
    assert_same_fit(model, right)
    assert_allclose(model.predict(arrays[0]).compute(), right.predict(X), rtol=1e-9)
    assert_allclose(model.score(*arrays), right.score(X, y, weight), rtol=1e-9)
    assert_allclose(model.summary(*arrays).aic, right.summary(X, y, weight).aic, rtol=1e-9)


@pytest.mark.usefixtures("client")
@pytest.mark.slow
def test_workers_report_blocks_that_are_cut_differently(rng):
    weight = rng.random(600)
    arrays = (unknown(X, 200), unknown(y, 250), da.from_array(weight, 200))
    model, right = GDRegressor().fit(*arrays), GDRegressor().fit(X, y, weight)
    assert_same_fit(model, right)
    assert_allclose(model.predict(arrays[0]).compute(), right.predict(X), rtol=1e-9)
    assert_allclose(model.summary(*arrays).aic, right.summary(X, y, weight).aic, rtol=1e-9)
    with pytest.raises(ValueError, match="X contains NaN"):
        GDRegressor().fit(da.from_array(X * np.nan, 200), y)


def test_filtered_parquet_folder_keeps_its_names(tmp_path):
    table = pd.DataFrame(X, columns=list("abcde")).assign(a=np.arange(600), y=y, z=-y)
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame, table = dd.read_parquet(tmp_path).query("a > 220"), table.query("a > 220")
    features, targets = list("abcde"), ["y", "z"]
    model = GDRegressor(alpha=2.0).fit(frame[features], frame[targets], 3.0)
    right = GDRegressor(alpha=2.0).fit(table[features], table[targets], 3.0)
    assert_same_fit(model, right)
    assert list(model.feature_names_in_) == features
    assert_allclose(model.predict(frame[features]).compute(), right.predict(table[features]), 1e-9)
    assert_allclose(
        solve(frame[features], frame["y"]).coef, solve(table[features], table["y"]).coef
    )
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[features[::-1]])


def test_textbook_iterates_match_memory():
    settings = {"solver": "gd", "max_iter": 5, "tol": 0, "store_path": True, "alpha": 1.0}
    ours = solve(da.from_array(X, UNEVEN), y, **settings)
    assert_allclose(ours.path, solve(X, y, **settings).path, rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name):
    case = CASES[name]()
    matrix = case["X"] if isinstance(case["X"], np.ndarray) else dense(case["X"])
    blocks = da.from_array(matrix, (len(matrix) // 3, -1))
    model = GDRegressor(**settings_of(case)).fit(blocks, case["y"], case.get("sample_weight"))
    assert_right(case, model.predict(blocks).compute(), model.coef_)


def watched(X, y, on_read):
    """Return X and y as slices of one source, which calls `on_read` whenever a block is read."""

    def read(block):
        on_read()
        return block

    source = da.from_array(np.column_stack([X, y]), (len(X) // 4, -1))
    table = source.map_blocks(read, meta=np.empty((0, 0)))
    return table[:, :-1], table[:, -1]


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(("condition", "passes"), [(1, 1), (1e3, 2), (1e8, 4)])
def test_reads_no_more_than_is_promised_and_predict_is_lazy(tmp_path, condition, passes):
    X, y = make_data(4000, 100)
    X = correlate(X, condition)
    blocks, targets = watched(X, y, lambda: (tmp_path / uuid.uuid4().hex).touch())
    model = GDRegressor().fit(blocks, targets)
    reads = len(list(tmp_path.iterdir()))
    assert 4 <= reads <= 4 * passes
    assert_same_fit(model, GDRegressor().fit(X, y))
    assert isinstance(model.predict(blocks), da.Array)
    assert len(list(tmp_path.iterdir())) == reads


@pytest.mark.slow
def test_survives_a_worker_killed_in_the_middle(tmp_path, client):
    def die_on_the_sixth_read():
        (tmp_path / uuid.uuid4().hex).touch()
        if len(list(tmp_path.iterdir())) >= 6 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)

    model = GDRegressor().fit(*watched(X, y, die_on_the_sixth_read))
    assert (tmp_path / "killed").exists()
    assert_same_fit(model, GDRegressor().fit(X, y))
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    ("arrange", "message"),
    [
        (lambda: (da.from_array(X * np.nan, 200), y), "X contains NaN"),
        (lambda: (unknown(X, 200), unknown(y[1:], 200)), "y has 599"),
        (lambda: (da.from_array(X, 200), y, -da.ones(600)), "negative"),
        (lambda: (da.from_array(y), y), "X must have two dimensions"),
        (lambda: (da.from_array(X)[da.from_array(y) > 1e9], y[:0]), "X is empty"),
    ],
)
def test_bad_input_is_named(arrange, message):
    with pytest.raises(ValueError, match=message):
        GDRegressor().fit(*arrange())


@pytest.mark.usefixtures("client")
@pytest.mark.slow
def test_categories_and_clusters_on_a_cluster():
    X, y = panel()
    options = {"groups": X[["c0", "c1"]], "absorb": ["c0", "c1"]}
    right = GDRegressor().fit(X, y).summary(X, y, **options)
    lazy = partitioned(X)
    summary = GDRegressor().fit(lazy, y).summary(lazy, y, **options)
    assert_allclose(summary.to_frame(), right.to_frame(), rtol=1e-8)
