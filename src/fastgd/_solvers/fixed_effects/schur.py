"""Preconditioners for a sparse or coded X: its own Gram matrix, damped and then eliminated."""

import functools
import math
from typing import Any

import numpy as np

from fastgd._data.selection import spans_among
from fastgd._linalg import length
from fastgd._model.problem import Problem
from fastgd._solvers.fixed_effects.elimination import Elimination, with_short_indices
from fastgd._solvers.fixed_effects.level_null_space import LevelNullSpace, whole_categories
from fastgd._solvers.iterative.preconditioners import Preconditioner
from fastgd._solvers.trace import Halt
from fastgd._types import EPS, Array

# Heuristics. Damping makes dependent columns factorable, and the descent makes up for it. Within a
# factor of 100 it is a ridge in the caller's units, which leads to the least norm.
_DAMPING, _DAMPING_RANGE = 1e-7, 100
_FAINT_DAMPINGS, _OVER_ROUNDING = (1e-12, 1e-10), 10  # where the null space is mostly known
_TOL, _ROUGH_TOL = 1e-7, 1e-2  # A descent that went nearer to the damping would have to resolve it.


def _gram(problem: Problem, *, with_ones: bool) -> Any:
    """Over the columns that vary, and then any column of ones. Eliminating that centres X."""
    loss, scale = problem.loss, problem.coef_of(np.ones((1, len(problem.varying))))[0]
    gram = loss.data.sparse_gram(loss.x_mean.high, scale, loss.moments.weight, with_ones)
    kept = np.append(problem.varying, np.full(int(with_ones), loss.n_columns))
    return with_short_indices(gram if len(kept) == gram.shape[0] else gram[kept][:, kept])


def _shift(problem: Problem, median: float) -> Array:
    log_units = problem.log_units
    damping = np.exp(2 * (np.median(log_units) - log_units))
    return np.asarray(problem.ridge + median * damping.clip(1 / _DAMPING_RANGE, _DAMPING_RANGE))


class Eliminated:
    """M is A plus a small diagonal."""

    def __init__(
        self, elimination: Elimination, shift: Array, null_space: LevelNullSpace | None = None
    ) -> None:
        self.elimination, self.null_space = elimination, null_space
        self._shift = shift
        self.known_null = None if null_space is None or null_space.is_empty else null_space

    @property
    def null_metric(self) -> Array | None:
        """A descent on the core keeps to no such metric."""
        return self._shift if self.elimination.is_exact else None

    def apply(self, gradient: Array, floor: Array | float = 0.0, tol: float = _TOL) -> Array:
        (k, d), null = gradient.shape, self.known_null
        rows = np.zeros((k, self.elimination.rounds[0].size))
        rows[:, :d] = null.remove_from_gradient(gradient) if null else gradient
        solution = self.elimination.solve(rows, tol, floor)[:, :d]
        return null.remove(solution) if null else solution

    def _stretch(self, weights: Array) -> float:
        """Of weights · M⁻¹ · weights, with a heuristic margin. Two steps of the power method show a
        direction that stands out from all the rest, and the first one shows any that is local."""
        vector = np.random.default_rng(0).standard_normal((1, len(weights)))
        first = weights * self.apply(weights * vector)  # A rough solve would miss the former.
        second = weights * self.apply(weights * first, tol=_ROUGH_TOL)
        widest = 2 * length(second[0]) / (length(first[0]) + 1e-300)
        return max(widest, float(abs(first).max()), 1e-300)

    @functools.cached_property
    def amplification(self) -> float:
        return self._stretch(np.ones(len(self._shift)))

    def sensitivity(self, column_errors: Array) -> float:
        bound = float(column_errors.max()) * math.sqrt(self.amplification)
        return bound if bound < 0.1 else math.sqrt(self._stretch(column_errors))


def _eliminated(problem: Problem, gram: Any, shift: Array, first: Array | None) -> Elimination:
    shift = np.pad(shift, (0, gram.shape[0] - len(shift)))
    return Elimination(gram, shift, first, problem.loss.data.n_threads)


class SparseFactor:
    """The cheap half of the work. It shows what the other half, the factor, would cost."""

    def __init__(self, problem: Problem) -> None:
        self._shift, self.seconds = _shift(problem, _DAMPING), math.inf
        self._elimination = _eliminated(
            problem, _gram(problem, with_ones=problem.loss.fit_intercept), self._shift, None
        )
        if self._advance():
            self.seconds = self._elimination.seconds

    def _advance(self) -> bool:
        try:
            self._elimination.advance()
        except Halt:
            return False
        return True

    def finish(self, problem: Problem) -> Preconditioner | None:
        is_made = self.seconds < math.inf and self._advance()
        return Eliminated(self._elimination, self._shift) if is_made else None


def by_levels(problem: Problem) -> Preconditioner | None:
    """None if the null space is too tangled to project along."""
    solver = eliminate_levels(problem)
    return solver if solver.null_space is None or solver.null_space.is_manageable else None


def eliminate_levels(problem: Problem) -> Eliminated:
    """For an X with categories, the largest of which goes first."""
    loss, damping, first = problem.loss, _DAMPING, None
    # An L1 term's slope along a null vector need not be zero.
    categories = whole_categories(problem) if problem.penalty.is_smooth else []
    # A whole category stands in for the ones, unless a ridge tells them apart.
    with_ones = loss.fit_intercept and not (categories and problem.ridge_is_negligible)
    gram = _gram(problem, with_ones=with_ones)
    if spans := spans_among(loss.data.categories, problem.varying):
        first = np.zeros(gram.shape[0], bool)
        first[max(spans, key=lambda span: span.stop - span.start)] = True
    null_space = LevelNullSpace(problem, categories, gram) if categories else None
    if null_space:  # The least eigenvalue is that of a chain of all the levels.
        damping = float(np.clip(len(problem.varying) ** -2.0, *_FAINT_DAMPINGS))
    # It must outweigh the rounding in long sums: over a level's neighbours, and over its rows.
    rounding = EPS / 4 * np.diff(gram.indptr)[: len(problem.varying)]
    shares = problem.of_columns(loss.moments.mean.high[: loss.n_columns])
    for span in spans:
        rounding[span] += _OVER_ROUNDING * loss.moments.relative_error * shares[span]
    shift = np.minimum(_shift(problem, damping), problem.ridge + damping) + rounding
    return Eliminated(_eliminated(problem, gram, shift, first), shift, null_space)
