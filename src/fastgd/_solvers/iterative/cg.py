"""Preconditioned conjugate gradients, to the optimum of least norm."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastgd._limits import MAX_CANCELLATION
from fastgd._model.problem import Point
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.iterative.krylov import Lanczos, Rank, Recurrence
from fastgd._solvers.iterative.null_space import NullSpace, OutOfReach
from fastgd._solvers.iterative.preconditioners import CallersUnits, Jacobi, Precondition
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Halt
from fastgd._types import Array

# Heuristics, as are the small factors of safety below.
_MAX_RESTARTS, _MAX_ALTERNATIONS, _REFRESH = 8, 3, 4
_NEGLIGIBLE = 20  # times less than tol
_STRAY_STEP = 16  # leaves room for the error in the estimate of λmin
_HARMLESS_DRIFT = 16  # The bound on it is pessimistic by more than this.
_MAX_UNIT_RATIO = 1e4  # Past this, descent in the caller's units runs out of digits.


def _passes_in_callers_units(lanczos: Lanczos, involved: Array) -> float:
    """A heuristic: Jacobi's count times the ratio of units, after the few heaviest columns."""
    log_units = lanczos.problem.log_units[involved]
    ratios = np.sort(np.exp(log_units - log_units.min()))[::-1]
    if type(lanczos.preconditioner) is not Jacobi or ratios[0] > _MAX_UNIT_RATIO:
        return math.inf
    return float((4 * np.arange(len(ratios)) + lanczos.passes * ratios).min())


