"""The questions that every kind of data answers. The solvers know nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastgd._data.leverage import LeftOut, Smoother
from fastgd._data.selection import RowSet, Selection, cut
from fastgd._data.summaries import Exponents, Magnitudes, Moments, ResidualSums, RFactor, RowGram
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table
from fastgd._types import Array, DoubleDouble

T = TypeVar("T")


class Costs(NamedTuple):
    """What a kind of data declares to the planner. What costs infinity is never asked of it.

    Times are nominal seconds on two cores. Only their ratios matter, and they are constants rather
    than measurements so that a fit repeats itself bit for bit.
    """

    n_rows: float  # perhaps a guess
    n_bytes: float
    bytes_per_second: float
    gram: float  # beyond the pass that it takes, as are the next three
    row_gram: float = np.inf  # where finite, y and the weights are arrays on the host
    single_precision_gram: float = np.inf
    sparse_gram: float = np.inf
    latency: float = 1e-4  # of a pass
    per_vector: float = 0.0  # of a pass, if it has so many that they take longer than the reading
    fits_densely: bool = False  # in memory, as a float64 array
    column_sweep: float = np.inf  # over `compiled_columns`
    can_recombine: bool = False  # its columns, by `set_aside` and `times`


class Sweep(NamedTuple):
    """A request for the fused pass, over r = intercept + X·coef, less y if so asked."""

    coef: Array
    intercept: DoubleDouble
    less_y: bool
    compensated: bool


class Steps(NamedTuple):
    """A whole fit from zero, in the caller's units."""

    thetas: Array  # (steps, k, 1 + d)
    losses: Array  # at the start too
    rank: int


