"""The last step of every sandwich estimator: from its meat to a covariance.

A sandwich estimator is bread · meat · bread. The *bread* is the inverse of XᵀWX, and the *meat*
estimates the covariance of the sum of the rows' scores. In the orthonormal coordinates of
`scores.py` the bread is the identity, so the covariance is the meat itself, times a small-sample
correction.
"""

import functools
import math
from operator import add

from fastgd._inference.covariance.base import Covariance
from fastgd._inference.covariance.scores import Scores
from fastgd._types import Array


def sandwich(scores: Scores, terms: list[Array], correction: float, confined: Array) -> Covariance:
    """Return correction · Σ terms, with the least variance that can be told from rounding.

    The terms of the meat have shape (1 + q, 1 + q), for q orthonormal columns and the constant.
    They are in units of the classical variance. `confined` has, as rows, the directions whose noise
    the meat cannot see.
    """
    regression = scores.regression
    # Terms may cancel, so the rounding in their sum follows the largest variance in any of them.
    largest = max(1, *(abs(term.diagonal()).max() for term in terms))
    from_summing = scores.error * largest
    # The residuals' own rounding makes a variance too. In an exact fit there is no other.
    if regression.is_exact:
        from_residuals = math.inf
    else:
        from_residuals = regression.rounding**2 / regression.optimum.mean_square
    meat = functools.reduce(add, terms)
    return Covariance(correction * meat, correction * (from_summing + from_residuals), confined)
