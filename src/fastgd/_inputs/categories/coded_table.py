"""A design matrix with categories, stored without its indicator columns."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastgd._inputs.categories.levels import recoded
from fastgd._types import Array


@dataclass(frozen=True)
class CodedTable:
    """The (n, d) matrix X, stored as one vector, or *field*, for each column of the caller's table.

    A numeric field is one column of X. A category's field holds integer codes, and stands for one
    indicator column for each level: a row with code c has 1 in the c-th of them and 0 in the rest.
    A row with code −1 has 0 in them all. Below, "column" always means a column of X.
    """

    fields: Sequence[Array]  # each of shape (n,)
    level_counts: Sequence[int]  # for each field; 0 for a numeric one

    ndim = 2

    @functools.cached_property
    def starts(self) -> list[int]:
        """The first column of each field, followed by the number of columns d."""
        widths = (max(n_levels, 1) for n_levels in self.level_counts)
        return list(itertools.accumulate(widths, initial=0))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.fields[0]), self.starts[-1]

    @functools.cached_property
    def numbers(self) -> dict[int, Array]:
        """The numeric fields, each under the position of its column."""
        fields = zip(self.starts, self.fields, self.level_counts, strict=False)
        return {j: field for j, field, n_levels in fields if not n_levels}

    @functools.cached_property
    def categories(self) -> list[tuple[slice, Array]]:
        """The columns and the codes of each category."""
        fields = zip(self.starts, self.fields, self.level_counts, strict=False)
        return [(slice(j, j + n_levels), field) for j, field, n_levels in fields if n_levels]

    def __getitem__(self, rows: slice | Array) -> Self:
        """Return the table of the chosen rows."""
        return type(self)([field[rows] for field in self.fields], self.level_counts)

    def take_columns(self, columns: Array) -> Self:
        """Return the table of the chosen columns, whose positions must be in ascending order."""
        fields, level_counts = [], []
        # The chosen columns of field f are columns[bounds[f] : bounds[f + 1]].
        bounds = np.searchsorted(columns, self.starts)
        for f in np.flatnonzero(np.diff(bounds)).tolist():
            field = self.fields[f]
            n_levels = self.level_counts[f]
            kept = columns[bounds[f] : bounds[f + 1]] - self.starts[f]
            if len(kept) < n_levels:
                places = np.full(n_levels, -1)
                places[kept] = np.arange(len(kept))
                field = recoded(field, places, len(kept))
            fields.append(field)
            level_counts.append(min(len(kept), n_levels))
        return type(self)(fields, level_counts)

    def widened(self, places: Array, level_counts: Sequence[int]) -> Self:
        """Return the same rows in a table whose categories have more levels.

        `level_counts` is the new table's, and `places` (d,) holds each column's position in it.
        """
        new_starts = type(self)(self.fields, level_counts).starts
        fields = list(self.fields)
        for f, n_levels in enumerate(self.level_counts):
            if n_levels:
                new_columns = places[self.starts[f] : self.starts[f + 1]]
                fields[f] = recoded(fields[f], new_columns - new_starts[f], level_counts[f])
        return type(self)(fields, level_counts)

    @classmethod
    def stacked(cls, tables: Sequence[Self]) -> Self:
        """Return the rows of all the tables, in order. They must have the same levels."""
        by_field = zip(*(table.fields for table in tables), strict=True)
        return cls(list(map(np.concatenate, by_field)), tables[0].level_counts)

    def dense_numbers(self) -> Array:
        """Return a column-major float64 copy of the numeric columns."""
        return np.array(list(self.numbers.values()), float).reshape(-1, self.shape[0]).T

    def tocsr(self) -> Any:
        """Return X as a SciPy CSR array, with its indicator columns written out."""
        from scipy import sparse

        # Each row starts with one entry for each field. Those that are zero are dropped at the end.
        shape = (self.shape[0], len(self.fields))
        index = np.int32 if shape[0] * shape[1] < 2**31 else np.int64
        values = np.empty(shape)
        columns = np.empty(shape, index)
        for f, field in enumerate(self.fields):
            if self.level_counts[f]:
                values[:, f] = field >= 0
                columns[:, f] = np.maximum(field, 0, dtype=index) + self.starts[f]
            else:
                values[:, f] = field
                columns[:, f] = self.starts[f]
        row_starts = np.arange(0, values.size + 1, shape[1], dtype=index)
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), row_starts), shape=self.shape)
        matrix.eliminate_zeros()
        return matrix
