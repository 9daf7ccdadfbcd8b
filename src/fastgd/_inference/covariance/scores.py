"""The rows' scores, and the sums of products from which the meat of a sandwich estimator is made.

Row i has the q coordinates zᵢ of `coordinates.py`, in which the d fitted columns are orthonormal.
It has the share pᵢ = wᵢ / Σ w of the weight, and the residual rᵢ. Residuals are here divided by the
regression's `unit`, σ / √(Σ w), so that the classical covariance comes out as the identity. The
row's *score*, or its term in the normal equations, is

    sᵢ = pᵢ·rᵢ·[1, zᵢ].

Turning each row into z would cost a product with a dense matrix, and would fill in a sparse X. So
the products of X's own columns are summed, and only the sums are *whitened*, or turned into those
of z. That squares the condition number, so ill-conditioned columns are whitened row by row. A row's
*summand* is the form in which it is summed: z in that case, and otherwise x − shift.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Block, Blockwise, SparseGram, wrap
from fastgd._data.summaries import Moments
from fastgd._inference.coordinates import LARGE_MEAN, Coordinates
from fastgd._inference.regression import Regression
from fastgd._inputs.dataset import host_array
from fastgd._linalg import products_of_rows
from fastgd._types import EPS, Array

MAX_ERROR = 1e-8  # the relative error that whitening the sums, and not the rows, may bring
_BLOCK_ELEMENTS = 2**21  # entries of X that are read at a time


class WeightedRows(NamedTuple):
    """The n rows of one block that have positive weight."""

    X: Any  # (n, d), dense or sparse, less the `shift` of the coordinates
    shares: Array  # p, of shape (n,), or (1,) if there are no weights
    block: slice  # the block's place among all the rows of the data
    kept: Array | slice  # the places of these rows in the block

    def take(self, values: Array) -> Array:
        """Return these rows' entries of an array that has one for every row of the data."""
        return values[self.block][self.kept]

    def positions(self) -> Array:
        """Return these rows' places among all the rows of the data."""
        return np.arange(self.block.start, self.block.stop)[self.kept]


class RowReader(NamedTuple):
    """The small arrays that a block of rows needs, wherever it is held, to find its scores."""

    coordinates: Coordinates
    whitens_rows: bool  # If so, each row is turned into z before it is summed.
    coef: Array  # (1, d)
    y_mean: tuple[float, float]  # its high and low parts
    total_weight: float
    unit: float  # by which the residuals are divided

    def read(self, block: Block, start: int) -> WeightedRows:
        """Return the rows of positive weight, in a block whose first row has the place `start`."""
        weight = np.ones(1) if block.weight is None else host_array(block.weight, "weight")
        kept = None
        if not weight.all():
            kept = np.flatnonzero(weight)
            weight = weight[kept]
        return WeightedRows(
            X=self.coordinates.shifted(block, kept),
            shares=weight.astype(float) / self.total_weight,
            block=slice(start, start + block.count_rows()),
            kept=slice(None) if kept is None else kept,
        )

    def residuals(self, rows: WeightedRows, block: Block) -> Array:
        """Return r = (y − ȳ − (x − x̄)·coef) / unit, for the rows that were read from a block."""
        y = host_array(block.y, "y").reshape(-1).astype(float, copy=False)[rows.kept]
        y_mean_high, y_mean_low = self.y_mean
        # This is built in place, so it starts from the fitted values and changes sign at the end.
        residuals = self.coordinates.times(rows.X, self.coef.T, block.n_threads)[:, 0]
        residuals += y_mean_low
        residuals -= y - y_mean_high
        residuals /= -self.unit
        return residuals

    def summands(self, X: Any, block: Block) -> Any:
        """Return shifted rows in the form in which they are summed: as z, or as they are."""
        if not self.whitens_rows:
            return X
        return self.coordinates.times(X, self.coordinates.basis, block.n_threads)

    def moments(self, X: Any, weight: Array, block: Block) -> Moments | None:
        """Return the weighted mean and Gram matrix of the summands, or None for no rows."""
        n_rows = X.shape[0]
        if not n_rows:
            return None
        weight = np.broadcast_to(weight, n_rows)
        summands = wrap(self.summands(X, block), np.zeros(n_rows), weight, block.n_threads)
        return summands.moments(gram=True)


