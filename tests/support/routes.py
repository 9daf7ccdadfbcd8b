"""Other prices for the planner, which send a small problem the way that a large one may go."""

import numpy as np

from fastgd._solvers.active_set import column_descent, lasso_path, working_set
from fastgd._solvers.planning import path, plan
from fastgd._solvers.planning.prices import Prices

ROUTES = ["default", "small", "gram", "diagonal", "impatient", "rough"]
FACTOR_PASSES = {"impatient": 4, "diagonal": 2000, "rough": 2000, "no factor": np.inf}


def force_route(monkeypatch, name):
    """Besides ROUTES there is "no factor", on which hard problems need not converge.

    Each fit must then begin with the route's own kind of solver.
    """
    original, follow = Prices.__init__, plan._follow

    def checked(steps, task):
        solver, reason = step = next(steps)
        if len(task.problem.varying):
            assert (solver.name == "cg") == (name != "gram"), reason
        while True:
            try:
                step = steps.send((yield step))
            except StopIteration as end:
                return end.value

    def with_other_prices(self, data, tol):
        original(self, data, tol)
        self.is_small = False
        if name != "gram":
            self.cholesky = FACTOR_PASSES[name] if self.cholesky < np.inf else np.inf
            self.preconditioned = 2 if name == "rough" and self.preconditioned < np.inf else np.inf
            self.dual = FACTOR_PASSES[name] if self.dual < np.inf else np.inf
            self.qr = 2 * FACTOR_PASSES[name]

    if name != "default":
        monkeypatch.setattr(plan, "_quick", lambda *arguments: None)
    if name not in ("default", "small"):
        monkeypatch.setattr(plan, "_follow", lambda steps, task: follow(checked(steps, task), task))
        monkeypatch.setattr(Prices, "__init__", with_other_prices)
        reason = "the test asks for it" if name == "gram" else None
        monkeypatch.setattr(Prices, "reason_to_factor", lambda self: reason)
        monkeypatch.setattr(Prices, "is_worth", lambda self, price: False)


PENALISED_ROUTES = ["default", "whole", "working sets", "root", "descent"]


def force_penalised_route(monkeypatch, name):
    """For an L1 term or `positive`. Descent has the active set to fall back on."""
    if name != "default":
        monkeypatch.setattr(plan, "_quick", lambda *arguments: None)
    if name in ("working sets", "descent"):
        monkeypatch.setattr(Prices, "suits_whole_gram", False)
        monkeypatch.setattr("fastgd._tuning.search.suits_gram", lambda *arguments: False)
        monkeypatch.setattr(working_set, "_LEAST_FIRST", 2)
        monkeypatch.setattr(working_set, "_MOST_FIRST", 2)
        monkeypatch.setattr(column_descent, "_FEW_COLUMNS", 4)
        monkeypatch.setattr(lasso_path, "_FIRST_STRETCH", 2)
    if name == "root":
        monkeypatch.setattr(lasso_path.Quadratic, "needs_root", staticmethod(lambda *_: True))
    if name == "descent":
        monkeypatch.setattr(Prices, "suits_column_descent", False)
        monkeypatch.setattr(
            plan, "affords_matrix", lambda problem, by_root, patience=1: patience > 10
        )
        monkeypatch.setattr(plan, "_ACTIVE_SET_ROUNDS", 1e12)
        monkeypatch.setattr(path, "_suits_spectrum", lambda *arguments: False)
