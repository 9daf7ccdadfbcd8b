"""J over one or two of its parameters, and its contours there."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from fastgd._data import Data
from fastgd._model import raw
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._solution import Solution
from fastgd._types import Array


class Section(NamedTuple):
    """J over one or two parameters, with the rest held at the optimum."""

    optimum: Array
    least_loss: float
    hessian: Array
    slope: Array  # at the optimum, without the L1 term
    l1: Array
    floor: Array  # 0 where a parameter is kept positive

    @property
    def is_quadratic(self) -> bool:
        return not (self.l1.any() or (self.floor == 0).any())

    def loss(self, theta: Array) -> Array:
        """Along the last axis. It is NaN where θ is not allowed."""
        move, kinks = theta - self.optimum, (abs(theta) - abs(self.optimum)) @ self.l1
        rise = (move @ self.hessian * move).sum(axis=-1) / 2 + move @ self.slope + kinks
        return np.where((theta < self.floor).any(axis=-1), np.nan, self.least_loss + rise)


def section_of(best: Solution, data: Data, chosen: list[int]) -> Section:
    terms = Penalty.of(best).in_callers_units(DataLoss(data, best.fit_intercept, gram=False))
    places = np.array(chosen) + (not best.fit_intercept)  # in [intercept, coef]
    units = 1.0 * (np.arange(1 + data.n_columns) == places[:, None])
    hessian = raw.hessian_product(data, terms.l2, units)[:, places]
    theta = np.append(best.intercept, best.coef)
    slope = raw.loss_and_gradient(data, theta[None])[1][0] + np.append(0, terms.l2) * theta
    l1 = np.append(0, terms.l1)[places]
    lower = np.append(-np.inf, terms.lower)[places]
    slope = np.where(np.isfinite(lower) | (l1 > 0), slope[places], 0)
    return Section(theta[places], best.loss, hessian, slope, l1, lower)


def draw_contours(ax: Axes, section: Section, half: Array) -> None:
    """In and well around a box of these half-widths."""
    curvatures, axes = np.linalg.eigh(section.hessian * np.outer(half, half))
    if not curvatures[1] > 0:
        return
    curvatures = np.maximum(curvatures, 1e-10 * curvatures[1])
    # A mesh that follows the ellipses draws them smoothly however thin raw units make them.
    radii = np.sqrt(curvatures[1]) * np.geomspace(0.02, 4, 16 if section.is_quadratic else 301)
    angles = np.linspace(0, 2 * np.pi, 721)
    ellipse = half[:, None] * (axes / np.sqrt(curvatures)) @ [np.cos(angles), np.sin(angles)]
    mesh = section.optimum + ellipse.T * radii[:, None, None]
    losses = section.loss(mesh)
    if section.is_quadratic:  # Each ring is then a contour, but for rounding.
        losses[:] = section.least_loss + radii[:, None] ** 2 / 2
    levels = np.unique(np.fmin.reduce(losses[:: len(radii) // 15], axis=1)[1:-1])
    style: dict[str, Any] = {"colors": "0.65", "linewidths": 0.8}
    ax.contour(mesh[..., 0], mesh[..., 1], losses, levels, **style).set_gid("background")
    ax.plot([], [], color="0.65", linewidth=0.8, label="contours of J", gid="background")
