"""The least-squares problem that is left once the signs of the coefficients are known."""

from fastgd._linalg import dots
from fastgd._model.problem import Problem
from fastgd._types import EPS, Array


class Face(Problem):
    """Where u keeps these signs, the L1 term is linear. This extends that quadratic everywhere."""

    def __init__(self, problem: Problem, signs: Array) -> None:
        super().__init__(problem.loss, problem.penalty)
        self.tilt = problem.own_terms.l1 * signs
        self.cross = problem.cross - self.tilt
        self.given_error = 2 * EPS * float(abs(self.tilt).max())

    def _add_l1(self, u: Array, gradient: Array, value: Array) -> None:
        gradient += self.tilt
        value += 2 * abs(dots(self.tilt, u))  # Bounds on rounding take its square root.
