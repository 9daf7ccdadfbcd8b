"""The recurrence of conjugate gradients, and the Lanczos estimate of λmin that it yields."""

import enum

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastgd._linalg import dots, norms
from fastgd._model.problem import Problem
from fastgd._solvers.preconditioners import Preconditioner
from fastgd._types import Array

# A standard normal entry is this small with about the same chance, so that is the chance that the
# probe starts too near zero in a hidden direction to reveal it.
_MISS_CHANCE = 1e-7


class Recurrence:
    """Hestenes and Stiefel's, for each row g of `gradient`. With z = M⁻¹g and ρ = gᵀz, a step is

    α = ρ / pᵀA·p,  move += α·p,  g += α·A·p,  β = ρ' / ρ,  p = β·p − z.
    """

    def __init__(self, gradient: Array, preconditioner: Preconditioner) -> None:
        self.preconditioner, self.gradient = preconditioner, gradient.copy()
        self.preconditioned = preconditioner.apply(gradient)
        self.rho, self.direction = dots(gradient, self.preconditioned), -self.preconditioned
        self.move = np.zeros_like(gradient)

    def step(self, rows: Array | slice, product: Array, curvature: Array) -> tuple[Array, Array]:
        """Given A·p and pᵀA·p for these rows. Returns their α, the step's length, and β."""
        length = self.rho[rows] / curvature
        self.move[rows] += length[:, None] * self.direction[rows]
        self.gradient[rows] += length[:, None] * product
        self.preconditioned[rows] = self.preconditioner.apply(self.gradient[rows])
        rho = dots(self.gradient[rows], self.preconditioned[rows])
        beta, self.rho[rows] = rho / self.rho[rows], rho
        self.direction[rows] = beta[:, None] * self.direction[rows] - self.preconditioned[rows]
        return length, beta

    def error(self, lambda_min: float) -> Array:
        """z / λmin, which bounds the error in M's norm. A heuristic 2 carries it to each entry."""
        return np.asarray(2 * abs(self.preconditioned).max(axis=1) / lambda_min)

    def is_rounding(self, problem: Problem) -> Array:
        """Which gradients are mostly rounding. Descending on one invents small eigenvalues."""
        error = problem.hessp_error(self.move)
        small = abs(self.gradient).max(axis=1) <= error
        return np.asarray(small | (self.rho <= error**2 * self.preconditioner.amplification))


Rank = enum.Enum("Rank", "FULL DEFICIENT UNRESOLVED")  # The last is above rounding, but too small.


class Lanczos:
    """λmin of M⁻¹A outside X's null space, and whether there is such a space.

    A random *probe* u descends on uᵀA·u. It can shrink to nothing only if no direction is hidden.
    Its steps give Lanczos's tridiagonal matrix, with 1/αⱼ + βⱼ₋₁/αⱼ₋₁ on the diagonal and √βⱼ/αⱼ
    beside it, whose least eigenvalue tends to λmin.
    """

    def __init__(self, problem: Problem, preconditioner: Preconditioner) -> None:
        self.problem, self.preconditioner = problem, preconditioner
        self.probe = np.random.default_rng(0).standard_normal((1, len(problem.varying)))
        self.rank: Rank | None = None
        self.lambda_min, self.passes = 1.0, 0
        self._errors = problem.column_errors().factored
        # Since the last restart:
        self._recurrence: Recurrence | None = None
        self._steps: list[tuple[float, float]] = []
        self._first_energy = np.inf

    @property
    def request(self) -> Array:
        """What to multiply by A next."""
        return self.probe if self._recurrence is None else self._recurrence.direction

    def _restart(self, gradient: Array, energy: float) -> None:
        if np.sqrt(energy) <= norms(self.probe * self._errors)[0]:
            self.rank = Rank.DEFICIENT
        elif not energy < self._first_energy / 4:  # A heuristic: the last run gained too little.
            self.rank = Rank.UNRESOLVED
        self._recurrence = Recurrence(gradient, self.preconditioner)
        self._steps, self._first_energy = [], energy

    def accept(self, product: Array, curvature: Array) -> None:
        recurrence, self.passes = self._recurrence, self.passes + 1
        if recurrence is None:
            self._restart(product, curvature[0])
            return
        (length,), (beta,) = recurrence.step(slice(None), product, curvature)
        if not np.isfinite((1 + beta) / length):
            self.rank = Rank.UNRESOLVED
            return
        self._steps.append((length, beta))
        probe, n_steps = self.probe + recurrence.move, len(self._steps)
        # ρ / λmin bounds the energy that is left. The 4 is a heuristic margin.
        is_spent = 4 * np.sqrt(recurrence.rho / self.lambda_min) <= norms(probe * self._errors)
        if norms(probe)[0] <= _MISS_CHANCE:
            self.rank = Rank.FULL
        elif is_spent[0] or recurrence.is_rounding(self.problem)[0]:
            self.probe, self._recurrence = probe, None
        if self.rank or self._recurrence is None or n_steps % (n_steps // 16 + 1) == 0:
            lengths, betas = np.array(self._steps).T
            diagonal = 1 / lengths + np.append(0, betas[:-1] / lengths[:-1])
            ritz = eigvalsh_tridiagonal(diagonal, (np.sqrt(betas) / lengths)[:-1], "i", (0, 0))
            self.lambda_min = min(self.lambda_min, max(ritz[0], 1e-300))
