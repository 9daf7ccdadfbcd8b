"""The recurrence of conjugate gradients, and the Lanczos estimate of λmin that it yields."""

import enum

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastgd._kernels.fastgd_driver import largest, mix_rows
from fastgd._linalg import dots, norms
from fastgd._model.problem import Problem
from fastgd._solvers.iterative.preconditioners import Preconditioner
from fastgd._types import Array

# A standard normal entry is this small with about the same chance, so that is the chance that the
# probe starts too near zero in a hidden direction to reveal it.
_MISS_CHANCE = 1e-7


class Recurrence:
    """Hestenes and Stiefel's, for each row g of `gradient`. With z = M⁻¹g and ρ = gᵀz, a step is

    α = ρ / pᵀA·p,  move += α·p,  g += α·A·p,  β = ρ' / ρ,  p = β·p − z.
    """

    def __init__(
        self, gradient: Array, preconditioner: Preconditioner, floor: Array | float = 0.0
    ) -> None:
        """A gradient whose length is within the floor is as good as none."""
        self._floor = np.full(len(gradient), floor)
        self.preconditioner, self.gradient = preconditioner, np.array(gradient, order="C")
        preconditioned, self._ones = (
            preconditioner.apply(gradient, floor),
            np.ones(gradient.shape[1]),
        )
        self.rho, self._largest = (
            dots(gradient, preconditioned),
            largest(preconditioned, self._ones),
        )
        self.direction, self.move = np.negative(preconditioned, order="C"), np.zeros(gradient.shape)

    def directions(self, rows: Array) -> Array:
        return self.direction if len(rows) == len(self.rho) else self.direction[rows]

    def step(self, rows: Array, product: Array, curvature: Array) -> tuple[Array, Array] | None:
        """Given A·p and pᵀA·p for these rows. Returns their α and β, if a step can be taken."""
        if not np.isfinite(length := self.rho[rows] / curvature).all():
            return None
        mix_rows(self.move, None, self.directions(rows), length, rows)
        mix_rows(self.gradient, None, product, length, rows)
        gradient = self.gradient if len(rows) == len(self.rho) else self.gradient[rows]
        preconditioned = self.preconditioner.apply(gradient, self._floor[rows])
        rho, self._largest[rows] = (
            dots(gradient, preconditioned),
            largest(preconditioned, self._ones),
        )
        beta, self.rho[rows] = rho / self.rho[rows], rho
        mix_rows(self.direction, beta, preconditioned, -np.ones(len(rows)), rows)
        return length, beta

    def error(self, lambda_min: float) -> Array:
        """z / λmin, which bounds the error in M's norm. A heuristic 2 carries it to each entry."""
        return np.asarray(2 * self._largest / lambda_min)

    def is_rounding(self, problem: Problem) -> Array:
        """Which gradients are mostly rounding. Descending on one invents small eigenvalues."""
        error = problem.hessp_error(self.move)
        small = largest(self.gradient, self._ones) <= error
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
        if preconditioner.known_null:  # The rank is then that of what lies outside it.
            self.probe = preconditioner.known_null.remove(self.probe)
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
        is_first = self._first_energy == np.inf
        if np.sqrt(energy) <= norms(self.probe * self._errors)[0]:
            self.rank = Rank.DEFICIENT
        elif not energy < self._first_energy / 4:  # A heuristic: the last run gained too little.
            self.rank = Rank.UNRESOLVED
        floor = _MISS_CHANCE / 100 / self.preconditioner.amplification if is_first else 0.0
        self._recurrence = Recurrence(gradient, self.preconditioner, floor)
        self._steps, self._first_energy = [], energy

    def accept(self, product: Array, curvature: Array) -> None:
        recurrence, self.passes = self._recurrence, self.passes + 1
        if recurrence is None:
            self._restart(product, curvature[0])
            return
        step = recurrence.step(np.arange(1), product, curvature)
        if step is None or not np.isfinite((1 + step[1]) / step[0]):
            self.rank = Rank.UNRESOLVED
            return
        self._steps.append((step[0][0], step[1][0]))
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
