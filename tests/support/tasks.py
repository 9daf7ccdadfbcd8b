"""What a solver is given, made without the planner."""

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.base import Task
from fastgd._solvers.trace import Trace


def trace_for(data, max_iter=10_000, callback=None):
    settings = Settings(max_iter=max_iter)
    start = np.zeros((data.n_targets, 1 + data.n_columns))
    return Trace(settings, start, data.target_shape, callback)


def task_for(data, alpha=0, fit_intercept=True, tol=1e-12, begin=Task.begin, **settings):
    """The other settings are the penalty's, `max_iter` and `callback`."""
    limits = {name: settings.pop(name) for name in ("max_iter", "callback") if name in settings}
    problem = Problem(DataLoss(data, fit_intercept, gram=False), Penalty(alpha, **settings))
    return begin(problem, trace_for(data, **limits), tol)
