"""Read the arguments that the plots share: a fit, and the data that goes with it.

A *fit* is a fitted estimator, a `Solution` or a `DivergenceError`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd._data import StoredRows, wrap_labelled
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.frames.column_names import are_positions
from fastgd._solution import DivergenceError, Solution
from fastgd._types import ArrayLike


def is_fit(value: object) -> bool:
    return isinstance(value, DivergenceError | Solution) or hasattr(value, "_solution")


def solution_of(fit: Any) -> Solution:
    """Return the `Solution` of any kind of fit."""
    if isinstance(fit, DivergenceError):
        return fit.solution
    if isinstance(fit, Solution):
        return fit
    if not hasattr(fit, "_solution"):
        raise TypeError(f"fit must be an estimator, a Solution or DivergenceError; got {fit!r}")
    solution: Solution = fit._solution()
    return solution


def settings_label(solution: Solution) -> str:
    """Return a label for a legend, with the fit's learning rate and its penalty."""
    rate = solution.learning_rate
    label = "default solver" if rate is None else f"learning_rate = {rate:.3g}"
    if solution.alpha:
        label += f", alpha = {solution.alpha:g}"
    if solution.alpha and solution.l1_ratio:
        label += f", l1_ratio = {solution.l1_ratio:g}"
    return label


class NamedData(NamedTuple):
    """Data with one target, and the names to put on the axes."""

    data: StoredRows
    columns: list[str]  # a name for each coefficient, so a category has one for each level
    target: str


def one_target(fit: Any, X: ArrayLike, y: ArrayLike, weight: ArrayLike = None) -> NamedData:
    """Read data that must have one target, and check it against the fit unless that is None."""
    solution = None if fit is None else solution_of(fit)
    coding = Coding() if solution is None else Coding(*solution._coding)
    data = wrap_labelled(X, y, weight, None, coding)
    is_estimator = hasattr(fit, "_check_columns")
    if is_estimator:
        fit._check_columns(data)
    if data.n_targets > 1 or (solution and len(np.atleast_2d(solution.coef)) > 1):
        raise ValueError("this picture shows one target; fit one column of y")
    if solution and solution.coef.size != data.n_columns:
        raise ValueError(f"X has {data.n_columns} columns, but the fit has {solution.coef.size}")

    # The names are X's own if it has any, or else the estimator's, or else x0, x1, ...
    names = data.headers.X.names_as_text
    if is_estimator and are_positions(names):
        names = fit._feature_names()
    if are_positions(names):
        names = [f"x{j}" for j in range(data.n_features)]
    target_names = data.headers.y.names_as_text
    target = "y" if are_positions(target_names) else target_names[0]
    return NamedData(data, (data.coding or Coding()).coef_names(names), target)
