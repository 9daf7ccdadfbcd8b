"""Plots of the objective J: its value at each step, and its slope in each direction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastgd._inputs.dataset import host_array
from fastgd._model import raw
from fastgd._types import Array, ArrayLike
from fastgd.plot._axes import MARKED_STEPS, axes, clear_legend, name_axes, unused_label
from fastgd.plot._fits import is_fit, one_target, settings_label, solution_of

# A diverging curve is drawn up to this loss, which keeps matplotlib's arithmetic from overflowing.
_MAX_LOSS = 1e200


def _losses(fit: Any) -> tuple[Array, str]:
    """Return the losses of a fit, or an array of losses once checked, and a default label."""
    if is_fit(fit):
        solution = solution_of(fit)
        return solution.loss_curve, settings_label(solution)
    losses = host_array(fit, "a curve that is not a fit").astype(float)
    if losses.ndim != 1 or not len(losses):
        raise ValueError(f"losses must have one entry for each step, but have shape {losses.shape}")
    return np.where(abs(losses) < _MAX_LOSS, losses, np.nan), "losses"


def loss_curve(*fits: Any, labels: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Plot J against the step for each fit or array of losses, with one of `labels` for each.

    The axis of J is logarithmic, unless a loss is negative or all are zero.
    """
    if not fits:
        raise ValueError("loss_curve needs at least one fit, or array of losses")
    labels = [labels] if isinstance(labels, str) else labels
    if labels is not None and len(labels) != len(fits):
        raise ValueError(f"labels must have one entry for each of the {len(fits)} curves")
    curves = list(map(_losses, fits))

    ax = axes(ax)
    for i, (losses, default_label) in enumerate(curves):
        label = default_label if labels is None else str(labels[i])
        marker = "o" if len(losses) <= MARKED_STEPS else ""
        ax.plot(losses, marker=marker, markersize=3, label=unused_label(ax, label))

    # The scales must also suit any curves that were on the Axes before.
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


def directional_derivative(
    theta: ArrayLike, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Plot the slope of J at θ in a direction at angle a from the gradient, which is |∇J| cos a.

    θ has an entry for each column of X, as in `loss_gradient`; or one more, the intercept, first.
    """
    data = one_target(None, X, y).data
    d = data.n_columns
    theta = host_array(theta, "theta").astype(float)
    if theta.shape not in ((d,), (d + 1,)):
        raise ValueError(f"theta must have {d} or {d + 1} entries; got shape {theta.shape}")
    n_missing = d + 1 - len(theta)  # This is 1 if θ has no intercept, which is then taken as 0.
    _, gradients = raw.loss_and_gradient(data, np.pad(theta, (n_missing, 0))[None])
    gradient = gradients[0, n_missing:]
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
