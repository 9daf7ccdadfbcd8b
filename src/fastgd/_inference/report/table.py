"""The summary's table of coefficients, as text for a terminal and as HTML for a notebook.

Both forms show the same cells. Each number keeps its significant digits whatever its size, and the
decimal points of a column line up. Names come from users, so neither form lets one act as layout or
as markup.
"""

import html
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

from fastgd._inference.report import numbers
from fastgd._inference.report.notes import notes
from fastgd._inference.report.statistics import Statistics
from fastgd._types import Array

# Each column's heading, and the function that writes its numbers.
COLUMNS: dict[str, Callable[[float], str]] = {
    "coef": partial(numbers.significant, digits=6),
    "std err": partial(numbers.significant, digits=4),
    "t": numbers.t_statistic,
    "P>|t|": numbers.p_value,
    "[0.025": partial(numbers.significant, digits=6),
    "0.975]": partial(numbers.significant, digits=6),
}

_MOST_ROWS = 60  # A longer table is cut short.
_FIRST_ROWS = 30  # It then shows this many rows from its start,
_LAST_ROWS = 10  # and this many from its end.
_WIDEST_NAME = 32  # In text a wider name gets a line to itself, so that the numbers stay in view.

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# Without these classes, a notebook reads what lies between two $ signs as mathematics.
_NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'
_NAME_STYLE = 'style="text-align: left"'
# The spaces that line up the decimal points must be kept, and be as wide as digits.
_NUMBER_STYLE = 'style="text-align: right; white-space: pre; font-family: monospace"'


def _on_one_line(text: str) -> str:
    """Return the text with newlines, tabs and other control characters written as escapes."""
    return _CONTROL_CHARACTER.sub(lambda found: repr(found.group())[1:-1], text)


def _terminal_width(text: str) -> int:
    """Return the cells that text takes in a terminal: two for an ideograph, none for an accent."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def _cells(values: Array, is_unidentified: bool) -> list[str]:
    """Write one parameter's numbers. A NaN is left blank, but for a word on what is missing."""
    if is_unidentified:
        return ["not identified"] + [""] * (len(COLUMNS) - 1)
    coef, stderr, *rest = (
        "" if math.isnan(value) else write(value)
        for value, write in zip(values, COLUMNS.values(), strict=True)
    )
    return [coef, stderr or "unknown", *rest]


def _html_row(tag: str, name: str, cells: Sequence[str]) -> str:
    first = f"<{tag} {_NAME_STYLE}>{html.escape(name)}</{tag}>"
    others = "".join(f"<{tag} {_NUMBER_STYLE}>{html.escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{first}{others}</tr>"


class Table(NamedTuple):
    """A summary in words and digits, ready to be laid out."""

    names: list[str]  # of the rows that are shown
    rows: list[Sequence[str]]  # a cell for each of `COLUMNS`
    notes: list[str]  # the lines under the table

    @classmethod
    def of(cls, statistics: Statistics, values: Array) -> Self:
        """Write out the statistics. `values` has a row for each name, in the order of `COLUMNS`."""
        count = len(statistics.names)
        shown = list(range(count))
        if count > _MOST_ROWS:
            del shown[_FIRST_ROWS:-_LAST_ROWS]
        n_hidden = count - len(shown)

        is_unidentified = statistics._is_unidentified()
        names = [_on_one_line(statistics.names[i]) for i in shown]
        rows = [_cells(values[i], is_unidentified[i]) for i in shown]
        if n_hidden:
            names.insert(_FIRST_ROWS, "...")
            rows.insert(_FIRST_ROWS, [""] * len(COLUMNS))

        columns = [numbers.align_decimals(list(column)) for column in zip(*rows, strict=True)]
        lines = [_on_one_line(note) for note in notes(statistics, n_hidden)]
        return cls(names, list(zip(*columns, strict=True)), lines)

    def as_text(self) -> str:
        """Lay the table out in characters of one width."""
        widths = [max(map(len, column)) for column in zip(COLUMNS, *self.rows, strict=True)]
        name_widths = map(_terminal_width, self.names)
        name_width = max((width for width in name_widths if width <= _WIDEST_NAME), default=0)

        def line(name: str, cells: Sequence[str]) -> str:
            padding = name_width - _terminal_width(name)
            start = name + " " * padding if padding >= 0 else name + "\n" + " " * name_width
            return "  ".join([start, *map(str.rjust, cells, widths, strict=True)]).rstrip()

        heading = line("", list(COLUMNS))
        rule = "-" * len(heading)
        body = map(line, self.names, self.rows, strict=True)
        return "\n".join([heading, rule, *body, rule, *self.notes])

    def as_html(self) -> str:
        """Lay the table out in HTML, with all of its text escaped."""
        heading = _html_row("th", "", list(COLUMNS))
        body = "".join(map(partial(_html_row, "td"), self.names, self.rows, strict=True))
        lines = "<br>".join(map(html.escape, self.notes))
        return (
            f"<table {_NO_MATHEMATICS}><thead>{heading}</thead><tbody>{body}</tbody></table>"
            f"<p {_NO_MATHEMATICS}>{lines}</p>"
        )
