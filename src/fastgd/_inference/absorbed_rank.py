"""The rank of the absorbed categories' dummies, which the degrees of freedom need.

Take levels as the nodes of a graph, and rows as its edges. The dummies of two categories then have
the rank (number of levels) − (number of connected components). With more categories there is no
such formula, so the rank is found by elimination:

1. The largest category's levels are independent. Subtracting one row of each level from that
   level's other rows eliminates them, and leaves differences in the other categories alone.
2. A difference in only one category joins two of its levels into one, and adds 1 to the rank. That
   may leave other differences in only one category, so it is repeated.
3. In a panel there is usually nothing left. What is left is factored as a dense matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastgd._data import Data
from fastgd._inference.singletons import level_codes
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads
from fastgd._solvers.direct.deflation import pivoted_cholesky
from fastgd._types import Array

MAX_FACTORED_LEVELS = 3000

# Heuristics.
_MAX_ROUNDS, _EDGES_PER_LEVEL = 10, 16
_LEAST_PIVOT = 1e-9  # in a Gram matrix of whole numbers, scaled to a unit diagonal


class Rank(NamedTuple):
    value: int
    is_exact: bool  # or else it is an upper bound


def _pairwise_bound(counts: Array, n_components: Array) -> int:
    """Return an upper bound on the rank, which is exact for two categories.

    Each category adds its levels, less the most components that it forms with one before it. They
    are taken in the order that subtracts most, as in Prim's method for a spanning tree.
    """
    rank, shared, is_left = 1, np.ones(len(counts), int), np.ones(len(counts), bool)
    while is_left.any():
        j = np.where(is_left, shared, 0).argmax()
        rank, is_left[j] = rank + counts[j] - shared[j], False
        shared = np.maximum(shared, n_components[j])
    return int(rank)


def _join_levels(plus: Array, minus: Array, n_levels: int) -> tuple[Array, Array, int]:
    """Take step 2, and return the differences that are left and the rank that was gained.

    Difference i is between two rows, whose levels in category c are plus[c, i] and minus[c, i].
    """
    n_left = n_levels
    for _ in range(_MAX_ROUNDS):
        differs = plus != minus
        n_differing = differs.sum(axis=0, dtype=np.int16)
        if not len(edges := np.flatnonzero(n_differing == 1)):
            break
        # A few edges for each level join most of them, and the next round sees to the rest.
        edges = edges[:: len(edges) // (_EDGES_PER_LEVEL * n_left) + 1]
        ends = tuple(side[:, edges][differs[:, edges]] for side in (plus, minus))
        graph = sparse.csr_array((np.ones(len(edges)), ends), shape=(n_left, n_left))
        n_left, joined = connected_components(graph, directed=False)
        is_left = n_differing > 0
        plus, minus = (joined.take(side.compress(is_left, axis=1)) for side in (plus, minus))
    return plus, minus, n_levels - n_left


def _rank_of_differences(plus: Array, minus: Array, n_threads: int | None) -> int | None:
    """Take step 3, by Cholesky with pivoting. Return None if too many levels are involved."""
    differs = plus != minus
    rows = np.tile(differs.nonzero()[1], 2)
    levels, columns = np.unique(np.append(plus[differs], minus[differs]), return_inverse=True)
    if not 0 < len(levels) <= MAX_FACTORED_LEVELS:
        return None if len(levels) else 0
    matrix = sparse.csc_array((np.repeat([1.0, -1.0], len(rows) // 2), (rows, columns)))
    gram = (matrix.T @ matrix).toarray()
    lengths = np.sqrt(gram.diagonal())
    with blas_threads(len(gram) ** 3 / 3 + ANY_SOLVE_FLOPS, n_threads):
        return len(pivoted_cholesky((gram / np.outer(lengths, lengths)).T, _LEAST_PIVOT)[1])


def _rank_by_elimination(data: Data, spans: list[slice], counts: Array) -> int | None:
    codes, largest = level_codes(data, spans), int(counts.argmax())
    sizes = np.array([span.stop - span.start for span in spans], np.int32)
    one_row = np.zeros(sizes[largest], np.intp)  # of each of the largest category's levels
    one_row[codes[largest]] = np.arange(codes.shape[1])
    ends = np.cumsum(other_sizes := np.delete(sizes, largest), dtype=np.int32)
    plus = np.delete(codes, largest, axis=0) + (ends - other_sizes)[:, None]
    minus = plus.take(one_row, axis=1).take(codes[largest], axis=1)
    plus, minus, n_joined = _join_levels(plus, minus, int(ends[-1]))
    rest = _rank_of_differences(plus, minus, data.n_threads)
    return None if rest is None else int(counts[largest]) + n_joined + rest


class AbsorbedLevels(NamedTuple):
    """The absorbed categories, in the rows of positive weight."""

    data: Data
    spans: list[slice]  # their columns of X
    counts: Array  # of the levels that occur in each
    n_components: Array  # in the graph of each pair

    def rank(self, is_chosen: Array | bool = True) -> Rank:
        """Return the rank of a constant beside the dummies of the categories in this mask."""
        chosen = np.flatnonzero(is_chosen & (self.counts > 1))
        spans, counts = [self.spans[i] for i in chosen], self.counts[chosen]
        if len(chosen) > 2 and (rank := _rank_by_elimination(self.data, spans, counts)):
            return Rank(rank, is_exact=True)
        bound = _pairwise_bound(counts, self.n_components[np.ix_(chosen, chosen)])
        return Rank(bound, is_exact=len(chosen) <= 2)
