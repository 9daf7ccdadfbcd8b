"""Coordinate descent on a sparse X itself, whose Gram matrix would cost far more than its entries.

Each step minimises the objective in one coefficient, and costs only that column's entries. See
Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
coordinate descent". It finds the active set quickly but the last digits slowly, so it serves as a
start for a solver that can prove its answer.
"""

from dataclasses import dataclass

import numpy as np

from fastgd._data import CompressedColumns, StoredRows
from fastgd._kernels.fastgd_driver import coordinate_descent
from fastgd._solvers.active_set.feasible import feasible_coef, feasible_start
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route

# A heuristic: it stops once no KKT condition is violated by over this share of y's deviation.
_SLOPE_GOAL = 1e-6
# A heuristic: it stops after this many cycles through the columns in any case.
_MAX_CYCLES = 400


@dataclass(frozen=True)
class SparseCoordinateDescent(Solver):
    """Cyclic coordinate descent for one target. It records one step, and ends as `UNPROVEN`."""

    name = "cd"
    route = Route.SPARSE_COORDINATE_DESCENT

    def _run(self, task: Task) -> Result:
        problem = task.problem
        loss, terms = problem.loss, problem.own_terms
        data = loss.data
        assert isinstance(data, CompressedColumns)
        assert isinstance(data, StoredRows)
        weight = np.ones(data.count_rows()) if data.weight is None else data.weight.astype(float)
        start = feasible_start(task) or problem.origin()
        u = problem.u_of(start.coef)
        coordinate_descent(
            data.compiled_columns(problem.varying),
            weight / loss.moments.weight,
            problem.of_columns(loss.x_mean.high),
            problem.scale,
            u[0],  # It is changed in place.
            start.gradient[0],
            terms._replace(l1=terms.l1[0]),
            _SLOPE_GOAL * problem.y_std[0],
            _MAX_CYCLES,
        )
        end = problem.evaluate(feasible_coef(problem, u))
        task.step_to(np.add(*end.intercept), end.coef, end.value)
        return task.fell_short(Status.UNPROVEN)
