"""The t test of each parameter, and Wald's F test of all the slopes, under any covariance.

The parameters in the summary's table are T·γ, where γ holds the coefficients of the orthonormal
columns [1, z] of `coordinates.py`. The covariance of γ is unit²·C, where unit² = σ² / Σ w. C is the
identity in the classical case.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from fastgd._inference.covariance.base import Covariance, CovarianceEstimate
from fastgd._inference.identification import fit_of_a_constant
from fastgd._inference.regression import Regression
from fastgd._linalg import ANY_SOLVE_FLOPS, blas_threads, length, norms
from fastgd._types import Array

_SINGULAR = 1e-11  # a heuristic: C counts as singular if its reciprocal condition is smaller


class TTests(NamedTuple):
    """An entry for each of the table's rows, in the caller's units. What cannot be had is NaN."""

    params: Array
    stderr: Array
    t_values: Array
    p_values: Array  # two-sided
    # The two reasons why an identified parameter may have no standard error.
    is_confined: Array  # It rests on one cluster, or one row, whose noise the fit absorbs.
    lacks_variance: Array  # Its variance is negative, or only rounding.


class FTest(NamedTuple):
    """Wald's statistic, divided by its number of restrictions. It is NaN if there is no test."""

    value: float
    p_value: float
    n_tested: int  # the number of restrictions


def t_tests(regression: Regression, estimate: CovarianceEstimate) -> TTests:
    """Test each of the table's parameters against zero."""
    T, is_identified, covariance = regression.T, regression.is_identified, estimate.covariance
    is_confined = estimate.is_confined | covariance.is_unseen(T, regression.n_threads)
    is_confined &= is_identified
    is_testable = is_identified & ~is_confined
    variances = covariance.variances(T, regression.n_threads)
    errors = np.where(is_testable, np.sqrt(variances), np.nan)
    stderr = np.ldexp(errors * regression.unit, regression.exponents)

    params = np.where(is_identified, regression.optimum.theta[0, regression.entries], np.nan)
    t_values = params / stderr
    if regression.is_exact:
        # Rounding need not average out over the rows, as noise does. So a parameter that is truly
        # zero could get a large t, and one that is no larger than its rounding gets none.
        rounding = np.ldexp(norms(T) * regression.rounding, regression.exponents)
        t_values[abs(params) <= rounding] = np.nan
    p_values = 2 * special.stdtr(estimate.df_t, -abs(t_values))
    lacks_variance = is_testable & np.isnan(variances)
    return TTests(params, stderr, t_values, p_values, is_confined, lacks_variance)


def _project_out(direction: Array, rows: Array) -> Array:
    """Return the rows in an orthonormal basis for what is orthogonal to the direction.

    A Householder reflection turns the direction onto the first axis, which is then dropped.
    """
    normal = direction / length(direction)
    normal[0] += math.copysign(1, normal[0])
    along = np.einsum("ij,j->i", rows, normal) / abs(normal[0])
    return np.asarray(rows - np.outer(along, normal))[:, 1:]


def _wald_statistic(regression: Regression, covariance: Covariance) -> float:
    """Return gᵀ·C⁻¹·g / len(g) for the tested entries g of γ / unit, or NaN if C is singular."""
    problem, factor = regression.problem, regression.factor
    # The columns z are orthonormal, so their coefficients are their mean products with y.
    g = factor.inverse.whiten(problem.cross) / regression.unit  # (1, n_slopes)
    C = None if covariance.C is None else covariance.C[1:, 1:]
    if regression.has_implicit_constant:
        constant = fit_of_a_constant(problem, factor)
        g = _project_out(constant, g)
        if C is not None:
            C = _project_out(constant, _project_out(constant, C).T)

    if C is not None:
        with blas_threads(len(C) ** 3 / 3 + ANY_SOLVE_FLOPS, regression.n_threads):
            lower, failed = lapack.dpotrf(C, lower=True)
            if failed or lower.diagonal().min() ** 2 < covariance.least_variance:
                return math.nan
            one_norm = abs(C).sum(axis=0).max()
            if lapack.dpocon(lower, one_norm, "L")[0] < _SINGULAR:
                return math.nan
            g = lapack.dtrtrs(lower, g.T, lower=True)[0].T
    return length(g[0]) ** 2 / g.size


def f_test(regression: Regression, estimate: CovarianceEstimate, tests: TTests) -> FTest:
    """Test the hypothesis that the table's columns explain no more than a constant does.

    If the model cannot fit a constant, the hypothesis is that they explain nothing. There is no
    test if the covariance misses some of the noise, or is singular in the directions tested.
    """
    n_tested = regression.n_slopes - regression.has_implicit_constant
    misses_noise = tests.is_confined.any() or estimate.covariance.has_confined_directions
    if misses_noise or not 0 < n_tested <= estimate.max_rank:
        return FTest(math.nan, math.nan, n_tested)
    value = _wald_statistic(regression, estimate.covariance)
    return FTest(value, float(special.fdtrc(n_tested, estimate.df_t, value)), n_tested)
