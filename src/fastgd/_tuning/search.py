"""The error of each alpha on held-out rows, and the fit at the best."""

import math
from abc import ABC, abstractmethod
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
from fastgd._solvers.planning.factors import require_factorable, with_constants_held
from fastgd._solvers.planning.run import minimise
from fastgd._solvers.planning.run_path import fit_path, ridge_bands, suits_gram
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Trace, progress_bar
from fastgd._tuning import cells
from fastgd._tuning.folds import Folds
from fastgd._tuning.grid import first_grid, grid_through
from fastgd._tuning.lower_end import LowerEnd, mean_over_targets
from fastgd._types import Array

# A cell is a set of rows that every split treats alike. Given the most cells to hold at a time, a
# splitter yields the splits in batches.
Splitter = Callable[[int], Iterator[cells.Cells]]

_CELL_LIMITS = 10, 200  # the least and the most to hold, whatever their size
_CELL_BYTES = 2**28  # for all the cells' Gram matrices


class Tuning(NamedTuple):
    alphas: Array
    errors: Array  # (alphas, splits)
    coef_path: Array  # (alphas, k, d)
    solution: Solution
    status: Status  # of the first fit that fell short, if any did


class _Trial(NamedTuple):
    """What trying some alphas has shown, in the loss's units."""

    alphas: Array
    errors: Array  # (alphas, splits), from `mean_over_targets`
    coef: Array  # (alphas, k, d), of the fits to all the rows
    status: Status


class _Search(ABC):
    """A way to find the held-out errors. It may be asked again, for other alphas."""

    loss: DataLoss

    def __init__(self, data: Data, settings: Settings, bar: Any) -> None:
        self.settings, self.penalty, self.bar = settings, Penalty.of(settings), bar
        self.max_cells = int(np.clip(_CELL_BYTES / (8 * data.n_columns**2), *_CELL_LIMITS))
        self.status = Status.CONVERGED

    @abstractmethod
    def _errors_and_path(self, alphas: Array) -> tuple[Array, Array]:
        """Return the mean squared errors, (splits, alphas, k), and the path on all the rows."""

    def trial(self, alphas: Array) -> _Trial:
        self.status = Status.CONVERGED
        errors, coef = self._errors_and_path(alphas)
        return _Trial(alphas, mean_over_targets(errors, self.loss).T, coef, self.status)

    def _scout(self, alphas: Array) -> tuple[Array, Array]:
        """Try alphas that only show where the grid must reach, so their status is not kept."""
        trial = self.trial(alphas)
        return trial.errors.mean(axis=1), trial.coef[-1]

    def automatic_trial(self, count: int) -> _Trial:
        """Try `count` alphas, on a grid that reaches the best one."""
        first = self.trial(first_grid(self.loss, self.penalty, count))
        best = LowerEnd(self.loss, self.penalty, self.settings).better_alpha(
            first.alphas, first.errors.mean(axis=1), first.coef[-1], self._scout
        )
        return first if best is None else self.trial(grid_through(first.alphas[0], best, count))

    def _advance_bar(self) -> None:
        if self.bar is not None:
            self.bar.total = max(self.bar.total, self.bar.n + 1)
            self.bar.update()

    def _path(self, loss: DataLoss, alphas: Array, start: Array | None = None) -> Array:
        coef, status = fit_path(loss, self.penalty, alphas, self.settings, start)
        self.status = status if self.status is Status.CONVERGED else self.status
        self._advance_bar()
        return coef

    def _measured(self, batches: Iterable[cells.Cells]) -> Iterator[Folds]:
        for folds in map(Folds, batches):
            folds.measure(self.loss.data, self.loss.has_gram)
            yield folds

    def _splits(self, batches: Iterable[Folds]) -> Iterator[tuple[Folds, int, DataLoss]]:
        """Yield each split as its batch, its place there, and the loss on its training rows."""
        for folds in batches:
            for split in range(len(folds.cells.train)):
                train = folds.training_loss(self.loss, split)
                yield folds, split, with_constants_held(train, self.penalty)


class _BySplits(_Search):
    def __init__(
        self, data: Data, settings: Settings, bar: Any, splitter: Splitter, n_alphas: int
    ) -> None:
        super().__init__(data, settings, bar)
        # A splitter may give its splits only once, or other ones each time, so they are kept.
        first, *self._later_batches = splitter(self.max_cells)
        self._first_batch, gram = Folds(first), suits_gram(data, self.penalty, n_alphas)
        loss = DataLoss(data, settings.fit_intercept, gram=gram, measure=self._first_batch.measure)
        self.loss = with_constants_held(loss, self.penalty)
        # The last alpha that was tried, and its fit on each split and then on all the rows.
        self._last_alpha, self._last_coefs = 0.0, list[Array]()

    def _batches(self) -> Iterator[Folds]:
        yield self._first_batch
        yield from self._measured(self._later_batches)

    def _errors_and_path(self, alphas: Array) -> tuple[Array, Array]:
        starts = iter(self._last_coefs if alphas[0] < self._last_alpha else [])
        errors, last_coefs = [], []
        for folds, split, train in self._splits(self._batches()):
            coef = self._path(train, alphas, next(starts, None))
            squares, weight = folds.test_squares(train, split, coef)
            errors.append(squares / weight)
            last_coefs.append(coef[-1].copy())
        coef = self._path(self.loss, alphas, next(starts, None))
        self._last_alpha, self._last_coefs = alphas[-1], [*last_coefs, coef[-1].copy()]
        return np.array(errors), coef


