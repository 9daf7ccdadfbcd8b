"""Check the hyperparameters that `solve` and the estimators share."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastgd._limits import DOUBLE_TOL, SINGLE_TOL
from fastgd._types import EPS, Array

# The types that a setting keeps. Any other number is converted to int or float.
_PLAIN_TYPES = {bool, int, float, str, type(None)}
# float and int come first, since they are far quicker to recognise than the abstract class.
_REAL_TYPES = (float, int, numbers.Real)


def _refuse(name: str, wanted: str, value: object) -> NoReturn:
    raise ValueError(f"{name} must be {wanted}; got {value!r}")


def _is_number(value: Any) -> bool:
    """Say whether the value is a finite real number. True and False do not count."""
    return isinstance(value, _REAL_TYPES) and not isinstance(value, bool) and math.isfinite(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, (bool, np.bool_)):
        _refuse(name, "True or False", value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        all_but_last = ", ".join(map(repr, choices[:-1]))
        _refuse(name, f"{all_but_last} or {choices[-1]!r}", value)


def check_n_threads(n_threads: Any) -> None:
    if n_threads is None:
        return
    if not (_is_integer(n_threads) and (n_threads > 0 or n_threads == -1)):
        _refuse("n_threads", "a positive integer, -1 for every core, or None", n_threads)


def check_learning_rate(rate: Any, wanted: str = "a positive number") -> None:
    if not (_is_number(rate) and rate > 0):
        _refuse("learning_rate", wanted, rate)


def checked_alphas(alphas: Any) -> Array | int:
    """Return a search's `alphas`: a count of values, or the values in descending order."""
    if _is_integer(alphas) and alphas > 0:
        return int(alphas)
    wanted = "the number of values to try, or a list of numbers that are zero or more"
    values = list(alphas) if np.iterable(alphas) else []
    if not (values and all(_is_number(value) and value >= 0 for value in values)):
        _refuse("alphas", wanted, alphas)
    return np.sort(np.array(values, float))[::-1].copy()


def uses_textbook(solver: object, learning_rate: object) -> bool:
    """Say whether these settings select gradient descent, as any numeric learning rate does."""
    return solver == "gd" or not _is_auto(learning_rate)


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one fit, checked on construction. `GDRegressor` describes each."""

    alpha: float = 0.0
    l1_ratio: float = 0.0
    positive: bool = False
    standardize: bool = False
    fit_intercept: bool = True
    solver: str = "auto"
    learning_rate: Any = "auto"
    max_iter: int = 10_000
    tol: Any = "auto"
    store_path: bool = False
    n_threads: int | None = None
    verbose: bool = False
    handle_unknown: str = "error"

    def __post_init__(self) -> None:
        if not (_is_number(self.alpha) and self.alpha >= 0):
            _refuse("alpha", "a number, zero or more", self.alpha)
        if not (_is_number(self.l1_ratio) and 0 <= self.l1_ratio <= 1):
            _refuse("l1_ratio", "a number from 0 to 1", self.l1_ratio)
        check_choice("solver", self.solver, ("auto", "gd"))
        if not _is_auto(self.learning_rate):
            check_learning_rate(self.learning_rate, "'auto' or a positive number")
        if not (_is_integer(self.max_iter) and self.max_iter > 0):
            _refuse("max_iter", "a positive integer", self.max_iter)
        if not (_is_auto(self.tol) or (_is_number(self.tol) and self.tol >= 0)):
            _refuse("tol", "'auto' or a number, zero or more", self.tol)
        for name in ("positive", "standardize", "fit_intercept", "store_path"):
            check_flag(name, getattr(self, name))
        if not isinstance(self.verbose, (int, numbers.Integral, np.bool_)):
            _refuse("verbose", "True or False", self.verbose)
        check_n_threads(self.n_threads)
        check_choice("handle_unknown", self.handle_unknown, ("error", "ignore"))
        # Arithmetic on a NumPy scalar stays in its dtype, where it can overflow or round.
        for name, value in vars(self).items():
            if type(value) not in _PLAIN_TYPES and isinstance(value, numbers.Real):
                plain = int(value) if isinstance(value, numbers.Integral) else float(value)
                object.__setattr__(self, name, plain)

    @property
    def textbook(self) -> bool:
        """Whether the fit is by gradient descent, which is called the textbook solver."""
        return uses_textbook(self.solver, self.learning_rate)

    def tolerance(self, rounding: Array) -> float:
        """Return `tol` as a number, given the machine epsilon of each column's dtype.

        "auto" means `SINGLE_TOL` for gradient descent, or if every column is coarser than float64.
        """
        if not _is_auto(self.tol):
            return float(self.tol)
        if self.textbook or rounding.min() > EPS:
            return SINGLE_TOL
        return DOUBLE_TOL
