"""Every Python block in the README and docs/ runs, in order, with one namespace for each page."""

import re
from pathlib import Path

import pytest
from helpers import run_python

ROOT = Path(__file__).parents[2]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]
SLOW_PAGES = {"large-data.md", "migrating.md", "penalties.md", "tutorial.md"}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=pytest.mark.slow) if p.name in SLOW_PAGES else p for p in PAGES],
    ids=lambda page: page.name,
)
def test_code_blocks_run(page, tmp_path):
    if "import cupy" in code_of(page) and not pytest.importorskip("cupy").cuda.is_available():
        pytest.skip("no GPU")
    script = f"import os; os.chdir({str(tmp_path)!r})\n{code_of(page)}\nprint('finished')"
    assert run_python(script, MPLBACKEND="Agg", PYTHONUTF8="1").endswith("finished")


def test_docs_hold_no_other_kind_of_code():
    """.ci/run runs the README's shell blocks; a block of any other kind would go unchecked."""
    for page in ROOT.glob("docs/*.md"):
        assert set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.M)) <= {"python"}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
