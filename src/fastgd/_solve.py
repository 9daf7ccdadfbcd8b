"""`solve`, and what it shares with the estimator: the start, and the warning."""

import warnings
from dataclasses import replace
from typing import Literal

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import host_array
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.planning import plan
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
        Called with the `Solution` so far after each step. Returning True stops the descent.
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
    """Either part may be None, for zero."""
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


def _warn_unconverged(result: Result, tol: float, n_iter: int, stacklevel: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    if result.solver == "gd":
        remedy = "Use solver='auto' with learning_rate='auto', scale the columns, or raise max_iter"
    elif result.status is Status.OUT_OF_STEPS:
        remedy = "Raise max_iter"
    else:
        remedy = "Drop columns that others nearly repeat, or raise alpha"
    stop = f"fastgd stopped after {n_iter} steps without reaching tol={tol:g}"
    message = f"{stop} by {result.solver}: {result.status.value}. {remedy}."
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


def _solved(
    data: Data, settings: Settings, trace: Trace, *, by_factor: bool = False
) -> tuple[Result, float]:
    tol = settings.tolerance(data.rounding)
    # Overflow and NaN are looked for where they matter, and reported with their cause.
    with trace.progress_bar(), np.errstate(all="ignore"):
        return plan.fit(data, settings, trace, tol, by_factor=by_factor), tol


def solve_data(data: Data, settings: Settings, start: Array, callback: Callback = None) -> Solution:
    trace = Trace(settings, start, data.target_shape, callback)
    result, tol = _solved(data, settings, trace)
    if result.status not in (Status.CONVERGED, Status.STOPPED) and (tol or not settings.textbook):
        _warn_unconverged(result, tol, trace.n_iter, stacklevel=4)
    return trace.solution(result)


def solve_with_rank(data: Data, settings: Settings) -> tuple[Solution, int | None]:
    """Descent can show only that a rank is full. Any other takes a factor, or stays unknown."""
    for by_factor in (False, True):
        trace = Trace(settings, first_theta(data, settings, None, None), data.target_shape)
        by_factor |= data.costs.n_rows < data.n_columns
        result, tol = _solved(data, settings, trace, by_factor=by_factor)
        if by_factor or result.rank is not None or not plan.can_factor(data):
            break
    if result.status is not Status.CONVERGED:
        _warn_unconverged(result, tol, trace.n_iter, stacklevel=5)
    return trace.solution(result), result.rank
