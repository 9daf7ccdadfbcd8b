"""Decide whether two Dask collections can be trusted to list their rows in the same order.

A shuffle, as in `set_index`, `sort_values` or `merge`, orders the rows of a partition differently
each time that it runs. Columns of one frame share one run. But `.values` and `.persist()` optimise
the graph that they are called on, which gives it a run of its own. X and y would then be paired
wrongly, with no error. The checks here look for that in the names of the graphs' tasks.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Columns
from fastgd._inputs.frames.row_labels import ONE_FRAME

# Dask names a task after its operation. This matches the tasks of a shuffle.
_SHUFFLE_TASK = re.compile(r"(disk|task|simple)shuffle|(shuffle|hash-join)-transfer")
# It names persisted data after the last few operations. This matches data that was shuffled.
_SHUFFLED_DATA = re.compile(r"shuffle|hashjoin|sort_index")
# This matches data that came straight from its source, and so is in its original order.
_DATA_AS_READ = re.compile(r"from|read|array")


class Lineage(NamedTuple):
    """The names of the steps in a graph that may have reordered the rows."""

    shuffles: frozenset[str] = frozenset()  # shuffles that have yet to run
    persisted: frozenset[str] = frozenset()  # computed data, whose history is not in the graph


def _is_persisted(task: object) -> bool:
    """Say whether an entry of a task graph is computed data, here or on a cluster."""
    return hasattr(task, "shape") or arrays.is_instance(task, "distributed", "Future")


def lineage_of(collection: Any) -> Lineage:
    """Return the lineage of a Dask collection. Anything else has an empty one."""
    if not arrays.is_dask(collection):
        return Lineage()
    tasks, data = set[str](), set[str]()
    for key, task in collection.__dask_graph__().items():
        name = str(key[0] if type(key) is tuple else key)
        if _is_persisted(task):
            data.add(name)
        else:
            tasks.add(name)
    return Lineage(
        frozenset(filter(_SHUFFLE_TASK.search, tasks)),
        frozenset(name for name in data if not _DATA_AS_READ.match(name)),
    )


def _shuffled_apart(argument: str) -> ValueError:
    return ValueError(
        f"X and {argument} may have been shuffled apart, so their rows cannot be paired. "
        + ONE_FRAME
    )


def check_lineages(X: Lineage, other: Lineage, argument: str) -> None:
    """Refuse an argument whose graph shows that it does not share its shuffles with X."""
    if X.shuffles != other.shuffles:
        raise _shuffled_apart(argument)
    persisted_apart = X.persisted and other.persisted and X.persisted.isdisjoint(other.persisted)
    if persisted_apart and any(map(_SHUFFLED_DATA.search, X.persisted | other.persisted)):
        raise _shuffled_apart(argument)


def check_order_is_fixed(X: Any, result: str) -> None:
    """Refuse to compute a `result` for each row of an X that has a shuffle yet to run."""
    if lineage_of(X).shuffles:
        raise ValueError(
            f"a Dask shuffle orders the rows anew each time that it runs, so {result} could not be "
            "paired with the rows of X. Run it once with `frame = frame.persist()`, and take X "
            "from that frame."
        )


def _identify_rows(labels: Any, is_first_block: bool) -> bool:
    """Say whether a block's labels identify its rows, so that equal labels mean equal rows.

    Labels that start again from 0 in each block, as they do after `merge`, are only positions.
    """
    if not labels.is_unique:
        return False
    return is_first_block or not np.array_equal(labels, np.arange(len(labels)))


def check_persisted(
    X: Columns, X_lineage: Lineage, other: Columns, lineage: Lineage, is_first_block: bool
) -> None:
    """Check one block of X against the same block of an argument that was not persisted with it.

    Persisting erases the graph, so only the row labels can still show that the rows correspond.
    """
    labels = [block.row_labels for block in (X, other) if block.row_labels is not None]
    persisted_apart = X_lineage.persisted and X_lineage.persisted.isdisjoint(lineage.persisted)
    if not (labels and persisted_apart):
        return
    if len(labels) == 2 and labels[0].equals(labels[1]):
        paired = _identify_rows(labels[0], is_first_block)
    elif not lineage.persisted:
        paired = True  # The caller built the other argument, and so chose its order.
    else:
        in_order = len(labels) == 1 and labels[0].is_monotonic_increasing
        paired = in_order and _identify_rows(labels[0], is_first_block)
    if not paired:
        raise _shuffled_apart(other.header.argument)
