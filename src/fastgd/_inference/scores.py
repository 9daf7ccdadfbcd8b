"""The rows' scores, and sums of their products, from which robust covariances are made.

Everything is in the coordinates [1, z] of `coordinates.py`, in which the fitted columns are
orthonormal. With p = w / Σ w and residuals r, a row's score is p·r·[1, z].
"""

from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, wrap
from fastgd._data.summaries import Moments
from fastgd._inference.coordinates import LARGE_MEAN, Coordinates
from fastgd._inputs.dataset import host_array
from fastgd._linalg import products_of_rows
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import EPS, Array

MAX_ERROR = 1e-8  # that summing X's own products may bring; past it, each row is whitened first
MOST_CLUSTER_SUMS = 2**24  # that are held at a time
_BLOCK_ELEMENTS = 2**21


class RowReader(NamedTuple):
    """What a block of rows needs, wherever it is held, in order to find their scores."""

    coordinates: Coordinates
    whitens: bool  # If so, each row is turned into z before it is summed; if not, the sums are.
    coef: Array
    y_mean: tuple[float, float]  # its high and low parts
    total_weight: float
    unit: float  # of the residuals

    def read(self, block: Data) -> tuple[Any, Array, Array, Any]:
        """Return shifted X, r and p in the rows of positive weight; and which rows those are.

        The residual r is (y − ȳ − (x − x̄)·coef) / unit.
        """
        y, rows = host_array(block.y, "y").reshape(-1).astype(float, copy=False), None
        weight = np.ones(1) if block.weight is None else host_array(block.weight, "weight")
        if not weight.all():
            y, weight = y[rows := np.flatnonzero(weight)], weight[rows]
        X, shares = self.coordinates.shifted(block, rows), weight.astype(float) / self.total_weight
        residuals = self.coordinates.times(X, self.coef.T, block.n_threads)[:, 0]
        residuals += self.y_mean[1]
        residuals -= y - self.y_mean[0]
        residuals /= -self.unit
        return X, residuals, shares, slice(None) if rows is None else rows

    def to_sum(self, X: Any, block: Data) -> Any:
        """Return the shifted rows in the form in which they are added up."""
        if not self.whitens:
            return X
        return self.coordinates.times(X, self.coordinates.basis, block.n_threads)

    def moments(self, X: Any, weight: Array, block: Data) -> Moments | None:
        """Return the weighted moments of these shifted rows, or None if there are none."""
        if not X.shape[0]:
            return None
        y, weight = np.zeros(X.shape[0]), np.broadcast_to(weight, X.shape[0])
        return wrap(self.to_sum(X, block), y, weight, block.n_threads).moments(gram=True)


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(add, a, b, strict=True))


def _merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    return a.merge(b) if a and b else a or b


class Scores:
    """The data of a fit, ready to be summed. Residuals are divided by `unit`."""

    def __init__(self, problem: Problem, factor: Factorisation, coef: Array, unit: float) -> None:
        loss, inverse = problem.loss, factor.inverse.explicit()
        self.data, self.loss, self.contraction = loss.data, loss, factor.contraction
        coordinates = Coordinates.of(problem, inverse.L)
        # Whitening magnifies a row's rounding by this much, and that of a product by its square.
        stretch = min(problem.max_rms, LARGE_MEAN) * inverse.norm
        whitens = inverse.rank > 0 and 4 * EPS * stretch**2 > MAX_ERROR
        # A heuristic bound on the relative rounding in a sum of products.
        self.error = 64 * EPS * max(stretch if whitens else stretch**2, 16)
        y_mean = float(loss.y_mean.high[0]), float(loss.y_mean.low[0])
        self.reader = RowReader(coordinates, whitens, coef, y_mean, loss.moments.weight, unit)
        costs = self.data.costs
        self.is_sparse = not whitens and (bool(self.data.categories) or costs.sparse_gram < np.inf)
        entries = costs.n_bytes / costs.n_rows / 8 if self.is_sparse else loss.n_columns
        # A block must be long enough to repay the merging of its Gram matrix.
        self.most_rows = int(max(_BLOCK_ELEMENTS, 2 * loss.n_columns**2) / entries) + 1

    def whitened(self, products: Array) -> Array:
        """Turn sums of products of [what the blocks added up, 1] into those of [1, z]."""
        if self.reader.whitens:
            return np.roll(products, 1, axis=(0, 1))
        (_, gap, basis), n_threads = self.reader.coordinates, self.data.n_threads
        change = np.zeros((1 + basis.shape[1], len(products)))
        change[0, -1] = 1
        change[1:, :-1] = basis.T
        change[1:, -1] = -np.einsum("j,jk->k", gap, basis)
        return products_of_rows(products_of_rows(change, products, n_threads), change, n_threads)

    def weighted_products(self, ask: Callable[[Data, int], Moments | None]) -> Array:
        """Return Σ weight·[1, z]·[1, z]ᵀ, where `ask` gives each block's `RowReader.moments`."""
        moments = self.data.in_blocks(ask, _merge_moments, self.most_rows)
        if moments is None:
            return np.zeros((1 + self.reader.coordinates.basis.shape[1],) * 2)
        return self.whitened(moments.products_about(np.zeros(moments.cross.shape[1])))
