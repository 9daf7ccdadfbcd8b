"""Data in blocks of rows: each question goes to every block, and the answers are merged."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import add, methodcaller
from typing import Any

import numpy as np

from fastgd._data.base import Data, Sweep, T
from fastgd._data.leverage import LeftOut, Smoother
from fastgd._data.summaries import Magnitudes, Moments, ResidualSums, RFactor
from fastgd._types import Array


def _ask_anywhere(ask: Callable[[Data], T], block: Data, start: int) -> T:
    return ask(block)


def _in_smaller_blocks(
    ask: Callable[[Data, int], T],
    merge: Callable[[T, T], T],
    most_rows: int,
    block: Data,
    start: int,
) -> T:
    return block.in_blocks(lambda part, first: ask(part, start + first), merge, most_rows)


class Partitioned(Data):
    def _reduce(self, ask: Callable[[Data], T], merge: Callable[[T, T], T]) -> T:
        return self._reduce_placed(partial(_ask_anywhere, ask), merge)

    @abstractmethod
    def _reduce_placed(self, ask: Callable[[Data, int], T], merge: Callable[[T, T], T]) -> T:
        """Merge in an order that depends on the blocks alone.

        Each is asked with the index of its first row, which is NaN until the rows are counted.
        """

    def in_blocks(
        self, ask: Callable[[Data, int], T], merge: Callable[[T, T], T], most_rows: int
    ) -> T:
        return self._reduce_placed(partial(_in_smaller_blocks, ask, merge, most_rows), merge)

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        return self._reduce(methodcaller("sparse_gram", mean, scale, weight, with_ones), add)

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
