"""Preconditioners for conjugate gradients. They are cheap, and promise nothing."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastgd._model.problem import Problem
from fastgd._solvers.direct.inverse import InverseFactor, inverse_cholesky
from fastgd._types import Array


class NullVectors(Protocol):
    def remove(self, u: Array) -> Array: ...


class Preconditioner(Protocol):
    """M⁻¹, for an M near A."""

    @property
    def known_null(self) -> NullVectors | None:
        """M⁻¹ has no part in these, which are orthogonal to the optimum."""

    @property
    def null_metric(self) -> Array | None:
        """The diagonal matrix that M equals on X's null space, if any."""

    @property
    def amplification(self) -> float:
        """The most that it multiplies an error in each entry of a gradient by."""

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        """It may leave out a part of each row whose length is within the floor."""

    def sensitivity(self, column_errors: Array) -> float:
        """A bound on ‖M^-½ · diag(column_errors)‖."""


Precondition = Callable[[Problem], Preconditioner | None]


class Jacobi:
    """M = diag(A), which standardising has made the identity."""

    amplification = 1.0
    known_null: NullVectors | None = None

    def __init__(self, problem: Problem, weights: Array | None = None) -> None:
        self._is_identity = weights is None
        self.weights = np.ones(len(problem.varying)) if weights is None else weights
        self.null_metric: Array | None = 1 / self.weights

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        return gradient if self._is_identity else gradient * self.weights

    def sensitivity(self, column_errors: Array) -> float:
        return float((column_errors * np.sqrt(self.weights)).max())


class CallersUnits(Jacobi):
    """From zero, descent in the caller's units stays in X's row space, and so has least norm.

    Columns that have no part in the null space can stay standardised.
    """

    def __init__(self, problem: Problem, involved: Array | slice = slice(None)) -> None:
        weights, log_units = np.ones(len(problem.varying)), problem.log_units[involved]
        weights[involved] = np.exp(2 * (log_units - log_units.max()))
        super().__init__(problem, weights)


def float32_cholesky(problem: Problem) -> InverseFactor | None:
    lower, data = problem.single_precision_gram(), problem.loss.data
    return inverse_cholesky(lower, problem.ridge, data.n_targets + 1, data.n_threads)
