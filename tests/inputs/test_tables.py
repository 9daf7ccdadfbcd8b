"""What a table's columns may hold, and what is said when they hold something else."""

import datetime
import functools
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pytest
from helpers import follow, make_data, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd import GDRegressor, loss_gradient, solve
from fastgd._data import wrap

N = 24
X, y = make_data(N, 2)
WHOLE = np.arange(N) % 5
DIGITS = [str(value) for value in WHOLE]
DAYS = [datetime.date(2020, 1, 1 + int(day)) for day in WHOLE]
HALF, SINGLE, DOUBLE = 2.0**-10, 2.0**-23, 2.0**-52


def tables(column, name="odd"):
    """The column between two plain ones, in each container of its library."""
    columns = {"a": X[:, 0], name: column, "b": X[:, 1]}
    if isinstance(column, pd.Series):
        return [pd.DataFrame(columns)]
    if isinstance(column, pl.Series):
        return [pl.DataFrame(columns)]
    return [pa.table(columns), pa.record_batch(columns)]


def in_pandas(values, dtype=None):
    return pd.Series(values, dtype=dtype)


def arrow_in_pandas(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


DECIMALS = [Decimal(int(value)) for value in WHOLE]
NUMBERS = {
    "pandas float16": (in_pandas(WHOLE, "f2"), HALF),
    "pandas long double": (in_pandas(WHOLE, np.longdouble), DOUBLE),
    "pandas Float32": (in_pandas(WHOLE, "Float32"), SINGLE),
    "pandas UInt8": (in_pandas(WHOLE, "UInt8"), DOUBLE),
    "pandas Arrow float32": (in_pandas(WHOLE, "float32[pyarrow]"), SINGLE),
    "pandas Arrow float16": (arrow_in_pandas(pa.array(WHOLE.astype("f2"))), HALF),
    "pandas Arrow decimal": (arrow_in_pandas(pa.array(DECIMALS)), DOUBLE),
    "pandas sparse float32": (in_pandas(WHOLE, pd.SparseDtype("f4", 0)), SINGLE),
    "pandas sparse about 3": (in_pandas(WHOLE, pd.SparseDtype(int, 3)), DOUBLE),
    "pandas sparse about NaN": (in_pandas(WHOLE, pd.SparseDtype(float)), DOUBLE),
    "pandas sparse objects": (in_pandas(DECIMALS, pd.SparseDtype(object, 0)), DOUBLE),
    "pandas objects": (in_pandas([Fraction(0), np.True_, 2.0, *DECIMALS[3:]], object), DOUBLE),
    "polars Float16": (pl.Series(WHOLE).cast(pl.Float16), HALF),
    "polars Float32": (pl.Series(WHOLE).cast(pl.Float32), SINGLE),
    "polars Int128": (pl.Series(WHOLE).cast(pl.Int128), DOUBLE),
    "polars Decimal": (pl.Series(DECIMALS).cast(pl.Decimal(9, 2)), DOUBLE),
    "polars objects": (pl.Series(DECIMALS, dtype=pl.Object), DOUBLE),
    "Arrow float16": (pa.array(WHOLE.astype("f2")), HALF),
    "Arrow float32": (pa.array(WHOLE.astype("f4")), SINGLE),
    "Arrow decimal128": (pa.array(DECIMALS, pa.decimal128(9, 2)), DOUBLE),
    "Arrow decimal256": (pa.array(DECIMALS, pa.decimal256(50, 2)), DOUBLE),
    "Arrow runs": (pc.run_end_encode(pa.array(WHOLE.astype("f4"))), SINGLE),
}
FLAGS = WHOLE > 1
BOOLEANS = [
    *(in_pandas(FLAGS, dtype) for dtype in (bool, "boolean", "bool[pyarrow]", "Sparse[bool]")),
    in_pandas(FLAGS, object),
    pl.Series(FLAGS),
    pa.array(FLAGS),
]


def assert_reads_as(column, values):
    clean = np.column_stack([X[:, 0], values, X[:, 1]])
    for table in tables(column):
        assert_allclose(solve(table, y, tol=1e-12).coef, solve(clean, y).coef, rtol=1e-11)
        assert_allclose(solve(X, table).coef, solve(X, clean).coef, atol=1e-12)
    assert_allclose(solve(X, column).coef, solve(X, values).coef, rtol=1e-12)
    weighted = (solve(X, y, sample_weight=weight).coef for weight in (column, values))
    assert_allclose(*weighted, rtol=1e-12)


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_in_any_dtype_keep_their_value_and_rounding(name):
    column, rounding = NUMBERS[name]
    assert_reads_as(column, WHOLE)
    for table in tables(column):
        assert_array_equal(wrap(table, y, None, None).rounding, [DOUBLE, rounding, DOUBLE])


@pytest.mark.parametrize("column", BOOLEANS)
def test_booleans_in_any_dtype(column):
    assert_reads_as(column, FLAGS)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("whole", [np.int32, np.uint32, np.int64, np.uint64])
def test_mixing_dtypes_loses_no_digit(make, whole):
    large = (2**30 + WHOLE).astype(whole)
    for other in (X[:, 0].astype("f4"), -WHOLE, FLAGS):
        data = wrap(make({"large": large, "other": other}), None, None, None)
        assert_array_equal(data.X, np.column_stack([large, other.astype(float)]))


def test_arrow_tensor_is_an_array():
    assert_allclose(solve(pa.Tensor.from_numpy(X), y).coef, solve(X, y).coef, rtol=1e-12)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    X, y = make_data(60, 3)
    columns = {"a": X[:, 0], "b": X[:, 1] > 0, "c": (10 * X[:, 2]).astype(np.int8)}
    model = GDRegressor().fit(frame(columns), frame({"y": y})["y"])
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(model.coef_, solve(np.column_stack(list(columns.values())), y).coef, 1e-14)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(columns)[["b", "a", "c"]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_float32_rounding_in_a_mixed_frame_is_not_fitted(frame):
    X, y = make_data(60, 3)
    celsius = (12 + 8 * X[:, 0]).astype(np.float32)
    table = frame({"celsius": celsius, "kelvin": celsius + np.float32(273.15), "x": X[:, 1]})
    first, second, _ = solve(table, y).coef
    assert_allclose(first, second, rtol=1e-4)


def test_float32_total_counts_once_in_any_container():
    celsius = (15 + 8 * X[:, 0]).astype("f4")
    columns = {"celsius": celsius, "kelvin": celsius + np.float32(273.15), "x": X[:, 1]}
    frame = pd.DataFrame(columns)
    dtypes = (pd.SparseDtype("f4", 0), "Float32", "float32[pyarrow]")
    others = [frame.astype({"celsius": dtype, "kelvin": dtype}) for dtype in dtypes]
    right = solve(frame, y).coef
    assert_allclose(right[0], right[1], rtol=1e-4)
    for table in (*others, pa.table(columns), pa.record_batch(columns), pl.DataFrame(columns)):
        assert_allclose(solve(table, y).coef, right, rtol=1e-6)


PERIODS = pd.Series(pd.period_range("2020", periods=N, freq="M"))
TEXT_OR_CATEGORIES = {
    "pandas text": in_pandas(DIGITS),
    "pandas string": in_pandas(DIGITS, "string"),
    "pandas text as objects": in_pandas(DIGITS, object),
    "pandas Arrow text": arrow_in_pandas(pa.array(DIGITS)),
    "pandas category": in_pandas(WHOLE, "category"),
    "polars text": pl.Series(DIGITS),
    "polars Categorical": pl.Series(DIGITS, dtype=pl.Categorical),
    "polars Enum": pl.Series(DIGITS, dtype=pl.Enum(list("43210"))),
    "Arrow text": pa.array(DIGITS),
    "Arrow dictionary": pa.array(WHOLE).dictionary_encode(),
}
NON_NUMBERS = {
    **TEXT_OR_CATEGORIES,
    "pandas one text": in_pandas([*WHOLE[1:], "7"], object),
    "pandas bytes": in_pandas([b"1"] * N),
    "pandas sparse text": in_pandas(DIGITS, pd.SparseDtype(object, "0")),
    "pandas dates": in_pandas(DAYS),
    "pandas NumPy dates as objects": in_pandas([1.0] + [np.datetime64(1, "ns")] * (N - 1), object),
    "pandas durations as objects": in_pandas([1.0] + [np.timedelta64(1, "ns")] * (N - 1), object),
    "pandas timestamps": pd.Series(pd.date_range("2020", periods=N, tz="UTC")),
    "pandas durations": pd.Series(pd.to_timedelta(WHOLE)),
    "pandas periods": PERIODS,
    "pandas intervals": pd.Series(pd.interval_range(0, N)),
    "pandas lists": in_pandas([[1.0]] * N),
    "pandas arrays": in_pandas([np.ones(1)] * N),
    "pandas complex": in_pandas(WHOLE + 0j),
    "pandas complex objects": in_pandas([np.complex128(1j)] * N, object),
    "polars Date": pl.Series(DAYS),
    "polars Datetime": pl.Series(DAYS).cast(pl.Datetime("us")),
    "polars Duration": pl.Series(WHOLE).cast(pl.Duration("ms")),
    "polars Time": pl.Series(WHOLE).cast(pl.Time),
    "polars Binary": pl.Series([b"1"] * N),
    "polars Array": pl.Series(X),
    "polars Struct": pl.Series([{"x": 1}] * N),
    "Arrow date64": pa.array(DAYS, pa.date64()),
    "Arrow time": pa.array(WHOLE, pa.time64("us")),
    "Arrow periods": pa.array(PERIODS),
    "Arrow large binary": pa.array([b"1"] * N, pa.large_binary()),
    "Arrow lists": pa.array([[1.0]] * N),
    "Arrow dictionary of a null": pa.DictionaryArray.from_arrays(WHOLE % 2, pa.array([1.0, None])),
}


def refusing(name):
    """A fit takes categories. A gradient does not, since each batch could have other levels."""
    is_category = any(word in name.lower() for word in ("categor", "enum", "dictionary"))
    return functools.partial(loss_gradient, np.zeros(3)) if is_category else solve


@pytest.mark.parametrize("name", NON_NUMBERS)
def test_other_columns_are_refused_by_name(name):
    column = NON_NUMBERS[name]
    for table in tables(column):
        with pytest.raises(ValueError, match=r"X must hold numbers.* column 'odd'") as error:
            refusing(name)(table, y)
        assert_allclose(solve(follow(error, -1, X=table), y).coef, solve(X, y).coef, rtol=1e-12)
        with pytest.raises(ValueError, match=r"y must hold numbers.* column 'odd'"):
            solve(X, table)
    with pytest.raises(ValueError, match="y must hold numbers"):
        solve(X, column)
    with pytest.raises(ValueError, match="sample_weight must hold numbers"):
        solve(X, y, sample_weight=column)


@pytest.mark.parametrize("name", TEXT_OR_CATEGORIES)
def test_advice_on_text_and_categories_works(name):
    column = TEXT_OR_CATEGORIES[name]
    numbers, dummies = np.column_stack([X[:, 0], WHOLE, X[:, 1]]), np.hstack([X, np.eye(5)[WHOLE]])
    for table in tables(column):
        with pytest.raises(ValueError, match="convert them") as error:
            refusing(name)(table, y)
        assert_allclose(solve(follow(error, 0, X=table), y).coef, solve(numbers, y).coef, 1e-12)
        assert_allclose(solve(follow(error, 1, X=table), y).loss, solve(dummies, y).loss, 1e-12)
    with pytest.raises(ValueError, match="convert them") as error:
        solve(X, column)
    assert_allclose(solve(X, follow(error, 0, y=column)).coef, solve(X, WHOLE).coef, rtol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        DIGITS,
        [1.0, *DIGITS[1:]],
        [Decimal(1), *DIGITS[1:]],
        np.array(DIGITS, object),
        np.array([b"1"] * N, object),
        np.array([1.0] + [np.timedelta64(1, "s")] * (N - 1), object),
        DAYS,
        pd.Categorical(WHOLE),
        pd.Index(DIGITS),
    ],
)
def test_text_and_dates_are_refused_outside_tables_too(values):
    with pytest.raises(ValueError, match=r"y must .* numbers"):
        solve(X, values)


def test_pandas_index_and_arrays_are_columns_without_row_labels():
    frame = pd.DataFrame(X, index=range(N)[::-1])
    for values in (pd.Index(y), pd.array(y), pd.arrays.SparseArray(y)):
        assert_allclose(solve(frame, values).coef, solve(X, y).coef, rtol=1e-12)


GAPPED = [None, *WHOLE[1:].tolist()]
MISSING = [
    *(in_pandas(GAPPED, dtype) for dtype in (float, "Int64", "int8[pyarrow]", "Sparse[float]")),
    in_pandas([pd.NA, *WHOLE[1:]], object),
    in_pandas([None, *FLAGS[1:]], "boolean"),
    pl.Series(GAPPED),
    pl.Series([None, *FLAGS[1:].tolist()]),
    pl.Series([None, *DECIMALS[1:]]),
    pl.Series([None] * N),
    pa.array(GAPPED),
    pa.array([None, *FLAGS[1:].tolist()]),
    pa.array(GAPPED).dictionary_encode(),
    pa.nulls(N),
]


@pytest.mark.parametrize("column", MISSING)
def test_any_null_is_refused_by_name(column):
    for table in tables(column):
        with pytest.raises(ValueError, match="X contains NaN or a null in column 'odd'"):
            solve(table, y)
        with pytest.raises(ValueError, match="y contains NaN or a null in column 'odd'"):
            solve(X, table)
    with pytest.raises(ValueError, match="sample_weight contains NaN or a null"):
        solve(X, y, sample_weight=column)


@pytest.mark.parametrize("dtype", [float, np.float16, pd.SparseDtype(float, 0)])
@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN or a null"), (np.inf, "infinity")])
def test_every_method_names_the_column_that_is_not_finite(monkeypatch, dtype, value, fault):
    monkeypatch.setattr("fastgd._data.backends.dense._CONVERTED_ELEMENTS", 16)
    (clean,), (spoilt,) = tables(in_pandas(WHOLE)), tables(in_pandas([*WHOLE[1:], value]))
    model, spoilt = GDRegressor().fit(clean, y), spoilt.astype(dtype)
    calls = GDRegressor().fit, GDRegressor(solver="gd").fit, GDRegressor().partial_fit
    for call in (*calls, model.score, model.summary, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=f"X contains {fault} in column 'odd'"):
            call(spoilt, y)
    with pytest.raises(ValueError, match=f"y contains {fault} in column 'odd'"):
        model.score(clean.astype(dtype), spoilt["odd"])


def test_negative_weights_are_named():
    with pytest.raises(ValueError, match="negative values in column 'w'"):
        solve(X, y, sample_weight=pl.Series("w", -WHOLE))


COLUMNS = {"a": X[:, 0], "b": X[:, 1]}


@pytest.mark.parametrize(
    "lazy",
    [
        pl.LazyFrame(COLUMNS),
        narwhals.from_native(pl.LazyFrame(COLUMNS)),
        pyarrow.dataset.dataset(pa.table(COLUMNS)),
        pa.table(COLUMNS).to_reader(),
    ],
)
def test_advice_on_a_lazy_table_works(lazy):
    with pytest.raises(ValueError, match="X is a lazy table") as error:
        GDRegressor().fit(lazy, y)
    assert_allclose(solve(follow(error, 0, X=lazy), y).coef, solve(X, y).coef, rtol=1e-12)


@pytest.mark.parametrize(
    "series", [pd.Series(WHOLE), pl.Series("a", WHOLE), pa.array(WHOLE), pa.chunked_array([WHOLE])]
)
def test_advice_on_a_series_as_x_works(series):
    with pytest.raises(ValueError, match="X must have two dimensions") as error:
        GDRegressor().fit(series, y)
    assert_allclose(solve(follow(error, 0, X=series), y).coef, solve(WHOLE[:, None], y).coef)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_advice_on_a_table_of_weights_works(make):
    table = make({"w": WHOLE})
    with pytest.raises(ValueError, match="sample_weight must have shape") as error:
        solve(X, y, sample_weight=table)
    fits = (solve(X, y, sample_weight=w) for w in (follow(error, 0, sample_weight=table), WHOLE))
    assert_allclose(*(fit.coef for fit in fits))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("columns", [{}, {"a": np.empty(0)}])
def test_empty_tables_are_refused(make, columns):
    with pytest.raises(ValueError, match="X is empty"):
        solve(make(columns), [])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_frame_of_one_block_is_not_copied(dtype):
    frame = pd.DataFrame(X.astype(dtype), columns=["a", "a"])
    assert np.shares_memory(wrap(frame, y, None, None).X, frame.to_numpy())
    assert list(frame.columns) == ["a", "a"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_one_odd_column_costs_no_table_of_objects(make):
    matrix, _ = make_data(5000, 40)
    columns = {f"x{j}": column for j, column in enumerate(matrix.T)}
    table = make(columns | {"x20": [Decimal("1.5")] * 5000})
    tracemalloc.start()
    wrap(table, None, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * matrix.nbytes


def test_frame_of_sparse_columns_stays_sparse():
    frame = pd.get_dummies(pd.Series(WHOLE), sparse=True)
    frame["x"] = pd.arrays.SparseArray(X[:, 0].astype("f4") * FLAGS, kind="block", fill_value=0)
    data = wrap(frame, y, None, None)
    assert sparse.issparse(data.X)
    assert_array_equal(data.X.toarray(), frame.sparse.to_dense().astype(float))
    assert_array_equal(data.rounding, [DOUBLE] * 5 + [SINGLE])


def test_narwhals_is_imported_only_for_a_table():
    output = run_python("""
    import array, sys
    import numpy as np, pandas as pd, fastgd
    from scipy import sparse

    for X in (np.eye(3), np.eye(3, dtype=int).tolist(), sparse.eye_array(3)):
        fastgd.solve(X, array.array("d", [1, 2, 3]), sample_weight=2)
        fastgd.loss_gradient([1, 1, 1], X, (1, 2, 3))
    print("narwhals" in sys.modules)
    fastgd.solve(pd.DataFrame(np.eye(3)), [1, 2, 3])
    print("narwhals" in sys.modules)
    """)
    assert output.split() == ["False", "True"]
