"""A plan: the solvers to try, in order, each with the reason for it."""

from typing import NamedTuple

from fastgd._solvers.base import Solver
from fastgd._solvers.iterative.block_elimination import BlockElimination
from fastgd._solvers.result import Status
from fastgd._solvers.routes import Route

ANY_FAILURE = frozenset(Status)


class Attempt(NamedTuple):
    """One entry of a plan."""

    method: Solver | BlockElimination
    reason: str  # which `verbose` shows after "because"
    # It is made only if some earlier attempt has ended with one of these, or if none has run.
    after: frozenset[Status] = ANY_FAILURE


class Plan(NamedTuple):
    """Attempts, which are made in order until one succeeds."""

    attempts: tuple[Attempt, ...]
    # Only a factorisation can leave out directions that are mere rounding of X's values. Where
    # none can be had, the optimum that keeps them all is the answer.
    accepts_uncertain_rank: bool = False

    @property
    def routes(self) -> list[Route]:
        """The methods, in the order in which they may be tried."""
        return [attempt.method.route for attempt in self.attempts]

    def __str__(self) -> str:
        return "; ".join(route.value for route in dict.fromkeys(self.routes))
