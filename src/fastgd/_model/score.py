"""R², in one reading of X where that is safe."""

import numpy as np

from fastgd._data import Data
from fastgd._model.loss import DataLoss
from fastgd._types import Array, DoubleDouble


@np.errstate(all="ignore")
def r_squared(data: Data, intercept: Array, coef: Array) -> tuple[Array, int]:
    """For each target; and the number of rows of positive weight."""
    loss, sums = DataLoss(data.without_X(), fit_intercept=True, gram=False), None
    if loss.data is loss.callers_data:
        sums = data.gradient(coef, DoubleDouble.of(intercept))
    if sums is None or not (np.isfinite(sums.squares).all() and np.isfinite(sums.gradient).all()):
        # This finds any NaN, or else units in which nothing overflows.
        loss = loss if loss.callers_data is data else DataLoss(data, fit_intercept=True, gram=False)
        intercept, coef = loss.from_callers(np.column_stack([intercept, coef]))
        sums = loss.data.gradient(coef, DoubleDouble.of(intercept))
    total = loss.moments.squares[loss.n_columns :]
    return np.where(total > 0, 1 - sums.squares / total, sums.squares == 0), loss.moments.n_rows
