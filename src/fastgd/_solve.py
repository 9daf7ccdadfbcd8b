"""`solve`: check the input once, and pick the method."""

import contextlib
import warnings
from typing import Literal

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.dataset import host_array
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers import auto, textbook
from fastgd._solvers.cost import Costs
from fastgd._solvers.problem import Problem
from fastgd._trace import Callback, OutOfSteps, Stopped, Trace
from fastgd._types import EPS, Array, ArrayLike


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    callback: Callback | None = None,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    solver: Literal["auto", "gd"] = "auto",
    learning_rate: float | Literal["auto"] = "auto",
    max_iter: int = 10_000,
    tol: float | Literal["auto"] = "auto",
    store_path: bool = False,
    n_threads: int | None = None,
    verbose: bool = False,
) -> Solution:
    """Minimise J = ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)² + ½ alpha ‖coef‖².

    `alpha` is the ridge penalty; the textbook's α is `learning_rate`. `GDRegressor` describes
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
        alpha, fit_intercept, solver, learning_rate, max_iter, tol, store_path, n_threads, verbose
    )
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be callable or None; got {callback!r}")
    data = wrap_labelled(X, y, sample_weight, n_threads)
    return solve_data(data, settings, coef_init, intercept_init, callback)


def _start(
    data: Data, settings: Settings, coef: ArrayLike | None, intercept: ArrayLike | None
) -> Array:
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
    if theta[:, 0].any() and not settings.fit_intercept:
        raise ValueError("intercept_init was given, but fit_intercept is False")
    return theta


def _warn_unconverged(settings: Settings, tol: float, n_iter: int, out_of_steps: bool) -> None:
    from sklearn.exceptions import ConvergenceWarning

    if settings.textbook:
        remedy = "Use solver='auto' with learning_rate='auto', scale the columns, or raise max_iter"
    elif out_of_steps:
        remedy = "Raise max_iter"
    else:
        remedy = "Some columns are nearly dependent: drop them, or raise alpha"
    warnings.warn(
        f"fastgd stopped after {n_iter} steps without reaching tol={tol:g}. {remedy}.",
        ConvergenceWarning,
        stacklevel=4,
    )


def solve_data(
    data: Data,
    settings: Settings,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    callback: Callback | None = None,
) -> Solution:
    start = _start(data, settings, coef_init, intercept_init)
    tol = settings.tolerance(data.rounding)
    costs = Costs(data.costs, data.n_columns, data.n_targets)
    trace = Trace(settings, start, data.target_shape, callback)
    converged = out_of_steps = False
    # Overflow and NaN are looked for where they matter, and reported with their cause.
    with contextlib.closing(trace), np.errstate(all="ignore"):
        try:
            if settings.textbook:
                converged = textbook.descend(data, costs, settings, tol, trace)
            else:
                moments = data.moments(gram=costs.starts_with_gram(max(tol, EPS)))
                problem = Problem(data, moments, settings.alpha, settings.fit_intercept)
                converged = auto.descend(problem, costs, tol, trace)
        except OutOfSteps:
            out_of_steps = True
        except Stopped:
            return trace.solution(converged=False)
    if not converged and (tol or not settings.textbook):
        _warn_unconverged(settings, tol, trace.n_iter, out_of_steps)
    return trace.solution(converged)
