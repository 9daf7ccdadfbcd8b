"""Whether two Dask collections can be trusted to list their rows in one order.

A shuffle, as in `set_index`, `sort_values` or `merge`, orders the rows of a partition differently
each time that it runs. Columns of one frame share one run. But `.values` and `.persist()` optimise
what they are called on, which gives it a run of its own.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Columns
from fastgd._inputs.frames.row_labels import ONE_FRAME

# Dask names a task after its operation, and persisted data after the last few that made it.
_SHUFFLE_TASK = re.compile(r"(disk|task|simple)shuffle|(shuffle|hash-join)-transfer")
_SHUFFLED_DATA = re.compile(r"shuffle|hashjoin|sort_index")
_DATA_AS_READ = re.compile(r"from|read|array")


class Lineage(NamedTuple):
    """The names of the steps in a graph that may have reordered the rows."""

    shuffles: frozenset[str] = frozenset()
    persisted: frozenset[str] = frozenset()  # whose own history is lost


def _is_persisted(task: object) -> bool:
    return hasattr(task, "shape") or arrays.is_instance(task, "distributed", "Future")


def lineage_of(collection: Any) -> Lineage:
    if not arrays.is_dask(collection):
        return Lineage()
    tasks, data = set[str](), set[str]()
    for key, task in collection.__dask_graph__().items():
        (data if _is_persisted(task) else tasks).add(str(key[0] if type(key) is tuple else key))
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
    """Refuse what the graphs show to have been shuffled apart."""
    apart = X.persisted and other.persisted and X.persisted.isdisjoint(other.persisted)
    if X.shuffles != other.shuffles or (
        apart and any(map(_SHUFFLED_DATA.search, X.persisted | other.persisted))
    ):
        raise _shuffled_apart(argument)


def check_order_is_fixed(X: Any, result: str) -> None:
    """Refuse to give a result for each row, if no other collection could list them in its order."""
    if lineage_of(X).shuffles:
        raise ValueError(
            f"a Dask shuffle orders the rows anew each time that it runs, so {result} could not be "
            "paired with the rows of X. Run it once with `frame = frame.persist()`, and take X "
            "from that frame."
        )


def _identify_rows(labels: Any, is_first_block: bool) -> bool:
    """Labels that start afresh in each block, as after `merge`, are only positions."""
    return labels.is_unique and (
        is_first_block or not np.array_equal(labels, np.arange(len(labels)))
    )


def check_persisted(
    X: Columns, X_lineage: Lineage, other: Columns, lineage: Lineage, is_first_block: bool
) -> None:
    """Of blocks persisted apart, only their labels can show that no shuffle came first."""
    labels = [block.row_labels for block in (X, other) if block.row_labels is not None]
    if not (labels and X_lineage.persisted and X_lineage.persisted.isdisjoint(lineage.persisted)):
        return
    if len(labels) == 2 and labels[0].equals(labels[1]):
        paired = _identify_rows(labels[0], is_first_block)
    elif not lineage.persisted:
        paired = True  # The caller made it, to go by position.
    else:
        in_order = len(labels) == 1 and labels[0].is_monotonic_increasing
        paired = in_order and _identify_rows(labels[0], is_first_block)
    if not paired:
        raise _shuffled_apart(other.header.argument)
