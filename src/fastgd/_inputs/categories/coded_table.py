"""A table with categories, held as it came: a vector of numbers or of codes for each column."""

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
    """It stands for the matrix with a column for each level. A code of −1 is in none of them."""

    fields: Sequence[Array]
    level_counts: Sequence[int]  # 0 for numbers

    ndim = 2

    @functools.cached_property
    def starts(self) -> list[int]:
        """Each field's first column, and then their number."""
        return list(itertools.accumulate((max(c, 1) for c in self.level_counts), initial=0))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.fields[0]), self.starts[-1]

    @functools.cached_property
    def numbers(self) -> dict[int, Array]:
        """By column."""
        fields = zip(self.starts, self.fields, self.level_counts, strict=False)
        return {j: field for j, field, n_levels in fields if not n_levels}

    @functools.cached_property
    def categories(self) -> list[tuple[slice, Array]]:
        """The columns and the codes of each."""
        fields = zip(self.starts, self.fields, self.level_counts, strict=False)
        return [(slice(j, j + n_levels), field) for j, field, n_levels in fields if n_levels]

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)([field[rows] for field in self.fields], self.level_counts)

    def take_columns(self, columns: Array) -> Self:
        """Which ascend."""
        fields, level_counts, ends = [], [], np.searchsorted(columns, self.starts)
        for f in np.flatnonzero(np.diff(ends)).tolist():
            field, kept = self.fields[f], columns[ends[f] : ends[f + 1]] - self.starts[f]
            if len(kept) < self.level_counts[f]:
                places = np.full(self.level_counts[f], -1)
                places[kept] = np.arange(len(kept))
                field = recoded(field, places, len(kept))
            fields.append(field)
            level_counts.append(min(len(kept), self.level_counts[f]))
        return type(self)(fields, level_counts)

    def widened(self, places: Array, level_counts: Sequence[int]) -> Self:
        """With more levels, among which its columns have these places."""
        wider = type(self)(list(self.fields), level_counts)
        fields = [
            recoded(field, places[start : start + count] - new_start, new_count) if count else field
            for field, start, count, new_start, new_count in zip(
                self.fields,
                self.starts,
                self.level_counts,
                wider.starts,
                level_counts,
                strict=False,
            )
        ]
        return type(self)(fields, level_counts)

    @classmethod
    def stacked(cls, tables: Sequence[Self]) -> Self:
        by_field = zip(*(table.fields for table in tables), strict=True)
        return cls(list(map(np.concatenate, by_field)), tables[0].level_counts)

    def dense_numbers(self) -> Array:
        """A column-major copy."""
        return np.array(list(self.numbers.values()), float).reshape(-1, self.shape[0]).T

    def tocsr(self) -> Any:
        from scipy import sparse

        shape = (self.shape[0], len(self.fields))
        index = np.int32 if shape[0] * shape[1] < 2**31 else np.int64
        values, columns = np.empty(shape), np.empty(shape, index)
        for f, (field, start) in enumerate(zip(self.fields, self.starts, strict=False)):
            is_category = self.level_counts[f] > 0
            values[:, f] = field >= 0 if is_category else field
            columns[:, f] = np.maximum(field, 0, dtype=index) + start if is_category else start
        starts = np.arange(0, values.size + 1, shape[1], dtype=index)
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=self.shape)
        matrix.eliminate_zeros()
        return matrix
