"""A rough start for a small sparse X, whose Gram matrix would cost far more than its entries."""

import numpy as np

from fastgd._kernels.fastgd_driver import descend_columns
from fastgd._model.problem import Problem
from fastgd._solvers.active_set import working_set
from fastgd._solvers.base import Solver, Task
from fastgd._solvers.result import Status

# Heuristics.
_NEAR, _MAX_SWEEPS = 1e-6, 400
_MAX_MEAN = 1e3  # in standard deviations: it does not centre the columns
_FEW_COLUMNS = 400


def is_worth_a_start(problem: Problem) -> bool:
    """Whether so many columns may be needed that their Gram matrix is dear."""
    n_wanted = np.count_nonzero(problem.own_terms.violations(-problem.cross) > 0)
    return bool(n_wanted > _FEW_COLUMNS and problem.max_rms < _MAX_MEAN)


class ColumnDescent(Solver):
    """Cyclic coordinate descent on X's own columns, for one target. It proves nothing."""

    name = "cd"

    def _run(self, task: Task) -> Status:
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
        return Status.UNPROVEN
