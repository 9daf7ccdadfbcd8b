"""Targets that each need a working set of their own are solved one after another."""

from collections.abc import Callable

import numpy as np

from fastgd._solvers.base import Task
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Halt


def one_by_one(task: Task, solve: Callable[[Task], Result]) -> Result:
    """Together they make one step. The first to fall short says why."""
    results = []
    for target, start in enumerate(task.trace.theta):
        trace = task.trace.aside(start[None], task.trace.max_iter)
        problem = task.problem.part(target=target)
        results.append(solve(Task.begin(problem, trace, task.tol, least_norm=task.least_norm)))
    worst = min(results, key=lambda result: result.status is Status.CONVERGED)
    theta = np.vstack([result.theta for result in results])
    task.trace.hand_to(worst.solver)
    try:
        task.trace.add(theta, sum(result.loss for result in results))
    except Halt as halt:
        return task.trace.result(halt.args[0])
    return task.trace.result(worst.status)
