"""Solves an L1 or non-negative fit whose optimum has too many columns in use to factor them.

A *face* is a set of coefficients that are not zero, with their signs. On one, the objective is a
plain quadratic. The iterate u holds the standardised coefficients.
"""

from dataclasses import dataclass

import numpy as np

from fastgd._linalg import dots
from fastgd._model.penalty import Terms
from fastgd._model.problem import Point, Problem
from fastgd._solvers.active_set import working_set
from fastgd._solvers.active_set.face import Face
from fastgd._solvers.active_set.optimality import OptimalityTest
from fastgd._solvers.base import LEAST_TOL, Solver, Task
from fastgd._solvers.fixed_effects.schur import by_levels
from fastgd._solvers.iterative.cg import conjugate_gradients
from fastgd._solvers.iterative.preconditioners import Jacobi
from fastgd._solvers.prices import Prices
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route
from fastgd._solvers.trace import Halt
from fastgd._types import EPS, Array

# Heuristics.
_SLOPE_LEFT_BY_A_ROUND = 0.03  # a share, while columns outside the working set still gain
_SETTLED_SLOPE = 1e-8  # beside the fit's size; at this slope the signs have usually settled
_SLIGHT_WRONG_SIGN = 1e-5  # likewise; a coefficient this far past zero shows only that they had not
_MAX_FACES, _MAX_FAILURES = 24, 3


def _conjugate(u: Array, slope: Array, direction: Array, product: Array) -> Array:
    """Hestenes and Stiefel's next direction. A coefficient at zero follows its slope alone."""
    curvature = dots(product, direction)[0]
    beta = max(dots(slope, product)[0] / curvature, 0) if curvature > 0 else 0
    direction = beta * (u != 0) * direction - slope
    return np.asarray(direction if dots(direction, slope)[0] < 0 else -slope)


def _first_zero(u: Array, goal: Array, crosses: Array) -> tuple[Array, float]:
    """Return the first point from u to the goal at which a coefficient is zero, and its share of
    the way."""
    shares = np.where(crosses, u / (u - goal), np.inf)
    return np.where(shares == shares.min(), 0, u + shares.min() * (goal - u)), shares.min()


def _pass_budget(part: Problem, patience: float) -> float:
    """Return so many times the price of the active-set method on these columns, in passes."""
    return patience * Prices.of(part.loss.data).active_set


class _Descent:
    def __init__(self, task: Task, patience: float) -> None:
        self.task, self.problem, self.patience = task, task.problem, patience
        self.n_passes, self.most_passes = 0, np.inf
        self.terms = self.problem.own_terms
        self.point: Point = working_set.feasible_start(task) or self.problem.origin()
        self.u, self.columns = self.problem.u_of(self.point.coef), np.arange(0)
        self.part = self.problem

    @property
    def is_spent(self) -> bool:
        return self.n_passes >= min(self.most_passes, self.task.trace.max_iter)

    def go_to(self, u: Array) -> None:
        self.u, self.point = u, self.problem.evaluate(self.problem.coef_of(u))
        self.task.step_to(np.add(*self.point.intercept), self.point.coef, self.point.value)

    def slopes(self) -> Array:
        return self.terms.least_subgradient(self.u, self.point.gradient)

    def _product(self, vector: Array) -> Array:
        self.n_passes += 1
        return self.part.hessp(vector)[0]

    def _clipped(self, u: Array, move: Array, change: Array, slope: Array) -> tuple[Array, Array]:
        """Return the new u and the change in its gradient, given a move and the change it makes.

        A coefficient that would cross zero stops there. The move is shortened until that still
        lowers the objective.
        """
        trial = u + move
        while (crosses := trial * u < 0).any():
            clipped_move = np.where(crosses, -u, move)
            clipped_change = change - self._product(trial * crosses)
            if dots(clipped_move, slope + clipped_change / 2)[0] < 0:
                return u + clipped_move, clipped_change
            first, share = _first_zero(u, trial, crosses)
            # Each try costs a pass, so it halves the crossings and at least quarters the move.
            shrink = min(np.median(u[crosses] / -move[crosses]), 0.25)
            if shrink <= share:
                return first, share * change
            move, change = shrink * move, shrink * change
            trial = u + move
        return trial, change

    def _within_set(
        self, u: Array, gradient: Array, terms: Terms, slope_tol: float
    ) -> tuple[Array, Array]:
        """Run conjugate gradients on the face, which gains and loses columns as it goes.

        It returns u and its gradient, which follows the steps as they were before any rounding.
        """
        direction, product = np.zeros((2, *u.shape))
        while not self.is_spent:
            slope = terms.least_subgradient(u, gradient)
            if abs(slope).max() <= slope_tol:
                break
            direction = _conjugate(u, slope, direction, product)
            product = self._product(direction)
            curvature = max(dots(direction, product)[0], EPS * dots(direction, direction)[0])
            length = -dots(direction, slope)[0] / curvature
            u, change = self._clipped(u, length * direction, length * product, slope)
            gradient = gradient + change
        return u, gradient

    def descend(self, slope_tol: float) -> None:
        """Descend until no column's slope is steeper than this."""
        while (slope := abs(self.slopes()).max()) > max(slope_tol, self.point.gradient_error[0]):
            if self.is_spent:  # A finite budget means that another method can take over.
                raise Halt(Status.TOO_SLOW if self.most_passes < np.inf else Status.OUT_OF_STEPS)
            excess = self.terms.violations(self.point.gradient)[0]
            is_wanted = (excess > slope_tol) | (self.u[0] != 0)
            is_wanted[self.columns] = False
            if is_wanted.any():
                self.columns = working_set.renewed(
                    self.problem, self.u[0], excess, is_wanted, len(self.columns)
                )
                self.part = working_set.on_columns(self.problem, self.columns)
                self.most_passes = _pass_budget(self.part, self.patience)
            near = max(_SLOPE_LEFT_BY_A_ROUND * slope * is_wanted.any(), slope_tol / 2)
            columns, u = self.columns, np.zeros_like(self.u)
            terms, gradient = self.terms.on(columns), self.point.gradient
            found, _ = self._within_set(self.u[:, columns], gradient[:, columns], terms, near)
            u[:, columns] = found
            self.go_to(u)

    def verify_or_improve(self) -> bool:
        """Put the iterate to the `OptimalityTest`. If it fails, move to a point nearer to passing.

        Where its own slopes are too rough, a short descent on all the columns looks further.
        """
        problem, point = self.problem, self.point
        test = OptimalityTest(problem, self.u, point.gradient, point.value)
        if test.passes_by_kkt(point.gradient_error):
            return True
        point = problem.evaluate(point.coef, compensated=True)
        test = OptimalityTest(problem, self.u, point.gradient, point.value)
        self.columns, self.part = np.arange(len(problem.varying)), problem
        v, gradient = self._within_set(
            self.u, point.gradient, self.terms, test.allowed_slope[0] / 2
        )
        slope = abs(self.terms.least_subgradient(v, gradient)).max(axis=1)
        if test.passes(v, slope + point.gradient_error + problem.hessp_error(v - self.u)):
            return True
        self.go_to(v)
        return False


