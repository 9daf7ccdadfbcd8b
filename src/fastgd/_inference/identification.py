"""What the data can identify when the columns of X are linearly dependent.

A parameter, or a prediction, is *identified* if it is the same at every least-squares optimum. The
functions here read that from a factorisation's `dependence`, which writes each of the *nonbasic*
columns as a mixture of the *basic* ones. Columns that do not vary are not in the factorisation.

X has d columns, and x̄ is its weighted mean row, or zero if there is no intercept. For the Hessian A
of the standardised columns, the factorisation's `inverse` is an L with LᵀA·L ≈ I, its `whiten`
multiplies by Lᵀ, and its `contraction` bounds ‖LᵀA·L − I‖₂.
"""

import numpy as np

from fastgd._linalg import length
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import EPS, Array

_ROUNDING_MARGIN = 64  # a heuristic, for the roundings that add up in a solve
# A heuristic: a larger bound on a factorisation's error is too loose to use as a tolerance.
_TRUSTED_CONTRACTION = 1e-7
# Heuristics. A new row obeys a dependence if it misses it by less than this relative amount,
_OFF_THE_DATA = 1e-7
# or by less than this many times the rounding in its columns.
_ROUNDINGS_OFF_THE_DATA = 100
_NEARLY_ZERO = 1e-100  # how far a new row may be from zero, in a column that was all zeros


def identified(problem: Problem, factor: Factorisation) -> Array:
    """Mark the entries of [intercept, coef] that are the same at every optimum."""
    dependence = factor.dependence
    is_identified = np.zeros(1 + problem.loss.n_columns, bool)
    is_identified[1 + problem.varying] = dependence.identified() if dependence else True

    # The intercept is ȳ − x̄·coef. A constant column other than 0 leaves it undetermined. So does
    # any null vector that changes x̄·coef, as that of a full set of dummies does.
    mean = problem.loss.x_mean.high
    has_constant_column = np.delete(mean, problem.varying).any()
    if not has_constant_column:
        scaled_mean = mean[problem.varying] / problem.scale
        is_identified[0] = not dependence or dependence.determines(scaled_mean)
    return is_identified


def fit_of_a_constant(problem: Problem, factor: Factorisation) -> Array:
    """Regress a column of ones on X's orthonormalised columns, in a model with no intercept.

    The result has shape (rank,). Its length is 1 if the columns fit the ones exactly.
    """
    mean = problem.loss.moments.mean.high[None, problem.varying] / problem.scale
    return np.asarray(factor.inverse.whiten(mean)[0])


def has_implicit_constant(problem: Problem, factor: Factorisation) -> bool:
    """Say whether there is no intercept, but some combination of the columns is a constant."""
    if problem.loss.fit_intercept:
        return False
    unexplained = abs(1 - length(fit_of_a_constant(problem, factor)))
    rounding = _ROUNDING_MARGIN * EPS * factor.inverse.norm
    if factor.contraction < _TRUSTED_CONTRACTION:
        rounding = max(rounding, factor.contraction)
    return bool(unexplained < rounding)


def null_vectors(problem: Problem, factor: Factorisation) -> Array:
    """Return the null vectors of X − x̄, as the columns of a (d, d − rank) matrix.

    The prediction at a new row x is identified if x − x̄ is orthogonal to them all. Each is scaled
    by the reciprocal of its tolerance, so that a product under 1 counts as zero.
    """
    loss, dependence = problem.loss, factor.dependence
    constant = np.setdiff1d(np.arange(loss.n_columns), problem.varying)
    tolerances = np.maximum(_OFF_THE_DATA * abs(loss.x_mean.high[constant]), _NEARLY_ZERO)
    vectors = np.zeros((len(constant), loss.n_columns))
    vectors[np.arange(len(constant)), constant] = 1 / tolerances
    if not dependence:
        return vectors.T

    # Each row of u is a null vector: 1 on a nonbasic column, and minus its mixture on the basic
    # ones. The mixture is of standardised columns that were divided by their `column_errors`, so
    # that each one's rounding is 1. The same division turns its weights into standardised
    # coefficients.
    u = np.zeros((len(dependence.nonbasic), len(problem.varying)))
    u[:, dependence.basic] = -dependence.mixture.T
    u[np.arange(len(u)), dependence.nonbasic] = 1
    rounding = _ROUNDINGS_OFF_THE_DATA * abs(u).sum(axis=1)
    u /= dependence.column_errors
    u /= np.maximum(rounding, _OFF_THE_DATA * abs(u).max(axis=1))[:, None]
    return np.vstack([vectors, problem.coef_of(u)]).T
