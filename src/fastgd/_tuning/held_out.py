"""The held-out error of each alpha: over a splitter's splits, or by leaving out each row in turn.

A *path* is the fits at a list of descending alphas, of shape (n_alphas, k, d) for k targets and d
columns. Everything here is in the loss's units, which differ from the caller's by powers of two.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import RowSpace, StoredRows
from fastgd._inputs.settings import Settings
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._solvers.planning.factors import require_factorable, with_constants_held
from fastgd._solvers.planning.run_path import fit_path, ridge_bands, suits_gram
from fastgd._solvers.result import Status
from fastgd._tuning import cells
from fastgd._tuning.folds import Folds, mean_over_targets
from fastgd._types import Array

# A cell is a set of rows that every split treats alike. Given the most cells to hold at a time, a
# splitter yields the splits in batches.
type Splitter = Callable[[int], Iterator[cells.Cells]]

# The Gram matrices of a batch's cells may take this much memory,
_CELL_BYTES = 2**28
# but whatever their size, a batch may have the first number of cells and no more than the second.
_CELL_LIMITS = 10, 200


class Trial(NamedTuple):
    """What trying some alphas has shown."""

    alphas: Array
    errors: Array  # (n_alphas, n_splits): mean squared errors, from `mean_over_targets`
    coef: Array  # the path on all the rows
    status: Status  # of the first fit that fell short, if any did


class HeldOut(ABC):
    """A way to find held-out errors. It may be asked again, for other alphas."""

    loss: DataLoss  # on all the rows

    def __init__(self, data: StoredRows, settings: Settings, bar: Any) -> None:
        """`bar` is a progress bar that counts paths, or None."""
        self.data = data
        self.settings = settings
        self.penalty = Penalty.of(settings)
        self.max_cells = int(np.clip(_CELL_BYTES / (8 * data.n_columns**2), *_CELL_LIMITS))
        self._bar = bar
        self._status = Status.CONVERGED

    @abstractmethod
    def _errors_and_path(self, alphas: Array) -> tuple[Array, Array]:
        """Return the mean squared errors, (n_splits, n_alphas, k), and the path on all the rows."""

    def trial(self, alphas: Array) -> Trial:
        """Try these descending alphas."""
        self._status = Status.CONVERGED
        errors, coef = self._errors_and_path(alphas)
        return Trial(alphas, mean_over_targets(errors, self.loss).T, coef, self._status)

    def _advance_bar(self) -> None:
        if self._bar is not None:
            self._bar.total = max(self._bar.total, self._bar.n + 1)
            self._bar.update()

    def _path(self, loss: DataLoss, alphas: Array, start: Array | None = None) -> Array:
        """Fit one path, and note it if a fit falls short."""
        coef, status = fit_path(loss, self.penalty, alphas, self.settings, start)
        if self._status is Status.CONVERGED:
            self._status = status
        self._advance_bar()
        return coef

    def _measured(self, batches: Iterable[cells.Cells]) -> Iterator[Folds]:
        """Yield each batch of splits, after the pass that gathers its cells' moments."""
        for folds in map(Folds, batches):
            folds.measure(self.loss.data, self.loss.has_gram)
            yield folds

    def _splits(self, batches: Iterable[Folds]) -> Iterator[tuple[Folds, int, DataLoss]]:
        """Yield each split as its batch, its place there, and the loss on its training rows."""
        for folds in batches:
            for split in range(len(folds.cells.train)):
                train = folds.training_loss(self.loss, split)
                yield folds, split, with_constants_held(train, self.penalty)


class BySplits(HeldOut):
    """Fits a path on each split's training rows, and measures it on the test rows."""

    def __init__(
        self, data: StoredRows, settings: Settings, bar: Any, splitter: Splitter, n_alphas: int
    ) -> None:
        super().__init__(data, settings, bar)
        # A splitter may give its splits only once, or other ones each time, so they are kept.
        first, *self._later_batches = splitter(self.max_cells)
        # The first batch's pass also gives the loss on all the rows.
        self._first_batch = Folds(first)
        gram = suits_gram(data, self.penalty, n_alphas)
        loss = DataLoss(data, settings.fit_intercept, gram=gram, measure=self._first_batch.measure)
        self.loss = with_constants_held(loss, self.penalty)
        # The last alpha that was tried, and its fit on each split and then on all the rows. A trial
        # of smaller alphas starts from those.
        self._last_alpha = 0.0
        self._last_coefs: list[Array] = []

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
        self._last_alpha = alphas[-1]
        self._last_coefs = [*last_coefs, coef[-1].copy()]
        return np.array(errors), coef


class LeaveOneOut(HeldOut):
    """Finds a ridge's leave-one-out errors in closed form, and counts them as one split.

    Row i's is rᵢ / (1 − hᵢ), where rᵢ is its residual in the fit to all rows and hᵢ its leverage.
    Those come from *bands*: eigendecompositions, each of which serves a run of the alphas.
    """

    def __init__(self, data: StoredRows, settings: Settings, bar: Any) -> None:
        super().__init__(data, settings, bar)
        is_tall = data.count_rows() > data.n_columns
        has_row_gram = isinstance(data, RowSpace) and data.row_gram_seconds < np.inf
        if is_tall or not has_row_gram:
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
            coef[places] = band.coef()
            squares[places] = left_out.squares + self._refitted(left_out.doubtful, alphas[places])
        self._advance_bar()
        return squares[None] / self.loss.moments.weight, coef

    def _refitted(self, doubtful: Array, alphas: Array) -> Array:
        """Return each alpha's Σ w·r² over the `doubtful` pairs of a row and an alpha's place.

        `doubtful` has shape (n_pairs, 2), and the result has shape (n_alphas, k).
        Their leverage is too near 1 for the closed form, so each such row is really left out.
        """
        total = np.zeros((len(alphas), len(self.loss.y_std)))
        if not len(doubtful):
            return total
        row_of_pair, place_of_pair = doubtful.T
        rows, first = np.unique(row_of_pair), place_of_pair.min()
        n_rows = self.data.count_rows()
        splits = ((np.arange(n_rows) != row, [row]) for row in rows)
        batches = self._measured(cells.of_splits(n_rows, splits, self.max_cells))
        for row, (folds, split, train) in zip(rows, self._splits(batches), strict=True):
            squares, _ = folds.test_squares(train, split, self._path(train, alphas[first:]))
            places = place_of_pair[row_of_pair == row]
            total[places] += squares[places - first]
        return total
