"""Absorbed categories, by Frisch, Waugh and Lovell's theorem.

Once the other columns and y are stripped of their fits by the absorbed levels, regressing y on
those columns gives the full model's coefficients, residuals and covariance.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd._data import Data, Projection, partial_out
from fastgd._data.selection import Selection
from fastgd._inference.design import Design
from fastgd._inputs.groups import Clusters
from fastgd._model.loss import DataLoss, PartLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.krylov import Recurrence
from fastgd._solvers.schur import Eliminated, eliminate_levels
from fastgd._solvers.trace import Halt
from fastgd._types import Array

# Errors in a stripped column: beside what is left of it, or else beside what it was.
_TOL, _LEAST_ERROR = 1e-9, 1e-12
_NOISE = 100 * _LEAST_ERROR  # What is left of a column is nothing, if it is no more.
_MAX_STEPS, _AT_A_TIME, _MAX_EFFECTS = 2000, 2**22, 2**28


class Absorbed(NamedTuple):
    """Sizes are in the caller's units."""

    data: Data  # what is left of the other columns and of y
    noise: Array  # in each of those
    y_std: float
    size: float  # that the fit's tol was relative to
    level_counts: Array
    n_groups: Array  # for each pair, of the sets of their levels that share no row

    def rank(self, among: Array | slice = slice(None)) -> int:
        """Of these categories."""
        return _rank(self.level_counts[among], self.n_groups[among][:, among])


def _rank(counts: Array, n_groups: Array) -> int:
    """It is exact for two categories. For more it is an upper bound: each adds its levels, less the
    most that it shares with one before it."""
    rank, shared, is_left = 1, np.ones(len(counts), int), np.ones(len(counts), bool)
    while is_left.any():  # Prim's order, in which most is shared.
        j = np.where(is_left, shared, 0).argmax()
        rank, is_left[j] = rank + counts[j] - shared[j], False
        shared = np.maximum(shared, n_groups[j])
    return int(rank)


def _unexplained(problem: Problem, levels: Array, solver: Eliminated, u: Array, of_y: bool) -> None:
    """Change each row of u, in those entries, until X·u is orthogonal to the levels.

    With `of_y`, the last is X·u − y. The error that counts is in X·u, and its square is near ρ.
    """
    for _ in range(2):
        slopes = u[: len(u) - of_y]
        gradient, value = problem.hessp(slopes) if len(slopes) else (slopes, np.zeros(0))
        if of_y:
            point, scale = problem.evaluate(problem.coef_of(u[-1:])), problem.y_std[0] or 1
            gradient = np.vstack([gradient, point.gradient / scale])
            value = np.append(value, point.value / scale**2)
        cg = Recurrence(gradient.take(levels, axis=1), solver, _LEAST_ERROR / 10)
        start = value.copy()
        for n_steps in range(_MAX_STEPS + 1):
            allowed = np.maximum(_TOL**2 * (value - 1e-12 * start), _LEAST_ERROR**2)
            if not len(active := np.flatnonzero(cg.rho > allowed)):
                break
            directions, rho = np.zeros((len(active), u.shape[1])), cg.rho[active]
            directions[:, levels] = cg.directions(active)
            product, curvature = problem.hessp(directions)
            step = cg.step(active, product.take(levels, axis=1), curvature)
            if step is None or n_steps == _MAX_STEPS:
                raise Halt
            value[active] -= step[0] * rho
        if of_y:
            cg.move[-1] *= scale
        u[:, levels] += cg.move
        if (value >= 1e-6 * start).all():  # Else the rounding of the first gradient would show.
            return


