"""Read `groups`: labels that put the rows in groups, for cross-validation or clustered errors.

In both public functions, `others` holds X, y and sample_weight as the caller gave them, so that the
order of their rows can be checked against that of the labels.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.dictionaries import labels_of
from fastgd._inputs.categories.level_kinds import check_numbers_beside_text, kinds_of
from fastgd._inputs.categories.levels import cells_of
from fastgd._inputs.columns import UNNAMED, Columns, Header
from fastgd._inputs.dataset import host_array
from fastgd._inputs.frames import row_labels
from fastgd._inputs.frames.shuffles import lineage_of
from fastgd._inputs.reading import is_bare_column, table_library
from fastgd._types import Array, ArrayLike


class Clusters(NamedTuple):
    """A partition of the rows into clusters."""

    codes: Array  # (n,): each row's cluster, from 0 to size − 1
    size: int  # the number of clusters

    def within(self, other: Clusters) -> Clusters:
        """Return the intersection, in which rows share a cluster only if they do in both."""
        cells, example_rows = cells_of([self.codes, other.codes])
        return Clusters(cells, len(example_rows))


def read_groups(groups: ArrayLike, n_rows: int, **others: ArrayLike) -> Array:
    """Return each row's label, as an array that a scikit-learn splitter can use.

    A pandas MultiIndex gives one label for each combination of its levels. Any other set of several
    columns is passed on as it is, since only the caller's own splitter can know what they mean.
    """
    groups = _in_memory(groups, others["X"])
    columns = _checked_columns(groups, n_rows, others)
    if arrays.is_instance(groups, "pandas", "MultiIndex"):
        cells, _ = cells_of(_factorised(column)[1] for column in columns)
        return cells
    if len(columns) == 1:
        return _sortable_labels(columns[0])
    return np.asarray(groups)


def read_clusters(groups: ArrayLike, n_rows: int, **others: ArrayLike) -> list[Clusters]:
    """Return one partition of the rows for each column of `groups`, which may have one or two."""
    parts = groups if _is_list_of_columns(groups, n_rows) else [groups]
    columns = []
    for part in parts:
        columns += _checked_columns(_in_memory(part, others["X"]), n_rows, others)
    if len(columns) not in (1, 2):
        raise ValueError(f"groups must have one column or two, but has {len(columns)}")
    return [Clusters(codes, len(levels)) for levels, codes in map(_factorised, columns)]


def _is_list_of_columns(groups: ArrayLike, n_rows: int) -> bool:
    """Say whether `groups` is a list such as [firm, year], and not a list of the rows' labels."""
    if not isinstance(groups, list | tuple) or len(groups) >= min(n_rows, 3):
        return False
    return all(np.ndim(each) > 0 for each in groups)


def _in_memory(groups: ArrayLike, X: ArrayLike) -> Any:
    """Return the groups in main memory: computed if Dask holds them, or copied from a GPU."""
    if lineage_of(groups).shuffles or lineage_of(X).shuffles:
        raise ValueError(
            "a Dask shuffle orders the rows anew each time that it runs, so groups cannot be "
            "paired with X. Persist the frame, and take X, y and groups as its columns."
        )
    if not table_library(groups) and arrays.is_cuda(groups):
        return host_array(groups, "groups")
    return groups.compute() if arrays.is_dask(groups) else groups


def _checked_columns(groups: Any, n_rows: int, others: dict[str, ArrayLike]) -> list[Any]:
    """Return the columns of `groups`, after checking their length and their row labels."""
    columns = _columns(groups)
    arrays.check_length(n_rows, "groups", len(columns[0]) if columns else 0)
    labelled_groups = _only_row_labels(groups, "groups")
    if labelled_groups.row_labels is not None:
        for argument, value in others.items():
            mismatches = row_labels.compare([_only_row_labels(value, argument), labelled_groups])
            row_labels.check(mismatches, UNNAMED)
    return columns


def _only_row_labels(value: Any, argument: str) -> Columns:
    """Return an argument with no values, but with its pandas or Dask index if it has one."""
    labels = None
    if arrays.is_dask_table(value):
        labels = value.index.compute()
    elif arrays.is_instance(value, "pandas", "DataFrame", "Series"):
        labels = value.index
    return Columns(values=None, rounding=0, header=Header(argument), row_labels=labels)


def _columns(groups: Any) -> list[Any]:
    """Return each column in its own dtype, since a common one could round large ids together."""
    if arrays.is_instance(groups, "pandas", "MultiIndex"):
        groups = groups.to_frame(allow_duplicates=True)
    elif is_bare_column(groups):
        groups = sys.modules["pandas"].Series(groups)
    if table_library(groups):
        from fastgd._inputs.frames.tables import columns_of

        return columns_of(groups, "groups")
    arrays.check_unmasked(groups, "groups")
    labels = np.asarray(groups) if hasattr(groups, "dtype") else np.array(groups, object)
    if labels.ndim not in (1, 2):
        raise ValueError(
            f"groups must have a label for each row, as X[name] has; got shape {labels.shape}"
        )
    return [labels] if labels.ndim == 1 else list(labels.T)


def _factorised(column: Any) -> tuple[Array, Array]:
    """Return a column's distinct labels in order of value, and each row's position among them."""
    factorised = labels_of(column).factorised()
    if factorised is None:
        raise ValueError("groups has missing labels; drop those rows, or give them a label")
    levels, codes = factorised
    check_numbers_beside_text(levels, "groups has the label")
    return levels, codes


def _sortable_labels(column: Any) -> Array:
    """Return the column's own labels if NumPy can sort them, or else codes in the same order.

    A splitter sorts and compares the labels in NumPy. That fails for records and for mixed kinds,
    and it merges bytes that differ only in their trailing zeros.
    """
    levels, codes = _factorised(column)
    kinds = kinds_of(levels)
    if len(kinds) > 1 or isinstance(levels[0], tuple):
        return codes
    if kinds == {"numbers"}:  # The column itself may be of a type that NumPy lacks.
        return np.asarray(levels[codes])
    labels = np.asarray(column)
    return codes if isinstance(labels[0], bytes) else labels
