"""Each split's loss on its training rows, and its errors on the rest, from the cells' summaries."""

import functools
from operator import add, methodcaller
from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._data.summaries import Moments, RFactor
from fastgd._kernels.fastgd_driver import scaled_symmetric
from fastgd._limits import PATH_TOL
from fastgd._linalg import dots, products_of_rows
from fastgd._model.loss import DataLoss, PartLoss
from fastgd._tuning.cells import Cells
from fastgd._types import Array, DoubleDouble


class _Unions:
    """Merges summaries in a tree whose whole branches are kept.

    Subtracting one cell from the total would be quicker, but would cancel digits.
    """

    def __init__(self, summaries: list[Any]) -> None:
        self._whole = {(cell, cell + 1): summary for cell, summary in enumerate(summaries)}

    def of(self, counts: Array, start: int = 0) -> Any:
        """With each cell taken so many times. None if none is."""
        branch, is_whole = (start, start + len(counts)), (counts == 1).all()
        if not counts.any() or (is_whole and branch in self._whole):
            return self._whole[branch] if is_whole else None
        half = len(counts) // 2
        parts = [self._whole.get(branch)] * counts[0]
        if half:
            parts = [self.of(counts[:half], start), self.of(counts[half:], start + half)]
        union = functools.reduce(lambda a, b: a.merge(b), filter(None, parts))
        return self._whole.setdefault(branch, union) if is_whole else union


def _squares_of(coef: Array, intercepts: Array, columns: Array | None, block: Data) -> Array:
    """Σ w r² for each alpha and target."""
    block = block.select(Selection(columns))
    return np.column_stack(
        [
            block.select(Selection(target=t, copies=len(coef)))
            .gradient(coef[:, t], DoubleDouble.of(intercepts[:, t]))
            .squares
            for t in range(block.n_targets)
        ]
    )


def _squares_by_gram(
    train: DataLoss, test: Moments, coef: Array, n_threads: int | None
) -> Array | None:
    """The same without a pass, if there is a Gram matrix and few digits would cancel."""
    if test.gram is None:
        return None
    n_alphas, k, d = coef.shape
    high, low = map(np.append, train.x_mean, train.y_mean, strict=True)
    gap, flat = (test.mean.high - high) + (test.mean.low - low), coef.reshape(-1, d)
    fitted = dots(flat, products_of_rows(flat, scaled_symmetric(test.gram, np.ones(d)), n_threads))
    squares = test.squares[d:] - 2 * np.einsum("akj,kj->ak", coef, test.cross)
    squares += fitted.reshape(n_alphas, k)
    squares += test.weight * (np.einsum("akj,j->ak", coef, gap[:d]) - gap[d:]) ** 2
    terms = test.summed[d:] + np.einsum("akj,j->ak", coef * coef, test.summed[:d])
    return squares if (test.relative_error * terms <= PATH_TOL * squares).all() else None


class Folds:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    def measure(self, data: Data, gram: bool) -> Moments:
        """Take each cell's moments, in one reading. Returns those of all the rows."""
        ask = methodcaller("moments", gram=gram)
        self.data, self._moments = (
            data,
            _Unions(data.over_rows(self.cells.rows, ask, Moments.merge)),
        )
        moments: Moments = self._moments.of(np.ones(len(self.cells.rows), int))
        return moments

    @functools.cached_property
    def _r_factors(self) -> _Unions:
        return _Unions(
            self.data.over_rows(self.cells.rows, methodcaller("r_factor"), RFactor.merge)
        )

    def _weighed(self, counts: Array, role: str) -> Moments:
        moments: Moments | None = self._moments.of(counts)
        if not (moments and moments.n_rows):
            raise ValueError(
                f"a split of cv has no {role} rows of positive weight. Drop the rows whose "
                "sample_weight is zero, or choose other splits"
            )
        return moments

    def training_loss(self, whole: DataLoss, split: int) -> DataLoss:
        counts = self.cells.train[split]
        selection, moments = (
            Selection(counted=self.cells.rows_of(counts)),
            self._weighed(counts, "training"),
        )
        return PartLoss(whole, selection, moments, lambda: self._r_factors.of(counts))

    def test_squares(self, train: DataLoss, split: int, coef: Array) -> tuple[Array, float]:
        """Σ w r² for each alpha and target, and Σ w."""
        test = self._weighed(counts := self.cells.test[split], "test")
        if (squares := _squares_by_gram(train, test, coef, self.data.n_threads)) is None:
            used = np.flatnonzero(coef.any(axis=(0, 1)))
            columns = used if 0 < 2 * len(used) < coef.shape[2] else None
            intercepts = np.array([train.intercepts(at_alpha).high for at_alpha in coef])
            on_columns = coef if columns is None else coef[..., columns]
            ask = functools.partial(_squares_of, on_columns, intercepts, columns)
            squares = np.array(self.data.over_rows(self.cells.rows_of(counts), ask, add)).sum(
                axis=0
            )
        return squares, test.weight
