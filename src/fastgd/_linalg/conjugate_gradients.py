"""Preconditioned conjugate gradients, for several right-hand sides at once.

For a symmetric, positive semidefinite A of order d, and each row g₀ of a (k, d) array, the method
minimises q(x) = xᵀA·x + 2·g₀ᵀx from x = 0, and so solves A·x = −g₀. The k systems share only their
products with A, which is what is dear when a product is a pass over X.

With g = g₀ + A·x (half the gradient of q), a preconditioner M ≈ A, z = M⁻¹g, ρ = gᵀz and the first
direction p = −z, a step is

    α = ρ / pᵀA·p,   x += α·p,   g += α·A·p,   β = ρ_new / ρ,   p = β·p − z.

The caller supplies the products with A and decides when to stop.

Reference: Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastgd._kernels.fastgd_driver import largest, mix_rows
from fastgd._linalg.products import dots
from fastgd._types import Array

# Given directions p as the rows of an (m, d) array, return A·p, (m, d), and pᵀA·p, (m,).
type Multiply = Callable[[Array], tuple[Array, Array]]


class AppliesInverse(Protocol):
    """All that the recurrence needs of a preconditioner M."""

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        """Return M⁻¹ times each row. It may ignore a part of a row whose norm is under `floor`."""


class Recurrence:
    """The state of conjugate gradients on k systems. Call `run`, or `step` in a loop of your own.

    `gradient`, `direction` and `move` are g, p and x, each of shape (k, d), and are updated in
    place. `rho` is ρ, and `decrease` is −q(x), each of shape (k,). An argument named `rows` lists
    some of the systems by index, in ascending order.
    """

    def __init__(
        self, gradient: Array, preconditioner: AppliesInverse, floor: Array | float = 0.0
    ) -> None:
        """Start at x = 0, with a copy of g₀ = `gradient`.

        `floor`, one number or one for each row, is the norm under which a gradient is negligible.
        It lets a preconditioner that iterates stop early.
        """
        self.preconditioner = preconditioner
        self.gradient = np.array(gradient, order="C")
        self.move = np.zeros(gradient.shape)
        self.decrease = np.zeros(len(gradient))
        self.n_steps = 0
        self._floor = np.full(len(gradient), floor)
        self._ones = np.ones(gradient.shape[1])

        preconditioned = preconditioner.apply(gradient, floor)
        self.rho = dots(gradient, preconditioned)
        self.direction = np.negative(preconditioned, order="C")
        self._largest = largest(preconditioned, self._ones)  # max |z| in each row

    def directions(self, rows: Array) -> Array:
        """Return p for these rows: what must be multiplied by A for their next step."""
        return self.direction if len(rows) == len(self.rho) else self.direction[rows]

    def step(self, rows: Array, product: Array, curvature: Array) -> tuple[Array, Array] | None:
        """Take a step in these rows, given their A·p and pᵀA·p, and return their α and β.

        On a breakdown, where some α is not finite, change nothing and return None.
        """
        last_rho = self.rho[rows]
        alpha = last_rho / curvature
        if not np.isfinite(alpha).all():
            return None
        mix_rows(self.move, None, self.directions(rows), alpha, rows)  # x += α·p
        mix_rows(self.gradient, None, product, alpha, rows)  # g += α·A·p
        self.decrease[rows] += alpha * last_rho
        self.n_steps += 1

        gradient = self.gradient if len(rows) == len(self.rho) else self.gradient[rows]
        preconditioned = self.preconditioner.apply(gradient, self._floor[rows])
        rho = dots(gradient, preconditioned)
        beta = rho / last_rho
        self.rho[rows] = rho
        self._largest[rows] = largest(preconditioned, self._ones)
        mix_rows(self.direction, beta, preconditioned, -np.ones(len(rows)), rows)  # p = β·p − z
        return alpha, beta

    def run(self, multiply: Multiply, unfinished: Callable[[], Array]) -> bool:
        """Step the rows that `unfinished()` returns, until it returns none.

        It is called once before each step, and once at the end. It is also the place for a limit
        on `n_steps`. Return False if the recurrence broke down, and True otherwise.
        """
        while len(rows := unfinished()):
            product, curvature = multiply(self.directions(rows))
            if self.step(rows, product, curvature) is None:
                return False
        return True

    def error(self, lambda_min: float) -> Array:
        """Estimate the largest error in an entry of each x, given the least eigenvalue of M⁻¹A.

        The error is e = (M⁻¹A)⁻¹z, so ‖e‖ ≤ ‖z‖ / λmin in the norm √(vᵀM·v). A heuristic factor of
        2 carries that bound over to the largest entries of e and z.
        """
        return np.asarray(2 * self._largest / lambda_min)
