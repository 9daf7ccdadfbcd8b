"""The search for the alpha of least held-out error, and the fit at that alpha."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastgd._data import Data, StoredRows
from fastgd._inputs.settings import Settings
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solution import Solution
from fastgd._solvers.planning.run import minimise
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Trace, progress_bar
from fastgd._tuning.grid import first_grid, grid_through
from fastgd._tuning.held_out import BySplits, HeldOut, LeaveOneOut, Splitter, Trial
from fastgd._tuning.lower_end import LowerEnd
from fastgd._types import Array

__all__ = ["Splitter", "Tuning", "tune"]


class Tuning(NamedTuple):
    """The outcome of a search, in the caller's units, for k targets and d columns."""

    alphas: Array  # descending
    errors: Array  # (n_alphas, n_splits): held-out mean squared errors, averaged over the targets
    coef_path: Array  # (n_alphas, k, d): the fits to all the rows
    solution: Solution  # at the best alpha
    status: Status  # of the first fit that fell short, if any did


@np.errstate(all="ignore")
def tune(
    data: Data, settings: Settings, alphas: Array | int, splitter: Splitter | None, n_splits: int
) -> Tuning:
    """Cross-validate the alphas, and fit the best.

    `alphas` descends, or is how many to choose. With no splitter, one row is left out at a time.
    `n_splits` serves only the progress bar.
    """
    width = data.n_columns
    data, columns = data.without_empty_columns(np.zeros((0, width))) or (data, None)
    assert isinstance(data, StoredRows)
    # Which columns count as constants depends on whether there is a penalty, but not on its size.
    settings = replace(settings, alpha=1.0 if isinstance(alphas, int) else alphas[0])
    n_alphas = alphas if isinstance(alphas, int) else len(alphas)
    with progress_bar(settings, n_splits + 1, "path") as bar:
        held_out: HeldOut
        if splitter:
            held_out = BySplits(data, settings, bar, splitter, n_alphas)
        else:
            held_out = LeaveOneOut(data, settings, bar)
        if isinstance(alphas, int):
            trial = _automatic_trial(held_out, alphas)
        else:
            trial = held_out.trial(alphas)
    return _fit_at_best(held_out.loss, trial, settings, width, columns)


def _automatic_trial(held_out: HeldOut, count: int) -> Trial:
    """Try `count` alphas, on a grid that reaches down to the best one."""

    def scout(alphas: Array) -> tuple[Array, Array]:
        # These only show where the grid must reach, so their status is not kept.
        trial = held_out.trial(alphas)
        return trial.errors.mean(axis=1), trial.coef[-1]

    first = held_out.trial(first_grid(held_out.loss, held_out.penalty, count))
    lower_end = LowerEnd(held_out.loss, held_out.penalty, held_out.settings)
    best = lower_end.better_alpha(first.alphas, first.errors.mean(axis=1), first.coef[-1], scout)
    return first if best is None else held_out.trial(grid_through(first.alphas[0], best, count))


def _fit_at_best(
    loss: DataLoss, trial: Trial, settings: Settings, width: int, columns: Array | None
) -> Tuning:
    """Fit the best alpha to `tol`, and put everything in the caller's units and columns.

    X has `width` columns, of which the loss has only `columns`, if that is not None.
    """
    x_exponents, y_exponents, _ = loss.exponents
    n_targets = len(y_exponents)
    best = int(trial.errors.mean(axis=1).argmin())
    settings = replace(settings, alpha=trial.alphas[best])
    coef_path = np.zeros((len(trial.alphas), n_targets, width))
    places = slice(None) if columns is None else columns
    coef_path[..., places] = np.ldexp(trial.coef, y_exponents[:, None] - x_exponents)

    start = np.zeros((n_targets, 1 + width))
    if not (loss.has_gram or loss.kept_row_gram):  # With either, a warm start only costs passes.
        start[:, 0] = np.ldexp(loss.intercepts(trial.coef[best]).high, y_exponents)
        start[:, 1:] = coef_path[best]
    trace = Trace(settings, start, loss.callers_data.target_shape)
    if columns is not None:
        trace.narrow(columns)
    trace.report(f"alpha = {settings.alpha:g} has the least error")
    tol = settings.tolerance(loss.callers_data.rounding)
    result = minimise(Problem(loss, Penalty.of(settings)), trace, tol)
    solution = trace.solution(result)

    coef_path[best] = solution.coef
    errors = np.ldexp(trial.errors, 2 * y_exponents.max())
    status = trial.status if result.status is Status.CONVERGED else result.status
    return Tuning(trial.alphas, errors, coef_path, solution, status)
