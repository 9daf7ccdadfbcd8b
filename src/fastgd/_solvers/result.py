"""What a solver reports."""

import enum
from typing import NamedTuple

from fastgd._types import Array


class Status(enum.Enum):
    """Why a solver stopped, in the words that users are shown."""

    CONVERGED = "it converged"
    STOPPED = "the callback stopped it"
    OUT_OF_STEPS = "it ran out of steps"
    TOO_SLOW = "it would need more passes than a stronger method costs"
    TOO_LARGE = "the columns that it must weigh together are too many for one matrix"
    UNPROVEN = "it only comes near the optimum"
    NO_PRECONDITIONER = "its preconditioner could not be built"
    ILL_CONDITIONED = "some columns are too nearly dependent for it to resolve"
    STALLED = "rounding in the gradient outweighs the error that is left"
    STRAYED = "some columns are dependent, and rounding led it into their null space"
    NOT_LEAST_NORM = "it found an optimum, but could not make sure of the one of least norm"
    RANK_UNCERTAIN = "it converged, but some directions may be only the rounding of X's values"


class Result(NamedTuple):
    """The point at which a solver stopped, and why it stopped there.

    The fit's `Solution` is made from one result, so its status is never that of another θ.
    """

    theta: Array
    status: Status
    solver: str | None
    loss: float  # J at θ
    n_iter: int  # the step at which θ was reached
    rank: int | None = None  # of X, centred if there is an intercept, where it has been found

    @property
    def is_final(self) -> bool:
        """Whether there is no use in trying another solver."""
        return self.status in (Status.CONVERGED, Status.STOPPED, Status.OUT_OF_STEPS)
