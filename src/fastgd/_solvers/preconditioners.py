"""Preconditioners for conjugate gradients. They are cheap, and promise nothing."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fastgd._kernels.fastgd_driver import scaled_triangle
from fastgd._linalg import MAX_FACTORED_COLUMNS, blas_threads, sparse_product
from fastgd._model.problem import Problem
from fastgd._solvers.inverse import InverseFactor, inverse_cholesky
from fastgd._types import Array

# Damping makes dependent columns factorable, and the descent makes up for it. As far as these
# heuristic limits allow it is a ridge in the caller's units, which leads to the least norm.
_MEDIAN_DAMPING, _DAMPING_LIMITS = 1e-7, (1e-9, 1e-5)


class Preconditioner(Protocol):
    """M⁻¹, for an M near A."""

    amplification: float  # the most that it multiplies an error in each entry of a gradient by
    null_metric: Array | None  # the diagonal matrix that M equals on X's null space, if any

    def apply(self, gradient: Array) -> Array: ...

    def sensitivity(self, column_errors: Array) -> float:
        """A bound on ‖M^-½ · diag(column_errors)‖."""


class Jacobi:
    """M = diag(A), which standardising has made the identity."""

    amplification = 1.0

    def __init__(self, problem: Problem, weights: Array | None = None) -> None:
        self._is_identity = weights is None
        self.weights = np.ones(len(problem.varying)) if weights is None else weights
        self.null_metric: Array | None = 1 / self.weights

    def apply(self, gradient: Array) -> Array:
        return gradient if self._is_identity else gradient * self.weights

    def sensitivity(self, column_errors: Array) -> float:
        return float((column_errors * np.sqrt(self.weights)).max())


class CallersUnits(Jacobi):
    """From zero, descent in the caller's units stays in X's row space, and so has least norm.

    Columns that have no part in the null space can stay standardised.
    """

    def __init__(self, problem: Problem, involved: Array | slice = slice(None)) -> None:
        weights, log_units = np.ones(len(problem.varying)), problem.log_units[involved]
        weights[involved] = np.exp(2 * (log_units - log_units.max()))
        super().__init__(problem, weights)


def float32_cholesky(problem: Problem) -> InverseFactor | None:
    lower, data = problem.single_precision_gram(), problem.loss.data
    return inverse_cholesky(lower, problem.ridge, data.n_targets + 1, data.n_threads)


class _SchurComplement:
    """M is [[D, C], [Cᵀ, E]] over [X, 1], with D diagonal, and U·Uᵀ = E − CᵀD⁻¹C.

    Eliminating the 1 is what centres X.
    """

    def __init__(self, disjoint: Array, D: Array, C: Any, U: Array, shift: Array) -> None:
        self.disjoint, self.D, self.C, self.U = disjoint, D, C, U
        self.null_metric: Array | None = shift
        self.amplification = self.sensitivity(np.ones(len(shift))) ** 2

    def apply(self, gradient: Array) -> Array:
        solution = np.pad(gradient, ((0, 0), (0, 1))).T
        first = solution[self.disjoint] / self.D
        with blas_threads(self.U.size, 1):
            rest = lapack.dpotrs(self.U, solution[~self.disjoint] - self.C.T @ first, lower=True)[0]
        solution[self.disjoint], solution[~self.disjoint] = first - self.C @ rest / self.D, rest
        return solution[:-1].T

    def sensitivity(self, column_errors: Array) -> float:
        """Four steps of the power method, which comes from below; the 2 is a heuristic margin."""
        vector = np.random.default_rng(0).standard_normal((1, len(column_errors)))
        for _ in range(4):
            vector = column_errors * self.apply(column_errors * vector / np.linalg.norm(vector))
        return float(np.sqrt(2 * np.linalg.norm(vector)))


def _disjoint_columns(gram: Any) -> Array:
    """Mark many columns of which no two share a row, such as the levels of one category."""
    chosen, barred = np.zeros(gram.shape[0], bool), np.zeros(gram.shape[0], bool)
    for column in np.argsort(np.diff(gram.indptr), kind="stable"):
        if not barred[column]:
            chosen[column] = True
            barred[gram.indices[gram.indptr[column] : gram.indptr[column + 1]]] = True
    return chosen


def schur_complement(problem: Problem) -> Preconditioner | None:
    """Disjoint columns are eliminated for next to nothing, so only the rest need a dense factor."""
    loss, kept = problem.loss, np.append(problem.varying, problem.loss.n_columns)
    scale = problem.coef_of(np.ones((1, len(problem.varying))))[0]
    gram = loss.data.sparse_gram(loss.x_mean.high, scale, loss.moments.weight)
    gram = gram if len(kept) == gram.shape[0] else gram[kept][:, kept]
    log_ratio = np.median(problem.log_units) - problem.log_units
    shift = problem.ridge + np.clip(_MEDIAN_DAMPING * np.exp(2 * log_ratio), *_DAMPING_LIMITS)
    gram = gram + sparse.diags_array(np.append(shift, 0))
    disjoint = _disjoint_columns(gram)
    if not 0 < (~disjoint).sum() <= MAX_FACTORED_COLUMNS:
        return None
    D, C = gram.diagonal()[disjoint, None], gram[disjoint][:, ~disjoint]
    eliminated = sparse_product(C.T.tocsr(), sparse.diags_array(1 / D[:, 0], format="csr") @ C)
    schur = (gram[~disjoint][:, ~disjoint] - eliminated).toarray()
    with blas_threads(len(schur) ** 3 / 3, loss.data.n_threads):
        U, failed = lapack.dpotrf(schur.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else _SchurComplement(disjoint, D, C, U, shift)
