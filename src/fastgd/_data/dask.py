"""Dask arrays and data frames. Workers run the kernels on their own blocks of rows."""

import copy
import functools
import itertools
import math
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastgd._data import wrap
from fastgd._data.base import Data, Load
from fastgd._data.partitioned import Partitioned, Result
from fastgd._data.summaries import Exponents
from fastgd._inputs import arrays
from fastgd._types import Array, ArrayLike

_FAN_IN = 4
_GUESSED_BLOCK_BYTES = 2**27  # Dask's default, for blocks of unknown length


class _Misaligned(Exception):
    """Blocks that were paired without knowing their lengths turned out to differ."""


class _Blocks(NamedTuple):
    parts: list[Any]
    lengths: tuple[float, ...]  # NaN where unknown

    @property
    def known(self) -> bool:
        return not math.isnan(sum(self.lengths))


def _split(values: Any) -> _Blocks:
    # Optimising X and y apart would fuse a source that they share into both, and read it twice.
    if isinstance(values, da.Array):
        whole_rows = values.rechunk({1: -1}) if values.numblocks[1:] > (1,) else values
        return _Blocks(list(whole_rows.to_delayed(optimize_graph=False).ravel()), values.chunks[0])
    if arrays.is_dask(values):
        parts = values.to_delayed(optimize_graph=False)
        return _Blocks(parts, (math.nan,) * len(parts))
    return _Blocks([values], (len(values),))


def _length(block: Any) -> int:
    return int(block.shape[0])


def _join(name: str, pieces: list[tuple[Any, int, int]]) -> Array | None:
    cut = [arrays.as_array(part, name)[start:stop] for part, start, stop in pieces]
    return np.concatenate(cut) if cut else None


def _recut(blocks: _Blocks, lengths: tuple[float, ...], name: str) -> list[Any]:
    """Cut y or the weights where X is cut."""
    if sum(blocks.lengths) != sum(lengths):
        raise ValueError(
            f"inconsistent numbers of samples: X has {sum(lengths)} rows, "
            f"{name} has {sum(blocks.lengths)}"
        )
    edges = np.cumsum([0, *blocks.lengths], dtype=np.int64)
    join = dask.delayed(_join) if dask.is_dask_collection(blocks.parts[0]) else _join
    parts = []
    for start, stop in itertools.pairwise(np.cumsum([0, *lengths], dtype=np.int64)):
        touched = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
        pieces = [(blocks.parts[i], max(start - edges[i], 0), stop - edges[i]) for i in touched]
        parts.append(join(name, pieces))
    return parts


def _ask_block(
    exponents: Exponents | None,
    n_threads: int,
    ask: Callable[[Data], Result],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
) -> Result | None:
    beside = (part for part in (y, sample_weight) if part is not None and part.ndim)
    if any(_length(part) != _length(X) for part in beside):
        raise _Misaligned
    if not _length(X):
        return None
    data = wrap(X, y, sample_weight, n_threads)
    return ask(data.rescaled(exponents) if exponents else data)


def _merge_all(merge: Callable[[Result, Result], Result], *results: Result | None) -> Result | None:
    present = [result for result in results if result is not None]
    return functools.reduce(merge, present) if present else None


def _predict_block(
    X: Any, model: tuple[Array, Array, tuple[int, ...]], n_threads: int
) -> ArrayLike:
    if not _length(X):
        return np.empty((0, *model[2]))
    return wrap(X, None, None, n_threads).predict(*model)


class Distributed(Partitioned):
    def __init__(self, X: Any, y: Any, weight: Any, n_threads: int | None) -> None:
        self.n_columns = X.shape[1]
        self.target_shape = () if y is None else tuple(y.shape[1:])
        self.rounding = arrays.rounding_of(X, self.n_columns)
        self.n_threads = n_threads
        self.block_threads = n_threads or 1  # Dask already runs a task on every core.
        self.exponents: Exponents | None = None
        self.weight_of_all = weight if weight is not None and not weight.ndim else None
        given = {"X": X, "y": y, "sample_weight": weight}
        self.blocks = {name: _split(v) for name, v in given.items() if v is not None and v.ndim}
        first = self.blocks["X"]
        # Columns of one frame are cut alike, so try pairing their blocks before paying a read
        # of all the data to count rows.
        counts_agree = all(len(blocks.parts) == len(first.parts) for blocks in self.blocks.values())
        if not counts_agree or self._lengths_known:
            self._align()

    @property
    def _lengths_known(self) -> bool:
        return all(blocks.known for blocks in self.blocks.values())

    def _align(self) -> None:
        count = dask.delayed(_length)
        (lengths,) = dask.compute(
            {
                name: blocks.lengths if blocks.known else [count(part) for part in blocks.parts]
                for name, blocks in self.blocks.items()
            }
        )
        cuts = tuple(lengths["X"])
        for name, (parts, _) in self.blocks.items():
            if tuple(lengths[name]) != cuts:
                parts = _recut(_Blocks(parts, lengths[name]), cuts, name)
            self.blocks[name] = _Blocks(parts, cuts)

    @property
    def load(self) -> Load:
        blocks, row_bytes = self.blocks["X"], 8 * self.n_columns
        guess = len(blocks.parts) * _GUESSED_BLOCK_BYTES / row_bytes
        n_rows = sum(blocks.lengths) if blocks.known else guess
        return Load("cluster", n_rows, n_rows * row_bytes, self.n_columns)

    def _reduce(
        self, ask: Callable[[Data], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        # One node holds the question, so that theta is sent once to each worker.
        question = dask.delayed(ask, name=f"fastgd-question-{uuid.uuid4().hex}", traverse=False)
        task = dask.delayed(functools.partial(_ask_block, self.exponents, self.block_threads))
        scalar = [] if self.weight_of_all is None else [self.weight_of_all]
        columns = (blocks.parts for blocks in self.blocks.values())
        level = [task(question, *parts, *scalar) for parts in zip(*columns, strict=True)]
        merge_all = dask.delayed(functools.partial(_merge_all, merge))
        while len(level) > 1:
            level = [merge_all(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        try:
            result: Result | None = level[0].compute()
        except _Misaligned:
            if self._lengths_known:
                raise ValueError("the blocks of X and y do not have the lengths stated") from None
            self._align()
            return self._reduce(ask, merge)
        if result is None:
            raise ValueError("X is empty: every block has 0 samples")
        return result

    def rescaled(self, exponents: Exponents) -> Data:
        rescaled = copy.copy(self)
        rescaled.exponents = exponents
        return rescaled

    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        model = dask.delayed((theta, intercept, target_shape), traverse=False)
        predict = dask.delayed(_predict_block)
        return da.concatenate(
            [
                da.from_delayed(
                    predict(part, model, self.block_threads), (length, *target_shape), np.float64
                )
                for part, length in zip(*self.blocks["X"], strict=True)
            ]
        )


def wrap_dask(X: Any, y: ArrayLike, weight: ArrayLike, n_threads: int | None) -> Data:
    arrays.check_matrix_shape(X.shape if isinstance(X, da.Array) else (None, *X.shape[1:]))
    if y is not None and not arrays.is_dask(y):
        y = arrays.as_array(y, "y")
    if weight is not None and not arrays.is_dask(weight):
        weight = arrays.as_array(weight, "sample_weight")
    arrays.check_dimensions(y, weight if weight is not None and weight.ndim else None)
    return Distributed(X, y, weight, n_threads)
