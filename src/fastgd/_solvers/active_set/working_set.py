"""Chooses the columns that a solver considers, so that most of a wide X is read only to check.

Every solver that uses a `WorkingSet` repeats three steps:

1. Minimise over the set's columns, with all other coefficients at zero.
2. Take one pass over X, for the gradient in every column.
3. Renew the set with the columns that break their KKT condition, or stop if there are none.

This is the scheme of Massias, Gramfort and Salmon (2018), "Celer: a fast solver for the Lasso with
dual extrapolation". Here the columns are ranked by their violation of the KKT conditions.

u holds the standardised coefficients of one target, and "columns" are places in u.
"""

import numpy as np

from fastgd._model.problem import Problem
from fastgd._solvers.active_set.feasible import most_free
from fastgd._types import Array

# These are heuristics, as are the rules of growth.
# The first set has this many times √d of the d columns. Its Gram matrix then costs about as much as
# a few passes over all of them.
_FIRST_SIZE_FACTOR = 10
# A set of fewer columns than this would save nothing.
_LEAST_SIZE = 128
# The first set has no more columns than this.
_MAX_FIRST_SIZE = 512
# A violation that is under this many times the gradient's error may be only rounding.
ROUNDING_MARGIN = 100


def restricted(problem: Problem, columns: Array) -> Problem:
    """Return the problem in these ascending columns, with the other coefficients at zero."""
    return problem if len(columns) == len(problem.varying) else problem.part(columns)


class WorkingSet:
    """Some of a problem's columns, and the problem restricted to them. It begins empty.

    The restricted problem knows nothing of the other columns, so the set always keeps the *support*
    of u: every coefficient that is not zero, even one that is pinned at a bound.
    """

    def __init__(self, problem: Problem, first_size: int | None = None) -> None:
        """`first_size` replaces the usual size of the first set, and the least size of any."""
        self.problem = problem
        self.columns = np.arange(0)  # ascending
        self.part = problem  # the restricted problem, once there are any columns
        self._n_columns = len(problem.varying)
        self._least_size = first_size or _LEAST_SIZE
        usual_size = int(_FIRST_SIZE_FACTOR * np.sqrt(self._n_columns))
        usual_size = min(max(usual_size, _LEAST_SIZE), _MAX_FIRST_SIZE)
        self._first_size = min(first_size or usual_size, self._n_columns)

    @property
    def is_whole(self) -> bool:
        """Whether the set holds every column, so that none is left to check."""
        return len(self.columns) == self._n_columns

    def widened(self, values: Array) -> Array:
        """Return rows that have an entry for each of the set's columns, with zeros for the rest."""
        whole = np.zeros((len(values), self._n_columns))
        whole[:, self.columns] = values
        return whole

    def outside(self, mask: Array) -> Array:
        """Return a copy of a mask over all the columns, in which the set's own are False."""
        mask = mask.copy()
        mask[..., self.columns] = False
        return mask

    def add(self, columns: Array) -> None:
        """Add these columns, and drop none."""
        self._become(np.union1d(self.columns, columns))

    def add_all(self) -> None:
        """Make the set whole."""
        self._become(np.arange(self._n_columns))

    def admit_violators(self, u: Array, violations: Array, threshold: Array | float) -> bool:
        """Renew the set if it is empty or lacks a column that is needed, and say whether it was.

        A column is needed if it is in the support of u, or if its violation of the KKT condition at
        zero is over the threshold. `u` and `violations` have shape (d,).
        """
        is_used = u != 0
        is_missing = self.outside(is_used | (violations > threshold))
        if len(self.columns) and not is_missing.any():
            return False
        n_used = int(np.count_nonzero(is_used))
        n_violators = int(np.count_nonzero(is_missing & ~is_used))

        # The room to grow is the size of the support. If that has filled most of the last set, it
        # says little of how large it will become, so the room is doubled.
        room: float = 2 * n_used if 2 * n_used > len(self.columns) else n_used
        # Once the support nears X's rank, columns can only replace each other.
        below_rank = max(most_free(self.problem) - n_used, 0)
        room = min(room, below_rank + max(n_used, self._least_size))
        # Few violators need little room.
        room = min(room, n_used // 8 + 2 * n_violators)
        least = min(self._first_size, max(2 * n_violators, self._least_size))
        self._renew(is_used, violations, max(n_used + int(room), least))
        return True

    def anticipate(
        self, is_needed: Array, violations: Array, n_used: int, *, has_advanced: bool = True
    ) -> None:
        """Renew the set for a run of smaller alphas, whose violators are not yet known.

        It keeps the columns that are known to be needed, and makes room for the support, of
        `n_used` columns, to double. A set that did not serve for even one alpha grows by a quarter.
        """
        last_size = len(self.columns)
        size = int(np.count_nonzero(is_needed)) + n_used + last_size // 8
        if not has_advanced:
            size = max(size, last_size * 5 // 4)
        self._renew(is_needed, violations, max(size, self._first_size))

    def _renew(self, is_needed: Array, violations: Array, size: int) -> None:
        """Take the needed columns, and fill up to `size` with those of the largest violations.

        The set never shrinks. If it would hold over half of the columns it takes them all, which
        saves copying them and checking the rest.
        """
        size = max(size, len(self.columns))
        if 2 * size > self._n_columns:
            self.add_all()
            return
        priority = np.where(is_needed, np.inf, violations)
        self._become(np.sort(np.argpartition(priority, -size)[-size:]))

    def _become(self, columns: Array) -> None:
        self.columns = columns
        self.part = restricted(self.problem, columns)
