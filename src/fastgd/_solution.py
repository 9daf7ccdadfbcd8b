"""What a fit returns, or raises."""

from dataclasses import dataclass, field
from typing import Any

from fastgd._types import Array


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`.

    Attributes
    ----------
    coef : ndarray of shape (d,), or (k, d) when y is (n, k)
        A category has an entry for each of its levels, in order of value.
    intercept : numpy.float64, or ndarray of shape (k,) when y is (n, k) and there is an intercept
    loss : float
        J at the solution, summed over targets.
    n_iter : int
        Steps taken.
    converged : bool
        Whether the error is known to be within `tol`.
    loss_curve : ndarray of shape (n_iter + 1,)
        J at the start and after each step.
    path : ndarray of shape (n_iter + 1, p) or (n_iter + 1, k, p), or None
        θ likewise, intercept first when there is one. Kept only with `store_path`.
    alpha, l1_ratio : float
    positive, standardize, fit_intercept : bool
        The settings that define J.
    learning_rate : float or None
        The textbook solver's rate, also when it was "auto"; None for the default solver.
    solver : {"cholesky", "qr", "cg", "cd", "gd"}
        The method that gave the answer. None in a pickle from version 0.1.
    """

    coef: Array
    intercept: Any
    loss: float
    n_iter: int
    converged: bool
    loss_curve: Array = field(repr=False)
    path: Array | None = field(repr=False)
    alpha: float = field(repr=False)
    fit_intercept: bool = field(repr=False)
    learning_rate: float | None = field(repr=False)
    solver: str | None = None
    l1_ratio: float = field(default=0.0, repr=False)
    positive: bool = field(default=False, repr=False)
    standardize: bool = field(default=False, repr=False)
    _coding: tuple[Any, ...] = field(
        default=(), repr=False
    )  # a `Coding`, for pictures of other rows


class DivergenceError(ValueError):
    """The textbook update cannot converge at this `learning_rate`.

    Attributes
    ----------
    max_learning_rate : float
        2 / λmax of J's Hessian. Every smaller rate converges.
    solution : Solution
        The steps taken so far, with their `path`, for plotting.
    """

    def __init__(self, message: str, max_learning_rate: float, solution: Solution) -> None:
        super().__init__(message)
        self.max_learning_rate = max_learning_rate
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.max_learning_rate, self.solution)
