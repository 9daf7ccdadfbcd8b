"""The function `solve`, and the steps of a fit that the estimator and `lstsq` share with it."""

import warnings
from dataclasses import replace
from typing import Literal

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import host_array
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.fit import fit
from fastgd._solvers.planning.factors import can_factor
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Callback, Trace
from fastgd._types import Array, ArrayLike


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    callback: Callback = None,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    positive: bool = False,
    standardize: bool = False,
    fit_intercept: bool = True,
    handle_unknown: Literal["error", "ignore"] = "error",
    solver: Literal["auto", "gd"] = "auto",
    learning_rate: float | Literal["auto"] = "auto",
    max_iter: int = 10_000,
    tol: float | Literal["auto"] = "auto",
    store_path: bool = False,
    n_threads: int | None = None,
    verbose: bool = False,
) -> Solution:
    """Minimise J = ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)², plus a penalty.

    `alpha` is the penalty's strength; the textbook's α is `learning_rate`. `GDRegressor` describes
    these and the other settings.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, d)
    y : array of shape (n,) or (n, k)
    sample_weight : array of shape (n,), optional
        A weight of k counts as k copies of the row.
    coef_init : array of shape (d,) or (k, d), optional
    intercept_init : float or array of shape (k,), optional
        Where to start; zero by default.
    callback : callable, optional
        Called with the `Solution` so far after each step. Returning True stops the fit.
    """
    settings = Settings(
        alpha,
        l1_ratio,
        positive,
        standardize,
        fit_intercept,
        solver,
        learning_rate,
        max_iter,
        tol,
        store_path,
        n_threads,
        verbose,
        handle_unknown,
    )
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be callable or None; got {callback!r}")
    data = wrap_labelled(X, y, sample_weight, n_threads, Coding())
    start = first_theta(data, settings, coef_init, intercept_init)
    solution = solve_data(data, settings, start, callback)
    if data.coding is None:
        return solution
    return replace(solution, _coding=tuple(data.coding._replace(handle_unknown=handle_unknown)))


def first_theta(data: Data, settings: Settings, coef: ArrayLike, intercept: ArrayLike) -> Array:
    """Return the θ to start from, of shape (k, 1 + d), from the caller's values or else zeros."""
    theta = np.zeros((data.n_targets, 1 + data.n_columns))
    for name, given, place, shapes in (
        ("coef_init", coef, theta[:, 1:], [(*data.target_shape, data.n_columns)]),
        ("intercept_init", intercept, theta[:, 0], [data.target_shape, ()]),
    ):
        if given is not None:
            values = host_array(given, name)
            if values.shape not in shapes:
                raise ValueError(f"{name} must have shape {shapes[0]}, but has {values.shape}")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} contains NaN or infinity")
            place[...] = values
    if not settings.fit_intercept and theta[:, 0].any():
        raise ValueError("intercept_init was given, but fit_intercept is False")
    return theta


def _warn_unconverged(result: Result, trace: Trace, tol: float, stacklevel: int) -> None:
    """Warn that a fit fell short, with the cause that its solver found and a remedy."""
    from sklearn.exceptions import ConvergenceWarning

    if result.solver == "gd":
        remedy = "Use solver='auto' with learning_rate='auto', scale the columns, or raise max_iter"
    elif result.status is Status.OUT_OF_STEPS or trace.n_iter == trace.max_iter:
        remedy = "Raise max_iter"
    elif result.status in (Status.TOO_SLOW, Status.TOO_LARGE):
        remedy = "Raise max_iter, or raise alpha"
    else:
        remedy = "Drop columns that others nearly repeat, or raise alpha"
    stop = f"fastgd stopped at step {trace.n_iter} without reaching tol={tol:g}"
    message = f"{stop} by {result.solver}: {result.status.value}. {remedy}."
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


def _fit_quietly(data: Data, trace: Trace, tol: float, *, wants_rank: bool = False) -> Result:
    # Overflow and NaN are looked for where they matter, and reported with their cause.
    with trace.progress_bar(), np.errstate(all="ignore"):
        return fit(data, trace.settings, trace, tol, wants_rank=wants_rank)


def solve_data(data: Data, settings: Settings, start: Array, callback: Callback = None) -> Solution:
    """Fit checked data from the θ `start`, and warn if the fit falls short of its tolerance."""
    trace = Trace(settings, start, data.target_shape, callback)
    tol = settings.tolerance(data.rounding)
    result = _fit_quietly(data, trace, tol)
    counts_steps_only = settings.textbook and not tol
    if result.status not in (Status.CONVERGED, Status.STOPPED) and not counts_steps_only:
        _warn_unconverged(result, trace, tol, stacklevel=4)
    return trace.solution(result)


def solve_with_rank(data: Data, settings: Settings) -> tuple[Solution, int | None]:
    """Fit checked data from zero, and return X's rank too, or None if it cannot be found.

    Conjugate gradients can show only that the rank is full. If they do not, the fit is made again
    by a direct solver, provided that X is small enough for one.
    """
    tol = settings.tolerance(data.rounding)
    is_wide = data.costs.n_rows < data.n_columns
    for wants_rank in (is_wide, True):
        trace = Trace(settings, first_theta(data, settings, None, None), data.target_shape)
        result = _fit_quietly(data, trace, tol, wants_rank=wants_rank)
        if wants_rank or result.rank is not None or not can_factor(data):
            break
    if result.status is not Status.CONVERGED:
        _warn_unconverged(result, trace, tol, stacklevel=5)
    return trace.solution(result), result.rank
