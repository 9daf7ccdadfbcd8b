"""Pictures of a fit. A *fit* is a fitted `GDRegressor`, a `Solution` or a `DivergenceError`.

Each function draws on `ax`, or on a new figure, and returns its Axes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.dataset import host_array
from fastgd._model import raw
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._solution import DivergenceError, Solution
from fastgd._solve import solve
from fastgd._types import Array, ArrayLike

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fastgd.plot needs matplotlib: install the `plot` extra") from error

__all__ = [
    "alpha_path",
    "coef_path",
    "descent",
    "directional_derivative",
    "loss_curve",
    "residuals",
]

_MARKED_STEPS = 60  # Past this many, markers would merge into a smear.
_NAMED_COEFFICIENTS = 10  # as many as there are colours


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _solution_of(fit: Any) -> Solution:
    if isinstance(fit, DivergenceError):
        return fit.solution
    if isinstance(fit, Solution):
        return fit
    if not hasattr(fit, "_solution"):
        raise TypeError(f"fit must be a GDRegressor, Solution or DivergenceError; got {fit!r}")
    solution: Solution = fit._solution()
    return solution


def _one_target(fit: Any, X: ArrayLike, y: ArrayLike, weight: ArrayLike) -> tuple[Solution, Data]:
    solution, data = _solution_of(fit), wrap_labelled(X, y, weight, None)
    if hasattr(fit, "_check_columns"):
        fit._check_columns(data)
    if data.n_targets > 1 or len(np.atleast_2d(solution.coef)) > 1:
        raise ValueError("this picture shows one target; fit one column of y")
    if solution.coef.size != data.n_columns:
        raise ValueError(f"X has {data.n_columns} columns, but the fit has {solution.coef.size}")
    return solution, data


def loss_curve(*fits: Any, ax: Axes | None = None) -> Axes:
    """J against the step, for each fit, on a logarithmic axis."""
    if not fits:
        raise ValueError("loss_curve needs at least one fit")
    solutions = [_solution_of(fit) for fit in fits]
    ax = _axes(ax)
    for solution in solutions:
        rate = solution.learning_rate
        label = "default solver" if rate is None else f"learning_rate = {rate:.3g}"
        if solution.alpha:
            label += f", alpha = {solution.alpha:g}"
        if solution.alpha and solution.l1_ratio:
            label += f", l1_ratio = {solution.l1_ratio:g}"
        marker = "o" if solution.n_iter <= _MARKED_STEPS else ""
        ax.plot(solution.loss_curve, marker=marker, markersize=3, label=label)
    steps = [max(solution.n_iter, 1) for solution in solutions]
    if max(steps) > 100 * min(steps):  # Keep a two-step fit visible beside a long one.
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(left=0)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_yscale("log" if any(s.loss_curve.any() for s in solutions) else "linear")
    ax.set(xlabel="step", ylabel="loss J")
    ax.legend()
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
            f"params must name one or two different parameters of θ, by position or from {names}; "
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


class _Section(NamedTuple):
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


def _section(best: Solution, data: Data, chosen: list[int]) -> _Section:
    terms = Penalty.of(best).in_callers_units(DataLoss(data, best.fit_intercept, gram=False))
    places = np.array(chosen) + (not best.fit_intercept)  # in [intercept, coef]
    units = 1.0 * (np.arange(1 + data.n_columns) == places[:, None])
    hessian = raw.hessian_product(data, terms.l2, units)[:, places]
    theta = np.append(best.intercept, best.coef)
    slope = raw.loss_and_gradient(data, theta[None])[1][0] + np.append(0, terms.l2) * theta
    l1, is_bounded = np.append(0, terms.l1)[places], terms.positive & (places > 0)
    slope = np.where(is_bounded | (l1 > 0), slope[places], 0)
    return _Section(theta[places], best.loss, hessian, slope, l1, np.where(is_bounded, 0, -np.inf))


def _draw_contours(ax: Axes, path: Array, section: _Section) -> None:
    centre, half = _window(path, optimum := section.optimum)
    ax.set(xlim=(centre[0] - half[0], centre[0] + half[0]))
    ax.set(ylim=(centre[1] - half[1], centre[1] + half[1]))
    curvatures, axes = np.linalg.eigh(section.hessian * np.outer(half, half))
    if not curvatures[1] > 0:
        return
    curvatures = np.maximum(curvatures, 1e-10 * curvatures[1])
    # A mesh that follows the ellipses draws them smoothly however thin raw units make them.
    radii = np.sqrt(curvatures[1]) * np.geomspace(0.02, 4, 16 if section.is_quadratic else 301)
    angles = np.linspace(0, 2 * np.pi, 721)
    ellipse = half[:, None] * (axes / np.sqrt(curvatures)) @ [np.cos(angles), np.sin(angles)]
    mesh = optimum + ellipse.T * radii[:, None, None]
    losses = section.loss(mesh)
    if section.is_quadratic:  # Each ring is then a contour, but for rounding.
        losses[:] = section.least_loss + radii[:, None] ** 2 / 2
    levels = np.unique(np.fmin.reduce(losses[:: len(radii) // 15], axis=1)[1:-1])
    ax.contour(mesh[..., 0], mesh[..., 1], losses, levels, colors="0.65", linewidths=0.8)
    ax.plot([], [], color="0.65", linewidth=0.8, label="contours of J")


def descent(
    fit: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    params: Sequence[int | str] | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The path of a fit made with `store_path=True`, on J's parabola or over its contours.

    With more than two parameters, `params` picks two: by position in θ (intercept first) or by
    name ("intercept", a frame's column, or "x0", "x1", ...). The rest are held at the optimum.
    Pass `sample_weight` if the fit had it.
    """
    solution, data = _one_target(fit, X, y, sample_weight)
    if solution.path is None:
        raise ValueError("descent draws the path, so fit with store_path=True")
    columns = data.headers.X.names_as_text or [f"x{j}" for j in range(data.n_columns)]
    names = ["intercept"] * solution.fit_intercept + columns
    chosen = _chosen(params, names)
    settings: dict[str, Any] = Penalty.of(solution)._asdict() | {
        "fit_intercept": solution.fit_intercept
    }
    section = _section(solve(X, y, sample_weight=sample_weight, **settings), data, chosen)
    path, optimum = solution.path.reshape(len(solution.path), -1)[:, chosen], section.optimum

    ax = _axes(ax)
    labels = [n if n == "intercept" else f"coefficient of {n}" for n in (names[i] for i in chosen)]
    if len(chosen) == 2:
        _draw_contours(ax, path, section)
    else:
        centre, half = _window(path, optimum)
        grid = np.linspace(centre - half, centre + half, 300)
        grid, path = (np.column_stack([theta, section.loss(theta)]) for theta in (grid, path))
        optimum = np.append(optimum, section.least_loss)
        ax.plot(*grid.T, color="0.55", label="J")
        labels.append("loss J")
    marked = list(range(min(len(path), _MARKED_STEPS)))
    ax.plot(*path.T, "-o", color="C0", linewidth=1, markersize=4, markevery=marked, label="steps")
    ax.plot(*path[0], "s", color="C2", label="start")
    ax.plot(*optimum, "*", color="C3", markersize=13, label="optimum")
    ax.locator_params(nbins=6)  # Raw units make long tick labels.
    ax.ticklabel_format(scilimits=(-3, 5))
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1], parse_math=False)
    ax.legend()
    return ax


