"""Pictures of a descent: a fit's, or the caller's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastgd._inputs.dataset import host_array
from fastgd._inputs.settings import Settings
from fastgd._model import raw
from fastgd._model.penalty import Penalty
from fastgd._solve import first_theta, solve_data
from fastgd._types import Array, ArrayLike
from fastgd.plot._axes import axes, clear_legend, name_axes, unused_label
from fastgd.plot._fits import is_fit, one_target, settings_label, solution_of
from fastgd.plot._section import Section, draw_contours, section_of

_MARKED_STEPS = 60  # Past this many, markers would merge into a smear.
_FAR = 1e100  # A diverging path is drawn up to here.


def _losses(fit: Any) -> tuple[Array, str]:
    """And a label."""
    if is_fit(fit):
        return solution_of(fit).loss_curve, settings_label(solution_of(fit))
    losses = host_array(fit, "a curve that is not a fit").astype(float)
    if losses.ndim != 1 or not len(losses):
        raise ValueError(f"losses must have one entry for each step, but have shape {losses.shape}")
    return np.where(abs(losses) < _FAR**2, losses, np.nan), "losses"


def loss_curve(*fits: Any, labels: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """J against the step, on a logarithmic axis, for each fit or array of losses."""
    if not fits:
        raise ValueError("loss_curve needs at least one fit, or array of losses")
    labels = [labels] if isinstance(labels, str) else labels
    if labels is not None and len(labels) != len(fits):
        raise ValueError(f"labels must have one entry for each of the {len(fits)} curves")
    curves, ax = list(map(_losses, fits)), axes(ax)
    for i, (losses, label) in enumerate(curves):
        label = unused_label(ax, label if labels is None else str(labels[i]))
        ax.plot(losses, marker="o" * (len(losses) <= _MARKED_STEPS), markersize=3, label=label)
    drawn = [np.asarray(line.get_ydata()) for line in ax.lines]
    steps = [max(len(losses) - 1, 1) for losses in drawn]
    if max(steps) > 100 * min(steps):  # Keep a two-step fit visible beside a long one.
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(left=0, auto=None)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    losses = np.concatenate(drawn)
    ax.set_yscale("log" if (losses > 0).any() and not (losses < 0).any() else "linear")
    name_axes(ax, "step", "loss J")
    clear_legend(ax)
    return ax


def _chosen(params: Sequence[int | str] | None, names: list[str]) -> list[int]:
    if params is None and len(names) <= 2:
        return list(range(len(names)))
    positions: dict[object, int] = {name: i for i, name in enumerate(names)}
    positions |= {i: i % len(names) for i in range(-len(names), len(names))}
    wanted = [params] if params is None or np.ndim(params) == 0 else list(params)
    chosen = [positions[param] for param in wanted if param in positions]
    if not (len(set(chosen)) == len(wanted) and len(wanted) in (1, 2)):
        raise ValueError(
            f"params must name one or two different parameters of θ, by position or from "
            f"{names[:10]}{' ...' * (len(names) > 10)}; "
            f"got {params!r}"
        )
    return chosen


def _window(path: Array, optimum: Array) -> tuple[Array, Array]:
    """The centre and half-widths of a box that holds the path and the optimum."""
    low, high = np.minimum(path.min(axis=0), optimum), np.maximum(path.max(axis=0), optimum)
    # The optimum gets room on every side, so that it shows as the bottom of a bowl.
    reach = np.maximum(high - optimum, optimum - low)
    reach = np.where(reach > 0, reach, np.maximum(abs(optimum), 1))
    low, high = np.minimum(low, optimum - reach / 2), np.maximum(high, optimum + reach / 2)
    return (low + high) / 2, 0.56 * (high - low)


def _own_path(thetas: ArrayLike, d: int) -> Array:
    """As far as it stays finite."""
    path = host_array(thetas, "a path that is not a fit").astype(float)
    path = path.reshape(len(path), -1) if path.size and path.ndim else path
    if path.ndim != 2 or path.shape[1] not in (d, d + 1):
        raise ValueError(
            f"a path must have a row for each step, with {d} entries as in loss_gradient, or "
            f"{d + 1} with the intercept first; got shape {np.shape(thetas)}"
        )
    if not len(path := path[np.logical_and.accumulate((abs(path) < _FAR).all(axis=1))]):
        raise ValueError("the path starts at NaN or infinity")
    return path


def _draw_background(ax: Axes, section: Section, points: Array) -> None:
    """Afresh, around all the paths so far. With one parameter their second column is J."""
    for artist in [each for each in (*ax.lines, *ax.collections) if each.get_gid() == "background"]:
        artist.remove()
    centre, half = _window(points[:, : len(section.optimum)], section.optimum)
    if len(centre) == 2:
        draw_contours(ax, section, half)
        ax.set(
            xlim=centre[0] + half[0] * np.array([-1, 1]),
            ylim=centre[1] + half[1] * np.array([-1, 1]),
        )
    else:
        grid = np.linspace(centre - half, centre + half, 300)
        ax.plot(grid, section.loss(grid), color="0.55", label="J", gid="background", zorder=1)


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
    """A path on J's parabola, or over its contours. Several on one Axes share those.

    `fit` is one made with `store_path=True`, or an array with θ at each step. Such a θ has an entry
    for each column of X, as in `loss_gradient`; or one more, the intercept, first.

    With more than two parameters, `params` picks two: by position in θ or by name ("intercept", a
    table's column, or "x0", "x1", ...). The rest are held at the optimum. Pass `sample_weight` if
    the descent had it.
    """
    data, columns, _ = one_target(fit if is_fit(fit) else None, X, y, sample_weight)
    settings: dict[str, Any]
    if is_fit(fit):
        if (solution := solution_of(fit)).path is None:
            raise ValueError("descent draws the path, so fit with store_path=True")
        path, default = (
            solution.path.reshape(len(solution.path), -1),
            f"steps, {settings_label(solution)}",
        )
        settings = Penalty.of(solution)._asdict() | {"fit_intercept": solution.fit_intercept}
    else:
        path, default = _own_path(fit, data.n_columns), "steps"
        settings = {"fit_intercept": path.shape[1] > data.n_columns}
    names = ["intercept"] * settings["fit_intercept"] + columns
    chosen, wanted = _chosen(params, names), Settings(**settings)
    section = section_of(
        solve_data(data, wanted, first_theta(data, wanted, None, None)), data, chosen
    )
    path, optimum = path[:, chosen], section.optimum
    titles = [
        f"coefficient of {names[i]}" if i >= settings["fit_intercept"] else names[i] for i in chosen
    ]
    if len(chosen) == 1:
        path, optimum = np.c_[path, section.loss(path)], np.append(optimum, section.least_loss)

    ax = axes(ax)
    earlier = [np.asarray(line.get_xydata()) for line in ax.lines if line.get_gid() == "path"]
    _draw_background(ax, section, np.vstack([*earlier, path]))
    style: dict[str, Any] = {"linewidth": 1, "markersize": 4, "gid": "path"}
    label, marked = (
        unused_label(ax, default if label is None else str(label)),
        min(len(path), _MARKED_STEPS),
    )
    ax.plot(*path.T, "-o", markevery=list(range(marked)), label=label, **style)
    ax.plot(*path[0], "s", color="0.15", label="start", zorder=3)
    ax.plot(*optimum, "*", color="gold", mec="0.15", markersize=14, label="optimum", zorder=3)
    ax.locator_params(nbins=6)  # Raw units make long tick labels.
    ax.ticklabel_format(scilimits=(-3, 5))
    name_axes(ax, *[*titles, "loss J"][:2])
    clear_legend(ax)
    return ax


def directional_derivative(
    theta: ArrayLike, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """The slope of J at θ along a unit direction at angle a from the gradient: |∇J| cos a.

    θ has an entry for each column of X, as in `loss_gradient`; or one more, the intercept, first.
    """
    data = one_target(None, X, y).data
    theta, d = host_array(theta, "theta").astype(float), data.n_columns
    if theta.shape not in ((d,), (d + 1,)):
        raise ValueError(f"theta must have {d} or {d + 1} entries; got shape {theta.shape}")
    missing = d + 1 - len(theta)  # the intercept
    gradient = raw.loss_and_gradient(data, np.pad(theta, (missing, 0))[None])[1][0, missing:]
    steepness = float(np.hypot.reduce(gradient, initial=0))
    if not np.isfinite(steepness):
        raise ValueError("the gradient is not finite; look for NaN or infinity in theta, X and y")

    ax = axes(ax)
    degrees = np.linspace(0, 360, 361)
    ax.plot(degrees, steepness * np.cos(np.radians(degrees)), label="|∇J| cos a")
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    ax.plot([0, 360], [steepness] * 2, "^", color="C3", markersize=9, label="steepest ascent")
    ax.plot([180], [-steepness], "v", color="C2", markersize=9, label="steepest descent")
    ax.plot([90, 270], [0, 0], "o", color="0.3", label="level")
    ax.set_xticks(range(0, 361, 90))
    ax.set(xlabel="angle a from the gradient (degrees)", ylabel="slope of J")
    ax.legend(loc="upper center")
    return ax
