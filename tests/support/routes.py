"""Planners that send a small problem down the routes that a large one may take.

They go through the planner's own seam, `PLANNER`. Most only state other prices, and leave the
choosing to the real planner.
"""

import contextlib
from math import inf

from fastgd._solvers.planning.choose import choose_iterative
from fastgd._solvers.planning.plan import Plan
from fastgd._solvers.planning.planner import PLANNER, Planner


@contextlib.contextmanager
def planned_by(planner):
    """Make every fit within the block use this planner."""
    token = PLANNER.set(planner)
    try:
        yield planner
    finally:
        PLANNER.reset(token)


class General(Planner):
    """The default choices, but without the compiled fit."""

    tries_compiled_fit = False


class Direct(General):
    """It factors X, and treats no X as small, so refinement stops at tol."""

    def survey(self, data):
        return super().survey(data)._replace(is_small=False)

    def choose(self, facts):
        return super().choose(facts._replace(wants_rank=True))


class Iterative(General):
    """It begins with conjugate gradients, as if a factorisation cost so many passes.

    An approximate factor costs `preconditioner` passes.
    """

    def __init__(self, factorisation, preconditioner=inf):
        self.factorisation, self.preconditioner = factorisation, preconditioner

    def survey(self, data):
        facts = super().survey(data)
        wanted = {
            "cholesky": self.factorisation,
            "dual_cholesky": self.factorisation,
            "qr": 2 * self.factorisation,
            "float32_factor": self.preconditioner,
            "sparse_factor": self.preconditioner,
        }
        possible = {
            name: price for name, price in wanted.items() if getattr(facts.prices, name) < inf
        }
        prices = facts.prices._replace(**possible)
        return facts._replace(prices=prices, is_small=False, collinearity=lambda: 1.0)

    def choose(self, facts):
        if not (facts.is_smooth and facts.has_varying_columns):
            return super().choose(facts)
        plan = super().choose(facts._replace(has_gram=False))
        if plan.attempts[0].method.name == "cg":
            return plan
        # At such a price the factorisation would go first.
        return Plan(choose_iterative(facts).attempts + plan.attempts)


SMOOTH_PLANNERS = {
    "default": Planner(),
    "small": General(),
    "gram": Direct(),
    "diagonal": Iterative(2000),
    "impatient": Iterative(4),
    "rough": Iterative(2000, preconditioner=0),
    "no factor": Iterative(inf),  # Hard problems need not converge on this one.
}
ROUTES = [name for name in SMOOTH_PLANNERS if name != "no factor"]


def on_route(name):
    """Return a context in which least squares and ridge take the route of this name."""
    return planned_by(SMOOTH_PLANNERS[name])
