"""The code that error messages recommend, as each data frame library spells it.

`RECIPES[library][remedy]` is a format string, which `Header.advise` fills in. In it, `t` is the
name of the argument, `c` the name of a column, `j` its position, and `names` a list of names.
"""

_PANDAS = {
    "to_frame": "{t}.to_frame()",
    "select": "{t}[{names!r}]",
    "drop": "{t}.drop(columns=[{c!r}])",
    "cast": "{t}.astype({{{c!r}: float}})",
    "cast_series": "{t}.astype(float)",
    "categorise": "{t}.astype({{{c!r}: 'category'}})",
    "encode": "pd.get_dummies({t}, columns=[{c!r}])",
}
_DASK = _PANDAS | {"encode": "dd.get_dummies({t}.categorize([{c!r}]), columns=[{c!r}])"}
_POLARS = {
    "to_frame": "{t}.to_frame()",
    "select": "{t}[{names!r}]",
    "drop": "{t}.drop({c!r})",
    # The cast goes through text so that a category gives its values, and not its codes.
    "cast": "{t}.cast({{{c!r}: pl.String}}).cast({{{c!r}: pl.Float64}})",
    "cast_series": "{t}.cast(pl.String).cast(pl.Float64)",
    "categorise": "{t}.cast({{{c!r}: pl.Categorical}})",
    "encode": "{t}.to_dummies({c!r})",
}
_PYARROW = {
    "to_frame": "pa.table({{'x': {t}}})",
    "select": "{t}.select({names!r})",
    "drop": "{t}.drop_columns([{c!r}])",
    "cast": "{t}.set_column({j}, {c!r}, {t}[{j}].cast('float64'))",
    "cast_series": "{t}.cast('float64')",
    "categorise": "{t}.set_column({j}, {c!r}, {t}[{j}].dictionary_encode())",
    "encode": "pd.get_dummies({t}.to_pandas(), columns=[{c!r}])",
}

RECIPES = {"pandas": _PANDAS, "dask": _DASK, "polars": _POLARS, "pyarrow": _PYARROW}
