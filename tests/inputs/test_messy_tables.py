"""Awkward levels and group labels: without weight, of mixed types, or of unusual dtypes."""

import io
import pickle
import uuid

import dask
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import partitioned
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut

from fastgd import GDRegressor, GDRegressorCV, solve

rng = np.random.default_rng(0)
SHOP = np.arange(240) // 12
TABLE = pd.DataFrame({"x": rng.standard_normal(240), "shop": SHOP, "k": rng.integers(9, size=240)})
y = TABLE["x"].to_numpy() + np.sin(SHOP) + rng.standard_normal(240)


@pytest.fixture(autouse=True)
def _one_dask_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def levels(**columns):
    return pd.DataFrame({name: pd.Categorical(values) for name, values in columns.items()})


def from_partitions(*parts):
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0][:0], verify_meta=False)


def streamed(X, y, weight):
    model = GDRegressor()
    for rows in np.split(np.arange(240), [12, 30, 200]):
        model.partial_fit(X.iloc[rows], y[rows], weight[rows])
    return model


FITS = {
    "fit": GDRegressor().fit,
    "search": GDRegressorCV(cv="loo", alphas=[1.0]).fit,
    "stream": streamed,
    "dask": lambda X, y, weight: GDRegressor().fit(partitioned(X, 20), y, weight),
}


@pytest.mark.parametrize("way", FITS)
def test_a_level_with_no_weight_does_not_occur(way):
    X, weight = TABLE[["x"]].join(levels(shop=SHOP)), 1.0 * ~np.isin(SHOP, [0, 7, 19])
    model, rows = FITS[way](X, y, weight), weight > 0
    right = GDRegressor(alpha=1.0 * (way == "search")).fit(X[rows], y[rows])
    assert model.coef_names_ == right.coef_names_
    assert_allclose(model.coef_, right.coef_, atol=1e-10)
    with pytest.raises(ValueError, match="not in the fit: '0', '7', '19'"):
        model.predict(X)
    for table in (X, partitioned(X)):
        assert_allclose(model.score(table, y, weight), right.score(X[rows], y[rows]))
    if way != "search":
        found, wanted = model.summary(X, y, weight), right.summary(X[rows], y[rows])
        assert_allclose(found.to_frame(), wanted.to_frame(), rtol=1e-7)


def test_weights_beside_levels_are_still_checked():
    X = levels(shop=SHOP)
    for weight, message in [
        (np.zeros(240), "zero for every row"),
        (np.arange(239), "X has 240 rows, sample_weight has 239"),
        (np.append(np.nan, np.zeros(239)), "sample_weight contains NaN"),
    ]:
        for table in (X, partitioned(X)):
            with pytest.raises(ValueError, match=message):
                solve(table, y, sample_weight=weight)
    with pytest.raises(ValueError, match="y contains NaN"):
        GDRegressor().partial_fit(X, y * np.nan, np.zeros(240))
    with pytest.raises(ValueError, match="null in column 'shop'"):
        solve(levels(shop=[None, *SHOP[1:]]), y, sample_weight=np.arange(240))


@pytest.mark.parametrize("handle_unknown", ["error", "ignore"])
def test_numbers_in_one_chunk_and_text_in_another_are_refused(handle_unknown):
    text = "zip,y\n" + "1001,1\n1002,2\n" * 3 + "1001,3\nK1A,9\n"
    chunks = [c.astype({"zip": "category"}) for c in pd.read_csv(io.StringIO(text), chunksize=4)]
    for first, second in (chunks, chunks[::-1]):
        model = GDRegressor(handle_unknown=handle_unknown).partial_fit(first[["zip"]], first["y"])
        both = from_partitions(first, second)
        for call, arguments in [
            (model.partial_fit, (second[["zip"]], second["y"])),
            (model.predict, (second[["zip"]],)),
            (model.score, (second[["zip"]], second["y"])),
            (GDRegressor().fit, (both[["zip"]], both["y"])),
        ]:
            with pytest.raises(ValueError, match="in column 'zip', whose other levels are"):
                call(*arguments)
        assert len(model.coef_) == first["zip"].nunique()


def test_dates_are_not_matched_against_text():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"])
    model = GDRegressor(handle_unknown="ignore").fit(levels(day=days), [1, 2])
    with pytest.raises(ValueError, match="text in column 'day', whose other levels are dates"):
        model.predict(pd.DataFrame({"day": ["2020-01-01"]}))


def test_one_table_that_has_a_level_both_ways_is_refused():
    with pytest.raises(ValueError, match="'01001' in column 'zip' as text and as a number"):
        solve(levels(zip=[1001, 1002, "01001", "K1A"]), [1, 2, 3, 4])
    with pytest.raises(ValueError, match="as text and as a number"):
        solve(levels(id=[2**53 + 1, str(2**53 + 1)]), [1, 2])
    model = GDRegressor(handle_unknown="ignore").fit(levels(children=[1, 2, "3+"]), [1, 2, 3])
    with pytest.raises(ValueError, match="'2' in column 'children' as text and as a number"):
        model.predict(levels(children=["2"]))


