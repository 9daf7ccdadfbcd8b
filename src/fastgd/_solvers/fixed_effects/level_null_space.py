"""The null vectors that categories have by their nature. They are found exactly, from the graph.

A category's levels add up to a constant. And where the levels of two fall into groups that share no
row, adding to one category's levels in a group and taking from the other's changes no fitted value.
"""

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from fastgd._data.selection import spans_among
from fastgd._kernels.fastgd_driver import Graph
from fastgd._linalg import norms
from fastgd._model.problem import Problem
from fastgd._solvers.fixed_effects.elimination import Elimination, with_short_indices
from fastgd._solvers.fixed_effects.peeling import peeled_null_vectors
from fastgd._types import EPS, Array

_WHOLE = 1e-9  # Levels whose shares of the weight add up to 1, within this, are a whole category.
_HARMLESS = 1e-13  # of a gradient: too little for the damped factor, or a descent, to notice
_FEW_ROWS, _FIRM_RIDGE = 30, 1e-3  # for each level; and a ridge that settles null vectors quickly
_SHIFT, _TOL = 1e-10, 1e-9  # for null vectors that repeat others; refinement makes up for both


def whole_categories(problem: Problem) -> list[slice]:
    """As entries of u."""
    shares = problem.of_columns(problem.loss.moments.mean.high[: problem.loss.n_columns])
    spans = spans_among(problem.loss.data.categories, problem.varying)
    return [span for span in spans if abs(shares[span].sum() - 1) <= _WHOLE]


def _peeled_vectors(problem: Problem, spans: list[slice]) -> Any:
    """Two categories have none but those of their groups. None if they are too full to use."""
    least_levels = problem.loss.moments.n_rows / _FEW_ROWS
    firsts = [problem.varying[s.start] for s in spans if s.stop - s.start >= least_levels]
    data = problem.loss.data
    thin = [s for s in data.categories if any(s.start <= first < s.stop for first in firsts)]
    if len(thin) < 3 or np.median(problem.ridge) > _FIRM_RIDGE:
        return sparse.csr_array((0, len(problem.varying)))
    vectors = peeled_null_vectors(data, thin)
    return None if vectors is None else vectors[:, problem.varying]


class LevelNullSpace:
    """Projects along them, to where the coefficients have least norm."""

    def __init__(self, problem: Problem, spans: list[slice], gram: Any) -> None:
        graph, entries = Graph(gram), [gram.indptr[s.stop] - gram.indptr[s.start] for s in spans]
        self.n_groups = np.ones((len(spans), len(spans)), int)
        self._groups: list[tuple[slice, slice, int, Array]] = []
        for pair in itertools.combinations(range(len(spans)), 2):
            a, b = sorted(pair, key=entries.__getitem__)
            count, labels = graph.components(spans[a], spans[b])
            self.n_groups[a, b] = self.n_groups[b, a] = count
            if count > 1 or (pair[0] == 0 and not problem.loss.fit_intercept):
                self._groups.append((spans[a], spans[b], count, labels))
        self._constants = spans if problem.loss.fit_intercept else []
        self._peeled = _peeled_vectors(problem, spans)
        self.is_manageable = self._peeled is not None
        self.is_empty = not (self._constants or self._groups)
        if not self.is_empty:
            self._prepare(problem)

    def _vectors(self, size: int) -> Any:
        """As rows, in the units of coef."""
        rows, columns, signs, count = [], [], [], 0
        for span in self._constants:
            columns.append(np.arange(span.start, span.stop))
            rows.append(np.full(len(columns[-1]), count))
            signs.append(np.ones(len(columns[-1])))
            count += 1
        for a, b, n_groups, labels in self._groups:
            columns.append(np.r_[a, b])
            rows.append(labels + count)
            signs.append(np.repeat([1.0, -1.0], [a.stop - a.start, b.stop - b.start]))
            count += n_groups
        places = (np.concatenate(part, dtype=np.int32) for part in (rows, columns))
        vectors = sparse.csr_array((np.concatenate(signs), tuple(places)), shape=(count, size))
        has_more = self._peeled is not None and self._peeled.nnz
        return sparse.vstack([vectors, self._peeled], "csr") if has_more else vectors

    def _prepare(self, problem: Problem) -> None:
        vectors, log_units = self._vectors(len(problem.varying)), problem.log_units
        values = vectors.data * problem.scale[columns := vectors.indices]
        metric = np.exp(2 * (log_units[columns].min() - log_units[columns]))
        lengths = np.sqrt(np.add.reduceat(values * values * metric, vectors.indptr[:-1]))
        values /= lengths.repeat(np.diff(vectors.indptr))
        self._null, self._dual = (
            sparse.csr_array((data, columns, vectors.indptr), shape=vectors.shape)
            for data in (values, values * metric)
        )
        self._null_transposed, self._dual_transposed = self._null.T, self._dual.T
        self._overlaps = None
        if vectors.shape[0] > len(self._constants):  # Else they are orthonormal already.
            self._overlaps = with_short_indices((self._dual @ self._null_transposed).tocsr())
            shift, n_threads = _SHIFT + EPS * np.diff(vectors.indptr), problem.loss.data.n_threads
            self._elimination = Elimination(self._overlaps, shift, None, n_threads)

    def _less_parts(self, rows: Array, measure: Any, transposed: Any, share: float) -> Array:
        """Parts under that share of a row may stay."""
        along, floor = np.array([measure @ row for row in rows]), share * norms(rows)
        if (norms(along) <= floor).all():
            return rows
        parts = along if self._overlaps is None else self._elimination.solve(along, _TOL, floor)
        if self._overlaps is not None:
            parts += self._elimination.solve(along - (self._overlaps @ parts.T).T, _TOL, floor)
        return np.array([row - transposed @ part for row, part in zip(rows, parts, strict=True)])

    def remove(self, u: Array) -> Array:
        return self._less_parts(u, self._dual, self._null_transposed, 8 * EPS)

    def remove_from_gradient(self, gradient: Array) -> Array:
        """The transpose of that. What it removes is rounding."""
        return self._less_parts(gradient, self._null, self._dual_transposed, _HARMLESS)
