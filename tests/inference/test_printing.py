"""The printed summary, as text and as HTML."""

import dataclasses
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastgd import GDRegressor

rng = np.random.default_rng(0)
X = rng.standard_normal((2000, 5))
y = X @ [30, -1, 0.2, 0, 0.05] + 5 + rng.standard_normal(2000)
UNITS = [1, 1e-9, 1e7, 1e-4, 100]
NUMBER = re.compile(r"(?<= )[<-]?\d+(?P<from_point>\S*)")


def summary_of(X, y, names="abcde", **options):
    frame = pd.DataFrame(X, columns=list(names))
    return GDRegressor().fit(frame, y).summary(frame, y, **options)


def text_rows(summary):
    """Return the lines between the table's two rules."""
    return re.split(r"^-+\n", str(summary), flags=re.M)[1].splitlines()


def page_of(summary):
    return ElementTree.fromstring(f"<div>{summary._repr_html_().replace('<br>', '\n')}</div>")


def html_rows(summary):
    return [[cell.text or "" for cell in row] for row in page_of(summary).find("table/tbody")]


def points_in(line):
    """Return where each number in a line has its decimal point, or would have it."""
    return [number.start("from_point") for number in NUMBER.finditer(line)]


@pytest.mark.parametrize("y_unit", [1, 1e-120, 1e120])
def test_decimal_points_line_up_and_no_digits_are_lost(y_unit):
    summary = summary_of(X * UNITS, y * y_unit)
    from_html = [" ".join(["", *cells]) for _, *cells in html_rows(summary)]
    for lines in (text_rows(summary), from_html):
        assert len(points_in(lines[0])) == 6
        assert all(points_in(line) == points_in(lines[0]) for line in lines)
        shown = np.array([line.replace("<", "").split()[-6:] for line in lines], float).T
        assert_allclose(shown[0], summary.params, rtol=5e-6)
        assert_allclose(shown[1], summary.stderr, rtol=5e-4)
        assert_allclose(shown[2], summary.t_values, atol=5e-3)
        assert_allclose(shown[3], np.maximum(summary.p_values, 1e-300), rtol=5e-3)
        assert_allclose(shown[4:].T, summary.conf_int(), rtol=5e-6)


def test_a_p_value_that_underflows_is_a_bound_in_the_table_and_for_f():
    summary = summary_of(X, y)
    assert summary.p_values[1] == summary.f_p_value == 0
    assert text_rows(summary)[1].split()[4] == html_rows(summary)[1][4].strip() == "<1e-300"
    assert ", p <1e-300" in str(summary)
    assert ", p <1e-300" in page_of(summary).find("p").text


@pytest.mark.parametrize(
    ("p", "shown"),
    [(5e-324, "<1e-300"), (2e-300, "2.00e-300"), (4e-4, "0.000400"), (0.04996, "0.0500")],
)
def test_a_p_value_keeps_three_digits_down_to_the_bound(p, shown):
    summary = dataclasses.replace(summary_of(X, y), p_values=np.full(6, p), f_p_value=p)
    assert text_rows(summary)[0].split()[4] == shown
    assert f", p {shown}\n" in str(summary)


def test_rows_with_missing_numbers_leave_the_others_in_line():
    lone = np.arange(2000) == 3
    summary = summary_of(np.c_[X[:, :2], 2 * X[:, 1], lone, X[:, 4] * 1e3], y, cov_type="HC1")
    intercept, a, b, c, d, e = text_rows(summary)
    assert b.split()[1:] == c.split()[1:] == ["not", "identified"]
    assert d.split()[2:] == ["unknown"]
    assert points_in(intercept) == points_in(a) == points_in(e)
    assert points_in(d) == points_in(a)[:1]


def test_a_long_name_is_kept_whole_and_does_not_widen_the_table():
    name = "the share of households with a second car, " * 3
    summary = summary_of(X, y, ["a", name, "c", "d", "e"])
    lines, plain = text_rows(summary), text_rows(summary_of(X, y))
    assert lines == [*plain[:2], name, plain[2].replace("b", " "), *plain[3:]]
    assert html_rows(summary)[2][0] == name


def test_wide_accented_and_control_characters_keep_the_columns():
    names = ["面積", "e\N{COMBINING ACUTE ACCENT}", "a\nb", "\x1b[1m", "c\td"]
    printed = ["面積", names[1], r"a\nb", r"\x1b[1m", r"c\td"]
    lines = text_rows(summary_of(X, y, names))[1:]
    plain = text_rows(summary_of(X, y))[1:]
    for line, name, width, right in zip(lines, printed, [4, 1, 4, 7, 4], plain, strict=True):
        assert line == name + right[width:]


def test_text_from_users_stays_text_in_html():
    levels = pd.Categorical(np.array(["<b>", "</td>&amp;"])[np.arange(2000) % 2])
    shops = pd.Categorical(np.arange(2000) % 7)
    frame = pd.DataFrame({"<script>alert(1)</script>": X[:, 0], '$a" $': levels, "<i>": shops})
    summary = GDRegressor().fit(frame, y).summary(frame, y, absorb="<i>")
    page = page_of(summary)
    tags = {element.tag for element in page.iter()}
    assert tags == {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert [row[0] for row in html_rows(summary)] == summary.names
    assert str(summary).endswith(page.find("p").text)
    assert 'against $a" $[</td>&amp;]\nabsorbed: <i> (7 levels)' in str(summary)


def test_the_manual_shows_the_table_that_its_code_prints(capsys):
    page = (Path(__file__).parents[2] / "docs" / "categories.md").read_text("utf-8")
    before, table = re.match(r"(.*?)\n\n```\n(.*?)```", page, re.S).groups()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", before, re.M | re.S)), {})
    assert capsys.readouterr().out == table
