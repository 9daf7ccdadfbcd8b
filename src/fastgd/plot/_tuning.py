"""Pictures of a search for alpha."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd.plot._axes import axes, legend

_NAMED_COEFFICIENTS = 10  # as many as there are colours


def _alpha_axes(model: Any, ax: Axes | None) -> Axes:
    """With alpha across, and the chosen one marked."""
    if not hasattr(model, "alphas_"):
        raise TypeError(f"model must be a fitted GDRegressorCV; got {model!r}")
    ax, positive = axes(ax), model.alphas_[model.alphas_ > 0]
    if len(positive) == len(model.alphas_):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive[-1])
    ax.axvline(model.alpha_, color="0.2", linestyle=":", label=f"alpha_ = {model.alpha_:.3g}")
    ax.set_xlabel("alpha")
    return ax


def alpha_path(model: Any, *, ax: Axes | None = None) -> Axes:
    """A `GDRegressorCV`'s error on held-out rows against alpha, with its choice marked."""
    ax = _alpha_axes(model, ax)
    alphas, errors, mean = model.alphas_, model.mse_path_, model.mse_path_.mean(axis=1)
    if (n_splits := errors.shape[1]) > 1:
        ax.plot(alphas, errors, color="0.75", linewidth=0.7)[0].set_label("each split")
    label = f"mean of {n_splits} splits" if n_splits > 1 else "held out"
    ax.plot(alphas, mean, color="C0", linewidth=2, marker="." * (len(alphas) < 20), label=label)
    ax.plot(model.alpha_, mean.min(), "o", color="C3")
    ax.set_yscale("log" if 0 < 10 * errors.min() < errors.max() else "linear")
    ax.set_ylabel("mean squared error")
    legend(ax, loc="best")
    return ax


def coef_path(model: Any, *, ax: Axes | None = None) -> Axes:
    """A `GDRegressorCV`'s coefficients against alpha. The largest at its choice are named."""
    if np.ndim(getattr(model, "coef_", 0)) > 1 and len(model.coef_) > 1:
        raise ValueError("this picture shows one target; fit one column of y")
    ax = _alpha_axes(model, ax)
    alphas, coef = model.alphas_, model.coef_path_.reshape(len(model.alphas_), -1)
    order = np.lexsort((-abs(coef).max(axis=0), -abs(model.coef_.ravel())))
    named, rest = np.split(order, [_NAMED_COEFFICIENTS])
    rest = coef[:, rest[coef[:, rest].any(axis=0)]]
    # One line with gaps draws thousands far sooner than a line for each.
    across, up = np.append(alphas, np.nan), np.pad(rest, ((0, 1), (0, 0)), constant_values=np.nan)
    if rest.size:
        ax.plot(np.tile(across, rest.shape[1]), up.T.ravel(), color="0.8", linewidth=0.6)
    for j in named:
        ax.plot(alphas, coef[:, j], label=model.coef_names_[j])
    ax.set_ylabel("coefficient")
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
