"""What the data says of each parameter, given the covariance C of the coefficients γ of [1, z].

The columns z are X's own, made orthonormal as in `coordinates.py`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastgd._inference.coordinates import Coordinates
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, dots, length, products_of_rows
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import EPS, Array

_SINGULAR = 1e-11  # a heuristic, for the reciprocal condition of a whitened covariance
_TRUSTED_CONTRACTION = 1e-7  # a heuristic: a larger bound on a factor's error is too loose to use
_UNSEEN_SHARE = 1e-8  # a heuristic: a smaller share of a variance is the rounding of a true zero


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


def _fit_of_a_constant(problem: Problem, factor: Factorisation) -> Array:
    """Return γ for a y of ones, in a model with no intercept."""
    mean = problem.loss.moments.mean.high[None, problem.varying] / problem.scale
    return np.asarray(factor.inverse.whiten(mean)[0])


def has_implicit_constant(problem: Problem, factor: Factorisation) -> bool:
    """Say whether there is no intercept, but some combination of the columns is a constant."""
    if problem.loss.fit_intercept:
        return False
    # What the columns leave unexplained of a constant, against a heuristic bound on its rounding.
    unexplained = abs(1 - length(_fit_of_a_constant(problem, factor)))
    allowed = 64 * EPS * factor.inverse.norm
    if factor.contraction < _TRUSTED_CONTRACTION:
        allowed = max(allowed, factor.contraction)
    return bool(unexplained < allowed)


def loadings(coordinates: Coordinates, has_intercept: bool) -> Array:
    """T, with [intercept, coef] = T·γ."""
    shift, gap, basis = coordinates
    T = np.pad(basis, ((1, 0), (1, 0)))
    T[0] = np.append(has_intercept, -np.einsum("j,jk->k", shift + gap, basis))
    return T


class Covariance(NamedTuple):
    """The covariance of γ, over the classical variance of each of its entries."""

    C: Array | None = None  # None stands for the identity
    least_variance: float = 0.0  # In any direction of unit length, a smaller one is only rounding.
    confined: Array | None = None  # as rows, the directions whose noise C cannot see

    def is_unseen(self, rows: Array, n_threads: int | None) -> Array:
        """Say which of the combinations row·γ have a part along a confined direction."""
        if self.confined is None or not len(self.confined):
            return np.zeros(len(rows), bool)
        parts = products_of_rows(rows, self.confined, n_threads)
        return np.asarray(dots(parts, parts) > _UNSEEN_SHARE * dots(rows, rows))

    def variances(self, rows: Array, n_threads: int | None) -> Array:
        """Return the variance of each row·γ, or NaN where it is negative or only rounding."""
        classical = dots(rows, rows)
        if self.C is None:
            return classical
        robust = dots(rows, products_of_rows(rows, self.C, n_threads))
        return np.where(robust >= self.least_variance * classical, robust, np.nan)


def _project_out(direction: Array, rows: Array) -> Array:
    """Return the rows in an orthonormal basis for what is orthogonal to the direction.

    A Householder reflection turns the direction onto the first axis, which is then dropped.
    """
    normal = direction / length(direction)
    normal[0] += math.copysign(1, normal[0])
    along = np.einsum("ij,j->i", rows, normal) / abs(normal[0])
    return np.asarray(rows - np.outer(along, normal))[:, 1:]


def wald(problem: Problem, factor: Factorisation, covariance: Covariance, unit: float) -> float:
    """Return F for the hypothesis that the fitted values are constant.

    If the columns can fit no constant, the hypothesis is that they are zero. F is NaN if
    the covariance of the directions that it tests is singular.
    """
    gamma = factor.inverse.whiten(problem.cross) / unit
    C = None if covariance.C is None else covariance.C[1:, 1:]
    if has_implicit_constant(problem, factor):
        constant = _fit_of_a_constant(problem, factor)
        gamma = _project_out(constant, gamma)
        C = None if C is None else _project_out(constant, _project_out(constant, C).T)
    if C is not None:
        with blas_threads(len(C) ** 3 / 3 + ANY_SOLVE_FLOPS, problem.loss.data.n_threads):
            lower, failed = lapack.dpotrf(C, lower=True)
            if failed or lower.diagonal().min() ** 2 < covariance.least_variance:
                return math.nan
            if lapack.dpocon(lower, abs(C).sum(axis=0).max(), "L")[0] < _SINGULAR:
                return math.nan
            gamma = lapack.dtrtrs(lower, gamma.T, lower=True)[0].T
    return length(gamma[0]) ** 2 / gamma.size
