"""Data in blocks of rows: each question goes to every block, and the answers are merged."""

from abc import abstractmethod
from collections.abc import Callable
from operator import add, methodcaller

import numpy as np

from fastgd._data.base import Data, Sweep, T
from fastgd._data.leverage import LeftOut, Smoother
from fastgd._data.summaries import Magnitudes, Moments, ResidualSums, RFactor
from fastgd._types import Array


class Partitioned(Data):
    @abstractmethod
    def _reduce(self, ask: Callable[[Data], T], merge: Callable[[T, T], T]) -> T:
        """Merge in an order that depends on the blocks alone."""

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        return self._reduce(methodcaller("_sweep", sweep), ResidualSums.merge)

    def moments(self, *, gram: bool) -> Moments:
        return self._reduce(methodcaller("moments", gram=gram), Moments.merge)

    def r_factor(self) -> RFactor:
        return self._reduce(methodcaller("r_factor"), RFactor.merge)

    def magnitudes(self) -> Magnitudes:
        return self._reduce(methodcaller("magnitudes"), Magnitudes.merge)

    def residuals(self, coef: Array, intercept: Array) -> Array:
        return np.concatenate(self._reduce(lambda block: [block.residuals(coef, intercept)], add))

    def leave_one_out(self, smoother: Smoother) -> LeftOut:
        return self._reduce(methodcaller("leave_one_out", smoother), LeftOut.merge)

    def sum_of_log_weights(self) -> float:
        return float(self._reduce(methodcaller("sum_of_log_weights"), add))
