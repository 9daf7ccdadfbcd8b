"""What a summary keeps in order to give its covariance, and intervals at new rows."""

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, wrap
from fastgd._data.selection import Selection
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.estimates import loadings, variances
from fastgd._inputs.coding import Coding
from fastgd._linalg import products_of_rows
from fastgd._model.problem import Problem
from fastgd._solvers.factor import Factorisation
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

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.shift, self.gap, self.basis)

    def covariance(self) -> Array:
        T = loadings(self.coordinates, self.has_intercept)[self.rows] * self.unit
        product = products_of_rows(
            T if self.C is None else products_of_rows(T, self.C, None), T, None
        )
        return np.asarray((product + product.T) / 2)

    def _in_block(self, block: Data, start: int) -> list[Array]:
        block.predict(np.zeros((1, block.n_columns)), np.zeros(1), ())  # It finds any NaN.
        is_new = functools.reduce(
            add, (block.codes_of(span) < 0 for span in block.categories), False
        )
        part = block.select(Selection(self.columns)) if block.categories else block
        coordinates, found = self.coordinates, []
        X, rank = coordinates.shifted(part), self.basis.shape[1]
        matrix = np.column_stack(
            [np.zeros(len(self.coef)), self.basis, self.coef, self.null_vectors]
        )
        for rows in coordinates.slices(X.shape[0]):
            z, fitted, strays = np.split(
                coordinates.times(X[rows], matrix, None), [rank + 1, rank + 2], 1
            )
            z[:, 0] = self.has_intercept
            is_off = abs(strays).max(axis=1, initial=0) > 1 + abs(z).max(axis=1)
            errors = np.sqrt(np.maximum(variances(z, self.C, None), 0)) * self.unit
            found.append(np.c_[fitted + self.y_mean, np.where(is_off, np.nan, errors)])
        whole = np.concatenate(found)
        whole[is_new, 1] = np.nan
        return [whole]

    def at(self, X: ArrayLike) -> Array:
        """The prediction and its standard error, which is NaN where it is not identified."""
        coding = Coding(*self.coding)
        data = wrap(X, None, None, None, coding)
        coding.check(data.headers.X, data.n_features)
        return np.concatenate(data.in_blocks(self._in_block, add, _BLOCK_ROWS)).T
