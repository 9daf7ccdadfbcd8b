"""Cholesky on the small side of a wide X.

With Z = √w · (X − mean) and t = √w · (y − mean), the optimum of least norm is coef = Zᵀa, where
(Z·Zᵀ + ridge)·a = t. The weights here add up to 1, and the columns keep the caller's units, in
which both the norm and the penalty are stated. A standardised ridge weighs the columns by
M = diag(1 / s²): then coef = M·Zᵀa, and Z·M·Zᵀ takes the place of Z·Zᵀ.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastgd._kernels.fastgd_driver import largest, scaled_triangle
from fastgd._limits import FACTORISATION_ERROR, SUMMING_ERROR
from fastgd._linalg import blas_threads, dots, length, norms, products_of_rows
from fastgd._model.rows import CentredRows
from fastgd._solvers.base import Solver, Task, relative_error
from fastgd._solvers.direct.deflation import LEAST_PIVOT, null_vectors, pivoted_cholesky
from fastgd._solvers.direct.inverse import InverseFactor, inverse_cholesky, probes
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route
from fastgd._types import EPS, Array, DoubleDouble

# Heuristics, as are the small factors of safety below.
_MAX_CONTRACTION = 0.5  # by a pessimistic bound; each step must also be seen to halve the next
_NULL_ELEMENTS = 2**21  # of Zᵀ times null vectors, at a time
_NULL_REFINEMENTS = 3


class _Factor:
    """Of K = Z·Zᵀ + ridge, scaled to a unit diagonal, and filled in along Zᵀ's null space."""

    def __init__(self, rows: CentredRows, *, single: bool) -> None:
        self.rows, self.single, problem, loss = rows, single, rows.problem, rows.problem.loss
        self.ridge = problem.penalty.alpha / loss.moments.weight
        unit, mean = length(loss.x_std * rows.per_unit), loss.x_mean.high
        gram, squares, error = (
            rows.data.row_gram(mean, unit, rows.metric) if single else loss.row_gram(rows.metric)
        )
        self.column_scale = problem.scale * problem.of_columns(rows.per_unit)
        self.gram = gram if isinstance(rows.kept, slice) else gram[np.ix_(rows.kept, rows.kept)]
        squares = np.where(squares > (FACTORISATION_ERROR * unit) ** 2, squares, unit**2)[rows.kept]
        self.scale = np.sqrt(squares * rows.root**2 + self.ridge)
        self.error = error + EPS * length(problem.rms * self.column_scale) / unit  # the mean's
        self.null = rows.root[None][: int(loss.fit_intercept)]  # orthonormal rows
        self.null_error = 0.0

    def _triangle(self, *, single: bool) -> Array:
        lower = scaled_triangle(self.gram, self.rows.root / self.scale, single=single)
        if len(filling := self.null / self.scale):
            filling /= norms(filling)[:, None]
            with blas_threads(lower.size * len(filling), self.rows.data.n_threads):
                syrk = linalg.blas.ssyrk if single else linalg.blas.dsyrk
                lower = syrk(1, filling.T, 1, lower, lower=True, overwrite_c=True)
        return lower

    def factorise(self, max_contraction: float) -> bool:
        """Whether K's rounding is small beside its least eigenvalue."""
        ridge, data = self.ridge / self.scale**2, self.rows.data
        lower = self._triangle(single=self.single)
        if not (inverse := inverse_cholesky(lower, ridge, data.n_targets, data.n_threads)):
            return False
        self.inverse: InverseFactor = inverse
        # Nor may any direction be as small as the rounding of X's values: that is the rank rule's.
        problem, least = self.rows.problem, self.scale.min() / inverse.norm
        if (problem.column_errors().total * self.column_scale).max() >= least:
            return False
        return bool(self.error * np.sqrt(len(lower)) * inverse.norm**2 <= max_contraction)

    def projected(self, vectors: Array) -> Array:
        """Less their parts in the null space, which no coef can fit."""
        if not len(self.null):
            return vectors
        n_threads = self.rows.data.n_threads
        parts = products_of_rows(vectors, self.null, n_threads)
        return vectors - products_of_rows(parts, self.null.T, n_threads)

    def solve(self, vectors: Array) -> Array:
        step = self.inverse.apply(self.projected(vectors) / self.scale) / self.scale
        return self.projected(step)

    def worst_step(self) -> Array:
        """From an error of 1 in each scaled residual: of random signs, plus one at its worst."""
        sample = self.inverse.apply(probes(len(self.scale))[:1])
        worst = self.inverse.power_method[1] * self.inverse.norm
        return self.projected(
            (sample + np.copysign(1, (sample * worst).sum()) * worst) / self.scale
        )

    def leave_out_dependent_rows(self, max_contraction: float) -> bool:
        """Find the null space, and refine it on X. False unless it is null but for rounding."""
        rows, problem, known = self.rows, self.rows.problem, len(self.null)
        tol = LEAST_PIVOT * self.error * np.sqrt(len(self.scale))
        with blas_threads(len(self.scale) ** 3 / 3, rows.data.n_threads):
            R, basic, free = pivoted_cholesky(self._triangle(single=False), tol)
            if not (len(free) and len(basic)):
                return False
            self._set_null(null_vectors(R, basic, free) / self.scale, known)
        if not self.factorise(max_contraction):
            return False
        errors = (
            problem.column_errors().factored * self.column_scale * problem.of_columns(rows.per_unit)
        )
        count = max(_NULL_ELEMENTS // problem.loss.n_columns, 1)
        for _ in range(_NULL_REFINEMENTS):
            is_null, corrections = True, []
            for null in np.split(self.null[known:], range(count, len(free), count)):
                coef = rows.combine(null, compensated=True)
                is_null &= bool((abs(coef[:, problem.varying]) <= errors).all())
                zero = DoubleDouble.of(np.zeros(len(coef)))
                intercept = problem.loss.intercepts(coef, y_mean=zero)
                corrections.append(self.solve(rows.misfit(coef, intercept, 0.0, compensated=False)))
            correction = np.vstack(corrections)
            self._set_null(self.null[known:] + correction, known)
            if is_null:
                # What is left is the rounding of the vectors themselves, in each scaled entry.
                self.null_error = 4 * EPS * float((norms(self.null.T) / self.scale).max())
                return True
        return False

    def _set_null(self, vectors: Array, known: int) -> None:
        """Keep the first `known` null vectors, and add these."""
        with blas_threads(vectors.size * len(vectors), self.rows.data.n_threads):
            basis = linalg.qr(np.vstack([self.null[:known], vectors]).T, mode="economic")[0]
        self.null = np.vstack([self.null[:known], basis.T[known:]])


@dataclass(frozen=True)
class DualCholesky(Solver):
    """Each step solves K·Δa = t − Z·coef − ridge·a, and adds ZᵀΔa to coef.

    The residual is measured on X itself, so K's rounding only slows the steps. Nothing can undo an
    error outside X's row space, so ZᵀΔa is compensated wherever its rounding could matter.
    """

    name = "cholesky"
    goal: float | None = None  # an error to refine to, beyond the task's tol
    single: bool = False  # K in float32

    @property
    def route(self) -> Route:
        return Route.FLOAT32_DUAL_CHOLESKY if self.single else Route.DUAL_CHOLESKY

    def _run(self, task: Task) -> Result:
        factor = _Factor(CentredRows(task.problem), single=self.single)
        limit = 1e-2 if self.goal else _MAX_CONTRACTION
        if factor.factorise(limit) or (not self.single and factor.leave_out_dependent_rows(limit)):
            return _refine(task, factor, self.goal or task.tol)
        return task.fell_short(Status.ILL_CONDITIONED)


def _refine(task: Task, factor: _Factor, goal: float) -> Result:
    rank = len(factor.scale) - len(factor.null)
    problem, loss, rows, k = task.problem, task.problem.loss, factor.rows, len(task.problem.y_std)
    residual = rows.centred_y()
    target = factor.projected(residual)
    unfitted = norms(residual - target) * (len(factor.null) > loss.fit_intercept)
    # The rounding that takes Zᵀa out of the row space, for √w·a of length 1.
    summing_error = SUMMING_ERROR * (min(max(rows.n_rows, 64), 4096) / 4096) ** 0.5
    leak = summing_error * (loss.x_std * loss.x_rms * rows.per_unit**2).max()
    per_residual = (rows.root / factor.scale).max()
    a, coef, intercept = np.zeros_like(target), np.zeros((k, loss.n_columns)), loss.y_mean
    size, previous, leaked, gain = problem.y_std, np.full(k, np.inf), np.zeros(k), 0.0
    residual_error, is_compensated = EPS * size * np.sqrt(len(rows.root)) * rows.root.max(), False
    while True:
        step = factor.solve(residual)
        rounding = leak * norms(step * rows.root)
        compensated = bool((leaked + rounding > goal / 2 * size).any())
        leaked += rounding * (SUMMING_ERROR if compensated else 1)
        change = rows.combine(
            step if gain else np.vstack([step, factor.worst_step()]), compensated=compensated
        )
        lengths = largest(change, loss.x_std)
        gain = gain or 2 * float(lengths[k])  # of error in coef, for one in a scaled residual
        a += step
        new_intercept, coef = problem.changed(coef, intercept, change[:k])
        task.step_to(
            new_intercept, coef, factor.ridge * np.maximum(dots(a, target), 0) + unfitted**2
        )

        size = np.maximum(largest(coef, loss.x_std), problem.y_std)
        error = factor.error * norms(step * factor.scale) + residual_error * per_residual
        error = gain * error + leaked
        done = error <= goal * size
        if is_compensated:  # No float64 coef lies nearer to the optimum than its own rounding.
            done |= lengths[:k] <= 4 * EPS * size * max(1, gain * per_residual)
        is_last = task.trace.n_iter == task.trace.max_iter
        if is_last or (done.all() and not (factor.single and np.isinf(previous).any())):
            is_close = done | (error <= task.tol * size)
            is_close &= gain * factor.null_error * unfitted <= task.tol * size
            if is_close.all():
                return task.converged(relative_error(error, size), rank)
            return task.fell_short(Status.OUT_OF_STEPS if is_last else Status.ILL_CONDITIONED)
        if not (done | (lengths[:k] < previous / 2)).all():
            return task.fell_short(Status.STALLED)

        residual_error, previous = SUMMING_ERROR * norms(coef * loss.x_rms), lengths[:k]
        if is_compensated := bool((gain * per_residual * residual_error > goal / 2 * size).any()):
            residual_error *= SUMMING_ERROR
        intercept = loss.intercepts(coef)
        residual = rows.misfit(coef, intercept, rows.y, compensated=is_compensated)
        if loss.fit_intercept:  # for rounded means
            intercept = DoubleDouble(
                intercept.high, intercept.low + (residual * rows.root).sum(axis=1)
            )
        residual -= factor.ridge * a