ODD_LEVELS = {
    "months": pd.period_range("2020-01", periods=3, freq="M"),
    "weeks": pd.period_range("2020-01", periods=3, freq="W"),
    "intervals": pd.interval_range(0, 15, 3),
    "intervals of floats": pd.interval_range(0.5, 2, 3, closed="left"),
    "instants": pd.date_range("2020", periods=3, tz="Europe/Oslo"),
}


@pytest.mark.parametrize("kind", ODD_LEVELS)
def test_levels_match_between_pandas_and_arrow(kind):
    codes = np.arange(30) % 3
    X = levels(g=ODD_LEVELS[kind][codes])
    dictionary = pa.array(pd.Series(ODD_LEVELS[kind]))
    arrow = pa.table({"g": pa.DictionaryArray.from_arrays(codes, dictionary)})
    plain = pa.table({"g": dictionary.take(codes)})
    backwards = pa.DictionaryArray.from_arrays(2 - codes[7:], dictionary.take([2, 1, 0]))
    chunked = pa.concat_tables([arrow[:7], pa.table({"g": backwards})])
    names = GDRegressor().fit(X, codes).coef_names_
    for table in (X, arrow, chunked):
        model = GDRegressor(handle_unknown="ignore").fit(table, codes**2)
        assert model.coef_names_ == names
        assert b"pandas" not in pickle.dumps(model)
        for other in (X, arrow, plain, chunked, pl.from_arrow(plain)):
            assert_allclose(model.predict(other), codes**2, atol=1e-12)


def test_arrow_chunks_with_more_levels_than_their_indices_can_count():
    parts = [levels(c=[f"{i}-{j}" for j in range(100)] * 2) for i in (0, 1, 1, 0)]
    X = pa.concat_tables(map(pa.Table.from_pandas, parts))
    right = solve(pd.concat(parts).astype("category"), np.arange(800.0)).coef
    assert_allclose(solve(X, np.arange(800.0)).coef, right, atol=1e-10)
    model = GDRegressor().fit(column := np.sin(np.arange(800))[:, None], np.arange(800))
    stderr = [model.summary(column, np.arange(800), groups=g).stderr for g in (X, X.to_pandas())]
    assert_allclose(*stderr)


def test_sparse_columns_beside_a_category():
    X = pd.get_dummies(TABLE.astype({"shop": "category"}), columns=["k"], sparse=True)
    X["gaps"] = pd.arrays.SparseArray(np.where(SHOP % 3, 2.5, y), fill_value=2.5)
    right = solve(X.astype(dict.fromkeys(X.columns[2:], float)), y).coef
    assert_allclose(solve(X, y).coef, right, atol=1e-10)


