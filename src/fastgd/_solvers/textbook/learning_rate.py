"""The largest learning rate at which gradient descent converges.

That is 2 / λmax, where λmax is the largest eigenvalue of the objective's Hessian in the caller's
units: H = [1, X]ᵀ W [1, X] + diag(0, l2). W holds the rows' weights, and l2, of shape (d,), the
ridge on each column. Without an intercept, the ones are left out.
"""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, eigsh

from fastgd._data.summaries import Moments
from fastgd._linalg import blas_threads
from fastgd._model import raw
from fastgd._model.problem import Problem
from fastgd._types import Array


def stable_limit(problem: Problem, moments: Moments, rate: float | None, by_gram: bool) -> float:
    """Return 2 / λmax; or 2 / trace(H), which is less, if that already shows `rate` to be stable.

    `moments` are those of the data in the caller's units. λmax comes from their Gram matrix if they
    have one, or if `by_gram` allows a pass for it, and otherwise from Lanczos's method.
    """
    loss = problem.loss
    l2 = problem.penalty.in_callers_units(loss).l2
    squares = moments.squares + moments.weight * moments.mean.high**2  # about zero, of [X, y]
    trace = squares[: loss.n_columns].sum() + moments.weight * loss.fit_intercept + l2.sum()
    if not math.isfinite(trace + squares.sum()):
        raise ValueError(
            "the squares of X or y overflow float64, so the textbook update cannot be taken; "
            "change their units, or use solver='auto'"
        )
    is_flat = trace < 1e-300
    # λmax is at most the trace. The 1.99 keeps such a rate clear of the limit that is returned.
    if is_flat or (rate is not None and rate * trace < 1.99):
        return float(2 / max(trace, 1e-300))
    if by_gram and moments.gram is None:
        moments = loss.callers_data.moments(gram=True)
    if moments.gram is None:
        return 2 / _largest_eigenvalue_by_lanczos(problem, l2)
    return 2 / _largest_eigenvalue_by_gram(moments, l2, loss.fit_intercept)


def _largest_eigenvalue_by_gram(moments: Moments, l2: Array, fit_intercept: bool) -> float:
    """Form H's lower triangle from the centred Gram matrix and the means, and return λmax."""
    d = len(l2)
    mean = np.append(1, moments.mean.high[:d])
    hessian = np.outer(moments.weight * mean, mean)
    hessian[1:, 1:] += moments.gram
    hessian.flat[d + 2 :: d + 2] += l2  # the diagonal, but for the intercept's entry
    if not fit_intercept:
        hessian = hessian[1:, 1:]
    with blas_threads(d**3, 1):
        return float(lapack.dsyevd(hessian, compute_v=False, lower=True)[0][-1])


def _largest_eigenvalue_by_lanczos(problem: Problem, l2: Array) -> float:
    """Return λmax by ARPACK, with one pass over X for each product with H."""
    loss = problem.loss
    first = 0 if loss.fit_intercept else 1  # the first entry of θ that is a parameter

    def multiply(vector: Array) -> Array:
        theta = np.append(np.zeros(first), vector)[None]
        return raw.hessian_product(loss.callers_data, l2, theta)[0, first:]

    size = 1 + loss.n_columns - first
    start = np.random.default_rng(0).standard_normal(size)
    operator = LinearOperator((size, size), multiply, dtype=np.float64)
    with blas_threads(size**2, 1):
        return float(eigsh(operator, 1, v0=start, which="LA", tol=1e-9)[0][0])
