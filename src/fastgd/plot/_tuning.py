"""Plots of a `GDRegressorCV`'s search for alpha."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd.plot._axes import axes, legend

# How many coefficients get a colour and a name. matplotlib's default cycle has ten colours.
_NAMED_COEFFICIENTS = 10


def _alpha_axes(model: Any, ax: Axes | None) -> Axes:
    """Return Axes with alpha on a logarithmic x axis, and a line at the chosen alpha."""
    if not hasattr(model, "alphas_"):
        raise TypeError(f"model must be a fitted GDRegressorCV; got {model!r}")
    ax = axes(ax)
    positive = model.alphas_[model.alphas_ > 0]
    if len(positive) == len(model.alphas_):
        ax.set_xscale("log")
    elif len(positive):  # This scale is linear near zero, so that alpha = 0 can be shown.
        ax.set_xscale("symlog", linthresh=positive[-1])
    ax.axvline(model.alpha_, color="0.2", linestyle=":", label=f"alpha_ = {model.alpha_:.3g}")
    ax.set_xlabel("alpha")
    return ax


def alpha_path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a `GDRegressorCV`'s error on held-out rows against alpha, and mark its choice."""
    ax = _alpha_axes(model, ax)
    alphas = model.alphas_
    errors = model.mse_path_
    mean = errors.mean(axis=1)
    n_splits = errors.shape[1]
    if n_splits > 1:
        ax.plot(alphas, errors, color="0.75", linewidth=0.7)[0].set_label("each split")
    label = f"mean of {n_splits} splits" if n_splits > 1 else "held out"
    marker = "." if len(alphas) < 20 else ""
    ax.plot(alphas, mean, color="C0", linewidth=2, marker=marker, label=label)
    ax.plot(model.alpha_, mean.min(), "o", color="C3")
    ax.set_yscale("log" if 0 < 10 * errors.min() < errors.max() else "linear")
    ax.set_ylabel("mean squared error")
    legend(ax, loc="best")
    return ax


def coef_path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a `GDRegressorCV`'s coefficients against alpha.

    The ten that are largest at the chosen alpha are named, and the rest are grey.
    """
    if np.ndim(getattr(model, "coef_", 0)) > 1 and len(model.coef_) > 1:
        raise ValueError("this picture shows one target; fit one column of y")
    ax = _alpha_axes(model, ax)
    alphas = model.alphas_
    coef = model.coef_path_.reshape(len(alphas), -1)
    # Rank the coefficients by their size at the chosen alpha, and then by their largest anywhere.
    order = np.lexsort((-abs(coef).max(axis=0), -abs(model.coef_.ravel())))
    named, unnamed = np.split(order, [_NAMED_COEFFICIENTS])
    grey = coef[:, unnamed[coef[:, unnamed].any(axis=0)]]
    if grey.size:
        # One line, with a NaN between paths, is far quicker to draw than thousands of lines.
        across = np.tile(np.append(alphas, np.nan), grey.shape[1])
        up = np.pad(grey, ((0, 1), (0, 0)), constant_values=np.nan).T.ravel()
        ax.plot(across, up, color="0.8", linewidth=0.6)
    for j in named:
        ax.plot(alphas, coef[:, j], label=model.coef_names_[j])
    ax.set_ylabel("coefficient")
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
