"""Descent along conjugate directions, for preconditioners that promise nothing.

A small gradient proves a small error only once the smallest eigenvalue is known. So a *probe*
rides in the same passes: a random u that descends on uᵀA·u. It can shrink to nothing only if no
direction is hidden, and on the way its steps reveal that eigenvalue.
"""

import enum
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from fastgd._solvers.cost import should_give_up
from fastgd._solvers.problem import Point, Problem, norms
from fastgd._trace import OutOfSteps, Trace
from fastgd._types import Array

_MISS_CHANCE = 1e-7  # that the probe starts too near zero in a hidden direction to reveal it
_MAX_REFRESHES = 8
_STRAY_STEP = 16  # leaves room for the error in the estimate of λmin
# A loss found by subtraction from one this much larger has too few digits left to report.
MAX_LOSS_CANCELLATION = 1e5


class Preconditioner(Protocol):
    """M⁻¹, for an M near A."""

    amplification: float

    @property
    def null_metric(self) -> Array | None:
        """The diagonal matrix that M equals on X's null space, if there is one."""

    def apply(self, gradient: Array) -> Array: ...

    def sensitivity(self, noise: Array) -> float: ...


class Diagonal:
    """Weights of 1 descend on the standardised columns."""

    amplification = 1.0

    def __init__(self, weights: Array) -> None:
        self.weights = weights

    @property
    def null_metric(self) -> Array:
        return 1 / self.weights

    def apply(self, gradient: Array) -> Array:
        return gradient * self.weights

    def sensitivity(self, noise: Array) -> float:
        return float((noise * np.sqrt(self.weights)).max())


class Finding(enum.Enum):
    FULL_RANK = enum.auto()
    ABSENT_DIRECTIONS = enum.auto()
    UNRESOLVED = enum.auto()  # a direction too large for rounding, but too small to descend along


class Status(enum.Enum):
    CONVERGED = enum.auto()
    TOO_SLOW = enum.auto()
    ILL_CONDITIONED = enum.auto()
    STRAYED = enum.auto()  # It began to chase what is left of the gradient in the null space.
    NOT_LEAST_NORM = enum.auto()  # An optimum was reached, but not the one of least norm.
    DOUBTFUL = enum.auto()  # Converged, but with directions that the rank rule may leave out.


class Result(NamedTuple):
    status: Status
    coef: Array
    drift: float  # how far rounding may have pushed u into the null space, as a multiple of tol


class Directions:
    """Conjugate gradients for each row of `gradient`."""

    def __init__(self, gradient: Array, preconditioner: Preconditioner) -> None:
        self.preconditioner, self.gradient = preconditioner, gradient.copy()
        self.preconditioned = preconditioner.apply(gradient)
        self.slope = np.einsum("ij,ij->i", gradient, self.preconditioned)
        self.direction = -self.preconditioned
        self.move = np.zeros_like(gradient)

    def step(self, rows: Array | slice, product: Array, curvature: Array) -> tuple[Array, Array]:
        """Go to the lowest point along these rows' directions. Returns the lengths and the βs."""
        length = self.slope[rows] / curvature
        self.move[rows] += length[:, None] * self.direction[rows]
        self.gradient[rows] += length[:, None] * product
        self.preconditioned[rows] = self.preconditioner.apply(self.gradient[rows])
        slope = np.einsum("ij,ij->i", self.gradient[rows], self.preconditioned[rows])
        beta = slope / self.slope[rows]
        self.direction[rows] = beta[:, None] * self.direction[rows] - self.preconditioned[rows]
        self.slope[rows] = slope
        return length, beta

    def drowned(self, problem: Problem) -> Array:
        """Which gradients are mostly rounding. Descending on one invents small eigenvalues."""
        noise = problem.product_noise(self.move)
        small = abs(self.gradient).max(axis=1) <= noise
        return np.asarray(small | (self.slope <= noise**2 * self.preconditioner.amplification))


