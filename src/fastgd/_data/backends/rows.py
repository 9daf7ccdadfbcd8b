"""What is common to data whose rows can be sliced: dense or sparse, on the host or a GPU."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastgd._data.capabilities import Block, Merge, StoredRows
from fastgd._data.leverage import LeftOut, Smoother
from fastgd._data.selection import RowSet, Selection, reduce_in_parts, take_rows
from fastgd._data.summaries import Exponents, Magnitudes, Moments, RFactor, two_sum
from fastgd._inputs.columns import Header
from fastgd._inputs.dataset import Dataset, host_array
from fastgd._limits import MAX_SHIFT
from fastgd._linalg import blas_threads, upper_triangle
from fastgd._types import Array, DoubleDouble


def require_finite(xp: Any, values: Any, header: Header, columns: Array | None = None) -> None:
    """`values` is a column or a matrix, or else scattered entries that lie in `columns`."""
    if xp.isfinite(values).all():
        return
    is_nan = xp.isnan(values)
    fault, where = ("NaN", is_nan) if is_nan.any() else ("infinity", xp.isinf(values))
    if columns is None:
        j = where.reshape(len(where), -1).any(axis=0).argmax()
    else:
        j = columns[where].min()
    raise header.not_finite(fault, int(j))


def rows_per_copy(n_columns: int, n_targets: int) -> int:
    """Blocks are copies. They are long enough to repay the merging of their Gram matrices."""
    return max(2**21 // (n_columns + n_targets), 8 * min(n_columns, 1000))


class Rows(Block):
    block_elements = 2**19

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.n_rows: int = self.X.shape[0]
        self.xp, self._to_host = self.device.xp, self.device.to_host

    @abstractmethod
    def _moments_about(self, shift: Array, *, gram: bool) -> tuple[Moments, Array | bool]:
        """Moments summed about `shift`, and which columns of [X, y] may be shifted."""

    def _dense_rows(self, rows: slice) -> Any:
        return self.X[rows]

    def _factor(self, block: Any) -> Array:
        with blas_threads(block.size * min(block.shape), self.n_threads):
            return upper_triangle(block, self.n_targets)

    def _n_weighted_rows(self) -> int:
        return self.n_rows if self.weight is None else int(self.xp.count_nonzero(self.weight))

    def _slices(self, least_rows: int = 1) -> Iterator[slice]:
        step = max(self.block_elements // (self.n_columns + self.n_targets), least_rows)
        return (slice(start, start + step) for start in range(0, self.n_rows, step))

    def _block(self, rows: slice) -> tuple[Any, Any]:
        """A column-major float64 copy of [X, y] in these rows, and their weights."""
        X = self._dense_rows(rows)
        block = self.xp.zeros((len(X), self.n_columns + self.n_targets), order="F")
        block[:, : self.n_columns] = X
        if self.y is not None:
            block[:, self.n_columns :] = self.y[rows].reshape(len(X), -1)
        weight = self.xp.ones(len(X)) if self.weight is None else self.weight[rows].astype(float)
        return block, weight

    def _centre(self, block: Any, weight: Any) -> tuple[Any, Any]:
        """Subtract a row from the block; return it and the mean of what is left.

        Starting from a row of the data makes the mean of a constant column exact.
        """
        anchor = block[weight.argmax()].copy()
        block -= anchor
        return anchor, self.xp.einsum("i,ij->j", weight / weight.sum(), block)

    @abstractmethod
    def _first_shift(self) -> Array:
        """A point near the mean of [X, y]."""

    @np.errstate(all="ignore")
    def moments(self, *, gram: bool) -> Moments:
        # Sums about a point far from the mean cancel. A few rows usually find a near one; when
        # they mislead (odd weights, odd order), the pass itself gives a better one.
        shift = self._first_shift()
        for _ in range(3):
            moments, movable = self._moments_about(shift, gram=gram)
            cancels = moments.summed > MAX_SHIFT * moments.squares
            far = cancels & movable & (moments.mean.high != shift)
            if not np.count_nonzero(far):
                break
            shift = np.where(far, moments.mean.high, shift)
        return moments

    @np.errstate(all="ignore")
    def _r_factor_of(self, rows: slice) -> RFactor:
        block, weight = self._block(rows)
        if not weight.all():
            block, weight = block[weight > 0], weight[weight > 0]
        if not len(weight):
            mean = DoubleDouble.of(np.zeros(block.shape[1]))
            return RFactor(0, 0.0, mean, self._to_host(block), self.n_targets, 0)
        anchor, gap = self._centre(block, weight)
        block -= gap
        if self.weight is not None:
            block *= self.xp.sqrt(weight)[:, None]
        mean = two_sum(self._to_host(anchor), self._to_host(gap))
        upper = self._factor(block)
        return RFactor(len(weight), float(weight.sum()), mean, upper, self.n_targets, 1)

    def r_factor(self) -> RFactor:
        parts = map(self._r_factor_of, self._slices(least_rows=8 * self.n_columns))
        return functools.reduce(lambda a, b: a.merge(b, self.n_threads), parts)

    def _magnitudes_of(self, rows: slice) -> Magnitudes:
        block, weight = self._block(rows)
        d = self.n_columns
        for header, values in zip(self.headers, (block[:, :d], block[:, d:], weight), strict=True):
            require_finite(self.xp, values, header)
        block[weight == 0] = 0
        largest = self._to_host(abs(block).max(axis=0))
        return Magnitudes(largest[:d], largest[d:], float(weight.max()))

    def magnitudes(self) -> Magnitudes:
        return functools.reduce(Magnitudes.merge, map(self._magnitudes_of, self._slices()))

    def residuals(self, coef: Array, intercept: Array) -> Array:
        predictions = host_array(self.predict(coef, intercept, self.target_shape), "X")
        residuals: Array = host_array(self.y, "y") - predictions
        if not np.isfinite(residuals).all():
            self.magnitudes()
        return residuals

    def _take_columns(self, columns: Array) -> Any:
        return self.X[:, self.xp.asarray(columns)]

    def _like(self, dataset: Dataset) -> Rows:
        return type(self)(dataset)

    def select(self, selection: Selection) -> StoredRows:
        X = self.X if selection.columns is None else self._take_columns(selection.columns)
        return self._like(selection.of_dataset(self.dataset, X))

    def _take_rows(self, rows: RowSet) -> Rows:
        return self._like(take_rows(self.dataset, rows))

    def _rows_at_a_time(self, rows: RowSet) -> int:
        if isinstance(rows, slice):
            return self.n_rows
        return rows_per_copy(self.n_columns, self.n_targets)

    def over_rows[T](
        self, sets: Sequence[RowSet], ask: Callable[[Block], T], merge: Merge[T]
    ) -> list[T | None]:
        def ask_part(rows: RowSet) -> T:
            return ask(self._take_rows(rows))

        return [reduce_in_parts(rows, self._rows_at_a_time(rows), ask_part, merge) for rows in sets]

    def in_blocks[T](self, ask: Callable[[Block, int], T], merge: Merge[T], most_rows: int) -> T:
        if self.n_rows <= most_rows:
            return ask(self, 0)
        starts = range(0, self.n_rows, most_rows)
        answers = (ask(self._take_rows(slice(i, i + most_rows)), i) for i in starts)
        return functools.reduce(merge, answers)

    def host_matrix(self) -> Any:
        return self._to_host(self.X)

    def _centred_product(self, rows: slice, mean: DoubleDouble, basis: Any) -> Any:
        """(X − mean) @ basis, in these rows."""
        product = (self.X[rows] - self.xp.asarray(mean.high)) @ basis
        if (abs(mean.low) @ abs(self._to_host(basis)) > 1e-15).any():
            product -= self.xp.asarray(mean.low) @ basis
        return product

    def _left_out_of(self, rows: slice, smoother: Smoother) -> LeftOut:
        (high, low), d, xp = smoother.mean, self.n_columns, self.xp
        z = self._centred_product(rows, DoubleDouble(high[:d], low[:d]), smoother.columns)
        y = self.y[rows].reshape(len(z), -1) - xp.asarray(high[d:]) - xp.asarray(low[d:])
        weight = xp.ones(len(z)) if self.weight is None else self.weight[rows].astype(float)
        if not weight.all():
            z[weight == 0] = y[weight == 0] = 0
        return smoother.leave_out(z, y, weight, self.device)

    @np.errstate(all="ignore")
    def leave_one_out(self, smoother: Smoother) -> LeftOut:
        step = max(self.block_elements // max(smoother.columns.shape), 1024)
        with blas_threads(2 * self.n_rows * smoother.columns.size, self.n_threads):
            smoother = smoother.to(self.xp)
            blocks = (slice(start, start + step) for start in range(0, self.n_rows, step))
            return functools.reduce(LeftOut.merge, (self._left_out_of(b, smoother) for b in blocks))

    def sum_of_log_weights(self) -> float:
        if self.weight is None:
            return 0.0
        return float(self.xp.log(self.weight[self.weight > 0].astype(float)).sum())

    def _rescaled_X(self, exponents: Array) -> Any:
        X = self.xp.ldexp(self.X.astype(float), self.xp.asarray(-exponents))
        if self.weight is not None:
            X[self.weight == 0] = 0
        return X

    def rescaled(self, exponents: Exponents) -> StoredRows:
        return self.rescaled_copy(exponents)

    @np.errstate(all="ignore")
    def rescaled_copy(self, exponents: Exponents) -> Rows:
        """A copy. Rows of weight 0 might overflow, so they are cleared."""
        y, weight = self.xp.ldexp(self.y.astype(float), self.xp.asarray(-exponents.y)), self.weight
        if weight is not None:
            y[weight == 0] = 0
            weight = self.xp.ldexp(weight.astype(float), -exponents.weight)
        X = self._rescaled_X(exponents.x)
        return self._like(self.dataset._replace(X=X, y=y, weight=weight))