class Data(ABC):
    """X, with y and weights if there are any, wherever they live.

    Arguments and answers are small NumPy arrays. `coef` is (k, d), and an intercept is (k,).
    """

    column_error = 0.0  # relative, in the columns that its passes read

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.X, self.y, self.weight = dataset, dataset.X, dataset.y, dataset.weight
        self.rounding, self.headers = dataset.rounding, dataset.headers
        self.n_threads, self.device = dataset.n_threads, dataset.device
        self.n_columns: int = self.X.shape[1]
        self.coding, self.categories = dataset.coding, dataset.categories
        self.target_shape: tuple[int, ...] = () if self.y is None else tuple(self.y.shape[1:])
        self.n_targets = self.target_shape[0] if self.target_shape else 1

    @property
    def n_features(self) -> int:
        """The columns of the caller's table, in which a category is one."""
        return (self.coding and self.coding.width) or self.n_columns

    @property
    @abstractmethod
    def costs(self) -> Costs: ...

    @abstractmethod
    def _sweep(self, sweep: Sweep) -> ResidualSums: ...

    def gradient(
        self, coef: Array, intercept: DoubleDouble, *, compensated: bool = False
    ) -> ResidualSums:
        """Of r = intercept + X·coef − y. Only compensated arithmetic reads a low part."""
        return self._sweep(Sweep(coef, intercept, less_y=True, compensated=compensated))

    def normal_product(
        self, coef: Array, intercept: DoubleDouble, *, compensated: bool = False
    ) -> ResidualSums:
        """Of r = intercept + X·coef, for any number of rows of coef."""
        return self._sweep(Sweep(coef, intercept, less_y=False, compensated=compensated))

    def gradient_on_device(self, coef: Any) -> ResidualSums:
        """With no intercept. coef and the sums are held where X is."""
        return self.gradient(coef, DoubleDouble.of(np.zeros(len(coef))))

    @abstractmethod
    def moments(self, *, gram: bool) -> Moments:
        """One pass. NaN and infinity, even in rows of weight 0, come out as NaN or infinity."""

    @abstractmethod
    def r_factor(self) -> RFactor: ...

    @abstractmethod
    def magnitudes(self) -> Magnitudes:
        """A slow pass, for data under suspicion. Raises if a value is not finite."""

    @abstractmethod
    def sum_of_log_weights(self) -> float:
        """Over the rows of positive weight."""

    @abstractmethod
    def rescaled(self, exponents: Exponents) -> Data: ...

    @abstractmethod
    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        """Predictions of shape (n, *target_shape), held wherever X is."""

    @abstractmethod
    def residuals(self, coef: Array, intercept: Array) -> Array:
        """y less the predictions, on the host, in no particular order of rows."""

    @abstractmethod
    def select(self, selection: Selection) -> Data: ...

    def count_rows(self) -> int:
        """Whatever their weights. It may take a reading."""
        return int(self.X.shape[0])

    def has_levels_but_no_weight(self) -> bool:
        """Say whether X has categories and every weight is 0, so that none of its levels occurs.

        It raises for NaN or infinity in such data, as any other reading would.
        """
        return bool(self.categories) and self.weight is not None and not self.magnitudes().weight

    def _take_rows(self, rows: RowSet) -> Data:
        raise NotImplementedError

    def _rows_at_a_time(self, rows: RowSet) -> int:
        """Blocks are copies. They are long enough to repay the merging of their Gram matrices."""
        return max(2**21 // (self.n_columns + self.n_targets), 8 * min(self.n_columns, 1000))

    def over_rows(
        self, sets: Sequence[RowSet], ask: Callable[[Data], T], merge: Callable[[T, T], T]
    ) -> list[T | None]:
        """The answer of each set of rows, or None if it is empty. Each row is read once a set."""
        blocks = (cut(rows, self._rows_at_a_time(rows)) for rows in sets)
        return [reduce(merge, map(ask, map(self._take_rows, b))) if b else None for b in blocks]

    def in_blocks(
        self, ask: Callable[[Data, int], T], merge: Callable[[T, T], T], most_rows: int
    ) -> T:
        """Ask each block of rows, with the index of its first. Answers are merged in order."""
        raise NotImplementedError

    def host_matrix(self) -> Any:
        """Such a block's X, as an array or a CSR matrix. It must not be changed."""
        raise NotImplementedError

    def codes_of(self, category: slice) -> Array:
        """Each row's level, in such a block."""
        raise NotImplementedError

    def leave_one_out(self, smoother: Smoother) -> LeftOut:
        raise NotImplementedError

    def without_empty_columns(self, coef: Array) -> tuple[Data, Array] | None:
        """It, and the columns that it has, if some are empty and have no part in coef."""
        return None

    def copy_within(self, max_rows: int, max_magnitude: float) -> Dataset | None:
        """For `join`, if it is on the host, under so many rows, and finite and within that size."""
        return None

    def sample(self) -> Array | None:
        """Some thousands of entries from all over X, as a matrix, if they cost next to nothing."""
        return None

    def quick_fit(
        self, terms: tuple[float, float, bool], fit_intercept: bool, tol: float
    ) -> Steps | None:
        """By compiled code alone, if there is some for this data, and it can show it is right.

        `terms` is l1, l2 and `positive`, the same for every column.
        """
        return None

    def without_X(self) -> Data:
        """Data with the same y and weights, in which X costs as little to read as it can."""
        return self

    def compiled_table(self) -> Table | None:
        """The rows, if a compiled loop can pass over them without calling Python."""
        return None

    def compiled_columns(self, columns: Array) -> tuple[Array, ...]:
        """A copy of these, as the arrays of a CSC matrix."""
        raise NotImplementedError

    def single_precision_gram(self, mean: Array, scale: Array) -> Array:
        """The lower triangle of ZᵀZ, with Z = √w · (X − mean) · scale."""
        raise NotImplementedError

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        """ZᵀZ, with Z = √(w / weight) · [(X − shift) · scale, any ones].

        Only full columns are shifted, and never a level. A few very long rows may be left out.
        Each then costs a descent about one step.
        """
        raise NotImplementedError

    def row_gram(self, mean: Array, unit: float | None, metric: Array | None) -> RowGram:
        """With `metric` for the columns' weights. Given a row's usual length, it is in float32."""
        raise NotImplementedError

    def combine_rows(self, factors: Array, *, compensated: bool) -> ResidualSums:
        """Of r = each row of `factors`, unweighted."""
        raise NotImplementedError

    def combine_columns(self, coef: Array, *, compensated: bool) -> DoubleDouble:
        """coef @ X.T."""
        raise NotImplementedError

    def set_aside(self, columns: Array, *, as_targets: Array) -> Data:
        """These columns as X, with others of X put before y."""
        raise NotImplementedError

    def times(self, basis: Array) -> Data:
        """X @ basis as X."""
        raise NotImplementedError
