"""Combinations of columns that are *confined*: zero outside one cluster, or outside one row.

The fit makes the residuals orthogonal to such a combination. So its score vanishes in every
cluster, and a robust covariance never sees the noise that it has absorbed. An example is the dummy
that was dropped from a full set, if its level lies in one cluster: it is 1 less all the others.

They lie in the covariance's null space, which is empty unless there are some, or few clusters. To
tell them from the rest of it, each cluster gets a number c of its own, its *mark*. A confined
direction meets only one mark. So it is an eigenvector of Σ p·c·z·zᵀ along which c has no variance.

Directions are in the coordinates [1, z] of `scores.py`, where p is a row's share of the weight.
"""

import functools

import numpy as np
from scipy import linalg

from fastgd._data import Data
from fastgd._data.summaries import Moments
from fastgd._inference.scores import MAX_ERROR, RowReader, Scores
from fastgd._inputs.dataset import host_array
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, dots
from fastgd._solvers.direct.deflation import null_vectors, pivoted_cholesky
from fastgd._types import Array

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples, less their whole parts, stay as far apart as any can.
_VARIANCE_OF_MARKS = 1 / 12  # They are spread evenly from 1 to 2.


def _marked_moments(
    reader: RowReader, codes: Array | None, counts_copies: bool, power: int, block: Data, start: int
) -> Moments | None:
    """Return the moments of the rows with weights p·c or p·c², where c marks each row's cluster.

    With no codes, each row is a cluster. Copies of a row then have marks of their own, whose
    variance adds to the mean of c².
    """
    X, _, shares, rows = reader.read(block)
    places = np.arange(start, start + block.count_rows())[rows]
    multiples = (places if codes is None else codes[places]) * _GOLDEN
    marks = (1 + (multiples - np.floor(multiples))) ** power
    if power == 2 and counts_copies and block.weight is not None:
        marks += _VARIANCE_OF_MARKS * (host_array(block.weight, "sample_weight")[rows] > 1)
    return reader.moments(X, shares * marks, block)


def _null_space(scores: Scores, C: Array) -> Array:
    """Return orthonormal columns that span C's null space, unless none of it can be confined."""
    first = 0 if scores.loss.fit_intercept else 1  # the model's first coordinate
    if not (size := len(C) - first):
        return np.empty((len(C), 0))
    with blas_threads(size**3 / 3 + ANY_SOLVE_FLOPS, scores.data.n_threads):
        tol = 100 * MAX_ERROR * max(C.diagonal().max(), 1)  # Too wide a span does no harm.
        R, basic, free = pivoted_cholesky(C[first:, first:].copy("F"), tol)
        # The constant is null where each cluster has its own mean absorbed, but is never confined.
        is_constant_null = scores.loss.fit_intercept and C[0, 0] <= tol
        if len(free) <= int(is_constant_null):
            return np.empty((len(C), 0))
        null = null_vectors(R, basic, free) if len(basic) else np.eye(size)
        return np.pad(linalg.qr(null.T, mode="economic")[0], ((first, 0), (0, 0)))


def confined_directions(
    scores: Scores, C: Array, codes: Array | None, *, counts_copies: bool = False
) -> Array:
    """Return the confined directions as rows, given the covariance C for these clusters' codes."""
    if not (null := _null_space(scores, C)).size:
        return null.T
    ask = functools.partial(_marked_moments, scores.reader, codes, counts_copies)
    by_marks = scores.weighted_products(functools.partial(ask, 1))
    by_squares = scores.weighted_products(functools.partial(ask, 2))
    with blas_threads(4 * null.size * len(null) + ANY_SOLVE_FLOPS, scores.data.n_threads):
        means, vectors = np.linalg.eigh(null.T @ by_marks @ null)
        directions = (null @ vectors).T
        variances = dots(directions @ by_squares, directions) - means**2
    return np.asarray(directions[variances <= 16 * scores.error])


def _exact_row_moments(
    reader: RowReader, max_residual: float, block: Data, start: int
) -> Moments | None:
    X, residuals, shares, _ = reader.read(block)
    rows = np.flatnonzero(abs(residuals) <= max_residual)
    return reader.moments(X[rows], np.broadcast_to(shares, len(residuals))[rows], block)


def covariance_from_exact_rows(scores: Scores, max_residual: float) -> Array:
    """Return the part of the classical covariance that comes from rows with no residual.

    Taking fixed effects out spreads a lone row's column over its levels, so that it no longer looks
    confined. But the model still fits that row exactly, and so it shows here.
    """
    ask = functools.partial(_exact_row_moments, scores.reader, max_residual)
    return scores.weighted_products(ask)