@dataclass(frozen=True)
class ProjectedConjugateGradients(Solver):
    """For one target. Conjugate steps, each clipped at zero, find the optimum's signs.

    The rest is least squares on that `Face`, which `on_face` solves and proves. One pass then
    checks the other columns, and puts the answer to the `OptimalityTest`.
    """

    name = "cg"
    route = Route.PROJECTED_CG
    patience: float = np.inf  # It gives up after this many times the active-set method's price.
    eliminates_levels: bool = False  # to precondition the solve on a face

    def _face_optimum(self, descent: _Descent) -> tuple[Array, Status]:
        """Return an optimum near the iterate for the columns in use, with their signs held."""
        task, columns, u = descent.task, descent.u[0].nonzero()[0], np.zeros_like(descent.u)
        if not len(columns):
            return u, Status.CONVERGED
        face = Face(working_set.on_columns(task.problem, columns), np.sign(descent.u[:, columns]))
        start = face.evaluate(face.coef_of(descent.u[:, columns]))
        theta = face.loss.to_callers(start.intercept.high, start.coef)
        (trace := task.trace.aside(theta, task.trace.max_iter)).add(theta, 0)
        # The errors of all the coefficients add up in the fitted values, which tol bounds too.
        tol = max(task.tol / np.sqrt(len(columns)), LEAST_TOL)
        eliminated = (
            by_levels(face) if self.eliminates_levels and face.loss.data.categories else None
        )
        result = conjugate_gradients(
            Task(face, trace, tol, start, least_norm=False),
            eliminated or Jacobi(face),
            _pass_budget(face, self.patience),
        )
        u[:, columns] = face.u_of(face.loss.from_callers(result.theta)[1])
        return u, result.status

    def _run(self, task: Task) -> Result:
        descent, problem, n_failures = _Descent(task, self.patience), task.problem, 0
        for _ in range(_MAX_FACES):
            descent.descend(_SETTLED_SLOPE / 100**n_failures * problem.size(descent.u)[0])
            size, signs = problem.size(descent.u), np.sign(descent.u)
            u, status = self._face_optimum(descent)
            if status in (Status.TOO_SLOW, Status.OUT_OF_STEPS):
                return task.fell_short(status)
            u = working_set.without_strays(u, size, task.tol)
            crosses = u * signs < 0
            if status is Status.CONVERGED and (u * signs < -_SLIGHT_WRONG_SIGN * size).any():
                descent.go_to(_first_zero(descent.u, u, crosses)[0])
                continue
            if status is Status.CONVERGED:
                descent.go_to(np.where(crosses, 0, u))
                allowed = task.tol * size + descent.point.gradient_error[0]
                is_flat = abs(descent.slopes()) <= allowed
                is_near = (abs(u[crosses]) <= task.tol * size).all()
                if is_flat.all() and is_near and descent.verify_or_improve():
                    return task.converged(task.tol)
            if (n_failures := n_failures + 1) > _MAX_FAILURES:
                return task.fell_short(Status.STALLED if status is Status.CONVERGED else status)
        return task.fell_short(Status.STALLED)
