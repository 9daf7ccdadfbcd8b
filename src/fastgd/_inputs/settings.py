"""The settings that `solve` and the estimator share, checked once."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastgd._limits import DOUBLE_TOL, SINGLE_TOL
from fastgd._types import EPS, Array

# Python's own types are far quicker to recognise than the abstract ones.
_PLAIN, _REAL = {bool, int, float, str, type(None)}, (float, int, numbers.Real)


def _refuse(name: str, wanted: str, value: object) -> NoReturn:
    raise ValueError(f"{name} must be {wanted}; got {value!r}")


def _is_number(value: Any) -> bool:
    return isinstance(value, _REAL) and not isinstance(value, bool) and math.isfinite(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_n_threads(n_threads: Any) -> None:
    if not (n_threads is None or (_is_integer(n_threads) and (n_threads > 0 or n_threads == -1))):
        _refuse("n_threads", "a positive integer, -1 for every core, or None", n_threads)


def check_learning_rate(rate: Any, wanted: str = "a positive number") -> None:
    if not (_is_number(rate) and rate > 0):
        _refuse("learning_rate", wanted, rate)


def uses_textbook(solver: object, learning_rate: object) -> bool:
    return solver == "gd" or not _is_auto(learning_rate)


@dataclass(frozen=True)
class Settings:
    alpha: float
    fit_intercept: bool
    solver: str
    learning_rate: Any
    max_iter: int
    tol: Any
    store_path: bool
    n_threads: int | None
    verbose: bool

    def __post_init__(self) -> None:
        if not (_is_number(self.alpha) and self.alpha >= 0):
            _refuse("alpha", "a number, zero or more", self.alpha)
        if not (isinstance(self.solver, str) and self.solver in ("auto", "gd")):
            _refuse("solver", "'auto' or 'gd'", self.solver)
        if not _is_auto(self.learning_rate):
            check_learning_rate(self.learning_rate, "'auto' or a positive number")
        if not (_is_integer(self.max_iter) and self.max_iter > 0):
            _refuse("max_iter", "a positive integer", self.max_iter)
        if not (_is_auto(self.tol) or (_is_number(self.tol) and self.tol >= 0)):
            _refuse("tol", "'auto' or a number, zero or more", self.tol)
        for name in ("fit_intercept", "store_path"):
            check_flag(name, getattr(self, name))
        if not isinstance(self.verbose, (int, numbers.Integral, np.bool_)):
            _refuse("verbose", "True or False", self.verbose)
        check_n_threads(self.n_threads)
        # Arithmetic on a NumPy scalar stays in its dtype, where it can overflow or round.
        for name, value in vars(self).items():
            if type(value) not in _PLAIN and isinstance(value, numbers.Real):
                plain = int(value) if isinstance(value, numbers.Integral) else float(value)
                object.__setattr__(self, name, plain)

    @property
    def textbook(self) -> bool:
        return uses_textbook(self.solver, self.learning_rate)

    def tolerance(self, rounding: Array) -> float:
        if not _is_auto(self.tol):
            return float(self.tol)
        return SINGLE_TOL if self.textbook or rounding.min() > EPS else DOUBLE_TOL


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, (bool, np.bool_)):
        _refuse(name, "True or False", value)
