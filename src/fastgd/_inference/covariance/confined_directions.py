"""Combinations of columns that are *confined*: zero outside one cluster, or outside one row.

The fit makes the residuals orthogonal to such a combination. So its score vanishes in every
cluster, and a sandwich estimator never sees the noise that it has absorbed. An example is the dummy
that was dropped from a full set, if its level lies in one cluster: it is 1 less all the others.

Confined directions lie in the null space of the sandwich's meat. That space has other directions
too if the clusters are few. To tell them apart, each cluster gets a number c of its own, its
*mark*. Write x̃ᵢ = [1, zᵢ] for row i in the orthonormal coordinates of `scores.py`, and pᵢ for its
share of the weight. A direction v of length 1 spreads over the rows in the shares pᵢ·(x̃ᵢ·v)², which
add up to 1. Under those shares the marks have

    the mean vᵀM₁v and the variance vᵀM₂v − (vᵀM₁v)²,   where Mₖ = Σ pᵢ·cᵢᵏ·x̃ᵢ·x̃ᵢᵀ.

A confined direction meets only one mark. So it is an eigenvector of M₁, with a variance of zero.
Directions have 1 + q entries, where q is the length of z.
"""

import functools
import math

import numpy as np
from scipy import linalg

from fastgd._data import Block
from fastgd._data.summaries import Moments
from fastgd._inference.covariance.scores import MAX_ERROR, RowReader, Scores
from fastgd._inputs.dataset import host_array
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, dots, products_of_rows
from fastgd._solvers.direct.deflation import null_vectors, pivoted_cholesky
from fastgd._types import Array

# A cluster's mark is 1 plus the fractional part of its code times this golden ratio. However many
# such marks there are, they stay evenly spread from 1 to 2.
_GOLDEN = (5**0.5 - 1) / 2
_VARIANCE_OF_MARKS = 1 / 12  # that of a uniform distribution from 1 to 2
# A heuristic: a smaller relative pivot of the meat counts as zero. Too wide a null space does no
# harm, since the marks then sort it out.
_NULL_PIVOT = 100 * MAX_ERROR
_ROUNDING_MARGIN = 16  # a heuristic, for the rounding in a variance of the marks
# A residual under this share of their root mean square counts as zero. It is a little over the
# error of demeaning.
_NO_RESIDUAL = 1e-7


def _marked_moments(
    reader: RowReader,
    codes: Array | None,
    frequency_weights: bool,
    power: int,
    block: Block,
    start: int,
) -> Moments | None:
    """Return the moments of a block's rows, with the weights p·c^power.

    With no codes, each row is a cluster. Under frequency weights, its copies then have marks of
    their own, whose variance adds to the mean of c².
    """
    rows = reader.read(block, start)
    multiples = (rows.positions() if codes is None else rows.take(codes)) * _GOLDEN
    marks = (1 + (multiples - np.floor(multiples))) ** power
    if power == 2 and frequency_weights and block.weight is not None:
        has_copies = host_array(block.weight, "sample_weight")[rows.kept] > 1
        marks += _VARIANCE_OF_MARKS * has_copies
    return reader.moments(rows.X, rows.shares * marks, block)


def _null_space(scores: Scores, meat: Array) -> Array:
    """Return orthonormal columns that span the meat's null space, or none if none is confined."""
    has_intercept = scores.regression.loss.fit_intercept
    first = 0 if has_intercept else 1  # the first of the coordinates [1, z] that the model has
    size = len(meat) - first
    nothing = np.empty((len(meat), 0))
    if not size:
        return nothing
    with blas_threads(size**3 / 3 + ANY_SOLVE_FLOPS, scores.data.n_threads):
        tol = _NULL_PIVOT * max(meat.diagonal().max(), 1)
        R, basic, nonbasic = pivoted_cholesky(meat[first:, first:].copy("F"), tol)
        # The constant is null where each cluster has its own mean absorbed, but is never confined.
        is_constant_null = has_intercept and meat[0, 0] <= tol
        if len(nonbasic) <= int(is_constant_null):
            return nothing
        vectors = null_vectors(R, basic, nonbasic) if len(basic) else np.eye(size)
        orthonormal = linalg.qr(vectors.T, mode="economic")[0]
    return np.pad(orthonormal, ((first, 0), (0, 0)))


def confined_directions(
    scores: Scores, meat: Array, codes: Array | None, *, frequency_weights: bool = False
) -> Array:
    """Return the confined directions, as orthonormal rows of 1 + q entries.

    `codes` gives each row's cluster, or is None if each row is one, and `meat` is the sandwich's
    for those clusters. X is read twice if the meat is singular, and otherwise not at all.
    """
    null_space = _null_space(scores, meat)
    if not null_space.size:
        return null_space.T
    ask = functools.partial(_marked_moments, scores.reader, codes, frequency_weights)
    M1 = scores.weighted_products(functools.partial(ask, 1))
    M2 = scores.weighted_products(functools.partial(ask, 2))
    flops = 4 * null_space.size * len(null_space) + ANY_SOLVE_FLOPS
    with blas_threads(flops, scores.data.n_threads):
        means, eigenvectors = np.linalg.eigh(null_space.T @ M1 @ null_space)
        directions = (null_space @ eigenvectors).T
        variances = dots(directions @ M2, directions) - means**2
    return np.asarray(directions[variances <= _ROUNDING_MARGIN * scores.error])


def _exact_row_moments(
    reader: RowReader, max_residual: float, block: Block, start: int
) -> Moments | None:
    """Return the moments, with the weights p, of a block's rows that have no residual."""
    rows = reader.read(block, start)
    residuals = reader.residuals(rows, block)
    exact = np.flatnonzero(abs(residuals) <= max_residual)
    shares = np.broadcast_to(rows.shares, len(residuals))
    return reader.moments(rows.X[exact], shares[exact], block)


def rests_on_exact_rows(scores: Scores) -> Array:
    """Mark the shown parameters that owe most of their classical variance to rows with no residual.

    Demeaning spreads a lone row's column over that row's levels, so that it does not look
    confined. But the model still fits that row exactly, and so it shows here.
    """
    # Each row t of T gives a parameter from the coefficients of [1, z]. In the units of `scores.py`
    # its classical variance is ‖t‖², of which row i of the data gives pᵢ·(x̃ᵢ·t)².
    regression, T = scores.regression, scores.regression.T
    if regression.is_exact:
        return np.zeros(len(T), bool)
    # The reader's residuals are over `unit`, so their root mean square is √df_resid.
    max_residual = _NO_RESIDUAL * math.sqrt(regression.df_resid)
    ask = functools.partial(_exact_row_moments, scores.reader, max_residual)
    # Over all the rows, this sum would be the identity, which is the classical covariance.
    from_exact_rows = scores.weighted_products(ask)
    variances = dots(T, products_of_rows(T, from_exact_rows, regression.n_threads))
    return np.asarray(variances > dots(T, T) / 2)
