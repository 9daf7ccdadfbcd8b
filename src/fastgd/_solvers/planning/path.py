"""Chooses how to fit at many alphas. Coefficients are (alphas, k, d), in the loss's units."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from fastgd._data import Data
from fastgd._inputs.settings import Settings
from fastgd._limits import PATH_TOL
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.active_set import lasso_path
from fastgd._solvers.planning import plan
from fastgd._solvers.planning.prices import DESCENT_PASSES, Prices
from fastgd._solvers.result import Status
from fastgd._solvers.ridge_paths import spectral as ridge_path
from fastgd._solvers.ridge_paths.shifted_lanczos import shifted_path
from fastgd._solvers.trace import Trace
from fastgd._types import Array

_MOST_GRAM_BYTES = 2**31  # for a Gram matrix of each of a few folds, unless X is larger
_PATIENCE = 10  # One matrix serves about so many alphas, and each would take a descent.


def _is_ridge(penalty: Penalty) -> bool:
    return not (penalty.l1_ratio or penalty.positive)


def _suits_spectrum(data: Data, n_alphas: float) -> bool:
    return Prices(data, PATH_TOL).spectrum < n_alphas * DESCENT_PASSES / 2


def suits_gram(data: Data, penalty: Penalty, n_alphas: float) -> bool:
    """Whether the folds should share one reading of X, for the Gram matrices of all its columns."""
    costs, d = data.costs, data.n_columns
    if _is_ridge(penalty):
        return costs.n_rows > d and _suits_spectrum(data, n_alphas)
    passes = 2 * DESCENT_PASSES if costs.n_rows > d else DESCENT_PASSES / 8
    fits = 10 * 8 * d**2 <= max(_MOST_GRAM_BYTES, costs.n_bytes)
    return fits and Prices(data, PATH_TOL).active_set <= passes * data.n_targets


def is_cheap_to_extend(loss: DataLoss, penalty: Penalty) -> bool:
    """Say whether one matrix serves every alpha, so that small ones cost no more than large."""
    return loss.has_gram or (_is_ridge(penalty) and loss.kept_row_gram is not None)


def ridge_bands(
    loss: DataLoss, penalty: Penalty, alphas: Array
) -> Iterator[tuple[slice, ridge_path.Band | ridge_path.DualBand]]:
    top = Problem(loss, penalty._replace(alpha=alphas[0]))
    is_wide = loss.moments.n_rows <= len(top.varying) + loss.fit_intercept
    by_rows = is_wide and loss.data.costs.row_gram < math.inf and plan.suits_dual(top)
    by_rows &= bool(alphas[-1]) or not penalty.standardize  # Else the norm is in other units.
    return ridge_path.bands(loss, penalty, alphas, by_rows=by_rows and loss.max_rank > 0)


def _by_lanczos(loss: DataLoss, penalty: Penalty, alphas: Array) -> list[Array]:
    """For each target, as far as it can go."""
    plain = Problem(loss, Penalty())
    parts = (plain.part(target=t) for t in range(len(loss.y_std)))
    return [plain.coef_of(shifted_path(part, penalty, alphas)) for part in parts]


def _by_active_set(loss: DataLoss, penalty: Penalty, alphas: Array, start: Array) -> list[Array]:
    """Return each target's path from this coef, as far as the active set can follow it."""
    problem = Problem(loss, penalty._replace(alpha=alphas[-1]))
    if not len(problem.varying):
        return list(np.zeros((len(loss.y_std), len(alphas), loss.n_columns)))
    terms, strengths = problem.terms(penalty._replace(alpha=alphas[0])), alphas / alphas[0]
    affords = functools.partial(plan.affords_matrix, patience=_PATIENCE)
    u = problem.u_of(start)
    if loss.has_gram:
        paths = list(lasso_path.in_all_columns(problem, u, terms, strengths, affords))
    else:
        paths = [
            lasso_path.by_working_sets(
                problem.part(target=t), u[[t]], terms._replace(l1=l1[None]), strengths, affords
            )[0]
            for t, l1 in enumerate(terms.l1)
        ]
    return [problem.coef_of(path) for path in paths]


def fit_alone(problem: Problem, start: Array, settings: Settings) -> tuple[Array, Status]:
    """Fit one alpha by the default solver, from this coef, as closely as a path needs."""
    loss, quiet = problem.loss, Settings(max_iter=settings.max_iter)
    tol = PATH_TOL / 10 if settings.tol == "auto" else max(settings.tol, PATH_TOL / 10)
    trace = Trace(quiet, loss.to_callers(loss.intercepts(start).high, start), ())
    result = plan.minimise(problem, trace, tol)
    return loss.from_callers(result.theta)[1], result.status


def fit_path(
    loss: DataLoss, penalty: Penalty, alphas: Array, settings: Settings, start: Array | None = None
) -> tuple[Array, Status]:
    """Fit at descending alphas. `start` is the fit at a larger alpha, if one is known.

    The status is that of the first fit that fell short, if any did.
    """
    coef, done = np.zeros((len(alphas), len(loss.y_std), loss.n_columns)), 0
    start = np.zeros(coef.shape[1:]) if start is None else start
    if _is_ridge(penalty) and (loss.has_gram or _suits_spectrum(loss.data, len(alphas))):
        for places, band in ridge_bands(loss, penalty, alphas):
            coef[places] = band.coef()
        return coef, Status.CONVERGED
    if len(above_zero := alphas[alphas > 0]):
        paths = (
            _by_lanczos(loss, penalty, above_zero)
            if _is_ridge(penalty)
            else _by_active_set(loss, penalty, above_zero, start)
        )
        for target, path in enumerate(paths):
            coef[: len(path), target] = path
        done = min(map(len, paths))

    status = Status.CONVERGED
    for i in range(done, len(alphas)):
        problem = Problem(loss, penalty._replace(alpha=alphas[i]))
        coef[i], own_status = fit_alone(problem, coef[i - 1] if i else start, settings)
        status = own_status if status is Status.CONVERGED else status
    return coef, status
