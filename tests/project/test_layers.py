"""Imports go one way, down the map in CONTRIBUTING.md, even those inside functions."""

import ast
import graphlib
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


def test_only_the_data_layer_knows_the_kinds_of_data():
    protocol = {
        "fastgd._data",
        *(f"fastgd._data.{n}" for n in ("base", "summaries", "selection", "leverage")),
    }
    for name, imported in GRAPH.items():
        if layer_of(name) != "_data":
            assert {other for other in imported if layer_of(other) == "_data"} <= protocol, name
