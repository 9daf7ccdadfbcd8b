"""The base class for data in blocks of rows: ask every block, and merge the answers.

A *question*, named `ask`, is a function of one block, and its *answer* is what it returns.
Questions are built with `functools.partial` and `operator.methodcaller`, so that Dask can pickle
them cheaply for its workers.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import add, methodcaller

import numpy as np

from fastgd._data.base import Sweep
from fastgd._data.capabilities import Block, Blockwise, Merge, StoredRows
from fastgd._data.leverage import LeftOut, Smoother
from fastgd._data.summaries import Magnitudes, Moments, ResidualSums, RFactor
from fastgd._types import Array


def _ask_without_start[T](ask: Callable[[StoredRows], T], block: StoredRows, start: int) -> T:
    return ask(block)


def _ask_in_smaller_blocks[T](
    ask: Callable[[Block, int], T], merge: Merge[T], most_rows: int, block: StoredRows, start: int
) -> T:
    """Cut up a block whose first row is `start`, and ask each part with its own first row."""
    return block.in_blocks(lambda part, first: ask(part, start + first), merge, most_rows)


class Partitioned(Blockwise):
    """Data that is a sequence of blocks of rows, each held by another backend.

    A subclass implements `_reduce_placed`, `costs` and `rescaled`. Every pass follows from the
    first, because each summary of the whole is a merge of the blocks' summaries.
    """

    @abstractmethod
    def _reduce_placed[T](self, ask: Callable[[StoredRows, int], T], merge: Merge[T]) -> T:
        """Call `ask(block, index of its first row)` on each block, and merge the answers.

        The order of the merges must depend on the blocks alone, so that the rounding repeats. On
        Dask the index is NaN until `count_rows` has been called.
        """

    def _reduce[T](self, ask: Callable[[StoredRows], T], merge: Merge[T]) -> T:
        """Call `ask(block)` on each block, and merge the answers."""
        return self._reduce_placed(partial(_ask_without_start, ask), merge)

    def _sweep(self, sweep: Sweep) -> ResidualSums:
        return self._reduce(methodcaller("_sweep", sweep), ResidualSums.merge)

    def moments(self, *, gram: bool) -> Moments:
        return self._reduce(methodcaller("moments", gram=gram), Moments.merge)

    def r_factor(self) -> RFactor:
        return self._reduce(methodcaller("r_factor"), RFactor.merge)

    def magnitudes(self) -> Magnitudes:
        return self._reduce(methodcaller("magnitudes"), Magnitudes.merge)

    def in_blocks[T](self, ask: Callable[[Block, int], T], merge: Merge[T], most_rows: int) -> T:
        return self._reduce_placed(partial(_ask_in_smaller_blocks, ask, merge, most_rows), merge)

    def residuals(self, coef: Array, intercept: Array) -> Array:
        return np.concatenate(self._reduce(lambda block: [block.residuals(coef, intercept)], add))

    def leave_one_out(self, smoother: Smoother) -> LeftOut:
        return self._reduce(methodcaller("leave_one_out", smoother), LeftOut.merge)

    def sum_of_log_weights(self) -> float:
        return float(self._reduce(methodcaller("sum_of_log_weights"), add))
