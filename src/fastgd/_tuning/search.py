"""The error of each alpha on held-out rows, and the fit at the best."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data
from fastgd._inputs.settings import Settings
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solution import Solution
from fastgd._solvers import plan
from fastgd._solvers.path import fit_path, ridge_bands, suits_gram
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Trace, progress_bar
from fastgd._tuning import cells
from fastgd._tuning.folds import Folds
from fastgd._tuning.grid import automatic_alphas
from fastgd._types import Array

# Given the most cells to hold at a time, the splits in batches.
Splitter = Callable[[int], Iterator[cells.Cells]]

_CELL_LIMITS, _CELL_BYTES = (10, 200), 2**28


class Tuning(NamedTuple):
    alphas: Array
    errors: Array  # (alphas, splits)
    coef_path: Array  # (alphas, k, d)
    solution: Solution
    status: Status  # of the first fit that fell short, if any did


class _Search:
    loss: DataLoss
    alphas: Array

    def __init__(self, data: Data, settings: Settings, alphas: Array | int, bar: Any) -> None:
        self.data, self.settings, self.penalty = data, settings, Penalty.of(settings)
        self.wanted, self.bar, self.status = alphas, bar, Status.CONVERGED
        self.max_cells = int(np.clip(_CELL_BYTES / (8 * data.n_columns**2), *_CELL_LIMITS))

    def _begin(self, loss: DataLoss) -> None:
        self.loss, wanted = loss, self.wanted
        self.alphas = (
            automatic_alphas(loss, self.penalty, wanted) if isinstance(wanted, int) else wanted
        )

    def _count_path(self) -> None:
        if self.bar is not None:
            self.bar.update()

    def path(self, loss: DataLoss, alphas: Array) -> Array:
        coef, status = fit_path(loss, self.penalty, alphas, self.settings)
        self.status = status if self.status is Status.CONVERGED else self.status
        self._count_path()
        return coef

    def _squares(self, batches: Iterable[Folds], alphas: Array) -> Iterator[tuple[Array, float]]:
        for folds in batches:
            for split in range(len(folds.cells.train)):
                train = folds.training_loss(self.loss, split)
                yield folds.test_squares(train, split, self.path(train, alphas))

    def _measured(self, batches: Iterator[cells.Cells]) -> Iterator[Folds]:
        for folds in map(Folds, batches):
            folds.measure(self.loss.data, self.loss.has_gram)
            yield folds

    def by_splits(self, splitter: Splitter) -> tuple[Array, Array]:
        """The mean squared errors, of shape (splits, alphas, k); and the path on all the rows."""
        first = Folds(next(batches := splitter(self.max_cells)))
        n_alphas = self.wanted if isinstance(self.wanted, int) else len(self.wanted)
        gram, fit_intercept = (
            suits_gram(self.data, self.penalty, n_alphas),
            self.settings.fit_intercept,
        )
        self._begin(DataLoss(self.data, fit_intercept, gram=gram, measure=first.measure))
        squares = self._squares(itertools.chain([first], self._measured(batches)), self.alphas)
        errors = np.array([sums / weight for sums, weight in squares])
        return errors, self.path(self.loss, self.alphas)

    def leaving_one_out(self) -> tuple[Array, Array]:
        data, n_rows = self.data, self.data.count_rows()
        if n_rows > data.n_columns or data.costs.row_gram == math.inf:
            plan.require_factorable(data.n_columns, 'cv="loo"', "Use an integer cv.")
        self._begin(DataLoss(data, self.settings.fit_intercept, gram=n_rows > data.n_columns))
        if self.loss.moments.n_rows < 2:
            raise ValueError('cv="loo" needs two rows of positive weight, but X has 1 sample')
        coef = np.empty((len(self.alphas), data.n_targets, data.n_columns))
        squares = np.empty(coef.shape[:2])
        for places, band in ridge_bands(self.loss, self.penalty, self.alphas):
            left_out = band.leave_one_out()
            coef[places], squares[places] = band.coef(), left_out.squares
            squares[places] += self._refitted(left_out.doubtful, self.alphas[places])
        self._count_path()
        return squares[None] / self.loss.moments.weight, coef

    def _refitted(self, doubtful: Array, alphas: Array) -> Array:
        """Σ w r² over these pairs of a row and an alpha, by really leaving each row out."""
        total = np.zeros((len(alphas), self.data.n_targets))
        if len(doubtful):
            rows, first = np.unique(doubtful[:, 0]), doubtful[:, 1].min()
            n_rows = self.data.count_rows()
            splits = ((np.arange(n_rows) != row, [row]) for row in rows)
            batches = self._measured(cells.of_splits(n_rows, splits, self.max_cells))
            for row, (squares, _) in zip(rows, self._squares(batches, alphas[first:]), strict=True):
                places = doubtful[doubtful[:, 0] == row, 1]
                total[places] += squares[places - first]
        return total


@np.errstate(all="ignore")
def tune(
    data: Data, settings: Settings, alphas: Array | int, splitter: Splitter | None, n_splits: int
) -> Tuning:
    """`alphas` descends, or is how many to choose. With no splitter, it leaves one row out."""
    narrower = data.without_empty_columns(np.zeros((0, width := data.n_columns)))
    data, columns = narrower or (data, slice(None))
    with progress_bar(settings, n_splits + 1, "path") as bar:
        search = _Search(data, settings, alphas, bar)
        errors, coef = search.by_splits(splitter) if splitter else search.leaving_one_out()

    loss, (x, y, _) = search.loss, search.loss.exponents
    # The choice is made in units that cannot overflow.
    errors = np.ldexp(errors, 2 * (y - y.max())).mean(axis=2).T
    best = int(errors.mean(axis=1).argmin())
    settings, start = replace(settings, alpha=search.alphas[best]), np.zeros((len(y), 1 + width))
    coef_path = np.zeros((len(coef), len(y), width))
    coef_path[..., columns] = np.ldexp(coef, y[:, None] - x)
    if not (loss.has_gram or loss.kept_row_gram):  # With either, a warm start only costs passes.
        start[:, 0], start[:, 1:] = np.ldexp(loss.intercepts(coef[best]).high, y), coef_path[best]
    trace = Trace(settings, start, data.target_shape)
    if narrower:
        trace.narrow(narrower[1])
    trace.report(f"alpha = {settings.alpha:g} has the least error")
    tol = settings.tolerance(data.rounding)
    result = plan.minimise(Problem(loss, Penalty.of(settings)), trace, tol)
    solution = trace.solution(result)
    coef_path[best] = solution.coef
    status = search.status if result.status is Status.CONVERGED else result.status
    return Tuning(search.alphas, np.ldexp(errors, 2 * y.max()), coef_path, solution, status)
