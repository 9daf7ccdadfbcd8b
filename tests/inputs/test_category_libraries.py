"""Levels are matched by value, whichever library holds them and however it codes them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastgd import GDRegressor

rng = np.random.default_rng(0)
NAMES = ["Rome", "unused", "Oslo", "Bern"]
CODES = rng.choice([0, 2, 3], 40)
CITY, AREA = [NAMES[code] for code in CODES], rng.standard_normal(40)
y = AREA + CODES + rng.standard_normal(40)
OTHERS = pl.Series(["shared", "Bern", "with others"], dtype=pl.Categorical)


def dictionary(codes=CODES, names=NAMES, dtype="int8"):
    return pa.DictionaryArray.from_arrays(pa.array(codes, dtype), pa.array(names))


CATEGORIES = {
    "pandas": pd.Series(pd.Categorical(CITY, NAMES)),
    "pandas Arrow": pd.Series(pd.arrays.ArrowExtensionArray(dictionary())),
    "polars Categorical": pl.Series(CITY, dtype=pl.Categorical),
    "polars Enum": pl.Series(CITY, dtype=pl.Enum(NAMES)),
    "Arrow": dictionary(),
    "Arrow unsigned": dictionary(dtype="uint64"),
    "Arrow sliced": dictionary(np.append(1, CODES))[1:],
    "Arrow chunks": pa.chunked_array(
        [pa.array(c).dictionary_encode() for c in (CITY[:3], CITY[3:])]
    ),
    "Arrow repeats": dictionary(CODES + np.arange(40) % 2 * 4, NAMES * 2),
    "Arrow unused null": dictionary(names=[*NAMES, None]),
}
TEXT = {
    "pandas text": pd.Series(CITY),
    "polars text": pl.Series(CITY),
    "Arrow text": pa.array(CITY),
}


def table(column):
    columns = {"area": AREA, "city": column}
    if isinstance(column, pd.Series):
        return pd.DataFrame(columns)
    return pl.DataFrame(columns) if isinstance(column, pl.Series) else pa.table(columns)


DENSE = np.c_[AREA, CODES[:, None] == [3, 2, 0]]
RIGHT = GDRegressor().fit(DENSE, y)


@pytest.mark.parametrize("name", CATEGORIES)
def test_fit_in_one_library_predicts_in_any(name):
    model = GDRegressor().fit(table(CATEGORIES[name]), y)
    assert model.coef_names_ == ["area", "city[Bern]", "city[Oslo]", "city[Rome]"]
    assert_allclose(model.coef_, RIGHT.coef_, atol=1e-13)
    for column in (CATEGORIES | TEXT).values():
        assert_allclose(model.predict(table(column)), RIGHT.predict(DENSE), atol=1e-13)


@pytest.mark.parametrize("name", CATEGORIES | TEXT)
def test_any_column_serves_as_groups(name):
    column, right = (CATEGORIES | TEXT)[name], RIGHT.summary(DENSE, y, groups=CODES).stderr
    assert_allclose(RIGHT.summary(DENSE, y, groups=column).stderr, right)
    both = RIGHT.summary(DENSE, y, groups=np.c_[AREA, CODES]).stderr
    assert_allclose(RIGHT.summary(DENSE, y, groups=table(column)).stderr, both)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical([None, *CITY[1:]])),
        pl.Series([None, *CITY[1:]], dtype=pl.Categorical),
        pl.Series([None, *CITY[1:]], dtype=pl.Enum(NAMES)),
        dictionary([None, *CODES[1:]], dtype="uint8"),
        dictionary(names=[None, *NAMES[1:]]),
        dictionary(names=[np.nan, 1.0, 2.0, 3.0]),
    ],
)
def test_nulls_are_refused_by_name(column):
    with pytest.raises(ValueError, match="null in column 'city'"):
        GDRegressor().fit(table(column), y)
    with pytest.raises(ValueError, match="missing labels"):
        RIGHT.summary(DENSE, y, groups=column)


def test_a_category_is_shown_against_its_declared_first():
    for column, first, rest in [
        (CATEGORIES["Arrow"], "Bern", ["Oslo", "Rome"]),
        (CATEGORIES["polars Categorical"], "Bern", ["Oslo", "Rome"]),
        (CATEGORIES["pandas"], "Rome", ["Oslo", "Bern"]),
        (CATEGORIES["pandas"].cat.as_ordered(), "Rome", ["Oslo", "Bern"]),
        (CATEGORIES["polars Enum"], "Rome", ["Oslo", "Bern"]),
    ]:
        summary = GDRegressor().fit(table(column), y).summary(table(TEXT["Arrow text"]), y)
        assert summary.names == ["intercept", "area", *(f"city[{name}]" for name in rest)]
        assert f"against city[{first}]" in str(summary)
        design = np.c_[AREA, np.array(CITY)[:, None] == rest]
        right = GDRegressor().fit(design, y).summary(design, y)
        assert_allclose(summary.to_frame(), right.to_frame())
