"""Data in blocks of rows: each question goes to every block, and the answers are merged."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastgd._data.base import Data
from fastgd._data.summaries import Moments, Triangle, merge_sums
from fastgd._types import Array

Result = TypeVar("Result")


class Partitioned(Data):
    @abstractmethod
    def _reduce(
        self, ask: Callable[[Data], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge in an order that depends on the blocks alone."""

    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        ask = operator.methodcaller("sweep", theta, offset, targets, exact)
        return self._reduce(ask, merge_sums)

    def moments(self, gram: bool) -> Moments:
        return self._reduce(operator.methodcaller("moments", gram), Moments.merge)

    def triangle(self) -> Triangle:
        return self._reduce(operator.methodcaller("triangle"), Triangle.merge)

    def scan(self) -> Array:
        return np.asarray(self._reduce(operator.methodcaller("scan"), np.maximum))

    def residuals(self, theta: Array, intercept: Array) -> Array:
        def in_list(block: Data) -> list[Array]:
            return [block.residuals(theta, intercept)]

        return np.concatenate(self._reduce(in_list, operator.add))

    def sum_of_log_weights(self) -> float:
        return float(self._reduce(operator.methodcaller("sum_of_log_weights"), operator.add))
