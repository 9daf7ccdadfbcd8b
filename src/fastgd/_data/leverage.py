"""Leave-one-out errors of ridge fits, each from its row's residual and leverage: r / (1 − h)."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs.reading import Device
from fastgd._types import EPS, Array, DoubleDouble

# Heuristics. Where 1 − h is small and has few digits, the row must be left out in earnest.
_SMALL_GAP, _LEAST_DIGITS = 1e-2, 1e7


class LeftOut(NamedTuple):
    n_rows: int
    squares: Array  # (alphas, k): Σ w · error², less the doubtful
    doubtful: Array  # pairs of a row and an alpha

    def merge(self, later: LeftOut) -> LeftOut:
        doubtful = np.vstack([self.doubtful, later.doubtful + np.array([self.n_rows, 0])])
        return LeftOut(self.n_rows + later.n_rows, self.squares + later.squares, doubtful)


class Smoother(NamedTuple):
    """With [z, fitted] = (x − mean) · columns, leverages are w · (constant + z² · filters)."""

    mean: DoubleDouble  # of [X, y]
    columns: Array  # a basis of `rank` columns, and then coef for each alpha and target
    filters: Array  # (rank, alphas)
    constant: float
    # A leverage's rounding: the least, for each alpha, and a part that depends on the row.
    sensitivity: Array  # as `filters`, in units of eps
    least_error: Array
    most_error: float

    def to(self, xp: Any) -> Smoother:
        return self._replace(columns=xp.asarray(self.columns), filters=xp.asarray(self.filters))

    def _doubtful(self, gaps: Array, weighted_squares: Array) -> Array:
        rounding = np.minimum(16 * EPS * (weighted_squares @ self.sensitivity), self.most_error)
        return np.argwhere(
            gaps < np.minimum(_LEAST_DIGITS * (self.least_error + rounding), _SMALL_GAP)
        )

    def leave_out(self, product: Any, y: Any, weight: Any, device: Device) -> LeftOut:
        """For a block of rows, with y centred. It overwrites the product."""
        (rank, n_alphas), n_rows, to_host = self.filters.shape, len(y), device.to_host
        errors = product[:, rank:].reshape(n_rows, n_alphas, -1) - y[:, None]
        product *= product
        gaps = product[:, :rank] @ self.filters
        gaps *= weight[:, None] * -1
        gaps -= (weight * self.constant - 1)[:, None]
        doubtful = np.empty((0, 2), int)
        if float(gaps.min()) < _SMALL_GAP:
            rows = device.xp.flatnonzero(gaps.min(axis=1) < _SMALL_GAP)
            squares = product[rows, :rank] * weight[rows][:, None]
            doubtful = self._doubtful(to_host(gaps[rows]), to_host(squares))
            doubtful[:, 0] = to_host(rows)[doubtful[:, 0]]
            gaps[tuple(map(device.xp.asarray, doubtful.T))] = np.inf
        errors = errors / gaps[:, :, None]
        errors *= errors
        squares = weight @ errors.reshape(n_rows, -1)
        return LeftOut(n_rows, to_host(squares).reshape(n_alphas, -1), doubtful)
