"""Which directions are absent from X, and the subspace where the least-norm optimum lies."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastgd._blas import upper_triangle
from fastgd._types import EPS, Array

_MAX_LOG_RATIO = 230.0  # units 1e100 apart are as far apart as matters


class Dependence(NamedTuple):
    """X[:, free] = X[:, basic] @ mixture, with each column divided by its noise."""

    basic: Array
    free: Array
    mixture: Array
    doubt: Array  # of each entry of the mixture
    noise: Array

    def identified(self) -> Array:
        """Which coefficients are the same at every optimum."""
        identified = np.zeros(len(self.noise), bool)
        identified[self.basic] = ~self.mixture.any(axis=1)
        return identified

    def determines(self, row: Array) -> bool:
        """Whether row · u is the same at every optimum."""
        basic, free = (row / self.noise)[self.basic], (row / self.noise)[self.free]
        slack = abs(basic) @ self.doubt + 1 + abs(self.mixture).sum(axis=0)
        return bool((abs(free - basic @ self.mixture) <= slack).all())

    def least_norm_basis(self, log_units: Array) -> Array:
        """Columns that span the u whose coefficients, in the caller's units, have least norm."""
        rank = len(self.basic)
        basis = np.zeros((len(self.noise), rank))
        if not rank:
            return basis
        log_units = log_units + np.log(self.noise)
        log_ratio = log_units[self.free] - log_units[self.basic, None]
        ratio = np.exp(np.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        # The pseudo-inverse of [I, mixture] in the caller's units. With the identity on top,
        # unrelated groups of columns keep exact zeros between them, whatever their units.
        q, r = linalg.qr(np.vstack([np.eye(rank), (self.mixture * ratio).T]), mode="economic")
        basis[self.free] = (linalg.solve_triangular(r, q[rank:].T) * ratio).T
        # Written so, the fitted values are right even if rounding has spoilt the split.
        basis[self.basic] = np.eye(rank) - self.mixture @ basis[self.free]
        return np.asarray(basis / self.noise[:, None] * self.noise[self.basic])


def find_dependence(
    root: Array, noise: Array, log_units: Array, max_rank: int, discarded: float = 0.0
) -> Dependence | None:
    """Apply the rank rule to a root of A: in units of noise, a singular value up to 1 is absent.

    `discarded` is the largest singular value, in those units, already left out of the root.
    """
    root = root / noise
    _, singular, right = linalg.svd(root, full_matrices=False)
    svd_error = 4 * EPS * np.linalg.norm(singular)
    rank = min(int((singular > max(1, svd_error)).sum()), max_rank)
    if rank == len(noise):
        return None
    if not rank:
        nothing = np.empty((0, len(noise)))
        return Dependence(np.arange(0), np.arange(len(noise)), nothing, nothing, noise)

    # Prefer columns in large units as basic: least norm puts the weight on them, so the mixture
    # stays small in the caller's units. The preference is capped, lest it pick rounding.
    log_units = log_units + np.log(noise)
    strength = min(1, np.log(singular[rank - 1]) / 2 / max(np.ptp(log_units), EPS))
    preference = np.exp(strength * (log_units - log_units.max()))
    _, order = linalg.qr(right[:rank] * preference, mode="r", pivoting=True)
    basic, free = order[:rank], order[rank:]
    upper = upper_triangle(np.asfortranarray(root[:, order]))
    mixture = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])

    # Entries no larger than their own error are zeros. Left in, a change of units would magnify
    # them into couplings between unrelated columns.
    lengths = np.linalg.norm(upper, axis=0)
    leftover = np.linalg.norm(upper[rank:, rank:], axis=0)
    leftover += discarded * np.sqrt(1 + (mixture**2).sum(axis=0))
    leftover += 4 * EPS * (lengths[rank:] + np.sqrt(lengths[:rank] ** 2 @ mixture**2))
    inverse = linalg.lapack.dtrtri(upper[:rank, :rank])[0]
    doubt = 4 * np.outer(np.linalg.norm(inverse, axis=1), leftover)
    mixture[abs(mixture) <= doubt] = 0
    return Dependence(basic, free, mixture, doubt, noise)
