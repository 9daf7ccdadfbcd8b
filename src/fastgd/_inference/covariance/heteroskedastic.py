"""Heteroskedasticity-consistent covariances, HC0 to HC3, for independent rows of unequal variance.

Row i has the score sᵢ = pᵢ·rᵢ·[1, zᵢ] of `scores.py`, where p is its share of the weight, r its
residual and z its q orthonormal coordinates. Its *leverage* is hᵢ = pᵢ·(1 + ‖zᵢ‖²), without the 1
if there is no intercept. With n rows, and the rank of the whole model, the sandwich's meat is

    HC0: Σ sᵢ·sᵢᵀ                    HC2: Σ sᵢ·sᵢᵀ / (1 − hᵢ)
    HC1: Σ sᵢ·sᵢᵀ · n / (n − rank)   HC3: Σ sᵢ·sᵢᵀ / (1 − hᵢ)²

With frequency weights, each copy of a row is a row of its own, whose p is 1 / n.

White (1980), "A Heteroskedasticity-Consistent Covariance Matrix Estimator and a Direct Test for
Heteroskedasticity". MacKinnon and White (1985), "Some Heteroskedasticity-Consistent Covariance
Matrix Estimators with Improved Finite Sample Properties".
"""

from typing import NamedTuple

import numpy as np

from fastgd._data import Block
from fastgd._data.summaries import Moments
from fastgd._inference.covariance.base import CovarianceEstimate
from fastgd._inference.covariance.confined_columns import has_confined_column
from fastgd._inference.covariance.confined_directions import (
    confined_directions,
    rests_on_exact_rows,
)
from fastgd._inference.covariance.sandwich import sandwich
from fastgd._inference.covariance.scores import RowReader, Scores, WeightedRows
from fastgd._inference.model import Model
from fastgd._linalg import dots
from fastgd._types import Array

# For each estimator, the power of 1 − h that divides a row's term.
LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_LEAST_GAP = 1e-11  # a heuristic: a leverage that is nearer to 1 than this is taken to be 1


class _RowTerms(NamedTuple):
    """The recipe for each row's term in the meat, which is sent to every block."""

    reader: RowReader
    power: int  # of 1 − h
    has_intercept: bool
    least_gap: float  # between a leverage and 1
    share_of_a_copy: float | None  # 1 / n with frequency weights, and otherwise None

    def moments(self, block: Block, start: int) -> Moments | None:
        """Return the moments of a block's rows, with the weights p²·r² / (1 − h)^power."""
        rows = self.reader.read(block, start)
        residuals = self.reader.residuals(rows, block)
        # A row of frequency w makes w terms, each with p = 1 / n. Its own share is w / n.
        share_of_one = self.share_of_a_copy or rows.shares
        weight = residuals * residuals * (rows.shares * share_of_one)
        if self.power and len(residuals):
            gaps = 1 - share_of_one * self._squared_lengths(rows, block)
            if gaps.min() <= self.least_gap:
                row = rows.positions()[gaps.argmin()]
                raise ValueError(
                    f"HC{1 + self.power} divides by 1 − leverage, and row {row} has a leverage of "
                    "1: the model fits it whatever its y, as it does the only row of a level. Drop "
                    "such rows, or use HC1."
                )
            weight /= gaps**self.power
        return self.reader.moments(rows.X, weight, block)

    def _squared_lengths(self, rows: WeightedRows, block: Block) -> Array:
        """Return 1 + ‖z‖² for each row, or ‖z‖² if there is no intercept."""
        coordinates = self.reader.coordinates
        squares = []
        for part in coordinates.slices(rows.X.shape[0]):
            z = coordinates.times(rows.X[part], coordinates.basis, block.n_threads)
            squares.append(dots(z, z))
        return np.asarray(np.concatenate(squares) + float(self.has_intercept))


def meat_of_rows(scores: Scores, power: int = 0, *, frequency_weights: bool = False) -> Array:
    """Return Σ sᵢ·sᵢᵀ / (1 − hᵢ)^power, of shape (1 + q, 1 + q), in one pass."""
    regression = scores.regression
    terms = _RowTerms(
        reader=scores.reader,
        power=power,
        has_intercept=regression.loss.fit_intercept,
        # A leverage is only as accurate as the factorisation, whose error `contraction` bounds.
        least_gap=max(_LEAST_GAP, regression.factor.contraction),
        share_of_a_copy=1 / regression.n_rows if frequency_weights else None,
    )
    return scores.weighted_products(terms.moments)


def heteroskedasticity_robust(model: Model, cov_type: str) -> CovarianceEstimate:
    """Estimate one of HC0 to HC3.

    HC2 and HC3 are not for a model with absorbed effects, whose part in the leverages is not found.
    """
    regression = model.regression
    frequency_weights = regression.frequency_weights
    scores = Scores(regression)
    meat = meat_of_rows(scores, LEVERAGE_POWERS[cov_type], frequency_weights=frequency_weights)
    correction = regression.n_rows / regression.df_resid if cov_type == "HC1" else 1
    directions = confined_directions(scores, meat, None, frequency_weights=frequency_weights)
    is_confined = has_confined_column(model, [])
    if model.absorbed:
        is_confined |= rests_on_exact_rows(scores)
    covariance = sandwich(scores, [meat], correction, directions)
    return CovarianceEstimate(cov_type, covariance, regression.df_resid, is_confined)