class _LeavingOneOut(_Search):
    def __init__(self, data: Data, settings: Settings, bar: Any) -> None:
        super().__init__(data, settings, bar)
        is_tall = data.count_rows() > data.n_columns
        if is_tall or data.costs.row_gram == math.inf:
            require_factorable(data.n_columns, 'cv="loo"', "Use an integer cv.")
        loss = DataLoss(data, settings.fit_intercept, gram=is_tall)
        if loss.moments.n_rows < 2:
            raise ValueError('cv="loo" needs two rows of positive weight, but X has 1 sample')
        self.loss = with_constants_held(loss, self.penalty)

    def _errors_and_path(self, alphas: Array) -> tuple[Array, Array]:
        coef = np.empty((len(alphas), len(self.loss.y_std), self.loss.n_columns))
        squares = np.empty(coef.shape[:2])
        for places, band in ridge_bands(self.loss, self.penalty, alphas):
            left_out = band.leave_one_out()
            coef[places], squares[places] = band.coef(), left_out.squares
            squares[places] += self._refitted(left_out.doubtful, alphas[places])
        self._advance_bar()
        return squares[None] / self.loss.moments.weight, coef

    def _refitted(self, doubtful: Array, alphas: Array) -> Array:
        """Return each alpha's Σ w r² over the doubtful pairs of a row and an alpha's place.

        Their leverage is too near 1 for the closed form, so each row is really left out.
        """
        total = np.zeros((len(alphas), len(self.loss.y_std)))
        if not len(doubtful):
            return total
        row_of_pair, place_of_pair = doubtful.T
        rows, first = np.unique(row_of_pair), place_of_pair.min()
        n_rows = self.loss.data.count_rows()
        splits = ((np.arange(n_rows) != row, [row]) for row in rows)
        batches = self._measured(cells.of_splits(n_rows, splits, self.max_cells))
        for row, (folds, split, train) in zip(rows, self._splits(batches), strict=True):
            squares, _ = folds.test_squares(train, split, self._path(train, alphas[first:]))
            places = place_of_pair[row_of_pair == row]
            total[places] += squares[places - first]
        return total


def _fit_at_best(
    loss: DataLoss, trial: _Trial, settings: Settings, width: int, columns: Array | None
) -> Tuning:
    """Fit the best alpha to `tol`, and put everything in the caller's units and columns.

    X has `width` columns, of which the loss has only `columns`, if that is not None.
    """
    x_exponents, y_exponents, _ = loss.exponents
    n_targets, best = len(y_exponents), int(trial.errors.mean(axis=1).argmin())
    settings = replace(settings, alpha=trial.alphas[best])
    coef_path = np.zeros((len(trial.alphas), n_targets, width))
    places = slice(None) if columns is None else columns
    coef_path[..., places] = np.ldexp(trial.coef, y_exponents[:, None] - x_exponents)

    start = np.zeros((n_targets, 1 + width))
    if not (loss.has_gram or loss.kept_row_gram):  # With either, a warm start only costs passes.
        start[:, 0] = np.ldexp(loss.intercepts(trial.coef[best]).high, y_exponents)
        start[:, 1:] = coef_path[best]
    trace = Trace(settings, start, loss.callers_data.target_shape)
    if columns is not None:
        trace.narrow(columns)
    trace.report(f"alpha = {settings.alpha:g} has the least error")
    tol = settings.tolerance(loss.callers_data.rounding)
    result = minimise(Problem(loss, Penalty.of(settings)), trace, tol)
    solution = trace.solution(result)

    coef_path[best] = solution.coef
    errors = np.ldexp(trial.errors, 2 * y_exponents.max())
    status = trial.status if result.status is Status.CONVERGED else result.status
    return Tuning(trial.alphas, errors, coef_path, solution, status)


@np.errstate(all="ignore")
def tune(
    data: Data, settings: Settings, alphas: Array | int, splitter: Splitter | None, n_splits: int
) -> Tuning:
    """`alphas` descends, or is how many to choose. With no splitter, it leaves one row out."""
    width = data.n_columns
    data, columns = data.without_empty_columns(np.zeros((0, width))) or (data, None)
    # Which columns count as constants depends on whether there is a penalty, but not on its size.
    settings = replace(settings, alpha=1.0 if isinstance(alphas, int) else alphas[0])
    n_alphas = alphas if isinstance(alphas, int) else len(alphas)
    with progress_bar(settings, n_splits + 1, "path") as bar:
        search = (
            _BySplits(data, settings, bar, splitter, n_alphas)
            if splitter
            else _LeavingOneOut(data, settings, bar)
        )
        trial = search.automatic_trial(alphas) if isinstance(alphas, int) else search.trial(alphas)
    return _fit_at_best(search.loss, trial, settings, width, columns)
