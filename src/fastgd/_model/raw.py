"""The squared loss and its derivatives in the caller's own units, with nothing standardised.

θ has shape (k, 1 + d): for each of k targets, the intercept and then the coefficients of X's d
columns. With the residuals r = [1, X]·θ − y and the weights W = diag(w), the loss is ½ Σ w·r².
"""

import numpy as np

from fastgd._data import Data
from fastgd._types import Array, DoubleDouble


def loss_and_gradient(data: Data, theta: Array) -> tuple[float, Array]:
    """Return the loss of all the targets, and its gradient [1, X]ᵀW·r in θ's shape, in one pass."""
    sums = data.gradient(theta[:, 1:], DoubleDouble.of(theta[:, 0]))
    return float(sums.squares.sum() / 2), np.column_stack([sums.residuals, sums.gradient])


def hessian_product(data: Data, l2: Array, theta: Array) -> Array:
    """Return ([1, X]ᵀW·[1, X] + diag(0, l2)) times each row of θ, in one pass.

    That matrix is the Hessian of the loss plus the ridge ½ Σ l2·coef², where `l2` has shape (d,).
    """
    sums = data.normal_product(theta[:, 1:], DoubleDouble.of(theta[:, 0]))
    return np.column_stack([sums.residuals, sums.gradient + l2 * theta[:, 1:]])