def test_a_formulaic_matrix_keeps_its_names_and_row_labels():
    target, X = formulaic.model_matrix("y ~ 0 + x + k", TABLE.assign(y=y))
    model = GDRegressor().fit(X, target)
    assert model.coef_names_ == ["x", "k"]
    assert_allclose(model.predict(X), model.predict(TABLE[["x", "k"]]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(formulaic.model_matrix("0 + k + x", TABLE))
    with pytest.raises(ValueError, match="different orders"):
        model.fit(X, pd.Series(y)[::-1])
    for output in ("numpy", "sparse"):
        matrix = formulaic.model_matrix("0 + x + k", TABLE, output=output)
        assert_allclose(solve(matrix, y).coef, model.coef_[0])
        assert GDRegressor().fit(matrix, y).summary(matrix, y).names == ["intercept", "x", "k"]


IDS = [uuid.UUID(int=7**40 + shop) for shop in SHOP.tolist()]
PAIRS = [{"a": shop // 4, "b": f"{shop % 4}"} for shop in SHOP.tolist()]
GROUPS = {
    "UUIDs": lambda: IDS,
    "pandas UUIDs": lambda: pd.Series(IDS),
    "polars UUIDs": lambda: pl.Series(IDS, dtype=pl.Object),
    "Arrow UUIDs": lambda: pa.array([each.bytes for each in IDS], pa.uuid()),
    "Arrow UUIDs in pandas": lambda: pd.Series(
        pd.arrays.ArrowExtensionArray(GROUPS["Arrow UUIDs"]())
    ),
    "pandas records": lambda: pd.Series(PAIRS),
    "polars struct": lambda: pl.Series(PAIRS),
    "polars frame of a struct": lambda: pl.DataFrame({"pair": PAIRS}),
    "polars lists": lambda: pl.Series(np.c_[SHOP // 4, SHOP % 4]),
    "Arrow struct": lambda: pa.chunked_array([PAIRS[:50], PAIRS[50:]]),
    "Arrow lists": lambda: pa.array(np.c_[SHOP // 4, SHOP % 4].tolist()),
    "large ids": lambda: pd.array(2**62 + SHOP, "Int64"),
    "a list of ids past int64": lambda: [2**63 - 10 + shop for shop in SHOP.tolist()],
    "periods": lambda: pd.period_range("2020", periods=20, freq="M")[SHOP],
    "polars periods": lambda: pl.from_pandas(pd.Series(GROUPS["periods"]())),
    "polars intervals": lambda: pl.from_pandas(pd.Series(pd.interval_range(0, 20)[SHOP])),
    "bytes that end in zeros": lambda: pl.Series([bytes([shop, 0]) for shop in SHOP.tolist()]),
    "numbers and other text": lambda: [10 + shop if shop < 19 else "29+" for shop in SHOP.tolist()],
    "a frame of one column": lambda: TABLE[["shop"]],
    "a MultiIndex of one level": lambda: pd.MultiIndex.from_arrays([SHOP]),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_groups_of_any_type(kind):
    X, groups = TABLE[["x"]], GROUPS[kind]()
    model = GDRegressor().fit(X, y)
    assert_allclose(*(model.summary(X, y, groups=each).stderr for each in (groups, SHOP)))
    for cv in (GroupKFold(4), LeaveOneGroupOut()):
        search = GDRegressorCV(alphas=[1.0], cv=cv)
        assert_array_equal(*(search.fit(X, y, groups=each).mse_path_ for each in (groups, SHOP)))


@pytest.mark.parametrize(("odd", "cause"), [("0", "as text and as a number"), (None, "missing")])
def test_labels_that_would_split_a_group_are_refused(odd, cause):
    X, groups = TABLE[["x"]], [odd, *SHOP[1:].tolist()]
    with pytest.raises(ValueError, match=cause):
        GDRegressor().fit(X, y).summary(X, y, groups=groups)
    with pytest.raises(ValueError, match=cause):
        GDRegressorCV(cv=GroupKFold(4)).fit(X, y, groups=groups)


def test_a_search_takes_the_rows_of_a_multiindex_as_its_groups():
    search, pairs = GDRegressorCV(alphas=[1.0], cv=LeaveOneGroupOut()), [SHOP // 4, SHOP % 4]
    both = (pd.MultiIndex.from_arrays(pairs), SHOP)
    assert_array_equal(*(search.fit(TABLE[["x"]], y, groups=each).mse_path_ for each in both))


@pytest.mark.parametrize("make", [pl.Series, pa.array, pd.Series])
def test_a_struct_with_a_null_is_a_missing_label(make):
    groups = make([{"a": None, "b": "0"}, *PAIRS[1:]])
    with pytest.raises(ValueError, match="missing labels"):
        GDRegressor().fit(TABLE[["x"]], y).summary(TABLE[["x"]], y, groups=groups)


def test_a_multiindex_keeps_large_ids_apart():
    X, rows = TABLE[["x"]], np.arange(240)
    groups = pd.DataFrame({"id": 10**17 + rows // 6 * 4, "year": 2000.0 + rows % 48})
    model = GDRegressor().fit(X, y)
    right = model.summary(X, y, groups=np.c_[rows // 6, rows % 48]).stderr
    assert_allclose(model.summary(X, y, groups=pd.MultiIndex.from_frame(groups)).stderr, right)


def test_the_reference_is_the_first_declared_level_that_occurs():
    event = pd.Categorical(np.arange(240) % 4 - 2, [9, -1, -2, 0, 1])
    X, right = pd.DataFrame({"event": event}), ["intercept", "event[-2]", "event[0]", "event[1]"]
    order = np.argsort(-np.asarray(event), kind="stable")  # The first chunk lacks the reference.
    for model in (
        GDRegressor().fit(X, y),
        GDRegressor().fit(partitioned(X), y),
        streamed(X.iloc[order], y[order], np.ones(240)),
    ):
        assert model.summary(X, y).names == right


def test_chunks_that_each_sort_their_own_levels_declare_no_order():
    X = pd.DataFrame({"g": np.array(list("cba"))[SHOP // 7]})
    model = GDRegressor().fit(partitioned(X).astype("category"), y)
    assert model.summary(X, y).names == ["intercept", "g[b]", "g[c]"]


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_groups_may_be_128_bit_integers(rng, dtype):
    X, y, small = rng.standard_normal((40, 2)), rng.standard_normal(40), np.arange(40) % 8
    huge = pl.Series([2**100 + int(label) for label in small], dtype=dtype)
    model, search = GDRegressor().fit(X, y), GDRegressorCV(alphas=3, cv=GroupKFold(2))
    stderr = [model.summary(X, y, groups=groups).stderr for groups in (huge, small)]
    assert_allclose(*stderr, rtol=1e-12)
    assert_allclose(*(search.fit(X, y, groups=groups).mse_path_ for groups in (huge, small)))
