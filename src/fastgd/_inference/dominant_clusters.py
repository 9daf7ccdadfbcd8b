"""Clusters that *dominate* an estimate: their rows give it most of its classical variance.

Beside absorbed levels, a confined column can hide. If all states but one are treated from some year
on, the treatment differs from the years' effects in that one state alone. Such a state dominates
the estimate, which is not identified without it. This file finds the few clusters that are worth
leaving out to see.
"""

import functools
from operator import add

import numpy as np
from scipy import sparse

from fastgd._data import Data
from fastgd._inference.scores import MOST_CLUSTER_SUMS, RowReader, Scores
from fastgd._inputs.groups import Clusters
from fastgd._linalg import norms, products_of_rows
from fastgd._types import Array


def _shares_in(
    reader: RowReader, clusters: Clusters, loadings: Array, block: Data, start: int
) -> Array:
    """Return Σ p·((x − x̄)·loading)² for each cluster and loading. p is a row's share of weight."""
    X, _, shares, rows = reader.read(block)
    influence = reader.coordinates.times(X, loadings.T, block.n_threads)
    codes = clusters.codes[start : start + block.count_rows()][rows]
    entries = np.broadcast_to(shares, len(codes)), codes, np.arange(len(codes) + 1, dtype=np.int32)
    return np.asarray(sparse.csc_array(entries, (clusters.size, len(codes))) @ influence**2)


def dominant_clusters(scores: Scores, T: Array, clusters: Clusters) -> list[int]:
    """Return the codes of the clusters that dominate a slope, the most dominant first.

    Each row of T gives a slope from the coefficients of the orthonormal columns [1, z].
    """
    basis, data = scores.reader.coordinates.basis, scores.data
    largest_shares, step = np.zeros(clusters.size), max(MOST_CLUSTER_SUMS // clusters.size, 1)
    for start in range(0, len(T), step):
        part = T[start : start + step, 1:]
        loadings = products_of_rows(part / norms(part)[:, None], basis, data.n_threads)
        ask = functools.partial(_shares_in, scores.reader, clusters, loadings)
        shares = data.in_blocks(ask, add, max(scores.most_rows, clusters.size))
        largest_shares = np.maximum(largest_shares, shares.max(axis=1))
    dominant = np.flatnonzero(largest_shares > 0.5)
    return list(dominant[np.argsort(-largest_shares[dominant])].tolist())
