"""L, with LᵀA·L ≈ I outside X's null space, and the norms of it that bound an error."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from fastgd._linalg import blas_threads, length, norms, products_of_rows
from fastgd._types import Array

# Heuristics.
_N_PROBES, _POWER_STEPS, _POWER_MARGIN = 4, 4, 1.25
_ALWAYS_INVERTED = 96  # columns, below which an inverse costs less than the estimates


@functools.lru_cache(maxsize=8)
def probes(length: int) -> Array:
    """A few rows of standard normal entries, the same in every fit."""
    rows = np.random.default_rng(0).standard_normal((_N_PROBES, length))
    rows.flags.writeable = False
    return rows


class InverseFactor(ABC):
    """As a preconditioner it is L·Lᵀ."""

    null_metric: Array | None = None
    known_null: Any = None
    n_threads: int | None
    rank: int
    norm: float  # ‖L‖₂, from above
    max_row_norm: float

    @abstractmethod
    def whiten(self, gradient: Array) -> Array:
        """gradient @ L."""

    @abstractmethod
    def colour(self, whitened: Array) -> Array:
        """whitened @ Lᵀ."""

    @abstractmethod
    def explicit(self) -> Explicit: ...

    @abstractmethod
    def sensitivity(self, column_errors: Array) -> float:
        """Under 1, it proves that no direction is as small as the columns' errors."""

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        return self.colour(self.whiten(gradient))

    @property
    def amplification(self) -> float:
        """Of errors of random sign in a gradient, into any entry of a step."""
        return self.max_row_norm * self.norm

    @functools.cached_property
    def power_method(self) -> tuple[Array, Array]:
        """The probes times Lᵀ; and L's largest singular value times its left vector."""
        sampled = self.colour(probes(self.rank))
        vector = sampled[None, norms(sampled).argmax()]
        for _ in range(_POWER_STEPS - 1):
            whitened = self.whiten(vector / length(vector[0]))
            vector = self.colour(whitened / length(whitened[0]))
        return sampled, vector[0]


class Explicit(InverseFactor):
    def __init__(self, L: Array, n_threads: int | None) -> None:
        self.L, self.n_threads, self.row_norms, self.rank = L, n_threads, norms(L), L.shape[1]
        self.max_row_norm = float(self.row_norms.max(initial=0))
        # ‖L‖₂² is at most the sum of its squares, and at most ‖L‖₁·‖L‖∞.
        self.norm = length(self.row_norms)
        if self.norm > 3 * self.max_row_norm:
            size = abs(L)
            self.norm = min(self.norm, np.sqrt(size.sum(axis=0).max() * size.sum(axis=1).max()))
        if self.norm > 3 * self.max_row_norm:
            estimate = max(length(self.power_method[1]), self.max_row_norm)
            self.norm = min(self.norm, _POWER_MARGIN * estimate)

    def whiten(self, gradient: Array) -> Array:
        return products_of_rows(gradient, self.L.T, self.n_threads)

    def colour(self, whitened: Array) -> Array:
        return products_of_rows(whitened, self.L, self.n_threads)

    def apply(self, gradient: Array, floor: Array | float = 0.0) -> Array:
        if len(gradient) <= 2 * len(self.L):
            return super().apply(gradient)
        return products_of_rows(gradient, self.colour(self.L), self.n_threads)

    def explicit(self) -> Explicit:
        return self

    def sensitivity(self, column_errors: Array) -> float:
        return length(column_errors * self.row_norms)


class Substitution(InverseFactor):
    """L = C⁻ᵀ, for a lower triangular C. Its norms are estimated, in d² operations, not d³."""

    def __init__(self, lower: Array, n_threads: int | None) -> None:
        self.lower, self.n_threads, self.rank = lower, n_threads, len(lower)
        sampled, largest = self.power_method
        self.norm = _POWER_MARGIN * length(largest)
        # A few probes can miss one dominant direction, so the power method's is added.
        rows = np.sqrt((sampled**2).mean(axis=0) + largest**2)
        self.max_row_norm = min(_POWER_MARGIN * float(rows.max()), self.norm)

    def _solve(self, rows: Array, *, transposed: bool) -> Array:
        if len(rows) == 1:
            return np.asarray(blas.dtrsv(self.lower, rows[0], lower=True, trans=transposed))[None]
        with blas_threads(self.lower.size * len(rows), self.n_threads):
            return np.asarray(blas.dtrsm(1, self.lower, rows.T, lower=True, trans_a=transposed)).T

    def whiten(self, gradient: Array) -> Array:
        return self._solve(gradient, transposed=False)

    def colour(self, whitened: Array) -> Array:
        return self._solve(whitened, transposed=True)

    def explicit(self) -> Explicit:
        with blas_threads(self.rank**3 / 3, self.n_threads):
            return Explicit(lapack.dtrtri(self.lower, lower=True)[0].T, self.n_threads)

    def sensitivity(self, column_errors: Array) -> float:
        bound = float(column_errors.max()) * self.norm
        return bound if bound < 0.1 else self.explicit().sensitivity(column_errors)


def inverse_of_triangle(
    lower: Array, n_vectors: int, n_threads: int | None
) -> InverseFactor | None:
    """C⁻ᵀ, in the form that is quicker for so many vectors."""
    if not lower.diagonal().all():
        return None
    if len(lower) > max(_ALWAYS_INVERTED, 4 * n_vectors):
        return Substitution(np.asfortranarray(lower, float), n_threads)
    L = lapack.dtrtri(lower, lower=True)[0].T if len(lower) else lower
    return Explicit(L, n_threads)


def inverse_cholesky(
    lower: Array, diagonal: Array | float, n_vectors: int, n_threads: int | None
) -> InverseFactor | None:
    """Of a `scaled_triangle` plus a diagonal, in the triangle's precision and in its place."""
    lower.flat[:: len(lower) + 1] += diagonal
    potrf = lapack.spotrf if lower.dtype == np.float32 else lapack.dpotrf
    with blas_threads(len(lower) ** 3 / 3, n_threads):
        lower, failed = potrf(lower, lower=True, overwrite_a=True, clean=False)
        inverse = None if failed else inverse_of_triangle(lower, n_vectors, n_threads)
    return inverse if inverse and np.isfinite(inverse.norm) else None
