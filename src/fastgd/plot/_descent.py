"""Plot the path that a solver's parameters θ take over the objective J.

θ has p entries: the intercept, if there is one, and then the coefficients. A *path* has shape
(steps, p). The plot shows one or two of the parameters, with the rest held at the optimum.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd._data import Data
from fastgd._inputs.dataset import host_array
from fastgd._inputs.settings import Settings
from fastgd._solve import first_theta, solve_data
from fastgd._types import Array, ArrayLike
from fastgd.plot._axes import MARKED_STEPS, axes, clear_legend, name_axes, unused_label
from fastgd.plot._fits import is_fit, one_target, settings_label, solution_of
from fastgd.plot._section import Section, draw_contours, section_of

# A diverging path is drawn until a parameter reaches this size.
_MAX_PARAMETER = 1e100


def descent(
    fit: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    params: Sequence[int | str] | None = None,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a path over the contours of J, or along J's curve if it shows only one parameter.

    `fit` is one made with `store_path=True`, or an array with θ at each step. Such a θ has an entry
    for each column of X, as in `loss_gradient`; or one more, the intercept, first. Several paths on
    one Axes share one set of contours.

    With more than two parameters, `params` picks one or two: by position in θ or by name
    ("intercept", a table's column, or "x0", "x1", ...). The rest are held at the optimum. Pass
    `sample_weight` if the fit had it.
    """
    data, columns, _ = one_target(fit if is_fit(fit) else None, X, y, sample_weight)
    path, settings, default_label = _path_of_fit(fit) if is_fit(fit) else _own_path(fit, data)
    names = columns
    titles = [f"coefficient of {name}" for name in columns]
    if settings.fit_intercept:
        names = ["intercept", *names]
        titles = ["intercept", *titles]
    chosen = _chosen(params, names)

    # The path may have stopped anywhere, so the optimum is found by a fit of its own.
    best = solve_data(data, settings, first_theta(data, settings, None, None))
    section = section_of(best, data, chosen)
    points = path[:, chosen]
    optimum = section.optimum
    titles = [titles[i] for i in chosen]
    if len(chosen) == 1:  # The y axis then shows J.
        points = np.c_[points, section.loss(points)]
        optimum = np.append(optimum, section.least_loss)
        titles.append("loss J")

    ax = axes(ax)
    earlier = [np.asarray(line.get_xydata()) for line in ax.lines if line.get_gid() == "path"]
    _draw_background(ax, section, np.vstack([*earlier, points]))
    ax.plot(
        *points.T,
        "-o",
        markevery=list(range(min(len(points), MARKED_STEPS))),
        label=unused_label(ax, default_label if label is None else str(label)),
        linewidth=1,
        markersize=4,
        gid="path",
    )
    ax.plot(*points[0], "s", color="0.15", label="start", zorder=3)
    ax.plot(*optimum, "*", color="gold", mec="0.15", markersize=14, label="optimum", zorder=3)
    ax.locator_params(nbins=6)  # Unscaled columns make long tick labels, so there must be few.
    ax.ticklabel_format(scilimits=(-3, 5))
    name_axes(ax, *titles)
    clear_legend(ax)
    return ax


def _path_of_fit(fit: Any) -> tuple[Array, Settings, str]:
    """Return a fit's path, the settings that define its J, and a default label."""
    solution = solution_of(fit)
    if solution.path is None:
        raise ValueError("descent draws the path, so fit with store_path=True")
    settings = Settings(
        alpha=solution.alpha,
        l1_ratio=solution.l1_ratio,
        positive=solution.positive,
        standardize=solution.standardize,
        fit_intercept=solution.fit_intercept,
    )
    path = solution.path.reshape(len(solution.path), -1)
    return path, settings, f"steps, {settings_label(solution)}"


def _own_path(thetas: ArrayLike, data: Data) -> tuple[Array, Settings, str]:
    """Return the caller's own path until it diverges, settings for a plain J, and a label."""
    d = data.n_columns
    path = host_array(thetas, "a path that is not a fit").astype(float)
    if path.size and path.ndim:
        path = path.reshape(len(path), -1)
    if path.ndim != 2 or path.shape[1] not in (d, d + 1):
        raise ValueError(
            f"a path must have a row for each step, with {d} entries as in loss_gradient, or "
            f"{d + 1} with the intercept first; got shape {np.shape(thetas)}"
        )
    is_drawable = (abs(path) < _MAX_PARAMETER).all(axis=1)
    path = path[np.logical_and.accumulate(is_drawable)]
    if not len(path):
        raise ValueError("the path starts at NaN or infinity")
    return path, Settings(fit_intercept=path.shape[1] > d), "steps"


def _chosen(params: Sequence[int | str] | None, names: list[str]) -> list[int]:
    """Return the positions in θ of the one or two parameters to show."""
    if params is None and len(names) <= 2:
        return list(range(len(names)))
    positions: dict[object, int] = {name: i for i, name in enumerate(names)}
    positions |= {i: i % len(names) for i in range(-len(names), len(names))}
    wanted = [params] if params is None or np.ndim(params) == 0 else list(params)
    chosen = [positions[param] for param in wanted if param in positions]
    if len(set(chosen)) != len(wanted) or len(wanted) not in (1, 2):
        ellipsis = " ..." if len(names) > 10 else ""
        raise ValueError(
            f"params must name one or two different parameters of θ, by position or from "
            f"{names[:10]}{ellipsis}; got {params!r}"
        )
    return chosen


def _window(path: Array, optimum: Array) -> tuple[Array, Array]:
    """Return the centre and the half-widths of a box that holds the path and the optimum."""
    low = np.minimum(path.min(axis=0), optimum)
    high = np.maximum(path.max(axis=0), optimum)
    # The optimum gets room on every side, so that it shows as the bottom of a bowl.
    reach = np.maximum(high - optimum, optimum - low)
    reach = np.where(reach > 0, reach, np.maximum(abs(optimum), 1))
    low = np.minimum(low, optimum - reach / 2)
    high = np.maximum(high, optimum + reach / 2)
    return (low + high) / 2, 0.56 * (high - low)  # A little over a half leaves a margin.


def _draw_background(ax: Axes, section: Section, points: Array) -> None:
    """Replace the contours or the curve of J with ones that span all the paths' points (m, 2)."""
    for artist in (*ax.lines, *ax.collections):
        if artist.get_gid() == "background":
            artist.remove()
    n_parameters = len(section.optimum)
    centre, half_widths = _window(points[:, :n_parameters], section.optimum)
    low, high = centre - half_widths, centre + half_widths
    if n_parameters == 2:
        draw_contours(ax, section, half_widths)
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    else:
        grid = np.linspace(low, high, 300)
        ax.plot(grid, section.loss(grid), color="0.55", label="J", gid="background", zorder=1)
