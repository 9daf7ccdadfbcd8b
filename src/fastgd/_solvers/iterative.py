"""Conjugate gradients to the optimum of least norm, under ever stronger preconditioners."""

import math
from dataclasses import dataclass

import numpy as np

from fastgd._solvers import conjugate
from fastgd._solvers.conjugate import Diagonal, Finding, Preconditioner, Probe, Status
from fastgd._solvers.cost import Costs
from fastgd._solvers.null_space import NullSpace, OutOfReach
from fastgd._solvers.problem import Point, Problem
from fastgd._solvers.rough import rough_preconditioner
from fastgd._trace import Trace
from fastgd._types import Array

_HARMLESS_DRIFT = 16  # The bound on it is pessimistic by more than this.
_MAX_ALTERNATIONS = 3
_MAX_UNIT_RATIO = 1e4  # Past this, descent in the caller's units runs out of digits.


class _CallersUnits(Diagonal):
    """From zero, descent in the caller's units stays in X's row space, and so has least norm.

    Columns that have no part in the null space can stay standardised.
    """

    def __init__(self, log_units: Array, involved: Array | slice) -> None:
        super().__init__(np.ones(len(log_units)))
        self.weights[involved] = np.exp(2 * (log_units[involved] - log_units[involved].max()))


def _passes_in_callers_units(probe: Probe, involved: Array) -> float:
    """A heuristic: the standardised count times the ratio of units, once the few heaviest
    columns have had some steps each."""
    log_units = probe.problem.log_units[involved]
    ratios = np.sort(np.exp(log_units - log_units.min()))[::-1]
    if type(probe.preconditioner) is not Diagonal or ratios[0] > _MAX_UNIT_RATIO:
        return math.inf
    return float((4 * np.arange(len(ratios)) + probe.passes * ratios).min())


@dataclass(frozen=True)
class _Descent:
    """One that gives up in favour of a preconditioner that costs `rival` passes."""

    problem: Problem
    tol: float
    trace: Trace
    rival: float
    nearest: bool

    def run(self, preconditioner: Preconditioner, point: Point) -> Status:
        probe = Probe(self.problem, preconditioner)
        status, coef, drift = conjugate.descend(probe, point, self.tol, self.trace, self.rival)
        is_right = status is Status.CONVERGED and (
            self.nearest or (isinstance(preconditioner, _CallersUnits) and drift <= _HARMLESS_DRIFT)
        )
        at_optimum = status is Status.CONVERGED or (status is Status.STRAYED and not self.nearest)
        if probe.finding is Finding.ABSENT_DIRECTIONS and at_optimum and not is_right:
            status = self._to_least_norm(probe, coef)
        stored = self.problem.noise().total
        if status is Status.CONVERGED and preconditioner.sensitivity(stored) ** 2 >= probe.lowest:
            return Status.DOUBTFUL
        return status

    def _to_least_norm(self, probe: Probe, coef: Array) -> Status:
        problem, trace, afresh = self.problem, self.trace, math.inf
        passes = min(self.rival, trace.settings.max_iter)
        try:
            null_space = NullSpace(probe, budget=3 * probe.passes + 20)
            afresh = _passes_in_callers_units(probe, null_space.involved)
            null_space.budget += min(passes, 2 * afresh) * len(coef)
            for _ in range(_MAX_ALTERNATIONS):
                u = null_space.shorten(problem.u_of(coef), self.tol)
                point = problem.evaluate(problem.coef_of(u), exact=False)
                theta = problem.to_callers(point.intercept.high + point.intercept.low, point.coef)
                trace.add(theta, problem.callers_loss(point.loss))
                # Null vectors are not exact, so the fit is put right, which may lengthen it again.
                status, coef, _ = conjugate.descend(probe, point, self.tol, trace, self.rival)
                moved = abs(problem.u_of(coef) - u) > null_space.allowed(u, self.tol)
                if status is not Status.CONVERGED or not moved.any():
                    return status
        except OutOfReach:
            if afresh < self.rival:
                units = _CallersUnits(problem.log_units, null_space.involved)
                return self.run(units, problem.origin())
        return Status.NOT_LEAST_NORM


def descend(
    problem: Problem, costs: Costs, start: Point | None, tol: float, trace: Trace, nearest: bool
) -> Status:
    """Descend from `start`, or from zero. With `nearest`, any optimum will do."""
    strong = min(costs.gram + 2, costs.qr)
    first = _Descent(problem, tol, trace, min(costs.rough_gram, strong), nearest)
    if problem.is_underdetermined and not nearest:
        return first.run(_CallersUnits(problem.log_units, slice(None)), problem.origin())
    point = start or problem.origin()
    status = first.run(Diagonal(np.ones(len(problem.live))), point)
    is_tall = problem.max_rank >= len(problem.live)
    if status in (Status.CONVERGED, Status.DOUBTFUL) or not (is_tall and costs.rough_gram < strong):
        return status
    rough = rough_preconditioner(problem)
    return _Descent(problem, tol, trace, strong, nearest).run(rough, point) if rough else status
