"""Parts of the data: some columns, one target, or some rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastgd._data.summaries import Exponents
from fastgd._inputs.columns import UNNAMED
from fastgd._inputs.dataset import Dataset
from fastgd._types import Array

# A slice with both of its ends, or ascending positions.
type RowSet = slice | Array


def rows_within(rows: RowSet, start: int, stop: int) -> RowSet:
    """Those in a block, counted from its start."""
    if isinstance(rows, slice):
        return slice(*(min(max(end, start), stop) - start for end in (rows.start, rows.stop)))
    return rows[slice(*np.searchsorted(rows, [start, stop]))] - start


def spans_among(spans: Iterable[slice], kept: Array) -> tuple[slice, ...]:
    """Where each lies among the kept positions, which ascend, if any of it is left."""
    ends = (np.searchsorted(kept, [span.start, span.stop]).tolist() for span in spans)
    return tuple(slice(start, stop) for start, stop in ends if start < stop)


def cut(rows: RowSet, step: int) -> list[RowSet]:
    if isinstance(rows, slice):
        return [slice(i, min(i + step, rows.stop)) for i in range(rows.start, rows.stop, step)]
    return [rows[i : i + step] for i in range(0, len(rows), step)]


def take_rows(dataset: Dataset, rows: RowSet) -> Dataset:
    index = rows if isinstance(rows, slice) else dataset.device.xp.asarray(rows)
    X, y, weight = (v if v is None else v[index] for v in (dataset.X, dataset.y, dataset.weight))
    return dataset._replace(X=X, y=y, weight=weight)


class Selection(NamedTuple):
    """None leaves that part of the data as it is."""

    columns: Array | None = None  # ascending
    target: int | None = None
    copies: int = 1  # of that target
    # A row's weight is multiplied by the number of these that hold it. Nothing of X is copied.
    counted: tuple[RowSet, ...] | None = None

    def within(self, start: int, stop: int) -> Selection:
        if self.counted is None:
            return self
        return self._replace(counted=tuple(rows_within(r, start, stop) for r in self.counted))

    def of_exponents(self, exponents: Exponents) -> Exponents:
        x, y, weight = exponents
        y = y if self.target is None else np.full(self.copies, y[self.target])
        return Exponents(x if self.columns is None else x[self.columns], y, weight)

    def of_categories(self, categories: tuple[slice, ...]) -> tuple[slice, ...]:
        return categories if self.columns is None else spans_among(categories, self.columns)

    def beside(self, X: Any, dataset: Dataset) -> Dataset:
        """The selection from all but X, whose columns each kind of data takes in its own way."""
        xp, (y, weight), rounding = dataset.device.xp, dataset[1:3], dataset.rounding
        if self.target is not None:
            column = y[:, None] if y.ndim == 1 else y[:, self.target : self.target + 1]
            y = xp.broadcast_to(column, (len(y), self.copies))
        if self.counted is not None:
            counts = np.zeros(len(y))
            for rows in self.counted:
                counts[rows] += 1
            weight = xp.asarray(counts) if weight is None else xp.asarray(counts) * weight
        rounding = rounding if self.columns is None else rounding[self.columns]
        categories, device = self.of_categories(dataset.categories), dataset.device
        headers = dataset.headers if self.columns is None and self.target is None else UNNAMED
        return Dataset(X, y, weight, rounding, dataset.n_threads, headers, device, None, categories)
