"""Labels that put the rows in groups: for a splitter, or as clusters."""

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
    codes: Array
    size: int  # the number of codes

    def within(self, other: Clusters) -> Clusters:
        """Rows that are together in both."""
        cells, members = cells_of([self.codes, other.codes])
        return Clusters(cells, len(members))


def _row_labels(value: Any) -> Any:
    if arrays.is_dask_table(value):
        return value.index.compute()
    return value.index if arrays.is_instance(value, "pandas", "DataFrame", "Series") else None


def _on_host(groups: ArrayLike, X: ArrayLike) -> Any:
    if lineage_of(groups).shuffles or lineage_of(X).shuffles:
        raise ValueError(
            "a Dask shuffle orders the rows anew each time that it runs, so groups cannot be "
            "paired with X. Persist the frame, and take X, y and groups as its columns."
        )
    if not table_library(groups) and arrays.is_cuda(groups):
        return host_array(groups, "groups")
    return groups.compute() if arrays.is_dask(groups) else groups


def _check_rows(groups: Any, length: int, n_rows: int, **others: ArrayLike) -> None:
    arrays.check_length(n_rows, "groups", length)
    if (labels := _row_labels(groups)) is not None:
        for name, value in others.items():
            pair = (name, _row_labels(value)), ("groups", labels)
            mismatches = row_labels.compare(Columns(None, 0, Header(n), v) for n, v in pair)
            row_labels.check(mismatches, UNNAMED)


def read_groups(groups: ArrayLike, n_rows: int, **others: ArrayLike) -> Array:
    """Return each row's label for a splitter. `others` are X, y and the weights, as given.

    A splitter sorts and compares the labels in NumPy, which cannot do so with records, mixed kinds
    or bytes that end in zeros. Those give way to codes that are in the same order.
    """
    columns = _columns(groups := _on_host(groups, others["X"]))
    _check_rows(groups, len(columns[0]) if columns else 0, n_rows, **others)
    if arrays.is_instance(groups, "pandas", "MultiIndex"):
        return cells_of(codes for _, codes in map(_factorised, columns))[0]
    if len(columns) != 1:
        return np.asarray(groups)  # Only the caller's own splitter can know what they mean.
    levels, codes = _factorised(columns[0])
    if len(kinds_of(levels)) > 1 or isinstance(levels[0], tuple):
        return codes
    labels = np.asarray(columns[0])
    return codes if isinstance(labels[0], bytes) else labels


def _factorised(column: Any) -> tuple[Array, Array]:
    if (factorised := labels_of(column).factorised()) is None:
        raise ValueError("groups has missing labels; drop those rows, or give them a label")
    check_numbers_beside_text(factorised[0], "groups has the label")
    return factorised


def _columns(groups: Any) -> list[Any]:
    """Return each column in its own dtype, since a common one could round large ids together."""
    if is_bare_column(groups):
        is_multiple = arrays.is_instance(groups, "pandas", "MultiIndex")
        groups = (
            groups.to_frame(allow_duplicates=True)
            if is_multiple
            else sys.modules["pandas"].Series(groups)
        )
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


def read_clusters(groups: ArrayLike, n_rows: int, **others: ArrayLike) -> list[Clusters]:
    """One or two ways to cluster the rows. `others` are X, y and the weights, as given."""
    is_list_of_columns = isinstance(groups, list | tuple) and len(groups) < min(n_rows, 3)
    is_list_of_columns = is_list_of_columns and all(np.ndim(each) for each in groups)
    found = []
    for part in groups if is_list_of_columns else [groups]:
        columns = _columns(part := _on_host(part, others["X"]))
        _check_rows(part, len(columns[0]) if columns else 0, n_rows, **others)
        found += columns
    if len(found) not in (1, 2):
        raise ValueError(f"groups must have one column or two, but has {len(found)}")
    return [Clusters(codes, len(levels)) for levels, codes in map(_factorised, found)]
