"""Robust covariances: White's, MacKinnon and White's corrections of it, and Liang and Zeger's.

In the coordinates of `scores.py` the sandwich's bread is the identity. So the covariance is the sum
of the outer products of the scores, each first added up over its cluster.
"""

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._data import Data
from fastgd._data.summaries import Moments
from fastgd._inference.confined_directions import confined_directions
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.estimates import Covariance
from fastgd._inference.scores import MOST_CLUSTER_SUMS, RowReader, Scores, add_each
from fastgd._inputs.groups import Clusters
from fastgd._linalg import dots, length, products_of_rows, sparse_product
from fastgd._types import Array

_LEAST_GAP = 1e-11  # between a leverage and 1


class _Leverage(NamedTuple):
    """A row's leverage is h = p·(1 + ‖z‖²), without the 1 if there is no intercept."""

    power: int  # of 1 − h, which divides each squared residual
    constant: float  # 1, with an intercept
    least_gap: float
    per_copy: float | None  # each row's p, if weights count copies

    def gaps(self, coordinates: Coordinates, X: Any, shares: Array, block: Data) -> Array:
        """Return 1 − h for each of these shifted rows."""
        parts = (
            coordinates.times(X[rows], coordinates.basis, block.n_threads)
            for rows in coordinates.slices(X.shape[0])
        )
        squares = np.concatenate([dots(z, z) for z in parts]) + self.constant
        return np.asarray(1 - (self.per_copy or shares) * squares)


def _row_moments(reader: RowReader, leverage: _Leverage, block: Data, start: int) -> Moments | None:
    X, residuals, shares, rows = reader.read(block)
    weight = residuals * residuals * (shares * (leverage.per_copy or shares))
    if leverage.power and len(residuals):
        gaps = leverage.gaps(reader.coordinates, X, shares, block)
        if gaps.min() <= leverage.least_gap:
            row = start + np.arange(block.count_rows())[rows][gaps.argmin()]
            raise ValueError(
                f"HC{1 + leverage.power} divides by 1 − leverage, and row {row} has a leverage of "
                "1: the model fits it whatever its y, as it does the only row of a level. Drop "
                "such rows, or use HC1."
            )
        weight /= gaps**leverage.power
    return reader.moments(X, weight, block)


def _sum_over_rows(scores: Scores, power: int = 0, n_copies: float | None = None) -> Array:
    least_gap = max(_LEAST_GAP, scores.contraction)
    per_copy = None if n_copies is None else 1 / n_copies
    leverage = _Leverage(power, float(scores.loss.fit_intercept), least_gap, per_copy)
    return scores.weighted_products(functools.partial(_row_moments, scores.reader, leverage))


def _cluster_sums(reader: RowReader, codes: Array, among: range, block: Data, start: int) -> Any:
    """Return Σ p·r, and Σ p·r·x, for each of these clusters."""
    X, residuals, shares, rows = reader.read(block)
    codes, factors = codes[start : start + block.count_rows()][rows], residuals * shares
    if len(codes) and (among.start or codes.max() >= among.stop):
        inside = np.flatnonzero((codes >= among.start) & (codes < among.stop))
        X, factors, codes = X[inside], factors[inside], codes[inside] - np.int32(among.start)
    indptr = np.arange(len(codes) + 1, dtype=np.int32)
    adder = sparse.csc_array((factors, codes, indptr), shape=(len(among), len(codes)))
    totals, X = adder @ np.ones(len(codes)), reader.to_sum(X, block)
    if isinstance(X, np.ndarray) and X.flags.f_contiguous and X.size:  # SciPy would copy it.
        return totals, np.array([adder @ column for column in X.T]).T
    return totals, adder @ X


def _cluster_products(scores: Scores, codes: Array, among: range) -> Array:
    ask = functools.partial(_cluster_sums, scores.reader, codes, among)
    totals, sums = scores.data.in_blocks(ask, add_each, max(scores.most_rows, len(among)))
    if sparse.issparse(sums):
        square, border = sparse_product(sums.T.tocsr(), sums.tocsr()).toarray(), totals @ sums
    else:
        square = products_of_rows(sums.T, sums.T, scores.data.n_threads)
        border = np.einsum("i,ij->j", totals, sums)
    return np.block([[square, border[:, None]], [border, length(totals) ** 2]])


def _sum_over_clusters(scores: Scores, clusters: Clusters) -> Array:
    if clusters.size == len(clusters.codes):
        return _sum_over_rows(scores)
    width = scores.loss.n_columns
    step = clusters.size if scores.is_sparse else max(MOST_CLUSTER_SUMS // width, 1)
    ranges = (range(i, min(i + step, clusters.size)) for i in range(0, clusters.size, step))
    parts = (_cluster_products(scores, clusters.codes, among) for among in ranges)
    return scores.whitened(functools.reduce(add, parts))


def _added_up(scores: Scores, terms: list[Array], confined: Array) -> Covariance:
    """Return the sum of the terms, whose rounding follows the largest variance in any of them."""
    largest = max(1, *(abs(C.diagonal()).max() for C in terms))
    return Covariance(functools.reduce(add, terms), scores.error * largest, confined)


def robust_covariance(scores: Scores, power: int, n_copies: float | None) -> Covariance:
    """Return White's covariance, with each squared residual over this power of 1 − leverage.

    Given `n_copies`, each unit of weight is a row of its own.
    """
    C = _sum_over_rows(scores, power, n_copies)
    confined = confined_directions(scores, C, None, counts_copies=n_copies is not None)
    return _added_up(scores, [C], confined)


def clustered_covariance(scores: Scores, ways: list[Clusters]) -> Covariance:
    """Return Liang and Zeger's covariance; or, for two ways, Cameron, Gelbach and Miller's.

    In that, pairs of rows that share both clusters count once. It may have negative variances.
    """
    terms = [_sum_over_clusters(scores, way) for way in ways]
    pairs = zip(terms, ways, strict=True)
    confined = np.vstack([confined_directions(scores, C, way.codes) for C, way in pairs])
    if len(ways) == 2:
        terms.append(-_sum_over_clusters(scores, ways[0].within(ways[1])))
    return _added_up(scores, terms, confined)