@dataclass(frozen=True)
class ConjugateGradients(Solver):
    """Solves A·u = cross by `Recurrence`, with one pass over X for each step.

    A small gradient proves a small error only once λmin is known, so a `Lanczos` estimate rides
    in the same passes. It gives up once the rest of the way looks longer than `pass_budget`.
    """

    name = "cg"
    precondition: Precondition = Jacobi
    pass_budget: float = math.inf
    least_norm_budget: float = 0  # if it is more, since a preconditioner may not help with that

    def _run(self, task: Task) -> Status:
        problem, preconditioner = task.problem, self.precondition(task.problem)
        if preconditioner is None:
            return Status.NO_PRECONDITIONER
        lanczos = Lanczos(problem, preconditioner)
        in_row_space = isinstance(preconditioner, CallersUnits)
        start = problem.origin() if in_row_space or task.start is None else task.start
        n_steps, known_null = task.trace.n_iter, preconditioner.known_null
        if known_null and task.least_norm and start.coef.any():
            start = problem.evaluate(problem.coef_of(known_null.remove(problem.u_of(start.coef))))
        status, coef, drift = self._iterate(task, lanczos, start)
        is_full = lanczos.rank is Rank.FULL and not known_null
        task.trace.rank = len(problem.varying) if is_full else None
        # If no coef had to move, this step puts the intercept right.
        if not task.trace.n_iter or (known_null and task.trace.n_iter == n_steps):
            task.step_to(start.intercept.high, start.coef, start.value)
        if task.least_norm and lanczos.rank is Rank.DEFICIENT:
            is_least = in_row_space and drift <= _HARMLESS_DRIFT
            if status is Status.STRAYED or (status is Status.CONVERGED and not is_least):
                status = self._to_least_norm(task, lanczos, coef)
        if status is not Status.CONVERGED:
            return status
        sensitivity = preconditioner.sensitivity(problem.column_errors().total)
        return status if sensitivity**2 < lanczos.lambda_min else Status.RANK_UNCERTAIN

    def _is_over_budget(self, reductions: list[float], tol: float) -> bool:
        """Given how far the gradient had shrunk before each pass, and has now."""
        budget, passes, reduction = self.pass_budget, len(reductions) - 1, reductions[-1]
        if passes >= 2 * budget:
            return True  # However near the end looks, this bounds the time wasted.
        if budget == math.inf or passes < max(1, budget // 20) or not min(reductions) > tol:
            return False
        # The first passes take out the large eigenvalues, and flatter the rest.
        recent = min(reductions[passes // 2 :]) / min(reductions[: passes // 2 + 1])
        return recent >= 1 or passes / 2 * math.log(tol / reduction, recent) > budget

    def _iterate(self, task: Task, lanczos: Lanczos, point: Point) -> tuple[Status, Array, float]:
        """To any optimum. With its coef comes a bound, in tols, on drift in the null space."""
        problem, preconditioner = task.problem, lanczos.preconditioner
        negligible = task.tol / _NEGLIGIBLE * problem.y_std / preconditioner.amplification
        cg, value = Recurrence(point.gradient, preconditioner, negligible), point.value.copy()
        start, first_rho = problem.u_of(point.coef), cg.rho.sum()
        status, passes, restarts, drift, longest = Status.ILL_CONDITIONED, 0, 0, 0.0, 0.0
        allowed = rounding = point.gradient_error
        reductions: list[float] = []
        while lanczos.rank is not Rank.UNRESOLVED:
            # No step within X's row space is longer than 1 / λmin.
            if lanczos.rank and longest * lanczos.lambda_min > _STRAY_STEP:
                status = Status.STRAYED
                break
            error = cg.error(lanczos.lambda_min)
            amplification = preconditioner.amplification / lanczos.lambda_min
            # These change slowly, so they are brought up to date only now and then, or to stop.
            if (
                not passes % _REFRESH
                or (error <= np.maximum(allowed, rounding * amplification)).any()
            ):
                allowed = task.tol * problem.size(start + cg.move)
                allowed = np.maximum(allowed, 2.5 * problem.given_error * amplification)
                # The gradient is updated, not measured, so it has drifted from the true one.
                rounding = point.gradient_error + problem.hessp_error(cg.move)
            floor = rounding * amplification
            active = np.flatnonzero(error > np.maximum(allowed - floor, floor))

            if lanczos.rank and not len(active):
                drift = max(drift, (floor / allowed)[allowed > 0].max(initial=0))
                has_digits = value * MAX_CANCELLATION >= point.value
                done = ((error + floor <= allowed) & has_digits).all()
                if done or (restarts := restarts + 1) > _MAX_RESTARTS:
                    status = Status.CONVERGED if done else Status.STALLED
                    break
                coef = problem.moved(point, cg.move)[1]
                plain = np.add(*problem.plain_errors(problem.u_of(coef), value, problem.y_std))
                point = task.measure(coef, compensated=any(4 * amplification * plain > allowed))
                cg = Recurrence(point.gradient, preconditioner, negligible)
                value = point.value.copy()
                start, rounding = problem.u_of(coef), point.gradient_error
                continue

            reductions[passes:] = [math.sqrt(abs(cg.rho.sum()) / first_rho) if first_rho else 0.0]
            # The gradient must fall further than the error, by λmin.
            if self._is_over_budget(reductions, task.tol * max(lanczos.lambda_min, 1e-6)):
                status = Status.TOO_SLOW
                break
            if (passes := passes + 1) > 3 * task.trace.max_iter + 100:
                raise Halt(Status.OUT_OF_STEPS)  # The probe's passes are not steps, but must end.
            requests = [cg.directions(active)] + ([] if lanczos.rank else [lanczos.request])
            penalised = slice(len(active) if problem.ridge_is_negligible else None)
            product, curvature = problem.hessp(np.vstack(requests), penalised)
            if not lanczos.rank:
                lanczos.accept(product[-1:], curvature[-1:])
            if len(active):
                rho = cg.rho[active]
                if not (step := cg.step(active, product[: len(active)], curvature[: len(active)])):
                    break
                longest = max(longest, step[0].max())
                value[active] = np.maximum(value[active] - step[0] * rho, 0)
                task.step_lazily(functools.partial(problem.moved, point, cg.move), value)
        return status, problem.moved(point, cg.move)[1], drift

    def _to_least_norm(self, task: Task, lanczos: Lanczos, coef: Array) -> Status:
        """By null vectors; or, if that costs more, afresh in the caller's units."""
        problem, afresh = task.problem, math.inf
        budget = max(self.pass_budget, self.least_norm_budget)
        try:
            null_space = NullSpace(lanczos, budget=3 * lanczos.passes + 20)
            afresh = _passes_in_callers_units(lanczos, null_space.involved)
            passes = min(budget, task.trace.max_iter, 2 * afresh)
            null_space.budget += passes * len(coef)
            for _ in range(_MAX_ALTERNATIONS):
                u = null_space.shorten(problem.u_of(coef), task.tol)
                point = problem.evaluate(problem.coef_of(u))
                task.step_to(np.add(*point.intercept), point.coef, point.value)
                # Null vectors are not exact, so the fit is put right, which may lengthen it again.
                status, coef, _ = self._iterate(task, lanczos, point)
                moved = abs(problem.u_of(coef) - u) > null_space.allowed(u, task.tol)
                if status is not Status.CONVERGED or not moved.any():
                    return status
        except OutOfReach:
            if afresh < budget:
                units = CallersUnits(problem, null_space.involved)
                return ConjugateGradients(lambda _: units, budget)._run(task)
        return Status.NOT_LEAST_NORM
