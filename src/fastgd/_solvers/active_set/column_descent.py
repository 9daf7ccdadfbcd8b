"""A rough start for a small sparse X, whose Gram matrix would cost far more than its entries."""

from dataclasses import dataclass

import numpy as np

from fastgd._kernels.fastgd_driver import descend_columns
from fastgd._solvers.active_set import working_set
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route

# Heuristics.
_NEAR, _MAX_SWEEPS = 1e-6, 400


@dataclass(frozen=True)
class ColumnDescent(Solver):
    """Cyclic coordinate descent on X's own columns, for one target. It proves nothing."""

    name = "cd"
    route = Route.SPARSE_COORDINATE_DESCENT

    def _run(self, task: Task) -> Result:
        problem, loss, data = task.problem, task.problem.loss, task.problem.loss.data
        point = working_set.feasible_start(task) or problem.origin()
        weight = np.ones(data.count_rows()) if data.weight is None else data.weight.astype(float)
        (u,), terms = problem.u_of(point.coef), problem.own_terms
        descend_columns(
            data.compiled_columns(problem.varying),
            weight / loss.moments.weight,
            problem.of_columns(loss.x_mean.high),
            problem.scale,
            u,
            point.gradient[0],
            terms._replace(l1=terms.l1[0]),
            _NEAR * problem.y_std[0],
            _MAX_SWEEPS,
        )
        point = problem.evaluate(problem.coef_of(u[None]))
        task.step_to(np.add(*point.intercept), point.coef, point.value)
        return task.fell_short(Status.UNPROVEN)
