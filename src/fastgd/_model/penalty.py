"""What is added to the loss. It is stated in the caller's units, and spares the intercept."""

from typing import NamedTuple

import numpy as np

from fastgd._data.summaries import Exponents
from fastgd._types import Array


class Penalty(NamedTuple):
    """Ridge: ½ alpha ‖coef‖²."""

    alpha: float

    def value(self, coef: Array) -> float:
        return float((self.alpha * coef * coef).sum() / 2)

    def curvature(self, exponents: Exponents) -> Array:
        """The diagonal of its Hessian in these units. It may overflow."""
        return np.asarray(np.ldexp(float(self.alpha), -2 * exponents.x - exponents.weight))
