"""Imports go one way, down the map in CONTRIBUTING.md, even those inside functions."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import fastgd

ROOT = Path(fastgd.__file__).parent
LAYERS = ["_inference", "_tuning", "_solvers", "_model", "_data", "_inputs", "_kernels"]
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


GRAPH = {name: {*imports_of(path)} & FILES.keys() for name, path in FILES.items()}


def layer_of(name):
    return next((layer for layer in LAYERS if name.startswith(f"fastgd.{layer}")), None)


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(FILES) > 40


def test_no_layer_imports_one_above_it():
    for name, imported in GRAPH.items():
        if layer := layer_of(name):
            assert {*map(layer_of, imported)}.isdisjoint(LAYERS[: LAYERS.index(layer)]), name


def test_no_solver_that_the_planner_can_choose_knows_the_planner():
    packages = ("direct", "iterative", "fixed_effects", "active_set", "ridge_paths")
    solvers = [
        name for name in GRAPH if name.startswith(tuple(f"fastgd._solvers.{p}" for p in packages))
    ]
    assert len(solvers) > 20
    for name in solvers:
        assert not any(".planning" in other or ".textbook" in other for other in GRAPH[name]), name


def test_only_the_runner_starts_a_solver():
    """`fit.py` starts gradient descent, which is in no plan."""
    starters = {
        name
        for name, path in FILES.items()
        if re.search(r"\.solve\(\w*task|\.solve\(Task", path.read_text("utf-8"))
    }
    assert starters == {"fastgd._solvers.planning.run", "fastgd._solvers.fit"}


def test_no_folder_has_more_than_twenty_files():
    tests = Path(__file__).parents[1]
    for top in (ROOT, tests):
        folders = collections.Counter(path.parent for path in top.rglob("*.py"))
        assert max(folders.values()) <= 20, folders


def test_every_module_has_a_docstring():
    assert [
        name for name, path in FILES.items() if not ast.get_docstring(ast.parse(path.read_bytes()))
    ] == []


def test_only_the_data_layer_knows_the_kinds_of_data():
    protocol = {
        "fastgd._data",
        *(f"fastgd._data.{n}" for n in ("base", "summaries", "selection", "leverage")),
    }
    for name, imported in GRAPH.items():
        if layer_of(name) != "_data":
            assert {other for other in imported if layer_of(other) == "_data"} <= protocol, name
