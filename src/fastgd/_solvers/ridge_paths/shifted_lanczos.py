"""A ridge path where X is too large to factor. One Krylov space serves every alpha.

In v = s·coef the ridge is σ·I, so Lanczos's A·V = V·T + β·vₖ₊₁·eₖᵀ gives v = V·y, where
(T + σ·I)·y = ‖b‖·e₁. The residual is β·|yₖ|, and the error is at most that over σ.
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

# Heuristics.
_MAX_STEPS, _MAX_ELEMENTS, _STEPS_TO_A_CHECK = 1000, 2**27, 25


def _solutions(diagonal: list[float], beside: list[float], shifts: Array) -> tuple[Array, Array]:
    """y for ‖b‖ = 1 and each shift, and a bound on the error of each."""
    with blas_threads(len(diagonal) ** 3, 1):
        values, vectors = eigh_tridiagonal(diagonal, beside[:-1])
        y = vectors[0] / (np.maximum(values, 0) + shifts[:, None]) @ vectors.T
    return y, (beside[-1] * abs(y[:, -1]) + 4 * EPS * values[-1] * norms(y)) / shifts


def shifted_path(problem: Problem, penalty: Penalty, alphas: Array) -> Array:
    """u for one target at these descending alphas, as far as it can be shown to be right.

    The problem is that of no penalty.
    """
    root = np.sqrt(problem.terms(penalty._replace(alpha=alphas[0])).l2)  # v = root · u
    scale = length(b := problem.cross[0] / root)
    if not 0 < scale < np.inf:
        return np.empty((0, len(root)))
    shifts, allowed = alphas / alphas[0], PATH_TOL * problem.y_std[0] * root.min() / scale
    basis = np.empty((max(min(_MAX_STEPS, _MAX_ELEMENTS // len(b)), 1), len(b)))
    diagonal: list[float] = []
    beside: list[float] = []
    vector, n_right = b / scale, 0
    for step in range(len(basis)):
        basis[step] = vector
        vector = problem.hessp(basis[step : step + 1] / root)[0][0] / root
        vector -= beside[-1] * basis[step - 1] if step else 0
        diagonal.append(float(np.einsum("i,i", vector, basis[step])))
        beside.append(length(vector := vector - diagonal[-1] * basis[step]))
        is_last = step + 1 == len(basis) or beside[-1] <= EPS * max(diagonal)
        if is_last or (step + 1) % max(_STEPS_TO_A_CHECK, step // 200 * 50) == 0:
            y, errors = _solutions(diagonal, beside, shifts)
            n_right = int(np.append(errors <= allowed, False).argmin())
            is_spent = beside[-1] * abs(y[-1, -1]) <= EPS * max(diagonal) * length(y[-1])
            if is_last or is_spent or n_right == len(alphas):
                break
        vector /= beside[-1]
    if not n_right:
        return np.empty((0, len(root)))
    n_threads = problem.loss.data.n_threads
    return np.asarray(products_of_rows(y[:n_right], basis[: step + 1].T, n_threads) * scale / root)


@dataclass(frozen=True)
class ShiftedLanczos:
    """One Lanczos process for each target, which serves all its alphas."""

    route = Route.SHIFTED_LANCZOS

    def follow(
        self, loss: DataLoss, penalty: Penalty, alphas: Array, start: Array, out: Array
    ) -> int:
        """Write the coef at each descending alpha to `out`, and return how many are right."""
        alphas = alphas[alphas > 0]
        if not len(alphas):
            return 0
        plain, n_right = Problem(loss, Penalty()), len(alphas)
        for target in range(len(loss.y_std)):
            path = shifted_path(plain.part(target=target), penalty, alphas)
            out[: len(path), target] = plain.coef_of(path)
            n_right = min(n_right, len(path))
        return n_right
