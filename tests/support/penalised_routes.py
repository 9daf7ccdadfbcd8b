"""Planners that send a small problem with an L1 term or bounds down a large one's routes.

Each leaves least squares and ridge to the real planner.
"""

import dataclasses
from math import inf

from routes import General

from fastgd._solvers.active_set.method import ActiveSetMethod
from fastgd._solvers.active_set.path import ActiveSetPath
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.planning.plan import Attempt, Plan
from fastgd._solvers.planning.planner import Planner

# A first working set of so few columns has to grow, even in a small problem.
FIRST_SIZE = 2
# It is all but endless. If it were infinite, running out of passes would end the whole fit.
_PATIENCE = 1e12


def _plan_of(*solvers):
    return Plan(tuple(Attempt(solver, "the test asks for it") for solver in solvers))


def _needs_active_set(facts):
    return facts.has_varying_columns and not facts.is_smooth


def _shares_gram(facts):
    """Several targets are planned together only if their Gram matrix is at hand, and so need it."""
    return facts.data.n_targets > 1 and not facts.is_smooth


class Whole(General):
    """It uses the active-set method on all the columns, from their Gram matrix or R factor."""

    def __init__(self, by_r_factor):
        self.settings = {"whole": True, "by_r_factor": by_r_factor}

    def choose(self, facts):
        if not _needs_active_set(facts):
            return super().choose(facts)
        return _plan_of(ActiveSetMethod(**self.settings))

    def choose_path(self, facts):
        return super().choose_path(facts) if facts.is_ridge else ActiveSetPath(**self.settings)


class WorkingSets(General):
    """It takes the Gram matrix of all the columns to be too dear, and starts from a tiny set.

    It also counts each violator as many, so that a sparse X begins with coordinate descent.
    """

    def survey(self, data):
        facts = super().survey(data)
        return facts._replace(prices=facts.prices._replace(active_set=inf, spectrum=inf))

    def choose(self, facts):
        if _shares_gram(facts):
            return super().choose(facts)
        plan = super().choose(facts._replace(has_gram=False, n_violators=100 * facts.n_violators))
        return plan._replace(attempts=tuple(map(self._from_a_tiny_set, plan.attempts)))

    @staticmethod
    def _from_a_tiny_set(attempt):
        if not isinstance(attempt.method, ActiveSetMethod | ProjectedConjugateGradients):
            return attempt
        return attempt._replace(method=dataclasses.replace(attempt.method, first_size=FIRST_SIZE))

    def choose_path(self, facts):
        if facts.is_ridge:
            return super().choose_path(facts)
        return ActiveSetPath(first_size=FIRST_SIZE, least_run=2)


class Projected(WorkingSets):
    """It begins with projected conjugate gradients, and has the active set to fall back on.

    A path may form no matrix, so each of its alphas is fitted singly in that way.
    """

    def choose(self, facts):
        if _shares_gram(facts) or not _needs_active_set(facts):
            return super().choose(facts)
        return _plan_of(
            ProjectedConjugateGradients(_PATIENCE, FIRST_SIZE),
            ActiveSetMethod(first_size=FIRST_SIZE),
        )

    def choose_path(self, facts):
        return super().choose_path(facts) if facts.is_ridge else ActiveSetPath(matrix_budget=0)


PENALISED_PLANNERS = {
    "default": Planner(),
    "whole": Whole(by_r_factor=False),
    "working sets": WorkingSets(),
    "R factor": Whole(by_r_factor=True),
    "projected": Projected(),
}
