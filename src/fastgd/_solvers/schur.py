"""A preconditioner for sparse X. Columns that share no row, such as the levels of one category,
are eliminated for next to nothing, so only the rest need a factor."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from fastgd._linalg import (
    MAX_FACTORED_COLUMNS,
    blas_threads,
    factor_seconds,
    length,
    sparse_product,
)
from fastgd._model.problem import Problem
from fastgd._solvers.preconditioners import Preconditioner
from fastgd._types import Array

# Damping makes dependent columns factorable, and the descent makes up for it. As far as these
# heuristic limits allow it is a ridge in the caller's units, which leads to the least norm.
_MEDIAN_DAMPING, _DAMPING_LIMITS = 1e-7, (1e-9, 1e-5)
_SUPERLU_FLOPS, _MAX_ENVELOPE, _MAX_ENTRIES = 3e9, 5e7, MAX_FACTORED_COLUMNS**2

Solve = Callable[[Array], Array]


class _SchurComplement:
    """M is [[D, C], [Cᵀ, E]] over [X, 1], with D diagonal. `solve` inverts E − CᵀD⁻¹C.

    Eliminating the 1 is what centres X.
    """

    def __init__(self, disjoint: Array, D: Array, C: Any, solve: Solve, shift: Array) -> None:
        self.disjoint, self.rest = np.flatnonzero(disjoint), np.flatnonzero(~disjoint)
        self.D, self.C, self.C_transposed, self.solve = D, C, C.T, solve
        self.null_metric: Array | None = shift
        self.amplification = self.sensitivity(np.ones(len(shift))) ** 2

    def apply(self, gradient: Array) -> Array:
        solution = np.vstack([gradient.T, np.zeros(len(gradient))])
        first = solution[self.disjoint] / self.D
        rest = self.solve(solution[self.rest] - self.C_transposed @ first)
        solution[self.disjoint], solution[self.rest] = first - self.C @ rest / self.D, rest
        return solution[:-1].T

    def sensitivity(self, column_errors: Array) -> float:
        """Four steps of the power method, which comes from below; the 2 is a heuristic margin."""
        vector = np.random.default_rng(0).standard_normal((1, len(column_errors)))
        for _ in range(4):
            vector = column_errors * self.apply(column_errors * vector / length(vector[0]))
        return math.sqrt(2 * length(vector[0]))


def _disjoint_columns(gram: Any) -> Array:
    """Mark many columns of which no two share a row."""
    chosen, barred = np.zeros(gram.shape[0], bool), np.zeros(gram.shape[0], bool)
    bounds, indices = gram.indptr.tolist(), gram.indices.astype(np.intp, copy=False)
    for column in np.argsort(np.diff(gram.indptr), kind="stable").tolist():
        if not barred[column]:
            chosen[column] = True
            barred[indices[bounds[column] : bounds[column + 1]]] = True
    return chosen


def _narrow_order(matrix: Any) -> tuple[Array, Array]:
    """Reverse Cuthill-McKee's, with the full rows last; and the most entries in each row of the
    factor, which stays within the envelope."""
    lengths = np.diff(matrix.indptr)
    is_full = lengths > max(8 * np.median(lengths), 4 * math.sqrt(len(lengths)))
    thin = np.flatnonzero(~is_full)
    thin = thin[csgraph.reverse_cuthill_mckee(matrix[thin][:, thin], symmetric_mode=True)]
    order = np.append(thin, np.flatnonzero(is_full))
    places = np.argsort(order)
    first = np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
    return order, places - first + 1.0


def _sparse_solver(matrix: Any, order: Array) -> Solve | None:
    options = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    try:
        factor, places = splu(matrix[order][:, order].tocsc(), **options), np.argsort(order)
    except RuntimeError:  # It is singular.
        return None
    is_definite = (factor.U.diagonal() > 0).all()
    return (lambda columns: factor.solve(columns[order])[places]) if is_definite else None


def _substitute(lower: Array, columns: Array) -> Array:
    with blas_threads(lower.size, 1):
        return np.asarray(lapack.dpotrs(lower, columns, lower=True)[0])


def _dense_solver(matrix: Any, n_threads: int | None) -> Solve | None:
    with blas_threads(matrix.shape[0] ** 3 / 3, n_threads):
        lower, failed = lapack.dpotrf(matrix.toarray().T, lower=True, overwrite_a=True, clean=False)
    return None if failed else functools.partial(_substitute, lower)


class Elimination:
    """The cheap half of the work. It shows what the other half, the factor, would cost."""

    def __init__(self, problem: Problem) -> None:
        loss, kept = problem.loss, np.append(problem.varying, problem.loss.n_columns)
        scale = problem.coef_of(np.ones((1, len(problem.varying))))[0]
        gram = loss.data.sparse_gram(loss.x_mean.high, scale, loss.moments.weight)
        gram = gram if len(kept) == gram.shape[0] else gram[kept][:, kept]
        damping = _MEDIAN_DAMPING * np.exp(2 * (np.median(problem.log_units) - problem.log_units))
        self._shift = problem.ridge + np.clip(damping, *_DAMPING_LIMITS)
        gram = gram + sparse.diags_array(np.append(self._shift, 0))
        self._disjoint = disjoint = _disjoint_columns(gram)
        self._D, self._C = gram.diagonal()[disjoint, None], gram[disjoint][:, ~disjoint]
        self._order, self.seconds = None, math.inf
        lengths = np.diff(self._C.indptr).astype(float)
        if disjoint.all() or min((lengths**2).sum(), (~disjoint).sum() ** 2) > _MAX_ENTRIES:
            return
        scaled = sparse.diags_array(1 / self._D[:, 0], format="csr") @ self._C
        self._schur = gram[~disjoint][:, ~disjoint] - sparse_product(self._C.T.tocsr(), scaled)
        if not (self._schur.diagonal() > 0).all():
            return
        self.seconds = factor_seconds(size := self._schur.shape[0])
        if self._schur.nnz < size**2 / 4:
            order, widths = _narrow_order(self._schur)
            # A full row costs an operation for each entry of the factor.
            flops = (widths * np.minimum(widths, widths.mean())).sum() + 100 * widths.sum()
            if widths.sum() <= _MAX_ENVELOPE and flops / _SUPERLU_FLOPS < self.seconds:
                self._order, self.seconds = order, flops / _SUPERLU_FLOPS

    def factorise(self, problem: Problem) -> Preconditioner | None:
        if self.seconds == math.inf:
            return None
        if self._order is None:
            solve = _dense_solver(self._schur, problem.loss.data.n_threads)
        else:
            with blas_threads(self.seconds * _SUPERLU_FLOPS, 1):
                solve = _sparse_solver(self._schur, self._order)
        return solve and _SchurComplement(self._disjoint, self._D, self._C, solve, self._shift)
