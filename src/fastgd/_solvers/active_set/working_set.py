"""Which columns are worth a solver's time: those in use, and those that would gain most by it."""

import numpy as np

from fastgd._limits import STRAY
from fastgd._model.problem import Point, Problem
from fastgd._solvers.base import Task
from fastgd._types import Array

# Heuristics. The first set's Gram matrix costs about as much as a few passes over all the columns.
_FIRST_PER_ROOT, _LEAST_FIRST, _MOST_FIRST = 10, 128, 512
ROUNDING_MARGIN = 100  # times a gradient's error, within which a violation may be rounding


def first_size(n_columns: int) -> int:
    return min(max(int(_FIRST_PER_ROOT * np.sqrt(n_columns)), _LEAST_FIRST), _MOST_FIRST, n_columns)


def foremost(priority: Array, size: int) -> Array:
    """The places of so many of the highest, in order; or of all, if that is not twice as many."""
    if 2 * size > len(priority):
        return np.arange(len(priority))
    return np.sort(np.argpartition(priority, -size)[-size:])


def renewed(problem: Problem, u: Array, excess: Array, is_wanted: Array, last_size: int) -> Array:
    """The next working set, given which columns outside the last are wanted."""
    n_used, n_wanted = int(np.count_nonzero(u)), int(np.count_nonzero(u[is_wanted] == 0))
    # A set that was mostly used up says nothing of how many more will be.
    room = 2 * n_used if 2 * n_used > last_size else n_used
    room = int(min(room, max(most_used(problem) - n_used, 0) + max(n_used, _LEAST_FIRST)))
    least = min(first_size(len(u)), max(2 * n_wanted, _LEAST_FIRST))
    size = max(n_used + min(room, n_used // 8 + 2 * n_wanted), least, last_size)
    return foremost(np.where(u, np.inf, excess), size)


def without_strays(u: Array, size: Array, tol: float) -> Array:
    """Make zero each coefficient that is only rounding, beside its target's size."""
    return np.where(abs(u) > min(STRAY, tol / 8) * size[:, None], u, 0)


def most_used(problem: Problem) -> float:
    """Without a ridge, some optimum uses no more columns than X's rank."""
    return np.inf if problem.penalty.l2 else problem.loss.max_rank


def on_columns(problem: Problem, columns: Array) -> Problem:
    return problem if len(columns) == len(problem.varying) else problem.part(columns)


def feasible_start(task: Task) -> Point | None:
    """The task's start, if it has one and it will serve."""
    problem, start = task.problem, task.resumed().start
    if start is None:
        return None
    if problem.penalty.positive and start.coef.min() < 0:
        start = problem.evaluate(np.maximum(start.coef, 0))
    # Each column that is too many would have to be taken out by a step of its own.
    is_crowded = np.count_nonzero(start.coef, axis=1).max() > 1.5 * most_used(problem)
    return None if is_crowded and task.least_norm else start