def _merge_moments(first: Moments | None, second: Moments | None) -> Moments | None:
    if first is None or second is None:
        return first or second
    return first.merge(second)


def _has_sparse_products(data: Blockwise) -> bool:
    """Say whether X is best multiplied by itself as a sparse matrix."""
    if data.categories:
        return True
    return isinstance(data, SparseGram) and data.sparse_gram_seconds < np.inf


class Scores:
    """A regression's rows, ready to be summed block by block. Making it reads none of them.

    Attributes
    ----------
    regression : Regression
    data : Blockwise
        The regression's columns and y.
    reader : RowReader
    error : float
        A heuristic bound on the relative rounding in a whitened sum of products.
    is_sparse : bool
        Whether the summands are sparse.
    block_rows : int
        How many rows to read at a time.
    """

    def __init__(self, regression: Regression) -> None:
        loss = regression.loss
        self.regression = regression
        assert isinstance(loss.data, Blockwise)
        self.data = loss.data

        # Whitening magnifies a row's rounding by this much, and that of a product by its square. It
        # is the size of a shifted, standardised column over the least singular value of them all.
        condition = min(regression.problem.max_rms, LARGE_MEAN) * regression.factor.inverse.norm
        whitens_rows = regression.n_slopes > 0 and 4 * EPS * condition**2 > MAX_ERROR
        self.error = 64 * EPS * max(condition if whitens_rows else condition**2, 16)
        self.reader = RowReader(
            coordinates=regression.coordinates,
            whitens_rows=whitens_rows,
            coef=regression.optimum.coef,
            y_mean=(float(loss.y_mean.high[0]), float(loss.y_mean.low[0])),
            total_weight=loss.moments.weight,
            unit=regression.unit or 1,  # It is zero if every residual is.
        )

        costs = self.data.costs
        self.is_sparse = _has_sparse_products(self.data) and not whitens_rows
        row_length = costs.n_bytes / costs.n_rows / 8 if self.is_sparse else loss.n_columns
        # A block must be long enough to repay the merging of its Gram matrix.
        self.block_rows = int(max(_BLOCK_ELEMENTS, 2 * loss.n_columns**2) / row_length) + 1

    def whitened(self, products: Array) -> Array:
        """Turn a sum of outer products of [summand, 1] into the same sum for [1, z]."""
        if self.reader.whitens_rows:
            return np.roll(products, 1, axis=(0, 1))
        _, gap, basis = self.reader.coordinates
        # [1, z] = change · [x − shift, 1]
        change = np.zeros((1 + basis.shape[1], len(products)))
        change[0, -1] = 1
        change[1:, :-1] = basis.T
        change[1:, -1] = -np.einsum("j,jk->k", gap, basis)
        half_whitened = products_of_rows(change, products, self.data.n_threads)
        return products_of_rows(half_whitened, change, self.data.n_threads)

    def weighted_products(self, ask: Callable[[Block, int], Moments | None]) -> Array:
        """Return Σ vᵢ·[1, zᵢ]·[1, zᵢ]ᵀ, of shape (1 + q, 1 + q), in one pass.

        `ask(block, start)` chooses the weights v, and returns `RowReader.moments` with them.
        """
        moments = self.data.in_blocks(ask, _merge_moments, self.block_rows)
        if moments is None:
            return np.zeros((1 + self.regression.n_slopes,) * 2)
        origin = np.zeros(moments.cross.shape[1])
        return self.whitened(moments.products_about(origin))
