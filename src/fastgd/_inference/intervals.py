"""What a summary keeps in order to give its covariance matrix, and intervals at new rows.

A row x has the q coordinates z = (x − x̄)·basis of `coordinates.py`. The coefficients of [1, z]
have the covariance unit²·C, where unit² = σ² / Σ w. So the prediction at x has the variance
unit²·[1, z]·C·[1, z]ᵀ, with 0 for the 1 if there is no intercept. Kept in these factors, that loses
no digits to ill-conditioned columns, as the covariance of θ = [intercept, coef] would.
"""

import functools
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._data import Block, wrap
from fastgd._inference.blocks import columns_of, levels_in
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.covariance.base import Covariance
from fastgd._inference.identification import null_vectors
from fastgd._inference.model import Model
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.frames.shuffles import check_order_is_fixed
from fastgd._linalg import products_of_rows
from fastgd._types import Array, ArrayLike

_BLOCK_ROWS = 2**16  # new rows that are read at a time


class Spread(NamedTuple):
    """The factors of a model's covariance, in the caller's units, for a regression on d columns.

    A `Summary` holds these fields as a dictionary, which users pickle. So none may be renamed.
    """

    shift: Array  # These three are the fields of `Coordinates`.
    gap: Array
    basis: Array
    C: Array | None  # (1 + q, 1 + q), or None for the identity
    unit: float
    has_intercept: bool
    rows: Array  # the entry of [intercept, coef] that each row of the summary's table shows
    coding: tuple[Any, ...]  # the fields of the `Coding` by which X is read
    columns: Array  # (d,): the columns of X that the regression has
    coef: Array  # (d,)
    y_mean: float  # the prediction at x̄
    null_vectors: Array  # (d, d − q): see `identification.null_vectors`
    n_threads: int | None
    least_variance: float = 0.0  # These two, with C, are the fields of `Covariance`.
    confined: Array | None = None

    @classmethod
    def of(cls, model: Model, covariance: Covariance) -> Self:
        """Gather the factors, and take them from the loss's units to the caller's."""
        regression, loss = model.regression, model.regression.loss
        coordinates = regression.coordinates
        x_exponents, y_exponent = loss.exponents.x, loss.exponents.y[0]
        vectors = null_vectors(regression.problem, regression.factor)
        return cls(
            shift=np.ldexp(coordinates.shift, x_exponents),
            gap=np.ldexp(coordinates.gap, x_exponents),
            basis=np.ldexp(coordinates.basis, -x_exponents[:, None]),
            C=covariance.C,
            unit=float(np.ldexp(regression.unit, y_exponent)),
            has_intercept=loss.fit_intercept,
            rows=regression.entries,
            coding=tuple(model.specification.coding),
            columns=model.columns,
            coef=np.ldexp(regression.optimum.coef[0], y_exponent - x_exponents),
            y_mean=float(np.ldexp(loss.y_mean.high[0], y_exponent)),
            null_vectors=np.ldexp(vectors, -x_exponents[:, None]),
            n_threads=regression.n_threads,
            least_variance=covariance.least_variance,
            confined=covariance.confined,
        )

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.shift, self.gap, self.basis)

    def covariance(self) -> Array:
        """Return unit²·T·C·Tᵀ, where T gives the table's parameters from those of [1, z]."""
        scaled_T = self.coordinates.loadings(self.has_intercept)[self.rows] * self.unit
        left = scaled_T if self.C is None else products_of_rows(scaled_T, self.C, self.n_threads)
        product = products_of_rows(left, scaled_T, self.n_threads)
        return np.asarray((product + product.T) / 2)

    def predict(self, X: ArrayLike) -> Array:
        """Return the predictions at X's n rows, and their standard errors, in the shape (2, n).

        An error is NaN where the data of the fit cannot give one.
        """
        check_order_is_fixed(X, "the intervals")
        coding = Coding(*self.coding)
        data = wrap(X, None, None, self.n_threads, coding)
        coding.check(data.headers.X, data.n_features)
        # One product with x − x̄ gives [0, z], the prediction, and the parts along null vectors.
        matrix = np.c_[np.zeros(len(self.coef)), self.basis, self.coef, self.null_vectors]
        ask = functools.partial(self._predict_block, matrix)
        return np.concatenate(data.in_blocks(ask, add, _BLOCK_ROWS)).T

    def _predict_block(self, matrix: Array, block: Block, start: int) -> list[Array]:
        """Return a list of one (n, 2) array: each row's prediction and its standard error."""
        block.predict(np.zeros((1, block.n_columns)), np.zeros(1), ())  # This refuses any NaN.
        shown = columns_of(block, self.columns) if block.categories else block
        X = self.coordinates.shifted(shown)
        covariance = Covariance(self.C, self.least_variance, self.confined)
        width = 1 + self.basis.shape[1]

        result = np.empty((X.shape[0], 2))
        for rows in self.coordinates.slices(len(result)):
            product = self.coordinates.times(X[rows], matrix, self.n_threads)
            z = product[:, :width]
            z[:, 0] = self.has_intercept
            errors = np.sqrt(covariance.variances(z, self.n_threads)) * self.unit
            errors[covariance.is_unseen(z, self.n_threads)] = np.nan
            # A row that breaks a dependence among the columns has no identified prediction. The
            # tolerance grows with its distance from the mean, as its rounding does.
            largest_null_part = abs(product[:, width + 1 :]).max(axis=1, initial=0)
            errors[largest_null_part > 1 + abs(z).max(axis=1)] = np.nan
            result[rows, 0] = product[:, width] + self.y_mean
            result[rows, 1] = errors
        for category in block.categories:
            is_unknown_level = levels_in(block, category) < 0
            result[is_unknown_level, 1] = np.nan
        return [result]
