"""The objective J as a function of one or two of its parameters, and its contours."""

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
    """J over m = 1 or 2 parameters θ, with the rest held at the optimum.

        J(θ) = J(θ*) + gᵀ(θ − θ*) + ½ (θ − θ*)ᵀ H (θ − θ*) + Σ λⱼ (|θⱼ| − |θ*ⱼ|)

    Here θ* is the optimum, g and H are the gradient there and the Hessian of the squared error plus
    the ridge, and λ is the L1 penalty. The formula is exact, so drawing J needs no more passes.
    """

    optimum: Array  # θ*, of shape (m,)
    least_loss: float  # J(θ*)
    hessian: Array  # H, of shape (m, m)
    slope: Array  # g, of shape (m,)
    l1: Array  # λ, of shape (m,)
    lower: Array  # (m,): each parameter's lower bound, or −∞

    @property
    def is_quadratic(self) -> bool:
        """Whether there is no L1 term and no bound, so that the contours are ellipses."""
        return not (self.l1.any() or np.isfinite(self.lower).any())

    def loss(self, theta: Array) -> Array:
        """Return J at each θ in an array of shape (..., m), or NaN where θ is out of bounds."""
        move = theta - self.optimum
        l1_change = (abs(theta) - abs(self.optimum)) @ self.l1
        rise = (move @ self.hessian * move).sum(axis=-1) / 2 + move @ self.slope + l1_change
        is_out_of_bounds = (theta < self.lower).any(axis=-1)
        return np.asarray(np.where(is_out_of_bounds, np.nan, self.least_loss + rise))


def section_of(best: Solution, data: Data, chosen: list[int]) -> Section:
    """Return the section through the optimum `best`, over the `chosen` positions in its θ."""
    terms = Penalty.of(best).in_callers_units(DataLoss(data, best.fit_intercept, gram=False))
    # The vectors here are [intercept, coef], even if the fit's own θ has no intercept.
    places = np.array(chosen) + (0 if best.fit_intercept else 1)
    theta = np.append(best.intercept, best.coef)
    l1 = np.append(0.0, terms.l1)[places]
    lower = np.append(-np.inf, terms.lower)[places]

    unit_vectors = (np.arange(len(theta)) == places[:, None]).astype(float)
    hessian = raw.hessian_product(data, terms.l2, unit_vectors)[:, places]
    _, gradients = raw.loss_and_gradient(data, theta[None])
    gradient = gradients[0] + np.append(0.0, terms.l2) * theta
    # Without an L1 term or a bound, a parameter's slope at the optimum is only rounding error.
    slope = np.where(np.isfinite(lower) | (l1 > 0), gradient[places], 0)
    return Section(theta[places], best.loss, hessian, slope, l1, lower)


def draw_contours(ax: Axes, section: Section, half_widths: Array) -> None:
    """Draw the contours of a section over two parameters, to fill a box of these half-widths.

    Unscaled columns make the contours ellipses too thin for a rectangular grid to resolve. So J is
    evaluated on a polar mesh, whose ring of radius r is the ellipse (θ − θ*)ᵀ H (θ − θ*) = r².
    """
    curvatures, directions = np.linalg.eigh(section.hessian * np.outer(half_widths, half_widths))
    if not curvatures[1] > 0:
        return
    curvatures = np.maximum(curvatures, 1e-10 * curvatures[1])  # H may be singular.
    n_rings = 16 if section.is_quadratic else 301
    radii = np.sqrt(curvatures[1]) * np.geomspace(0.02, 4, n_rings)
    angles = np.linspace(0, 2 * np.pi, 721)
    semi_axes = half_widths[:, None] * (directions / np.sqrt(curvatures))
    ellipse = semi_axes @ [np.cos(angles), np.sin(angles)]
    mesh = section.optimum + ellipse.T * radii[:, None, None]  # (rings, angles, 2)

    losses = section.loss(mesh)
    if section.is_quadratic:  # Each ring is then a contour, which rounding would make ragged.
        losses[:] = section.least_loss + radii[:, None] ** 2 / 2
    # The heights are the least J on each of 16 rings, leaving out the innermost and the outermost.
    heights = np.unique(np.fmin.reduce(losses[:: n_rings // 15], axis=1)[1:-1])
    style: dict[str, Any] = {"colors": "0.65", "linewidths": 0.8}
    ax.contour(mesh[..., 0], mesh[..., 1], losses, heights, **style).set_gid("background")
    # An empty line gives the contours an entry in the legend.
    ax.plot([], [], color="0.65", linewidth=0.8, label="contours of J", gid="background")
