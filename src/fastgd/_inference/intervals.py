"""What a summary keeps in order to give its covariance, and intervals at new rows."""

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, wrap
from fastgd._data.selection import Selection
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.estimates import Covariance, loadings
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.frames.shuffles import check_order_is_fixed
from fastgd._linalg import products_of_rows
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import Array, ArrayLike

_OFF_THE_DATA, _MARGIN = 1e-7, 100  # heuristics: in standard deviations, and times the rounding
_BLOCK_ROWS = 2**16


def null_vectors(problem: Problem, factor: Factorisation) -> Array:
    """As columns. A row whose product with each is under 1 obeys the dependences in X."""
    loss, dependence = problem.loss, factor.dependence
    still = np.setdiff1d(np.arange(loss.n_columns), problem.varying)
    vectors = np.zeros((len(still), loss.n_columns))
    allowed = np.maximum(_OFF_THE_DATA * abs(loss.x_mean.high[still]), 1e-100)
    vectors[np.arange(len(still)), still] = 1 / allowed
    if dependence:
        u = np.zeros((len(dependence.free), len(problem.varying)))
        u[:, dependence.basic], u[np.arange(len(u)), dependence.free] = -dependence.mixture.T, 1
        rounding = _MARGIN * abs(u).sum(axis=1)
        u /= dependence.column_errors
        u /= np.maximum(rounding, _OFF_THE_DATA * abs(u).max(axis=1))[:, None]
        vectors = np.vstack([vectors, problem.coef_of(u)])
    return vectors.T


class Spread(NamedTuple):
    """In the caller's units. A `Summary` holds it as a dictionary, which users pickle."""

    shift: Array
    gap: Array
    basis: Array
    C: Array | None  # the covariance of the coefficients of [1, z], over unit²
    unit: float
    has_intercept: bool
    rows: Array  # of the table, as entries of [intercept, coef]
    coding: tuple[Any, ...]
    columns: Array  # of X, that coef is for
    coef: Array
    y_mean: float
    null_vectors: Array
    n_threads: int | None
    least_variance: float = 0.0  # These two are as in `Covariance`.
    confined: Array | None = None

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.shift, self.gap, self.basis)

    def covariance(self) -> Array:
        T = loadings(self.coordinates, self.has_intercept)[self.rows] * self.unit
        left = T if self.C is None else products_of_rows(T, self.C, self.n_threads)
        product = products_of_rows(left, T, self.n_threads)
        return np.asarray((product + product.T) / 2)

    def _in_block(self, matrix: Array, block: Data, start: int) -> list[Array]:
        block.predict(np.zeros((1, block.n_columns)), np.zeros(1), ())  # It finds any NaN.
        part = block.select(Selection(self.columns)) if block.categories else block
        X, width = self.coordinates.shifted(part), 1 + self.basis.shape[1]
        found = np.empty((X.shape[0], 2))
        covariance = Covariance(self.C, self.least_variance, self.confined)
        for rows in self.coordinates.slices(len(found)):
            product = self.coordinates.times(X[rows], matrix, self.n_threads)
            z, fitted, strays = product[:, :width], product[:, width], product[:, width + 1 :]
            z[:, 0] = self.has_intercept
            errors = np.sqrt(covariance.variances(z, self.n_threads)) * self.unit
            errors[covariance.is_unseen(z, self.n_threads)] = np.nan
            errors[abs(strays).max(axis=1, initial=0) > 1 + abs(z).max(axis=1)] = np.nan
            found[rows, 0], found[rows, 1] = fitted + self.y_mean, errors
        for category in block.categories:
            found[block.codes_of(category) < 0, 1] = np.nan
        return [found]

    def predict(self, X: ArrayLike) -> Array:
        """The prediction and its standard error, which is NaN where the data cannot give one."""
        check_order_is_fixed(X, "the intervals")
        coding = Coding(*self.coding)
        data = wrap(X, None, None, self.n_threads, coding)
        coding.check(data.headers.X, data.n_features)
        matrix = np.c_[np.zeros(len(self.coef)), self.basis, self.coef, self.null_vectors]
        ask = functools.partial(self._in_block, matrix)
        return np.concatenate(data.in_blocks(ask, add, _BLOCK_ROWS)).T
