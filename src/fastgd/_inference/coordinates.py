"""Coordinates in which the columns of a regression are orthonormal.

A row x of X, which has d columns, becomes z = (x − x̄)·basis, which has q entries. Here x̄ is the
weighted mean row, or zero if the model has no intercept. q is the rank of X − x̄, which `Regression`
calls `n_slopes`. With pᵢ = wᵢ / Σ w as row i's share of the weight, Σ pᵢ·zᵢ·zᵢᵀ = I.

The fitted value at x is then [1, z]·γ. The entries of γ are uncorrelated under the classical
assumptions, and have one variance. So covariances are found for γ, where they are well conditioned,
and are carried to θ = [intercept, coef] only at the end.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastgd._data import Block
from fastgd._linalg import products_of_rows
from fastgd._model.problem import Problem
from fastgd._types import Array

# A heuristic: a mean of more standard deviations than this is subtracted from each row, since it
# would cancel digits later. Such a column has next to no zeros, so no sparsity is lost.
LARGE_MEAN = 30
_CACHED_ELEMENTS = 2**19  # entries of z that are formed at a time, so as to stay in the cache
_LEAST_ROWS = 512  # that are multiplied at a time, however long z is


class Coordinates(NamedTuple):
    """The map from x to z, with x̄ split into `shift` + `gap`.

    Subtracting all of x̄ would fill in a sparse X. So only large means are subtracted from the rows,
    and the others are subtracted from the products afterwards.
    """

    shift: Array  # (d,): the large means, and zero for the other columns
    gap: Array  # (d,): x̄ − shift
    basis: Array  # (d, q)

    @classmethod
    def of(cls, problem: Problem, L: Array) -> Self:
        """Make the coordinates from L, of shape (columns that vary, q), for which Lᵀ·A·L = I.

        A is the Hessian in the problem's standardised coefficients.
        """
        loss = problem.loss
        mean_high, mean_low = loss.x_mean
        shift = np.where(loss.x_rms > LARGE_MEAN * loss.x_std, mean_high, 0)
        gap = (mean_high - shift) + mean_low
        return cls(shift, gap, np.ascontiguousarray(problem.coef_of(L.T).T))

    def loadings(self, has_intercept: bool) -> Array:
        """Return T, of shape (1 + d, 1 + q), for which [intercept, coef] = T·γ."""
        T = np.pad(self.basis, ((1, 0), (1, 0)))
        T[0, 0] = has_intercept
        T[0, 1:] = -np.einsum("j,jk->k", self.shift + self.gap, self.basis)
        return T

    def shifted(self, block: Block, rows: Array | None = None) -> Any:
        """Return X − shift for these rows of a block, or for all. It is sparse if X is."""
        X = block.host_matrix() if rows is None else block.host_matrix()[rows]
        if not self.shift.any():
            return X
        if sparse.issparse(X):
            ones = sparse.csr_array(np.ones((X.shape[0], 1)))
            return X - ones @ sparse.csr_array(self.shift[None])
        return X - self.shift

    def times(self, shifted: Any, matrix: Array, n_threads: int | None) -> Array:
        """Return (X − x̄)·matrix, given X − shift. With `basis` as the matrix, its rows are z."""
        if sparse.issparse(shifted) or not matrix.size:
            product: Array = shifted @ matrix
        else:
            product = products_of_rows(shifted, matrix.T, n_threads)
        product -= np.einsum("j,jk->k", self.gap, matrix)
        return product

    def slices(self, n_rows: int) -> Iterator[slice]:
        """Cut the rows into runs whose z fits in the cache."""
        q = self.basis.shape[1]
        step = max(_CACHED_ELEMENTS // max(q, 1), _LEAST_ROWS)
        return (slice(start, start + step) for start in range(0, n_rows, step))