def _effects(
    problem: Problem, solver: Eliminated, levels: Array, absorbed: Array, shown: Array, coef: Array
) -> Array:
    """The regression of each shown column on the absorbed ones, and then that of y."""
    loss = problem.loss
    effects, count = np.zeros((len(shown) + 1, len(absorbed))), len(shown) + 1
    for start in range(0, count, step := max(_AT_A_TIME // loss.n_columns, 1)):
        columns, of_y = shown[start : start + step], start + step >= count
        units, std = np.zeros((len(columns) + of_y, loss.n_columns)), loss.x_std[columns]
        units[np.arange(len(columns)), columns] = np.where(std, 1 / std, 0)
        if of_y:
            units[-1] = coef
        _unexplained(problem, levels, solver, u := problem.u_of(units), of_y)
        found = problem.coef_of(u).take(absorbed, axis=1)
        effects[start : start + len(found)] = found * np.append(-std, np.ones(int(of_y)))[:, None]
    effects[-1] += np.einsum("j,jl->l", coef[shown], effects[:-1])
    return effects


def absorb(
    loss: DataLoss,
    theta: Array,
    spans: list[slice],
    design: Design,
    check_rank: Callable[[int], None],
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
    effects, n_groups = np.zeros((len(shown) + 1, len(absorbed))), np.ones((len(spans),) * 2, int)
    part = Problem(PartLoss(loss, Selection(absorbed)), Penalty())
    if len(part.varying):
        solver = eliminate_levels(part)
        assert solver.null_space is not None
        n_groups[np.ix_(counts > 1, counts > 1)] = solver.null_space.n_groups
        check_rank(_rank(counts, n_groups))
        levels = np.flatnonzero(np.isin(problem.varying, absorbed, kind="table"))
        try:
            effects = _effects(problem, solver, levels, absorbed, shown, coef[0])
        except Halt:
            raise ValueError(
                "the absorbed categories are too weakly connected to be projected out. Leave out "
                "the rows of least weight, or absorb fewer."
            ) from None
    exponents = np.append(loss.exponents.x[shown], loss.exponents.y)
    effects, both = np.ldexp(effects, exponents[:, None]), np.append(shown, loss.n_columns)
    offsets = -np.einsum("jl,l->j", effects, mean[absorbed])
    projection = Projection(absorbed, shown, np.ldexp(mean[both], exponents), effects, offsets)
    noise = _NOISE * loss.x_std[shown] + (loss.rounding * loss.x_rms)[shown]
    noise = np.ldexp(np.append(noise, _NOISE * loss.y_std), exponents)
    y_std, size = np.ldexp([loss.y_std[0], problem.size(problem.u_of(coef))[0]], exponents[-1])
    return Absorbed(
        partial_out(loss.callers_data, projection), noise, y_std, size, counts, n_groups
    )


_NOWHERE, _GLANCE = -1, 4096


def _owners_in(
    spans: list[slice], clusters: list[Clusters], block: Data, start: int
) -> list[Array | None]:
    """For each category and way to cluster, each level's cluster; None if one is in two."""
    rows = slice(None) if block.weight is None else block.weight > 0
    found: list[Array | None] = []
    for span in spans:
        levels = block.codes_of(span)[rows]
        for codes, _ in clusters:
            codes = codes[start : start + block.count_rows()][rows]
            owners = np.full(span.stop - span.start, _NOWHERE, codes.dtype)
            for part in (slice(_GLANCE), slice(None)):  # Most are ruled out at a glance.
                owners[places := levels[part].astype(np.intp)] = codes[part]
                if not (is_nested := np.array_equal(owners[places], codes[part])):
                    break
            found.append(owners if is_nested else None)
    return found


def _merge_owners(first: list[Array | None], second: list[Array | None]) -> list[Array | None]:
    return [
        None
        if a is None or b is None or ((a != b) & (np.minimum(a, b) != _NOWHERE)).any()
        else np.maximum(a, b)
        for a, b in zip(first, second, strict=True)
    ]


def nested(data: Data, spans: list[slice], clusters: list[Clusters]) -> Array:
    """Which of these categories have each of their levels within one cluster."""
    ask = functools.partial(_owners_in, spans, clusters)
    owners = data.in_blocks(ask, _merge_owners, data.count_rows())
    is_nested = np.reshape([each is not None for each in owners], (len(spans), -1))
    return np.asarray(is_nested.any(axis=1))
