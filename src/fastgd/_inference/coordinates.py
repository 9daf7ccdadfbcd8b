"""Coordinates in which the fitted columns are orthonormal: z = (x − mean) · basis."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastgd._data import Data
from fastgd._linalg import products_of_rows
from fastgd._model.problem import Problem
from fastgd._types import Array

LARGE_MEAN = 30  # in standard deviations. Such a column has next to no zeros to keep sparse.
_BLOCK_ELEMENTS = 2**19


class Coordinates(NamedTuple):
    """Large means are subtracted from the rows, and the rest of them from the products."""

    shift: Array
    gap: Array  # the mean less that
    basis: Array  # (d, rank)

    @classmethod
    def of(cls, problem: Problem, L: Array) -> Self:
        loss, (high, low) = problem.loss, problem.loss.x_mean
        shift = np.where(loss.x_rms > LARGE_MEAN * loss.x_std, high, 0)
        return cls(shift, (high - shift) + low, np.ascontiguousarray(problem.coef_of(L.T).T))

    def shifted(self, block: Data, rows: Array | None = None) -> Any:
        X = block.host_matrix() if rows is None else block.host_matrix()[rows]
        if not self.shift.any():
            return X
        if sparse.issparse(X):
            return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(
                self.shift[None]
            )
        return X - self.shift

    def times(self, shifted: Any, matrix: Array, n_threads: int | None) -> Array:
        """(X − mean) @ matrix."""
        if sparse.issparse(shifted) or not matrix.size:
            product: Array = shifted @ matrix
        else:
            product = products_of_rows(shifted, matrix.T, n_threads)
        product -= np.einsum("j,jk->k", self.gap, matrix)
        return product

    def slices(self, n_rows: int) -> Iterator[slice]:
        """Whose z fits in the cache."""
        step = max(_BLOCK_ELEMENTS // max(self.basis.shape[1], 1), 512)
        return (slice(start, start + step) for start in range(0, n_rows, step))
