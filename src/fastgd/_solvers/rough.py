"""Preconditioners from a Gram matrix that is cheap but promises nothing."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fastgd._linalg import blas_threads, sparse_product
from fastgd._solvers.conjugate import Preconditioner
from fastgd._solvers.cost import MAX_FACTORED_COLUMNS
from fastgd._solvers.factor import cholesky
from fastgd._solvers.problem import Problem
from fastgd._types import Array

# Damping makes dependent columns factorable, and the descent makes up for it. As far as these
# limits allow it is a ridge in the caller's units, which leads to the optimum of least norm.
_MEDIAN_DAMPING, _DAMPING_LIMITS = 1e-7, (1e-9, 1e-5)


def _disjoint_columns(gram: Any) -> Array:
    """Mark many columns of which no two share a row, such as the levels of one category."""
    chosen, barred = np.zeros(gram.shape[0], bool), np.zeros(gram.shape[0], bool)
    for column in np.argsort(np.diff(gram.indptr), kind="stable"):
        if not barred[column]:
            chosen[column] = True
            barred[gram.indices[gram.indptr[column] : gram.indptr[column + 1]]] = True
    return chosen


class _Elimination:
    """Solves with a sparse Gram matrix of [X, 1].

    Disjoint columns make a diagonal block, which is eliminated for next to nothing. Only the rest
    need a dense factor. Eliminating the 1 is what centres X.
    """

    def __init__(
        self, disjoint: Array, diagonal: Array, coupling: Any, upper: Array, damping: Array
    ) -> None:
        self.disjoint, self.diagonal, self.coupling = disjoint, diagonal, coupling
        self.upper, self.null_metric = upper, damping
        self.amplification = self.sensitivity(np.ones(len(damping))) ** 2

    def apply(self, gradient: Array) -> Array:
        solution = np.pad(gradient, ((0, 0), (0, 1))).T
        first = solution[self.disjoint] / self.diagonal
        with blas_threads(self.upper.size, 1):
            rest = lapack.dpotrs(self.upper, solution[~self.disjoint] - self.coupling.T @ first)[0]
        solution[self.disjoint] = first - self.coupling @ rest / self.diagonal
        solution[~self.disjoint] = rest
        return solution[:-1].T

    def sensitivity(self, noise: Array) -> float:
        vector = np.random.default_rng(0).standard_normal((1, len(noise)))
        for _ in range(4):  # The power method, for the norm of the inverse in units of noise.
            vector = noise * self.apply(noise * vector / np.linalg.norm(vector))
        return float(np.sqrt(2 * np.linalg.norm(vector)))


def _eliminated(problem: Problem, gram: Any) -> _Elimination | None:
    kept = np.append(problem.live, problem.n_columns)
    log_ratio = np.median(problem.log_units) - problem.log_units
    damping = np.clip(_MEDIAN_DAMPING * np.exp(2 * log_ratio), *_DAMPING_LIMITS)
    diagonal_shift = problem.ridge + damping
    gram = gram[kept][:, kept] + sparse.diags_array(np.append(diagonal_shift, 0))
    disjoint = _disjoint_columns(gram)
    if not 0 < (~disjoint).sum() <= MAX_FACTORED_COLUMNS:
        return None
    diagonal, coupling = gram.diagonal()[disjoint, None], gram[disjoint][:, ~disjoint]
    schur = gram[~disjoint][:, ~disjoint].toarray()
    schur -= sparse_product(coupling.T.tocsr(), (coupling / diagonal).tocsr()).toarray()
    with blas_threads(len(schur) ** 3 / 3, problem.data.n_threads):
        upper, failed = lapack.dpotrf(schur.T, overwrite_a=True, clean=False)
    return None if failed else _Elimination(disjoint, diagonal, coupling, upper, diagonal_shift)


def rough_preconditioner(problem: Problem) -> Preconditioner | None:
    scale = problem.coef_of(np.ones((1, len(problem.live))))[0]
    data, mean, weight = problem.data, problem.x_mean.high, problem.moments.weight
    if data.costs.sparse_gram < np.inf:
        return _eliminated(problem, data.sparse_gram(mean, scale, weight))
    if data.costs.single_precision_gram == np.inf:
        return None
    gram = data.single_precision_gram(mean, scale / np.sqrt(weight))
    if len(problem.live) < problem.n_columns:
        gram = gram[np.ix_(problem.live, problem.live)]
    with blas_threads(len(gram) ** 3 / 3, problem.data.n_threads):
        return cholesky(gram, problem.ridge)
