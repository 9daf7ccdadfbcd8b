"""Some columns and y, less their fits by the others. Its blocks are made as they are read."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastgd._data.backends.dense import GRAM_FLOPS, Dense
from fastgd._data.backends.local import join
from fastgd._data.backends.partitioned import Partitioned
from fastgd._data.backends.rows import Rows
from fastgd._data.base import Costs, Data, T
from fastgd._data.selection import Selection
from fastgd._data.summaries import Exponents
from fastgd._inputs import arrays
from fastgd._inputs.dataset import Dataset
from fastgd._types import EPS, Array

_HELD_ELEMENTS, _BLOCK_ELEMENTS = 2**24, 2**21


class Projection(NamedTuple):
    """[X[:, shown], y] − mean − (X[:, absorbed] @ effects.T + offsets)."""

    absorbed: Array
    shown: Array
    mean: Array
    effects: Array
    offsets: Array

    def of(self, block: Data) -> Dataset:
        """With no columns to show, X is one of zeros."""
        p, levels = len(self.shown), block.select(Selection(self.absorbed))
        X: Any = (
            block.select(Selection(self.shown)).host_matrix() if p else np.zeros((len(block.y), 1))
        )
        X, y = X.toarray("F") if arrays.is_sparse(X) else X, np.array(block.y, float).reshape(-1)
        for j, column in enumerate([*X.T[:p], y]):
            column -= self.mean[j]
            column -= levels.predict(self.effects[j : j + 1], self.offsets[j : j + 1], ())
        return Dataset(X, y, block.weight, np.full(X.shape[1], EPS), block.n_threads)


def _ask_projected(
    projection: Projection,
    exponents: Exponents | None,
    ask: Callable[[Data, int], T],
    block: Data,
    start: int,
) -> T:
    projected = Dense(projection.of(block))
    return ask(Rows.rescaled(projected, exponents) if exponents else projected, start)


class Partialled(Partitioned):
    def __init__(
        self, whole: Data, projection: Projection, exponents: Exponents | None = None
    ) -> None:
        self.whole, self.projection, self.exponents = whole, projection, exponents
        X = np.broadcast_to(0.0, (whole.count_rows(), max(len(projection.shown), 1)))
        super().__init__(Dataset(X, X[:, 0], None, np.full(X.shape[1], EPS), whole.n_threads))

    @property
    def costs(self) -> Costs:
        return Costs(len(self.X), 8 * self.X.size, 5e9, self.X.size * self.n_columns / GRAM_FLOPS)

    def _reduce_placed(self, ask: Callable[[Data, int], T], merge: Callable[[T, T], T]) -> T:
        most_rows = max(_BLOCK_ELEMENTS // self.n_columns, len(self.projection.absorbed))
        question = partial(_ask_projected, self.projection, self.exponents, ask)
        return self.whole.in_blocks(question, merge, most_rows)

    def rescaled(self, exponents: Exponents) -> Data:
        return Partialled(self.whole, self.projection, exponents)

    def _is_not_needed(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("it serves only for statistics")

    predict = select = _is_not_needed


def _listed(projection: Projection, block: Data, start: int) -> list[Dataset]:
    return [projection.of(block)]


def partial_out(data: Data, projection: Projection) -> Data:
    """It is held in memory if it is small."""
    if (n_rows := data.count_rows()) * len(projection.mean) > _HELD_ELEMENTS:
        return Partialled(data, projection)
    parts = data.in_blocks(partial(_listed, projection), add, n_rows)
    return Dense(parts[0]) if len(parts) == 1 else join(parts)
