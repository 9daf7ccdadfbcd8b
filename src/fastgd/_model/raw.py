"""Passes in the caller's units, at θ of shape (k, 1 + d): each intercept, then its coefficients."""

import numpy as np

from fastgd._data import Data
from fastgd._types import Array, DoubleDouble


def loss_and_gradient(data: Data, theta: Array) -> tuple[float, Array]:
    sums = data.gradient(theta[:, 1:], DoubleDouble.of(theta[:, 0]))
    return float(sums.squares.sum() / 2), np.column_stack([sums.residuals, sums.gradient])


def hessian_product(data: Data, l2: Array, theta: Array) -> Array:
    """Each row of θ times J's Hessian, which is [1, X]ᵀ W [1, X] plus the ridge's."""
    sums = data.normal_product(theta[:, 1:], DoubleDouble.of(theta[:, 0]))
    return np.column_stack([sums.residuals, sums.gradient + l2 * theta[:, 1:]])
