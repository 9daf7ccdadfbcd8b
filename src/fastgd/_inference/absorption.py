"""Absorbed categories, by Frisch, Waugh and Lovell's theorem.

Once the other columns and y are stripped of their fits by the absorbed levels, regressing y on
those columns gives the full model's coefficients, residuals and covariance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd._data import Data, Projection, partial_out
from fastgd._data.selection import Selection
from fastgd._inference.absorbed_rank import AbsorbedLevels, Rank
from fastgd._inference.design import Design
from fastgd._linalg import dots
from fastgd._linalg.conjugate_gradients import Recurrence
from fastgd._model.loss import DataLoss, PartLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.fixed_effects.schur import Eliminated, eliminate_levels
from fastgd._solvers.trace import Halt
from fastgd._types import Array

# Errors in a stripped column. A descent gains no more than the first, since beyond that it would
# follow rounding into any null space. The second is beside what the column was.
_TOL, _LEAST_ERROR = 1e-8, 1e-12
# Once a step has cut the error so quickly, a short last one is trusted to do so too.
_QUICK, _LAST_STEP = 1e-3, 1e-6
_NOISE = 100 * _LEAST_ERROR  # What is left of a column is nothing, if it is no more.
_MAX_STEPS, _AT_A_TIME, _MAX_EFFECTS = 2000, 2**19, 2**28


class Absorbed(NamedTuple):
    """Sizes are in the caller's units."""

    data: Data  # what is left of the other columns and of y
    x_noise: Array | float  # from taking the levels out
    x_rounding: Array | float  # from storing the columns
    y_noise: float
    y_std: float
    size: float  # that the fit's tol was relative to
    levels: AbsorbedLevels
    rank: Rank  # of the levels, with a constant


def _gradients(problem: Problem, u: Array, of_y: bool) -> tuple[Array, Array]:
    """Of half the mean square of X·u, or of X·u − y; and that mean square."""
    if not of_y:
        return problem.hessp(u)
    point = problem.evaluate(problem.coef_of(u))
    return point.gradient, point.value


def _descent(
    problem: Problem, levels: Array, solver: Eliminated, gradient: Array, value: Array, unit: float
) -> Array:
    """The move in the levels that makes each gradient zero. It keeps `value` up to date.

    The error that counts is in X·u, and its square is near ρ.
    """
    cg, last = Recurrence(gradient, solver, _LEAST_ERROR * unit / 10), np.zeros(len(value))
    least = np.maximum(_TOL**2 * value, (_LEAST_ERROR * unit) ** 2)
    for _ in range(_MAX_STEPS):
        allowed = np.maximum(_LAST_STEP**2 * value * (cg.rho <= _QUICK**2 * last), least)
        if not len(active := np.flatnonzero(cg.rho > allowed)):
            return np.asarray(cg.move + cg.direction)
        directions, rho = np.zeros((len(active), len(problem.varying))), cg.rho[active]
        directions[:, levels] = cg.directions(active)
        product, curvature = problem.hessp(directions)
        if (step := cg.step(active, product.take(levels, axis=1), curvature)) is None:
            break
        value[active], last[active] = value[active] - step[0] * rho, rho
    raise Halt


def _regress(
    problem: Problem, levels: Array, solver: Eliminated | None, coef: Array, of_y: bool
) -> Array:
    """coef, with the levels' changed until the residuals are orthogonal to them.

    One category needs no solver: each of its levels takes its rows' mean.
    """
    u, unit = problem.u_of(coef), problem.y_std[0] if of_y else 1.0
    for _ in range(2):
        gradient, start = _gradients(problem, u, of_y)
        gradient, value = gradient.take(levels, axis=1), start.copy()
        if (dots(gradient, gradient) <= _LEAST_ERROR**2 * value).all():
            break
        if solver is None:
            move = gradient / -(problem.rms[levels] ** 2)
            value += dots(move, gradient)
        else:
            move = _descent(problem, levels, solver, gradient, value, unit)
        u[:, levels] += move
        if (value >= 1e-3 * start).all():  # Else the error is large beside what is left.
            break
    return problem.coef_of(u)


