"""The coefficient of determination, R² = 1 − Σ w·(y − fitted)² / Σ w·(y − mean)²."""

import numpy as np

from fastgd._data import Data, StoredRows
from fastgd._data.summaries import ResidualSums
from fastgd._model.loss import DataLoss
from fastgd._types import Array, DoubleDouble


@np.errstate(all="ignore")
def r_squared(data: Data, intercept: Array, coef: Array) -> tuple[Array, int]:
    """Return each target's R², and the number of rows of positive weight.

    `intercept` has shape (k,) and `coef` has shape (k, d), in the caller's units. X is read once,
    unless some value is not finite, or is so large or small that its square is out of range.
    """
    assert isinstance(data, StoredRows)
    loss = DataLoss(data.without_X(), fit_intercept=True, gram=False)
    if not loss.is_rescaled:
        sums = data.gradient(coef, DoubleDouble.of(intercept))
        if np.isfinite(sums.squares).all() and np.isfinite(sums.gradient).all():
            return _from_sums(loss, sums)

    # A loss of all the data raises for a NaN, or else finds units in which nothing overflows.
    if loss.callers_data is not data:
        loss = DataLoss(data, fit_intercept=True, gram=False)
    intercept, coef = loss.from_callers(np.column_stack([intercept, coef]))
    return _from_sums(loss, loss.data.gradient(coef, DoubleDouble.of(intercept)))


def _from_sums(loss: DataLoss, sums: ResidualSums) -> tuple[Array, int]:
    """Return what `r_squared` does. A constant target scores 1 if it is fitted exactly, else 0."""
    total = loss.moments.squares[loss.n_columns :]
    return np.where(total > 0, 1 - sums.squares / total, sums.squares == 0), loss.moments.n_rows
