"""Ridge fits of a wide X at a run of alphas, and their leave-one-out errors, from X·Xᵀ.

Let Z = √w · (X − mean) and t = √w · (y − mean), for n rows whose weights w add up to 1. In the dual
(or kernel) form, the fit is coef = M·Zᵀa, where (Z·M·Zᵀ + ridge·I)·a = t. The ridge is alpha over
the total weight. The diagonal M weighs the columns, and is the identity unless the penalty is on
standardised coefficients. With Z·M·Zᵀ = U·diag(λ)·Uᵀ, every alpha is served by

    a = U·diag(f)·Uᵀt,    with the *filters* f = 1 / (λ + ridge).

Reference: Rifkin and Lippert (2007), "Notes on regularized least squares".
"""

from typing import NamedTuple, Self

import numpy as np

from fastgd._data.leverage import LeftOut
from fastgd._kernels.fastgd_driver import scaled_symmetric, subtract_outer
from fastgd._limits import PATH_TOL
from fastgd._linalg import length, norms, products_of_rows
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._model.rows import CentredRows
from fastgd._solvers.ridge_paths.eigen import MAX_MATRIX_ERROR, eigh
from fastgd._types import EPS, Array

# A heuristic: an eigenvalue within this many times the bound on its rounding may be zero.
_NULL_MARGIN = 4


class DualBand(NamedTuple):
    """The ridge fits at the first `n_alphas` of some descending alphas: as many as are accurate."""

    rows: CentredRows
    vectors: Array  # U, of shape (n, m). An intercept takes one direction, and then m = n − 1.
    is_null: Array  # (m,): which eigenvalues are exactly zero
    filters: Array  # (m, n_alphas)

    @classmethod
    def of(cls, loss: DataLoss, penalty: Penalty, alphas: Array) -> Self:
        """Decompose Z·M·Zᵀ, and serve the alphas at which λ + ridge dwarfs its rounding."""
        rows = CentredRows(Problem(loss, penalty._replace(alpha=alphas[0])))
        gram = loss.row_gram(rows.metric)
        kernel = scaled_symmetric(rows.of_kept(gram.lower), rows.sqrt_weight)
        if loss.fit_intercept:
            eigenvalues, U = _eigh_orthogonal_to(rows.sqrt_weight, kernel, loss.data.n_threads)
        else:
            eigenvalues, U = eigh(kernel, loss.data.n_threads)

        # Bound the rounding in an eigenvalue: from the sums, from the eigensolver, and from X's
        # rounded means. Their effect is of second order, so it gets a wide margin.
        from_sums = gram.relative_error * length(gram.summed[rows.kept] * rows.sqrt_weight**2)
        from_means = (EPS * length(loss.x_rms * rows.sqrt_metric)) ** 2 / EPS**0.5
        error = from_sums + 4 * EPS * eigenvalues[-1] + from_means

        is_null = _confirm_null_vectors(rows, eigenvalues, U, error)
        eigenvalues = np.where(is_null, 0, eigenvalues)
        least = eigenvalues[~is_null][0]
        ridges = alphas / loss.moments.weight
        ridges = ridges[error < MAX_MATRIX_ERROR * (least + ridges)]
        # A ridge too small to change any other filter keeps those of null vectors finite.
        ridges = np.maximum(ridges, EPS**2 * least)
        return cls(rows, U, is_null, 1 / (eigenvalues[:, None] + ridges))

    @property
    def n_alphas(self) -> int:
        """The number of alphas that are served, which may be none."""
        return int(self.filters.shape[1])

    def _dual_coefficients(self, used: Array | slice) -> Array:
        """Return a, of shape (n_alphas · k, n) for k targets, from these eigenvectors alone."""
        n_threads = self.rows.data.n_threads
        U = self.vectors[:, used]
        in_basis = products_of_rows(self.rows.centred_y(), U.T, n_threads)
        filtered = self.filters[used].T[:, None] * in_basis
        return products_of_rows(filtered.reshape(-1, U.shape[1]), U, n_threads)

    def coef(self) -> Array:
        """Return the coefficients in the loss's units, of shape (n_alphas, k, X's columns)."""
        # Zᵀ takes a null vector to zero, so its huge filter would only magnify rounding.
        coef = self.rows.combine(self._dual_coefficients(~self.is_null), compensated=False)
        return coef.reshape(self.n_alphas, len(self.rows.y), -1)

    def leave_one_out(self) -> LeftOut:
        """Return the sums of the squared leave-one-out errors at each alpha. This takes no pass.

        Row i's error, times its √w, is aᵢ over entry i of the diagonal of U·diag(f)·Uᵀ. Nothing is
        subtracted from 1, as a leverage would be, so no row is in doubt.
        """
        rows = self.rows
        diagonals = products_of_rows(self.filters.T, self.vectors**2, rows.data.n_threads)
        a = self._dual_coefficients(slice(None)).reshape(self.n_alphas, -1, len(self.vectors))
        squares = ((a / diagonals[:, None]) ** 2).sum(axis=2) * rows.problem.loss.moments.weight
        return LeftOut(rows.n_rows, squares, doubtful=np.empty((0, 2), int))


def _confirm_null_vectors(rows: CentredRows, eigenvalues: Array, U: Array, error: float) -> Array:
    """Return a mask of the eigenvectors that X itself shows to be null, as repeated rows make them.

    The suspects are those whose eigenvalues are within their `error` of zero. One pass over X
    confirms all of them or none. Their entries that are only rounding are then cleared in U.
    """
    threshold = _NULL_MARGIN * error
    is_suspect: Array = eigenvalues <= threshold
    gap = eigenvalues[~is_suspect].min(initial=np.inf)
    # An eigenvector is uncertain by threshold / gap, so without a wide gap nothing can be shown.
    if not (is_suspect.any() and threshold < PATH_TOL * gap < np.inf):
        return np.zeros_like(is_suspect)
    images = rows.combine(U[:, is_suspect].T, compensated=False) / rows.sqrt_metric  # √M·ZᵀU
    if not (norms(images) <= threshold / np.sqrt(gap)).all():
        return np.zeros_like(is_suspect)
    U[:, is_suspect] *= abs(U[:, is_suspect]) > threshold / gap
    return is_suspect


def _eigh_orthogonal_to(null: Array, K: Array, n_threads: int | None) -> tuple[Array, Array]:
    """Return the n − 1 eigenpairs of the symmetric K besides its null vector. K is overwritten.

    `null` is a positive unit vector: centring makes √w one. The Householder reflection H = I − v·vᵀ
    turns it onto the first axis, so the first row and column of H·K·H can be dropped.
    """
    v = np.append(null[0] + 1, null[1:])
    v *= np.sqrt(2) / length(v)
    # H·K·H = K − v·pᵀ − p·vᵀ, for p = K·v − (vᵀK·v / 2)·v.
    p = np.einsum("ij,j->i", K, v)
    p -= v * (v @ p / 2)
    subtract_outer(K, v, p)
    subtract_outer(K, p, v)
    eigenvalues, U = eigh(K[1:, 1:].copy(), n_threads)
    # Put the first coordinate back, as zero, and reflect again.
    U = np.pad(np.ascontiguousarray(U), ((1, 0), (0, 0)))
    subtract_outer(U, v, np.einsum("i,ij->j", v, U))
    return eigenvalues, U
