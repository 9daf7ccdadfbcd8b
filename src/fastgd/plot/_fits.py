"""What a picture needs of a fit, and of the data that goes with it."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.frames.column_names import are_positions
from fastgd._solution import DivergenceError, Solution
from fastgd._types import ArrayLike


def is_fit(value: object) -> bool:
    return isinstance(value, DivergenceError | Solution) or hasattr(value, "_solution")


def solution_of(fit: Any) -> Solution:
    if isinstance(fit, DivergenceError):
        return fit.solution
    if isinstance(fit, Solution):
        return fit
    if not hasattr(fit, "_solution"):
        raise TypeError(f"fit must be an estimator, a Solution or DivergenceError; got {fit!r}")
    solution: Solution = fit._solution()
    return solution


def settings_label(solution: Solution) -> str:
    rate = solution.learning_rate
    label = "default solver" if rate is None else f"learning_rate = {rate:.3g}"
    if solution.alpha:
        label += f", alpha = {solution.alpha:g}"
    if solution.alpha and solution.l1_ratio:
        label += f", l1_ratio = {solution.l1_ratio:g}"
    return label


class Named(NamedTuple):
    data: Data
    columns: list[str]  # of X, with one for each level
    target: str


def one_target(fit: Any, X: ArrayLike, y: ArrayLike, weight: ArrayLike = None) -> Named:
    """The data, checked against the fit if there is one."""
    solution = None if fit is None else solution_of(fit)
    data = wrap_labelled(X, y, weight, None, Coding(*solution._coding) if solution else Coding())
    names = data.headers.X.names_as_text
    if hasattr(fit, "_check_columns"):
        fit._check_columns(data)
        names = fit._feature_names() if are_positions(names) else names
    if data.n_targets > 1 or (solution and len(np.atleast_2d(solution.coef)) > 1):
        raise ValueError("this picture shows one target; fit one column of y")
    if solution and solution.coef.size != data.n_columns:
        raise ValueError(f"X has {data.n_columns} columns, but the fit has {solution.coef.size}")
    names = [f"x{j}" for j in range(data.n_features)] if are_positions(names) else names
    targets = data.headers.y.names_as_text
    target = "y" if are_positions(targets) else targets[0]
    return Named(data, (data.coding or Coding()).coef_names(names), target)
