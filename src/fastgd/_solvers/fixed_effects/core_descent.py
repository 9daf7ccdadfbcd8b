"""Products with rows of a sparse matrix, and conjugate gradients on what elimination leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._kernels.fastgd_driver import Table
from fastgd._linalg import dots
from fastgd._solvers.fixed_effects.sparse_factor import Solve
from fastgd._types import Array

# Heuristics.
_MANY_VECTORS = 6  # Fewer go two at a time.
_LEAST_PIVOT = 1e-4  # A smaller would magnify the rounding in a row that is all but zero.
_FIRST_STEPS, _MAX_STEPS = 6, 20_000


class SparseRows:
    def __init__(self, arrays: tuple[Array, Array, Array, int], n_threads: int | None) -> None:
        self.values, self.columns, self.starts, self.width = self._arrays = arrays
        self._n_threads, self._table = n_threads, Table(arrays, None, None, n_threads)

    @classmethod
    def of(cls, matrix: Any, rows: Array, n_threads: int | None) -> Self:
        """Of a CSR matrix. A run of rows is not copied."""
        if not len(rows) or rows[-1] - rows[0] >= len(rows):
            part = matrix[rows]
            return cls((part.data, part.indices, part.indptr, matrix.shape[1]), n_threads)
        ends = matrix.indptr[rows[0] : rows[-1] + 2]
        values, columns = (array[ends[0] : ends[-1]] for array in (matrix.data, matrix.indices))
        return cls((values, columns, ends - ends[0], matrix.shape[1]), n_threads)

    def squared(self) -> Self:
        return type(self)((self.values**2, self.columns, self.starts, self.width), self._n_threads)

    def times(self, vectors: Array) -> Array:
        if 2 < len(vectors) < _MANY_VECTORS:
            return np.vstack([self.times(vectors[:2]), self.times(vectors[2:])])
        return self._table.predict(vectors, np.zeros(len(vectors)))[0].T

    def less_combined(self, factors: Array) -> Array:
        """−factors @ rows."""
        if len(factors) > 2:  # More would make sums too large for the cache.
            pairs = np.split(factors, range(2, len(factors), 2))
            return np.vstack(list(map(self.less_combined, pairs)))
        table = Table(self._arrays, factors.T, None, self._n_threads)
        return table.transposed_product(False)[0, :, :-2]


class Operator(NamedTuple):
    times: Solve
    diagonal: Array

    def solve(
        self, rows: Array, tol: float, floor: Array | float, gives_up: Callable[[float], bool]
    ) -> Array | None:
        """With Jacobi's preconditioner. `gives_up` is told how many steps it looks like taking."""
        diagonal = np.maximum(self.diagonal, _LEAST_PIVOT)
        solution, residual, direction = np.zeros(rows.shape), rows.copy(), rows / diagonal
        first = rho = np.maximum(dots(residual, direction), 1e-300)
        goal, active = np.clip(floor**2, tol**2 * first, first / 4), np.ones(len(rows), bool)
        for n_steps in range(1, _MAX_STEPS):
            image = self.times(direction)
            active &= (curvature := dots(direction, image)) > 0
            length = (active * rho / np.where(active, curvature, 1))[:, None]
            solution += length * direction
            residual -= length * image
            scaled, last = residual / diagonal, rho
            rho = np.maximum(dots(residual, scaled), 1e-300)
            active &= rho > goal
            if not active.any():
                return solution
            to_go = np.log(goal / first) / np.log(np.minimum(rho / first, 0.5))
            if n_steps >= _FIRST_STEPS and gives_up(n_steps * float(to_go[active].max())):
                break
            direction = scaled + (rho / last)[:, None] * direction
        return None
