"""Chooses between Cholesky and QR for those who need a factorisation of X rather than a fit.

Standard errors need the Hessian's inverse (`factorise`). A stream keeps an R factor of the rows so
far (`r_factor_of`). And the test for columns that are constant but for rounding asks whether y
depends on them (`with_constants_held`).

The Hessian is XᵀWX for standardised columns and weights W. A factorisation's *contraction* bounds
the relative error of the inverse that it gives. Prices are in passes over X.
"""

import math

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import RFactor
from fastgd._limits import DOUBLE_TOL, FACTORISATION_ERROR, MAX_CONTRACTION
from fastgd._linalg import LAPACK_FLOPS, MAX_FACTORED_COLUMNS
from fastgd._model.loss import DataLoss, is_safe
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.direct.cholesky_qr import cholesky_r_factor, sharpened
from fastgd._solvers.direct.constant_columns import constants_among, suspect_columns
from fastgd._solvers.direct.factor import Factorisation, cholesky_factorisation, qr_factorisation
from fastgd._solvers.planning.choose import ITERATIVE_PASSES
from fastgd._solvers.planning.planner import PLANNER
from fastgd._types import Array

# A heuristic: with more collinearity than this, a Cholesky factor will not be as accurate as QR's.
_MILD_COLLINEARITY = 4
# A heuristic: this many rows beyond the rank are enough to estimate the noise in y.
_ENOUGH_SPARE_ROWS = 20


def can_factor(data: Data) -> bool:
    """Say whether X is small enough for some direct solver."""
    return PLANNER.get().survey(data).prices.direct < math.inf


def require_factorable(n_columns: int, what: str, alternative: str) -> None:
    """Raise a ValueError, which names `what` and advises `alternative`, if d × d is too large."""
    if n_columns > MAX_FACTORED_COLUMNS:
        raise ValueError(
            f"{what} needs a d × d matrix, so it takes at most {MAX_FACTORED_COLUMNS:,} columns; "
            f"X has {n_columns:,}. {alternative}"
        )


def r_factor_of(data: Data) -> RFactor:
    """Return the R factor of [X, y]: by Cholesky where that is as accurate, and else by QR.

    It raises a ValueError if the data holds NaN or infinity.
    """
    facts = PLANNER.get().survey(data)
    tries_cholesky = (
        facts.prices.cholesky < math.inf
        and not facts.has_categories  # Their levels are always dependent.
        and facts.collinearity() < _MILD_COLLINEARITY
    )
    moments = data.moments(gram=tries_cholesky)
    if not is_safe(moments):  # They are not finite, or are near overflow or underflow.
        data.magnitudes()  # This is what raises. Values that are only huge or tiny pass.
    elif tries_cholesky and (r_factor := cholesky_r_factor(moments, data.n_threads)):
        return r_factor
    return data.r_factor()


def _is_cholesky_qr_cheaper(data: Data) -> bool:
    """Say whether a second round of Cholesky QR, which multiplies X by d vectors, beats QR."""
    costs, d = data.costs, data.n_columns
    return 0 < 4 * d * costs.per_vector < costs.n_rows * d**2 / LAPACK_FLOPS


def factorise(
    data: Data,
    fit_intercept: bool,
    error: float,
    noise: Array | float = 0.0,
    rounding: Array | float = 0.0,
) -> tuple[Problem, Factorisation]:
    """Return the unpenalised problem, and a factorisation that gives its Hessian's inverse.

    That is the cheaper of Cholesky and QR whose relative error is within `error`. Columns that
    were computed from others, as demeaned ones are, have the `noise` of that computation and the
    `rounding` with which the others were stored. Both are absolute, in the caller's units.
    """
    facts = PLANNER.get().survey(data)
    if facts.is_small:
        error = min(error, DOUBLE_TOL)  # QR then costs next to nothing.
    loss = DataLoss(data, fit_intercept, gram=facts.prices.cholesky < math.inf)
    inherited = np.ldexp(rounding, -loss.exponents.x) / np.where(loss.x_rms, loss.x_rms, np.inf)
    loss.rounding = np.maximum(loss.rounding, inherited)
    relative_noise = np.ldexp(noise, -loss.exponents.x) / loss.x_std
    problem = Problem(loss, Penalty(), np.fmax(relative_noise, FACTORISATION_ERROR))

    factor = None
    if problem.is_tall:
        limit = MAX_CONTRACTION if _is_cholesky_qr_cheaper(data) else error
        factor = cholesky_factorisation(problem, limit)
    if factor and factor.contraction > error:
        factor = sharpened(problem, factor, error)  # by Cholesky QR, if need be
    return problem, factor or qr_factorisation(problem, data.n_threads)


def _cholesky_or_qr(problem: Problem) -> Factorisation:
    factor = cholesky_factorisation(problem, MAX_CONTRACTION) if problem.is_tall else None
    return factor or qr_factorisation(problem, problem.loss.data.n_threads)


def with_constants_held(loss: DataLoss, penalty: Penalty) -> DataLoss:
    """Return the loss, with any column that is constant but for rounding made a constant."""
    is_suspect = suspect_columns(loss, penalty)
    if not is_suspect.any():
        return loss
    if not loss.fit_intercept:
        # Such a column then serves as the intercept, and only its penalty changes.
        return loss.with_constants(is_suspect)
    # The other columns sharpen the test, if they leave rows enough to estimate the noise.
    is_cheap = loss.has_gram or PLANNER.get().survey(loss.data).prices.cholesky < ITERATIVE_PASSES
    n_varying = int(np.count_nonzero(loss.x_std))
    has_spare_rows = loss.max_rank - n_varying >= min(n_varying, _ENOUGH_SPARE_ROWS)
    is_constant = constants_among(
        is_suspect, loss, _cholesky_or_qr, with_other_columns=is_cheap and has_spare_rows
    )
    return loss.with_constants(is_constant)