def directional_derivative(
    theta: ArrayLike, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """The slope of J at θ along a unit direction at angle a from the gradient: |∇J| cos a.

    θ has an entry for each column of X, as in `loss_gradient`; or one more, the intercept, first.
    """
    data = wrap_labelled(X, y, None, None)
    theta, d = host_array(theta, "theta").astype(float), data.n_columns
    if data.n_targets > 1 or theta.shape not in ((d,), (d + 1,)):
        raise ValueError(f"theta must have {d} or {d + 1} entries, and y one column")
    missing = d + 1 - len(theta)  # the intercept
    gradient = raw.loss_and_gradient(data, np.pad(theta, (missing, 0))[None])[1][0, missing:]
    steepness = float(np.hypot.reduce(gradient, initial=0))
    if not np.isfinite(steepness):
        raise ValueError("the gradient is not finite; look for NaN or infinity in theta, X and y")

    ax = _axes(ax)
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


def residuals(fit: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A histogram of y − h(x), under the Gaussian of greatest likelihood about zero."""
    solution, data = _one_target(fit, X, y, None)
    errors = data.residuals(np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)).ravel()
    sigma = float(np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)))

    ax = _axes(ax)
    # Bins follow σ, so that a few outliers cannot squeeze the bulk into one bar.
    wanted = np.ptp(errors) / sigma * len(errors) ** (1 / 3) / 2.5 if sigma else 1
    ax.hist(errors, int(np.clip(wanted, 1, 300)), density=True, alpha=0.6, label="residuals")
    if sigma:
        z = np.linspace(-4, 4, 401)
        density = np.exp(-(z**2) / 2) / (sigma * np.sqrt(2 * np.pi))
        ax.plot(sigma * z, density, color="C3", label=f"Gaussian, σ = {sigma:.4g}")
    ax.set(xlabel="residual y − h(x)", ylabel="density")
    ax.legend()
    return ax


def _alpha_axes(model: Any, ax: Axes | None) -> Axes:
    """With alpha across, and the chosen one marked."""
    if not hasattr(model, "alphas_"):
        raise TypeError(f"model must be a fitted GDRegressorCV; got {model!r}")
    ax, positive = _axes(ax), model.alphas_[model.alphas_ > 0]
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
    ax.legend()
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
    ax.plot(alphas, coef[:, named], label=["?"] * len(named))
    ax.set_ylabel("coefficient")
    # Named afterwards, since a legend drops a label that begins with an underscore.
    texts = ax.legend(loc="center left", bbox_to_anchor=(1, 0.5)).get_texts()[-len(named) :]
    names = model._feature_names()
    for j, text, curve in zip(named, texts, ax.lines[-len(named) :], strict=True):
        text.set(text=names[j], parse_math=False)
        curve.set_label(names[j])
    return ax