def _effects(
    problem: Problem, solver: Eliminated | None, absorbed: Array, shown: Array, coef: Array
) -> Array:
    """The regression of each shown column on the absorbed ones, and then that of y."""
    loss, effects = problem.loss, np.zeros((len(shown) + 1, len(absorbed)))
    levels = np.flatnonzero(np.isin(problem.varying, absorbed, kind="table"))
    for start in range(0, len(shown), step := max(_AT_A_TIME // loss.n_columns, 2)):
        columns = shown[start : start + step]
        units, std = np.zeros((len(columns), loss.n_columns)), loss.x_std[columns]
        units[np.arange(len(columns)), columns] = np.where(std, -1 / std, 0)
        found = _regress(problem, levels, solver, units, of_y=False).take(absorbed, axis=1)
        np.multiply(found, std[:, None], out=effects[start : start + len(found)])
    effects[-1] = _regress(problem, levels, solver, coef[None], of_y=True)[0, absorbed]
    effects[-1] += np.einsum("j,jl->l", coef[shown], effects[:-1])
    return effects


def absorb(
    loss: DataLoss,
    theta: Array,
    spans: list[slice],
    design: Design,
    check_rank: Callable[[Rank], None],
) -> Absorbed:
    """`loss` has an intercept, which the levels add up to anyway."""
    problem, absorbed, shown = Problem(loss, Penalty()), np.r_[tuple(spans)], design.columns
    if len(absorbed) * (len(shown) + 1) > _MAX_EFFECTS:
        raise ValueError(
            f"summary would regress {len(shown):,} columns on {len(absorbed):,} absorbed levels, "
            f"and holds at most {_MAX_EFFECTS:,} such coefficients. Absorb the other large "
            "categories too."
        )
    contrasted = np.zeros_like(theta)
    contrasted[0, 1 + absorbed] = theta[0, 1 + absorbed]
    contrasted[0, 1 + shown] = design.theta[0, 1:]
    mean, coef = loss.moments.mean.high, loss.from_callers(contrasted)[1]
    counts = np.array([np.count_nonzero(mean[span]) for span in spans])
    solver, n_groups = None, np.ones((len(spans),) * 2, int)
    try:
        if np.count_nonzero(counts > 1) > 1:
            solver = eliminate_levels(Problem(PartLoss(loss, Selection(absorbed)), Penalty()))
            assert solver.null_space is not None
            n_groups[np.ix_(counts > 1, counts > 1)] = solver.null_space.n_groups
        levels = AbsorbedLevels(loss.callers_data, spans, counts, n_groups)
        check_rank(rank := levels.rank())
        effects = _effects(problem, solver, absorbed, shown, coef[0])
    except Halt:
        raise ValueError(
            "the absorbed categories are too weakly connected to be projected out. Leave out the "
            "rows of least weight, or absorb fewer."
        ) from None
    exponents = np.append(loss.exponents.x[shown], loss.exponents.y)
    effects, both = np.ldexp(effects, exponents[:, None]), np.append(shown, loss.n_columns)
    offsets = -np.einsum("jl,l->j", effects, mean[absorbed])
    projection = Projection(absorbed, shown, np.ldexp(mean[both], exponents), effects, offsets)
    errors = np.ldexp([_NOISE * loss.x_std, loss.rounding * loss.x_rms], loss.exponents.x)
    x_noise, x_rounding = errors[:, shown] if len(shown) else (0.0, 0.0)
    y_std, size = np.ldexp([loss.y_std[0], problem.size(problem.u_of(coef))[0]], exponents[-1])
    data = partial_out(loss.callers_data, projection)
    return Absorbed(data, x_noise, x_rounding, _NOISE * y_std, y_std, size, levels, rank)
