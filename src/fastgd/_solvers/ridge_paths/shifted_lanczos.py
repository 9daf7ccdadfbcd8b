"""A ridge path for an X that is too large to factor, by the Lanczos method for shifted systems.

Scale the standardised coefficients u to v = √ridge · u, where `ridge` is the diagonal that the
largest alpha adds to the Hessian. The fit at each alpha then solves (H + σ·I)·v = b, with the
*shift* σ = alpha / the largest alpha. H = S·A·S and b = S·cross are the same for every alpha. Here
S = diag(1 / √ridge), and A·u = cross are the normal equations without a ridge.

A shift does not change a Krylov space, so one serves every alpha. After m steps, each of one pass
over X, the Lanczos process has

    H·V = V·T + β·(the next vector)·eₘᵀ,

where V holds m basis vectors, of which the first is b / ‖b‖, and T is tridiagonal. The fit is
v = ‖b‖·V·z, where (T + σ·I)·z = e₁. Its residual has norm ‖b‖·β·|zₘ|, and its error is at most that
over σ, so the larger alphas converge first.

Reference: Frommer and Maass (1999), "Fast CG-based methods for Tikhonov-Phillips regularization".
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fastgd._limits import PATH_TOL
from fastgd._linalg import blas_threads, length, norms, products_of_rows
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.routes import Route
from fastgd._types import EPS, Array

# A heuristic: the most steps to take. The alphas that are then left are fitted one at a time.
_MAX_STEPS = 1000
# A heuristic: the most entries that the basis V may have, which is 1 GiB.
_MAX_BASIS_ELEMENTS = 2**27
# A heuristic: the least number of steps between two checks, each of which decomposes T.
_STEPS_TO_A_CHECK = 25


class _Lanczos:
    """The Lanczos process on H, without reorthogonalisation, for one target."""

    def __init__(self, problem: Problem, sqrt_ridge: Array, first: Array) -> None:
        """`first` is the unit vector that the basis begins with."""
        self._problem = problem
        self._sqrt_ridge = sqrt_ridge
        capacity = max(min(_MAX_STEPS, _MAX_BASIS_ELEMENTS // len(first)), 1)
        self._basis = np.empty((capacity, len(first)))
        self._next = first  # the next vector of the basis, times β after the first step
        self._diagonal: list[float] = []  # of T
        self._betas: list[float] = []  # the entries beside T's diagonal, and last the present β

    @property
    def n_steps(self) -> int:
        return len(self._diagonal)

    @property
    def basis(self) -> Array:
        """Vᵀ, of shape (n_steps, d)."""
        return self._basis[: self.n_steps]

    @property
    def is_over(self) -> bool:
        """Whether there is no room for another vector, or the next would be only rounding."""
        return self.n_steps == len(self._basis) or self._betas[-1] <= EPS * max(self._diagonal)

    def step(self) -> None:
        """Add a vector to the basis, and a row and a column to T, in one pass over X."""
        m = self.n_steps
        vector = self._next / self._betas[-1] if m else self._next
        self._basis[m] = vector
        products, _ = self._problem.hessp(vector[None] / self._sqrt_ridge)
        product = products[0] / self._sqrt_ridge
        if m:
            product -= self._betas[-1] * self._basis[m - 1]
        self._diagonal.append(float(np.einsum("i,i", product, vector)))
        self._next = product - self._diagonal[-1] * vector
        self._betas.append(length(self._next))

    def solve(self, shifts: Array) -> tuple[Array, Array]:
        """Return z for each shift, as (n_shifts, n_steps), and bounds on the errors of V·z."""
        with blas_threads(self.n_steps**3, 1):
            values, vectors = eigh_tridiagonal(self._diagonal, self._betas[:-1])
            z = vectors[0] / (np.maximum(values, 0) + shifts[:, None]) @ vectors.T
        residuals = self._betas[-1] * abs(z[:, -1])
        rounding = 4 * EPS * values[-1] * norms(z)
        return z, (residuals + rounding) / shifts

    def is_at_rounding(self, z: Array) -> bool:
        """Say whether this solution's residual is so small that more steps cannot improve it."""
        return bool(self._betas[-1] * abs(z[-1]) <= EPS * max(self._diagonal) * length(z))


def _is_time_to_check(n_steps: int) -> bool:
    """Say whether to solve with T now.

    That grows dearer with T. So it is done every 25 steps at first, every 50 after step 200, every
    100 after step 400, and so on.
    """
    return n_steps % max(_STEPS_TO_A_CHECK, (n_steps - 1) // 200 * 50) == 0


def shifted_path(problem: Problem, penalty: Penalty, alphas: Array) -> Array:
    """Return u at the first of these descending, positive alphas: those shown to be right.

    The problem has one target, and no penalty of its own. The result has a row for each such alpha.
    """
    sqrt_ridge = np.sqrt(problem.terms(penalty._replace(alpha=alphas[0])).l2)
    b = problem.cross[0] / sqrt_ridge
    b_norm = length(b)
    no_fits = np.empty((0, len(b)))
    if not 0 < b_norm < np.inf:
        return no_fits
    shifts = alphas / alphas[0]
    # This error in V·z keeps each entry of u within PATH_TOL times y's standard deviation.
    allowed = PATH_TOL * problem.y_std[0] * sqrt_ridge.min() / b_norm

    lanczos = _Lanczos(problem, sqrt_ridge, b / b_norm)
    while True:
        lanczos.step()
        if not (lanczos.is_over or _is_time_to_check(lanczos.n_steps)):
            continue
        z, errors = lanczos.solve(shifts)
        is_right = errors <= allowed
        if is_right.all() or lanczos.is_over or lanczos.is_at_rounding(z[-1]):
            break

    n_right = len(alphas) if is_right.all() else int(is_right.argmin())
    if not n_right:
        return no_fits
    v = products_of_rows(z[:n_right], lanczos.basis.T, problem.loss.data.n_threads) * b_norm
    return np.asarray(v / sqrt_ridge)


@dataclass(frozen=True)
class ShiftedLanczos:
    """The method that fits a ridge path by one Lanczos process for each target."""

    route = Route.SHIFTED_LANCZOS

    def follow(
        self, loss: DataLoss, penalty: Penalty, alphas: Array, start: Array, out: Array
    ) -> int:
        """Write the coef at each descending alpha to `out`, and return how many are right.

        `out` has shape (n_alphas, k, d), for k targets and d columns. No `start` is needed.
        """
        alphas = alphas[alphas > 0]  # Without a shift, nothing bounds the error.
        if not len(alphas):
            return 0
        unpenalised = Problem(loss, Penalty())
        n_right = len(alphas)
        for target in range(len(loss.y_std)):
            path = shifted_path(unpenalised.part(target=target), penalty, alphas)
            out[: len(path), target] = unpenalised.coef_of(path)
            n_right = min(n_right, len(path))
        return n_right
