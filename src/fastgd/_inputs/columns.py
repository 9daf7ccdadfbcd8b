"""An argument once it is read: its numbers, and what its table called their columns and rows."""

import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastgd._types import Array

# How each library spells a remedy. `t` is the table, `c` a column's name and `j` its position.
_PANDAS = {
    "to_frame": "{t}.to_frame()",
    "select": "{t}[{names!r}]",
    "drop": "{t}.drop(columns=[{c!r}])",
    "cast": "{t}.astype({{{c!r}: float}})",
    "cast_series": "{t}.astype(float)",
    "categorise": "{t}.astype({{{c!r}: 'category'}})",
    "encode": "pd.get_dummies({t}, columns=[{c!r}])",
}
_RECIPES = {
    "pandas": _PANDAS,
    "dask": _PANDAS | {"encode": "dd.get_dummies({t}.categorize([{c!r}]), columns=[{c!r}])"},
    "polars": {
        "to_frame": "{t}.to_frame()",
        "select": "{t}[{names!r}]",
        "drop": "{t}.drop({c!r})",
        # A category that is cast straight to a number gives its code.
        "cast": "{t}.cast({{{c!r}: pl.String}}).cast({{{c!r}: pl.Float64}})",
        "cast_series": "{t}.cast(pl.String).cast(pl.Float64)",
        "categorise": "{t}.cast({{{c!r}: pl.Categorical}})",
        "encode": "{t}.to_dummies({c!r})",
    },
    "pyarrow": {
        "to_frame": "pa.table({{'x': {t}}})",
        "select": "{t}.select({names!r})",
        "drop": "{t}.drop_columns([{c!r}])",
        "cast": "{t}.set_column({j}, {c!r}, {t}[{j}].cast('float64'))",
        "cast_series": "{t}.cast('float64')",
        "categorise": "{t}.set_column({j}, {c!r}, {t}[{j}].dictionary_encode())",
        "encode": "pd.get_dummies({t}.to_pandas(), columns=[{c!r}])",
    },
}


class Header(NamedTuple):
    """What an argument and its columns are called, for matching them and for errors."""

    argument: str
    names: tuple[Hashable, ...] = ()  # none for an array, or for a series without a name
    library: str = ""

    @property
    def names_as_text(self) -> list[str]:
        return list(map(str, self.names))

    def in_column(self, j: int) -> str:
        return f" in column {self.names[j]!r}" if self.names else ""

    def advise(self, advice: str, recipe: str, j: int = 0, **fields: object) -> str:
        """The advice as a sentence, with the code that follows it in this table's library."""
        if self.library not in _RECIPES:
            return f"{advice}."
        name = self.names[j] if self.names else None
        code = _RECIPES[self.library][recipe].format(t=self.argument, c=name, j=j, **fields)
        return f"{advice}: `{code}`."

    def check_dimensions(self, is_frame: bool) -> None:
        if self.argument == "X" and not is_frame:
            column = f"the one column {self.names[0]!r}" if self.names else "one column"
            advice = self.advise("Make it a table", "to_frame")
            raise ValueError(f"X must have two dimensions, but is {column}. {advice}")
        if self.argument == "sample_weight" and is_frame and self.names:
            raise ValueError(
                "sample_weight must have shape (n,), but is a table. "
                f"Pass one column: `sample_weight[{self.names[0]!r}]`."
            )

    def not_numbers(self, holds: str, j: int, in_frame: bool) -> ValueError:
        fault = f"{self.argument} must hold numbers, but has {holds}{self.in_column(j)}."
        if holds == "complex numbers":
            fault = f"Complex data not supported: {fault}"
        is_feature = self.argument == "X"
        if holds in ("text", "categories"):
            cast = "cast" if in_frame else "cast_series"
            advice = [self.advise("If the values are numbers, convert them", cast, j)]
            if is_feature and holds == "text":
                advice += [self.advise("If they are labels, make it a category", "categorise", j)]
            elif is_feature:
                advice += [self.advise("If they are labels, give each a column", "encode", j)]
        else:
            advice = ["Replace them with the real numbers that they stand for."]
        if is_feature:
            advice += [self.advise("Or drop the column", "drop", j)]
        return ValueError(" ".join([fault, *advice]))

    def not_finite(self, fault: str, j: int) -> ValueError:
        if fault == "NaN" and self.library:
            fault = "NaN or a null"
        return ValueError(
            f"{self.argument} contains {fault}{self.in_column(j)}; drop or fill those rows first"
        )


class Headers(NamedTuple):
    X: Header = Header("X")
    y: Header = Header("y")
    sample_weight: Header = Header("sample_weight")

    @classmethod
    def of(cls, *arguments: Columns | None) -> Headers:
        return cls(**{each.header.argument: each.header for each in arguments if each is not None})


UNNAMED = Headers()


@dataclass
class Columns:
    values: Any  # an array on some device, a sparse matrix or a `CodedTable`
    rounding: Array | float  # of each column as it was stored, or of them all
    header: Header
    row_labels: Any = None  # a pandas Index
    coding: Any = None  # the `Coding` of a coded table

    shape = property(operator.attrgetter("values.shape"))
    ndim = property(operator.attrgetter("values.ndim"))


def pandas_names(table: Any) -> tuple[Hashable, ...]:
    """Of a frame or a series, in pandas or in Dask."""
    if table.ndim == 2:
        return tuple(table.columns.tolist())
    return () if table.name is None else (table.name,)
