"""The seam through which every choice of method is made.

Tests and benchmarks send a problem down another route by setting `PLANNER` to a subclass.
"""

from contextvars import ContextVar

from fastgd._data import Data
from fastgd._solvers.planning.choose import choose
from fastgd._solvers.planning.choose_path import PathFacts, PathPlan, choose_path
from fastgd._solvers.planning.facts import DataFacts, Facts
from fastgd._solvers.planning.plan import Plan


class Planner:
    """The choices that fastgd makes by default."""

    # The compiled fit comes before any plan, since it takes less time than gathering the facts.
    tries_compiled_fit = True

    def survey(self, data: Data) -> DataFacts:
        """Return the facts about the data, prices included."""
        return DataFacts.of(data)

    def choose(self, facts: Facts) -> Plan:
        """Return the methods to try for one fit."""
        return choose(facts)

    def choose_path(self, facts: PathFacts) -> PathPlan:
        """Return the method for fits at many alphas."""
        return choose_path(facts)


_DEFAULT = Planner()
PLANNER = ContextVar("planner", default=_DEFAULT)
