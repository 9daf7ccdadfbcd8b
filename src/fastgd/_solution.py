"""The result of a fit, and the error that gradient descent raises when it diverges."""

from dataclasses import dataclass, field
from typing import Any

from fastgd._types import Array


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`, for an X with n rows and d columns, and a y with k targets.

    Attributes
    ----------
    coef : ndarray of shape (d,), or (k, d) when y is (n, k)
        A category has an entry for each of its levels, in order of value.
    intercept : numpy.float64, or ndarray of shape (k,) when y is (n, k) and there is an intercept
    loss : float
        The objective J at the solution, with its penalty, summed over targets.
    n_iter : int
        The number of steps taken.
    converged : bool
        Whether the error is known to be within `tol`.
    loss_curve : ndarray of shape (n_iter + 1,)
        J at the start and after each step.
    path : ndarray of shape (n_iter + 1, p) or (n_iter + 1, k, p), or None
        The p parameters θ at the start and after each step: the intercept, if there is one, and
        then the coefficients. It is None without `store_path`.
    alpha, l1_ratio : float
    positive, standardize, fit_intercept : bool
        The settings that define J.
    learning_rate : float or None
        The rate that gradient descent used, also when it was "auto". It is None for other solvers.
    solver : {"cholesky", "qr", "cg", "cd", "gd"}
        The method that gave the answer: a Cholesky or a QR factor, conjugate gradients, coordinate
        descent with an active set, or gradient descent. It is None in a pickle from version 0.1.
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
    # The fields of the fit's `Coding`, with which plots read the categories of other rows.
    _coding: tuple[Any, ...] = field(default=(), repr=False)


class DivergenceError(ValueError):
    """Raised when gradient descent cannot converge at this `learning_rate`.

    Attributes
    ----------
    max_learning_rate : float
        2 / λmax, where λmax is the largest eigenvalue of the objective's Hessian. Every
        smaller rate converges.
    solution : Solution
        The steps taken so far, with their `path`, for plotting.
    """

    def __init__(self, message: str, max_learning_rate: float, solution: Solution) -> None:
        super().__init__(message)
        self.max_learning_rate = max_learning_rate
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.max_learning_rate, self.solution)
