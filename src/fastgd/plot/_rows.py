"""Plots that compare a fit with the rows of the data."""

import functools
from operator import add
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd._data import Block, Data
from fastgd._inputs import arrays
from fastgd._inputs.dataset import host_array
from fastgd._types import Array, ArrayLike
from fastgd.plot._axes import axes, clear_legend, name_axes
from fastgd.plot._fits import one_target, solution_of

# More points than this are drawn small and faint, and as pixels even in a vector file.
_MANY_POINTS = 5000


def _has_one_feature(data: Data) -> bool:
    return data.n_columns == 1 and not data.categories


def _points(coef: Array, intercept: Array, block: Block, start: int) -> list[Array]:
    """Return the points of one block of rows, as a list of one (rows, 2) array.

    They are (x, y) if X has one feature, and otherwise (y, fitted value).
    """
    y = host_array(block.y, "y").reshape(-1)
    fitted = y - block.residuals(coef, intercept).reshape(-1)
    if not _has_one_feature(block):
        return [np.c_[y, fitted]]
    X = block.host_matrix()
    return [np.c_[X.toarray() if arrays.is_sparse(X) else X, y]]


def fitted(fit: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the rows beside the fit, which must have one target.

    If X has one numeric column, this shows the points and the fitted line. Otherwise it shows the
    fitted values against the actual ones.
    """
    solution = solution_of(fit)
    data, columns, target = one_target(fit, X, y)
    coef = np.atleast_2d(solution.coef)
    intercept = np.atleast_1d(solution.intercept)
    points_of_block = functools.partial(_points, coef, intercept)
    blocks = data.in_blocks(points_of_block, add, data.count_rows())
    across, up = np.concatenate(blocks).astype(float).T

    ax = axes(ax)
    is_many = len(up) > _MANY_POINTS
    size, opacity = (3, 0.2) if is_many else (14, 0.6)
    ax.scatter(across, up, size, alpha=opacity, linewidths=0, rasterized=is_many, label="rows")
    ends = np.array([across.min(), across.max()])
    if _has_one_feature(data):
        slope = coef[0, 0]
        sign = "−" if slope < 0 else "+"
        label = f"{intercept[0]:.4g} {sign} {abs(slope):.4g} · {columns[0]}"
        colour = f"C{len(ax.lines) + 1}"
        ax.plot(ends, intercept + slope * ends, color=colour, linewidth=2, label=label)
        name_axes(ax, columns[0], target)
    else:
        ax.plot(ends, ends, color="0.25", linewidth=1, label="fitted = actual")
        name_axes(ax, f"actual {target}", f"fitted {target}")
    clear_legend(ax)
    return ax


def residuals(fit: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the residuals y − h(x), where h(x) is the fit's prediction.

    Over it goes the Gaussian of mean zero that fits best, whose σ is their root mean square.
    """
    solution = solution_of(fit)
    data = one_target(fit, X, y).data
    errors = data.residuals(np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)).ravel()
    sigma = float(np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)))

    ax = axes(ax)
    # The bins' width is 2.5 σ / ∛n, so a few outliers cannot squeeze the rest into one bar.
    n_bins = np.ptp(errors) / sigma * len(errors) ** (1 / 3) / 2.5 if sigma else 1
    ax.hist(errors, int(np.clip(n_bins, 1, 300)), density=True, alpha=0.6, label="residuals")
    if sigma:
        z = np.linspace(-4, 4, 401)
        density = np.exp(-(z**2) / 2) / (sigma * np.sqrt(2 * np.pi))
        ax.plot(sigma * z, density, color="C3", label=f"Gaussian, σ = {sigma:.4g}")
    ax.set(xlabel="residual y − h(x)", ylabel="density")
    clear_legend(ax)
    return ax
