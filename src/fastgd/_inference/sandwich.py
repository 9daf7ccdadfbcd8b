"""Robust covariances: White's, MacKinnon and White's corrections of it, and Liang and Zeger's.

In coordinates [1, z] the bread is the identity. With p = w / Σ w, the covariance is the sum of the
outer products of p·r·[1, z], each first added up over its cluster.
"""

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._data import Data, wrap
from fastgd._data.summaries import Moments
from fastgd._inference.coordinates import LARGE_MEAN, Coordinates
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._linalg import dots, length, products_of_rows, sparse_product
from fastgd._model.problem import Problem
from fastgd._solvers.factor import Factorisation
from fastgd._types import EPS, Array

_MAX_ERROR = 1e-8  # from squaring X before it is whitened
_LEAST_GAP = 1e-11  # between a leverage and 1
_BLOCK_ELEMENTS, _MOST_SCORES = 2**21, 2**24


class _Scores(NamedTuple):
    """What a block needs in order to find its rows' scores."""

    coordinates: Coordinates
    whitens: bool  # each row; or else the sums, afterwards
    coef: Array
    y_mean: tuple[float, float]
    total_weight: float
    unit: float  # of the residuals

    def read(self, block: Data) -> tuple[Any, Array, Array, Any]:
        """In the rows of positive weight: shifted X, the residuals and p; and which those are."""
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

    def summed(self, X: Any, block: Data) -> Any:
        if not self.whitens:
            return X
        return self.coordinates.times(X, self.coordinates.basis, block.n_threads)


class _Leverage(NamedTuple):
    power: int  # of 1 − h, which divides each squared residual
    constant: float  # 1, with an intercept
    least_gap: float
    per_copy: float | None  # each row's p, if weights count copies

    def gaps(self, coordinates: Coordinates, X: Any, shares: Array, block: Data) -> Array:
        parts = (
            coordinates.times(X[rows], coordinates.basis, block.n_threads)
            for rows in coordinates.slices(X.shape[0])
        )
        squares = np.concatenate([dots(z, z) for z in parts]) + self.constant
        return np.asarray(1 - (self.per_copy or shares) * squares)


def _row_moments(scores: _Scores, leverage: _Leverage, block: Data, start: int) -> Moments | None:
    X, residuals, shares, rows = scores.read(block)
    if not len(residuals):
        return None
    weight = residuals * residuals * (shares * (leverage.per_copy or shares))
    if leverage.power:
        gaps = leverage.gaps(scores.coordinates, X, shares, block)
        if gaps.min() <= leverage.least_gap:
            row = start + np.arange(block.count_rows())[rows][gaps.argmin()]
            raise ValueError(
                f"HC{1 + leverage.power} divides by 1 − leverage, and row {row} has a leverage of "
                "1: the model fits it whatever its y, as it does the only row of a level. Drop "
                "such rows, or use HC1."
            )
        weight /= gaps**leverage.power
    return wrap(scores.summed(X, block), residuals, weight, block.n_threads).moments(gram=True)


def _merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    return a.merge(b) if a and b else a or b


def _cluster_sums(scores: _Scores, codes: Array, among: range, block: Data, start: int) -> Any:
    """Σ p·r, and Σ p·r·x, for each of these clusters."""
    X, residuals, shares, rows = scores.read(block)
    codes, factors = codes[start : start + block.count_rows()][rows], residuals * shares
    if len(codes) and (among.start or codes.max() >= among.stop):
        inside = np.flatnonzero((codes >= among.start) & (codes < among.stop))
        X, factors, codes = X[inside], factors[inside], codes[inside] - np.int32(among.start)
    ends = np.arange(len(codes) + 1, dtype=np.int32)
    adder = sparse.csc_array((factors, codes, ends), shape=(len(among), len(codes)))
    totals, X = adder @ np.ones(len(codes)), scores.summed(X, block)
    if isinstance(X, np.ndarray) and X.flags.f_contiguous and X.size:  # SciPy would copy it.
        return totals, np.array([adder @ column for column in X.T]).T
    return totals, adder @ X


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(add, a, b))


