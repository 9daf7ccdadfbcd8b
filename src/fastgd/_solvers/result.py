"""What a solver reports: where it stopped, why, and how near to the optimum that is."""

import enum
import math
from typing import NamedTuple

from fastgd._types import Array


class Status(enum.Enum):
    """Why a solver stopped, in the words that users are shown."""

    CONVERGED = "it converged"
    STOPPED = "the callback stopped it"
    OUT_OF_STEPS = "it ran out of steps"
    TOO_SLOW = "it was converging more slowly than another method would"
    TOO_LARGE = "too many coefficients are not zero for it to factor their columns"
    UNPROVEN = "it has found a starting point, which is all that it is for"
    NO_PRECONDITIONER = "its preconditioner could not be built"
    ILL_CONDITIONED = "some columns are too nearly dependent for it to resolve"
    STALLED = "rounding errors stopped its progress"
    STRAYED = "some columns are dependent, and rounding errors made their coefficients drift"
    NOT_LEAST_NORM = "it found an optimum, but could not make sure of the one of least norm"
    RANK_UNCERTAIN = "it could not tell whether some columns differ by more than rounding"


class Halt(Exception):
    """Ends a solver's run from anywhere within it, for a reason other than convergence."""

    def __init__(self, status: Status = Status.STALLED) -> None:
        super().__init__(status)
        self.status = status


class Result(NamedTuple):
    """The point at which a solver stopped, with the solver's verdict on that very point.

    A result never changes, and a fit's `Solution` is made from exactly one. So a status or a bound
    is never reported beside another θ than the one that it was found for.
    """

    theta: Array  # read-only, (k, 1 + d): each target's intercept, then its coefficients
    status: Status
    solver: str | None  # as `solver_` gives it
    loss: float  # the objective J at θ
    n_iter: int  # the step at which θ was reached
    # A bound on the error in the standardised coefficients, relative to their size, as `tol` is.
    error_bound: float = math.inf
    rank: int | None = None  # of X, centred if there is an intercept, if the solver has found it

    @property
    def is_final(self) -> bool:
        """Say whether there is no use in trying another solver."""
        return self.status in (Status.CONVERGED, Status.STOPPED, Status.OUT_OF_STEPS)
