"""One argument (X, y or the weights) after it has been read.

`Columns` holds the argument's numbers. Its `Header` holds the names, and so also builds the error
messages that point to a column.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from fastgd._inputs.advice import RECIPES
from fastgd._types import Array


class Header(NamedTuple):
    """The names of an argument and of its columns. In the methods, j is a column's position."""

    argument: str  # such as "X", "y" or "sample_weight"
    names: tuple[Hashable, ...] = ()  # empty for an array, and for a series without a name
    library: str = ""  # the data frame library that it came from, or "" for an array

    @property
    def names_as_text(self) -> list[str]:
        return list(map(str, self.names))

    def in_column(self, j: int) -> str:
        """Return " in column 'name'" for a message, or "" if the columns have no names."""
        return f" in column {self.names[j]!r}" if self.names else ""

    def in_column_or_position(self, j: int) -> str:
        """Return " in column 'name'" for a message, or " in column j" if there are no names."""
        return self.in_column(j) or f" in column {j}"

    def advise(self, advice: str, remedy: str, j: int = 0, **fields: object) -> str:
        """Return the advice as a sentence, with code that follows it if the library is known.

        `remedy` names one of the `RECIPES`, and `fields` fills in what else that recipe needs.
        """
        if self.library not in RECIPES:
            return f"{advice}."
        name = self.names[j] if self.names else None
        code = RECIPES[self.library][remedy].format(t=self.argument, c=name, j=j, **fields)
        return f"{advice}: `{code}`."

    def check_dimensions(self, is_frame: bool) -> None:
        """Refuse a series as X, and a frame as the weights."""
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
        """Return the error for a column that holds something else than real numbers.

        `holds` says what, as in "text". `in_frame` is False if the argument is a lone series.
        """
        fault = f"{self.argument} must hold numbers, but has {holds}{self.in_column(j)}."
        if holds == "complex numbers":  # scikit-learn's estimator checks look for these words.
            fault = f"Complex data not supported: {fault}"

        if holds in ("text", "categories"):
            cast = "cast" if in_frame else "cast_series"
            advice = [self.advise("If the values are numbers, convert them", cast, j)]
        else:
            advice = ["Replace them with the real numbers that they stand for."]
        if self.argument == "X":
            if holds == "text":
                advice.append(
                    self.advise("If they are labels, make it a category", "categorise", j)
                )
            elif holds == "categories":
                advice.append(self.advise("If they are labels, give each a column", "encode", j))
            advice.append(self.advise("Or drop the column", "drop", j))
        return ValueError(" ".join([fault, *advice]))

    def not_finite(self, fault: str, j: int) -> ValueError:
        """Return the error for a column that holds the `fault`, which is "NaN" or "infinity"."""
        if fault == "NaN" and self.library:  # A table's nulls are read as NaN.
            fault = "NaN or a null"
        return ValueError(
            f"{self.argument} contains {fault}{self.in_column(j)}; drop or fill those rows first"
        )


class Headers(NamedTuple):
    """The headers of a fit's three arguments."""

    X: Header = Header("X")
    y: Header = Header("y")
    sample_weight: Header = Header("sample_weight")

    @classmethod
    def of(cls, *arguments: Columns | None) -> Headers:
        """Collect the headers of the arguments that were given."""
        return cls(**{each.header.argument: each.header for each in arguments if each is not None})


# The headers of plain arrays.
UNNAMED = Headers()


@dataclass
class Columns:
    """An argument's numbers, with what was learnt about them while they were read."""

    values: Any  # an array on the host or a GPU, a sparse matrix, or a `CodedTable`
    rounding: Array | float  # the machine epsilon of each column's original dtype, or one for all
    header: Header
    row_labels: Any = None  # the pandas Index, if the argument had one
    coding: Any = None  # the `Coding`, if the values are a `CodedTable`

    shape = property(attrgetter("values.shape"))
    ndim = property(attrgetter("values.ndim"))


def pandas_names(table: Any) -> tuple[Hashable, ...]:
    """Return the column names of a frame or a series, from pandas or from Dask."""
    if table.ndim == 2:
        return tuple(table.columns.tolist())
    return () if table.name is None else (table.name,)
