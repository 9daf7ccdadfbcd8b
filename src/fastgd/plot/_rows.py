"""Pictures of the rows beside a fit."""

import functools
from operator import add
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd._data import Data
from fastgd._inputs import arrays
from fastgd._inputs.dataset import host_array
from fastgd._types import Array, ArrayLike
from fastgd.plot._axes import axes, clear_legend, name_axes
from fastgd.plot._fits import one_target, solution_of

_MANY_POINTS = 5000  # More are drawn small and faint, and as pixels even in a vector file.


def _points(coef: Array, intercept: Array, block: Data, start: int) -> list[Array]:
    """Across and up: the one feature and y, or else y and the fitted value."""
    y = host_array(block.y, "y").reshape(-1)
    fitted = y - block.residuals(coef, intercept).reshape(-1)
    if block.n_columns > 1 or block.categories:
        return [np.c_[y, fitted]]
    X = block.host_matrix()
    return [np.c_[X.toarray() if arrays.is_sparse(X) else X, y]]


def fitted(fit: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """With one feature, the points and the fitted line. With more, fitted against actual."""
    solution, (data, columns, target) = solution_of(fit), one_target(fit, X, y)
    coef, intercept = np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)
    ask = functools.partial(_points, coef, intercept)
    across, up = np.concatenate(data.in_blocks(ask, add, data.count_rows())).astype(float).T

    ax, ends, is_many = axes(ax), np.array([across.min(), across.max()]), len(up) > _MANY_POINTS
    size, alpha = (3, 0.2) if is_many else (14, 0.6)
    ax.scatter(across, up, size, alpha=alpha, linewidths=0, rasterized=is_many, label="rows")
    if data.n_columns > 1 or data.categories:
        ax.plot(ends, ends, color="0.25", linewidth=1, label="fitted = actual")
        name_axes(ax, f"actual {target}", f"fitted {target}")
    else:
        slope, colour = coef[0, 0], f"C{len(ax.lines) + 1}"
        label = f"{intercept[0]:.4g} {'−' if slope < 0 else '+'} {abs(slope):.4g} · {columns[0]}"
        ax.plot(ends, intercept + slope * ends, color=colour, linewidth=2, label=label)
        name_axes(ax, columns[0], target)
    clear_legend(ax)
    return ax


def residuals(fit: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A histogram of y − h(x), under the Gaussian of greatest likelihood about zero."""
    solution, data = solution_of(fit), one_target(fit, X, y).data
    errors = data.residuals(np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)).ravel()
    sigma = float(np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)))

    ax = axes(ax)
    # Bins follow σ, so that a few outliers cannot squeeze the bulk into one bar.
    wanted = np.ptp(errors) / sigma * len(errors) ** (1 / 3) / 2.5 if sigma else 1
    ax.hist(errors, int(np.clip(wanted, 1, 300)), density=True, alpha=0.6, label="residuals")
    if sigma:
        z = np.linspace(-4, 4, 401)
        density = np.exp(-(z**2) / 2) / (sigma * np.sqrt(2 * np.pi))
        ax.plot(sigma * z, density, color="C3", label=f"Gaussian, σ = {sigma:.4g}")
    ax.set(xlabel="residual y − h(x)", ylabel="density")
    clear_legend(ax)
    return ax