class Sandwich:
    """Each covariance is of the coefficients of [1, z], over the square of `unit`."""

    def __init__(self, problem: Problem, factor: Factorisation, coef: Array, unit: float) -> None:
        loss, inverse = problem.loss, factor.inverse.explicit()
        self.data, self.loss, self.contraction = loss.data, loss, factor.contraction
        coordinates = Coordinates.of(problem, inverse.L)
        stretch = min(problem.max_rms, LARGE_MEAN) * inverse.norm
        whitens = inverse.rank > 0 and 4 * EPS * stretch**2 > _MAX_ERROR
        y_mean = float(loss.y_mean.high[0]), float(loss.y_mean.low[0])
        self.scores = _Scores(coordinates, whitens, coef, y_mean, loss.moments.weight, unit)
        costs = self.data.costs
        self.is_sparse = not whitens and (bool(self.data.categories) or costs.sparse_gram < np.inf)
        entries = costs.n_bytes / costs.n_rows / 8 if self.is_sparse else loss.n_columns
        # A block must be long enough to repay the merging of its Gram matrix.
        self.most_rows = int(max(_BLOCK_ELEMENTS, 2 * loss.n_columns**2) / entries) + 1

    def _whitened(self, products: Array) -> Array:
        """From the sums of products of [what the blocks summed, 1]."""
        if self.scores.whitens:
            return np.roll(products, 1, axis=(0, 1))
        (_, gap, basis), n_threads = self.scores.coordinates, self.data.n_threads
        change = np.zeros((1 + basis.shape[1], len(products)))
        change[0, -1], change[1:, :-1], change[1:, -1] = (
            1,
            basis.T,
            -np.einsum("j,jk->k", gap, basis),
        )
        return products_of_rows(products_of_rows(change, products, n_threads), change, n_threads)

    def of_rows(self, power: int = 0, n_copies: float | None = None) -> Array:
        """Given `n_copies`, each unit of weight is a row of its own."""
        least_gap, per_copy = max(_LEAST_GAP, self.contraction), n_copies and 1 / n_copies
        leverage = _Leverage(power, float(self.loss.fit_intercept), least_gap, per_copy)
        ask = functools.partial(_row_moments, self.scores, leverage)
        moments = self.data.in_blocks(ask, _merge_moments, self.most_rows)
        assert moments is not None
        return self._whitened(moments.products_about(np.zeros(moments.cross.shape[1])))

    def _cluster_products(self, codes: Array, among: range) -> Array:
        ask = functools.partial(_cluster_sums, self.scores, codes, among)
        totals, sums = self.data.in_blocks(ask, add_each, max(self.most_rows, len(among)))
        if sparse.issparse(sums):
            square, border = sparse_product(sums.T.tocsr(), sums.tocsr()).toarray(), totals @ sums
        else:
            square = products_of_rows(sums.T, sums.T, self.data.n_threads)
            border = np.einsum("i,ij->j", totals, sums)
        return np.block([[square, border[:, None]], [border, length(totals) ** 2]])

    def of_clusters(self, clusters: Clusters) -> Array:
        if clusters.size == len(clusters.codes):
            return self.of_rows()
        step = clusters.size if self.is_sparse else max(_MOST_SCORES // self.loss.n_columns, 1)
        ranges = (range(i, min(i + step, clusters.size)) for i in range(0, clusters.size, step))
        parts = (self._cluster_products(clusters.codes, among) for among in ranges)
        return self._whitened(functools.reduce(add, parts))

    def of_all_clusters(self, ways: list[Clusters]) -> Array:
        """Cameron, Gelbach and Miller's: pairs of rows that share both clusters count once."""
        total = sum(map(self.of_clusters, ways))
        if len(ways) == 2:
            total -= self.of_clusters(ways[0].within(ways[1]))
        return np.asarray(total)
