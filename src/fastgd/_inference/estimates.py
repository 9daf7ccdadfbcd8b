"""What the data says of each parameter, given the covariance C of the coefficients γ of [1, z]."""

import math

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastgd._inference.coordinates import Coordinates
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, dots, length, norms, products_of_rows
from fastgd._model.problem import Problem
from fastgd._solvers.factor import Factorisation
from fastgd._types import EPS, Array

_SINGULAR = 1e-11  # a heuristic, for the reciprocal condition of a whitened covariance


def identified(problem: Problem, factor: Factorisation) -> Array:
    """Which of [intercept, coef] are the same at every optimum."""
    known, dependence = np.zeros(1 + problem.loss.n_columns, bool), factor.dependence
    known[1 + problem.varying] = dependence.identified() if dependence else True
    mean = problem.loss.x_mean.high
    # A constant column, or a full set of dummies, can stand in for the intercept.
    has_constant = np.delete(mean, problem.varying).any()
    scaled_mean = mean[problem.varying] / problem.scale
    known[0] = not has_constant and (not dependence or dependence.determines(scaled_mean))
    return known


def fits_constant(problem: Problem, factor: Factorisation) -> bool:
    """Whether there is an intercept, or the columns add up to one."""
    mean = problem.loss.moments.mean.high[None, problem.varying] / problem.scale
    # What the columns leave unexplained of a constant, against a heuristic bound on its rounding.
    unexplained = abs(1 - norms(factor.inverse.whiten(mean))[0])
    allowed = max(64 * EPS * factor.inverse.norm, factor.contraction * (factor.contraction < 1e-7))
    return problem.loss.fit_intercept or bool(unexplained < allowed)


def loadings(coordinates: Coordinates, has_intercept: bool) -> Array:
    """T, with [intercept, coef] = T·γ."""
    shift, gap, basis = coordinates
    T = np.pad(basis, ((1, 0), (1, 0)))
    T[0] = np.append(has_intercept, -np.einsum("j,jk->k", shift + gap, basis))
    return T


def variances(rows: Array, C: Array | None, n_threads: int | None) -> Array:
    """Of each row times γ. None stands for the identity."""
    return dots(rows, rows if C is None else products_of_rows(rows, C, n_threads))


def wald(
    problem: Problem, factor: Factorisation, is_tested: Array, C: Array | None, unit: float
) -> float:
    """F, for these entries of u all being zero. It is NaN if their covariance is singular."""
    L, q = factor.inverse.explicit().L, int(is_tested.sum())
    gamma, C = factor.inverse.whiten(problem.cross)[0] / unit, C if C is None else C[1:, 1:]
    with blas_threads(L.size * q + ANY_SOLVE_FLOPS, problem.loss.data.n_threads):
        if q < L.shape[1]:  # An orthonormal basis for the tested rows keeps C well scaled.
            Q = linalg.qr(L[is_tested].T, mode="economic")[0]
            gamma, C = gamma @ Q, C if C is None else Q.T @ C @ Q
        if C is not None:
            lower, failed = lapack.dpotrf(C, lower=True)
            if failed or lapack.dpocon(lower, abs(C).sum(axis=0).max(), "L")[0] < _SINGULAR:
                return math.nan
            gamma = lapack.dtrtrs(lower, gamma, lower=True)[0]
    return length(gamma) ** 2 / q


def without_negative_variance(T: Array, C: Array, n_threads: int | None) -> Array:
    """The C for which T·C·Tᵀ has its negative eigenvalues raised to zero."""
    with blas_threads(10 * T.size * len(C) + ANY_SOLVE_FLOPS, n_threads):
        R = linalg.qr(T, mode="r")[0][: len(C)]
        values, vectors = linalg.eigh(R @ C @ R.T)
        root = np.linalg.pinv(R, 1e-300) @ vectors * np.sqrt(np.maximum(-values, 0))
        return np.asarray(C + root @ root.T)