class Probe:
    def __init__(self, problem: Problem, preconditioner: Preconditioner) -> None:
        self.problem, self.preconditioner = problem, preconditioner
        self.u = np.random.default_rng(0).standard_normal((1, len(problem.live)))
        self.noise = problem.noise().factored
        self.finding: Finding | None = None
        self.lowest = 1.0  # eigenvalue of the preconditioned A, among the directions present
        self.descent: Directions | None = None
        self.energy = np.inf  # uᵀA·u at the last restart
        self.passes = 0

    @property
    def request(self) -> Array:
        return self.u if self.descent is None else self.descent.direction

    def _restart(self, gradient: Array, energy: float) -> None:
        if np.sqrt(energy) <= norms(self.u * self.noise)[0]:
            self.finding = Finding.ABSENT_DIRECTIONS
        elif not energy < self.energy / 4:
            self.finding = Finding.UNRESOLVED
        self.descent, self.energy = Directions(gradient, self.preconditioner), energy
        self.diagonal: list[float] = []
        self.beside: list[float] = []
        self.carried = 0.0

    def accept(self, product: Array, curvature: Array) -> None:
        descent, self.passes = self.descent, self.passes + 1
        if descent is None:
            return self._restart(product, curvature[0])
        (length,), (beta,) = descent.step(slice(None), product, curvature)
        # The steps of conjugate gradients spell out Lanczos's tridiagonal matrix.
        self.diagonal.append(1 / length + self.carried)
        if not np.isfinite(self.diagonal[-1] + beta):
            self.finding = Finding.UNRESOLVED
            return None
        self.beside.append(np.sqrt(beta) / length)
        self.carried = beta / length

        u = self.u + descent.move
        spent = np.sqrt(descent.slope[0] / self.lowest) <= norms(u * self.noise)[0] / 4
        if norms(u)[0] <= _MISS_CHANCE:
            self.finding = Finding.FULL_RANK
        elif spent or descent.drowned(self.problem)[0]:
            self.u, self.descent = u, None
        n_steps = len(self.diagonal)
        if self.finding or self.descent is None or n_steps % (n_steps // 16 + 1) == 0:
            ritz = eigvalsh_tridiagonal(self.diagonal, self.beside[:-1], "i", (0, 0))
            self.lowest = min(self.lowest, max(ritz[0], 1e-300))
        return None


def descend(probe: Probe, point: Point, tol: float, trace: Trace, rival: float) -> Result:
    """Descend until within tol of an optimum, or a factor costing `rival` passes is the better bet.

    It uses the probe's problem and preconditioner, and takes the probe along if need be.
    """
    problem, preconditioner = probe.problem, probe.preconditioner
    passes, refreshes, drift = 0, 0, 0.0
    descent, loss = Directions(point.gradient, preconditioner), point.loss.copy()
    start, first_slope = problem.u_of(point.coef), descent.slope.sum()
    status, longest = Status.ILL_CONDITIONED, 0.0
    while probe.finding is not Finding.UNRESOLVED:
        # No step within X's row space is longer than 1 / λmin.
        if probe.finding and longest * probe.lowest > _STRAY_STEP:
            status = Status.STRAYED
            break
        allowed = tol * problem.size(start + descent.move)
        magnifier = preconditioner.amplification / probe.lowest
        error = 2 * abs(descent.preconditioned).max(axis=1) / probe.lowest
        # The gradient is updated, not measured, so it has drifted from the true one by this much.
        floor = (point.noise + problem.product_noise(descent.move)) * magnifier
        active = np.flatnonzero(error > np.maximum(allowed - floor, floor))

        if probe.finding and not len(active):
            drift = max(drift, (floor / allowed)[allowed > 0].max(initial=0))
            digits_left = loss * MAX_LOSS_CANCELLATION >= point.loss
            if ((error + floor <= allowed) & digits_left).all():
                status = Status.CONVERGED
                break
            if (refreshes := refreshes + 1) > _MAX_REFRESHES:
                break
            plain_floor = problem.plain_noise(start + descent.move, loss) * magnifier
            coef = problem.moved(point, descent.move)[1]
            point = problem.evaluate(coef, exact=bool((plain_floor > allowed / 4).any()))
            trace.correct_loss(problem.callers_loss(point.loss))
            descent, loss = Directions(point.gradient, preconditioner), point.loss.copy()
            start = problem.u_of(coef)
            continue

        reduction = np.sqrt(descent.slope.sum() / first_slope) if first_slope else 0.0
        if should_give_up(passes, reduction, tol, rival):
            status = Status.TOO_SLOW
            break
        if (passes := passes + 1) > 3 * trace.settings.max_iter + 100:  # The probe's are not steps.
            raise OutOfSteps
        requests = [descent.direction[active]] + ([] if probe.finding else [probe.request])
        penalised = slice(len(active) if problem.penalty_is_faint else None)
        product, curvature = problem.multiply(np.vstack(requests), penalised)
        if not probe.finding:
            probe.accept(product[-1:], curvature[-1:])
        if len(active):
            rows = slice(None) if len(active) == len(loss) else active  # A slice copies nothing.
            slope = descent.slope[active]
            length, _ = descent.step(rows, product[: len(active)], curvature[: len(active)])
            if not np.isfinite(length).all():
                break
            longest = max(longest, length.max())
            loss[active] = np.maximum(loss[active] - length * slope, 0)
            theta = problem.to_callers(*problem.moved(point, descent.move))
            trace.add(theta, problem.callers_loss(loss))
    return Result(status, problem.moved(point, descent.move)[1], drift)
