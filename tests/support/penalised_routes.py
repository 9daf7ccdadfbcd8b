"""Planners that send a small penalised problem down the routes that a large one may take."""

from math import inf

from routes import General

from fastgd._solvers.active_set import lasso_path, working_set
from fastgd._solvers.active_set.coordinate_descent import CoordinateDescent
from fastgd._solvers.active_set.lasso_path import ActiveSetPath
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.planning.plan import Attempt, Plan
from fastgd._solvers.planning.planner import Planner


class WorkingSets(General):
    """It takes the Gram matrix of all the columns to be too dear, and many columns to violate."""

    def survey(self, data):
        facts = super().survey(data)
        return facts._replace(prices=facts.prices._replace(active_set=inf, spectrum=inf))

    def choose(self, facts):
        return super().choose(facts._replace(has_gram=False, n_violators=100 * facts.n_violators))


class Projected(WorkingSets):
    """It begins with projected conjugate gradients, and has the active set to fall back on."""

    def choose(self, facts):
        if facts.is_smooth or not facts.has_varying_columns:
            return super().choose(facts)
        solvers = ProjectedConjugateGradients(inf, facts.data.has_categories), CoordinateDescent()
        return Plan(tuple(Attempt(solver, "the test asks for it") for solver in solvers))

    def choose_path(self, facts):
        return super().choose_path(facts) if facts.is_ridge else ActiveSetPath(matrix_budget=0)


PENALISED_PLANNERS = {
    "default": Planner(),
    "whole": General(),
    "working sets": WorkingSets(),
    "root": General(),
    "descent": Projected(),
}


def small_working_sets(monkeypatch):
    monkeypatch.setattr(working_set, "_LEAST_FIRST", 2)
    monkeypatch.setattr(working_set, "_MOST_FIRST", 2)
    monkeypatch.setattr(lasso_path, "_FIRST_STRETCH", 2)
