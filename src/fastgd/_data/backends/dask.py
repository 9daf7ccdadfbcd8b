"""The backend for Dask arrays and data frames.

Each pass is one Dask graph: a task for each block of rows, and then a tree of merges. The tasks are
in `dask_tasks.py`, and `dask_blocks.py` cuts the collections into blocks. Nothing is cached between
passes, so each reads the collection again unless the user has persisted it.

Dask often does not know how long its blocks are, and counting them costs a reading. So the rows are
counted only when an operation needs their positions, or when X and y prove to be cut differently.
"""

import dataclasses
import itertools
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from operator import add, methodcaller
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastgd._data.backends import dask_blocks, dask_tasks
from fastgd._data.backends.coded import coded_costs, coded_sparse_gram_seconds
from fastgd._data.backends.dense import DISK_BYTES_PER_SECOND, GRAM_FLOPS
from fastgd._data.backends.partitioned import Partitioned
from fastgd._data.base import Costs
from fastgd._data.capabilities import Block, Merge, SparseGram, StoredRows
from fastgd._data.selection import RowSet, Selection
from fastgd._data.summaries import Exponents
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.columns import Headers
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.frames import partitions, row_labels, shuffles
from fastgd._inputs.reading import read
from fastgd._types import Array, ArrayLike

# The number of answers that one task merges. A heuristic.
_FAN_IN = 4
# The nominal seconds that the scheduler takes over a pass.
_LATENCY = 5e-2
# The nominal seconds to send and merge one entry of a block's Gram matrix.
_SECONDS_TO_MERGE = 5e-9
# The size that is assumed for a block of unknown length. It is Dask's default.
_GUESSED_BLOCK_BYTES = 2**27


def wrap_dask(
    X: Any, y: ArrayLike, weight: ArrayLike, n_threads: int | None, coding: Coding | None
) -> StoredRows:
    """Return the backend for a Dask X. y and the weights may be in Dask, in memory or None.

    No block is read, unless the levels of X's categories must be found or y must be recut.
    """
    y = _read_unless_lazy(y, "y")
    weight = _read_unless_lazy(weight, "sample_weight")
    headers = Headers(
        partitions.declared_header(X, "X"),
        partitions.declared_header(y, "y"),
        partitions.declared_header(weight, "sample_weight"),
    )
    # A frame's number of rows is a lazy value, so it is left out of the check.
    arrays.check_shapes(X.shape if isinstance(X, da.Array) else (None, *X.shape[1:]), y, weight)
    # The rounding follows the declared dtypes until a pass has seen the blocks themselves.
    dataset = Dataset(X, y, weight, partitions.declared_rounding(X), n_threads, headers)

    if coding is not None:
        coding = partitions.declared_coding(X, headers.X, coding)
    if coding is None or not coding.categories:
        return Distributed(dataset, coding)
    if coding.handle_unknown == "add":
        coding = _with_all_levels(dataset, coding)
    dataset = dataset._replace(rounding=dataset.rounding.repeat(coding.widths))
    return DistributedCoded(dataset.coded_as(coding), coding)


def _read_unless_lazy(values: ArrayLike, argument: str) -> Any:
    return values if values is None or arrays.is_dask(values) else read(values, argument)


def _with_all_levels(dataset: Dataset, coding: Coding) -> Coding:
    """Read X once, and return a coding with the levels of every partition, which may differ."""
    data = Distributed(dataset._replace(y=None), coding)
    merge = partial(dask_tasks.merge_levels, dataset.headers.X)
    levels: dask_tasks.Levels = data._reduce(dask_tasks.levels_in, merge)
    return levels.coding._replace(handle_unknown="error")


class Distributed(Partitioned, StoredRows):
    """A Dask X. The dataset's y and weights are Dask collections, `Columns` in memory, or None."""

    def __init__(self, dataset: Dataset, coding: Coding | None) -> None:
        super().__init__(dataset)
        self.n_columns = len(dataset.rounding)

        # A weight that is a single number has no blocks. It is given whole to every task.
        is_one_weight = self.weight is not None and not self.weight.ndim
        self.weight_of_all = self.weight if is_one_weight else None
        given = {"X": self.X, "y": self.y, "sample_weight": None if is_one_weight else self.weight}
        self.blocks = {name: dask_blocks.split(v) for name, v in given.items() if v is not None}

        lineages = {name: shuffles.lineage_of(values) for name, values in given.items()}
        for name in self.blocks:
            shuffles.check_lineages(lineages["X"], lineages[name], name)
        # Dask already runs a task on every core, which is all that None or -1 asks for.
        threads_per_task = max(self.n_threads or 1, 1)
        self.reader = dask_tasks.Reader(
            self.headers, [*lineages.values()], threads_per_task, coding
        )

        # The columns of one frame are cut alike. So if the numbers of blocks agree, the blocks are
        # paired on trust, and the rows are counted only if a task finds that their lengths differ.
        numbers_of_blocks = {len(blocks.parts) for blocks in self.blocks.values()}
        if len(numbers_of_blocks) > 1 or self._has_known_lengths:
            self._align()

    # The lengths of the blocks.

    @property
    def _has_known_lengths(self) -> bool:
        return all(blocks.has_known_lengths for blocks in self.blocks.values())

    def _align(self) -> None:
        """Count the rows of every block, and cut y and the weights where X is cut.

        `blocks` is updated in place, so that selections, which share it, need not count again.
        """
        counted = dask_blocks.counted(self.blocks)
        for name, blocks in counted.items():
            header = getattr(self.headers, name)
            self.blocks[name] = dask_blocks.recut(blocks, counted["X"].lengths, header)

    def _require_lengths(self) -> None:
        if not self._has_known_lengths:
            self._align()

    def count_rows(self) -> int:
        self._require_lengths()
        return int(sum(self.blocks["X"].lengths))

    # Costs.

    @property
    def _n_numbers(self) -> int:
        """The number of columns that are not levels of a category."""
        return self.n_columns - sum(levels.stop - levels.start for levels in self.categories)

    @property
    def _row_bytes(self) -> int:
        return 8 * (self._n_numbers + len(self.categories))

    @property
    def _n_rows_or_guess(self) -> float:
        blocks = self.blocks["X"]
        if blocks.has_known_lengths:
            return sum(blocks.lengths)
        return len(blocks.parts) * _GUESSED_BLOCK_BYTES / self._row_bytes

    def _gram_seconds(self, n_rows: float) -> float:
        return n_rows * self.n_columns**2 / GRAM_FLOPS

    @property
    def costs(self) -> Costs:
        n_rows = self._n_rows_or_guess
        return Costs(
            n_rows=n_rows,
            n_bytes=n_rows * self._row_bytes,
            bytes_per_second=DISK_BYTES_PER_SECOND,
            gram=self._gram_seconds(n_rows),
            latency=_LATENCY,
        )

    # Passes.

    def _shared(self, question: object) -> Any:
        """Put the question in one node for all the blocks, so that each worker receives it once."""
        name = f"fastgd-question-{uuid.uuid4().hex}"
        return dask.delayed((self.reader, question), name=name, traverse=False)

    def _graph[T](self, ask: Callable[[StoredRows, int], T], merge: Merge[T]) -> Any:
        """Return the delayed `Answer` of all the blocks. They are merged in a fixed tree."""
        X = self.blocks["X"]
        n_blocks = len(X.parts)
        parts = {"y": [None] * n_blocks, "sample_weight": [self.weight_of_all] * n_blocks}
        parts |= {name: blocks.parts for name, blocks in self.blocks.items()}
        places = enumerate(itertools.accumulate(X.lengths[:-1], initial=0))

        question = self._shared(ask)
        ask_block = dask.delayed(dask_tasks.ask_block)
        arguments = zip(places, X.parts, parts["y"], parts["sample_weight"], strict=True)
        tasks = [ask_block(question, *of_block) for of_block in arguments]

        merge_answers = dask.delayed(partial(dask_tasks.merge_answers, merge))
        while len(tasks) > 1:
            tasks = [merge_answers(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return tasks[0]

    def _reduce_placed[T](self, ask: Callable[[StoredRows, int], T], merge: Merge[T]) -> T:
        try:
            answer: dask_tasks.Answer[T] | None = self._graph(ask, merge).compute()
        except dask_tasks.Misaligned:
            if self._has_known_lengths:
                raise ValueError("the blocks of X and y do not have the lengths stated") from None
            self._align()
            return self._reduce_placed(ask, merge)
        if answer is None:
            raise ValueError("X is empty: every block has 0 samples")
        row_labels.check(answer.mismatches, self.headers)
        self.rounding = answer.rounding
        return answer.result

    def over_rows[T](
        self, sets: Sequence[RowSet], ask: Callable[[StoredRows], T], merge: Merge[T]
    ) -> list[T | None]:
        self._require_lengths()
        return self._reduce_placed(
            partial(dask_tasks.ask_row_sets, sets, ask, merge),
            partial(dask_tasks.merge_row_sets, merge),
        )

    def in_blocks[T](self, ask: Callable[[Block, int], T], merge: Merge[T], most_rows: int) -> T:
        self._require_lengths()
        return super().in_blocks(ask, merge, most_rows)

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        """Return the predictions as a Dask array, without computing anything."""
        shuffles.check_order_is_fixed(self.X, "the predictions")
        # coef is copied, because the model may be refitted before the result is computed.
        question = self._shared((coef.copy(), intercept, target_shape))
        predict_block = dask.delayed(dask_tasks.predict_block)
        blocks = self.blocks["X"]
        pieces = [
            da.from_delayed(predict_block(question, part), (n_rows, *target_shape), np.float64)
            for part, n_rows in zip(blocks.parts, blocks.lengths, strict=True)
        ]
        return _without_aliases(da.concatenate(pieces))

    # Derived data. The change is only recorded here, and each worker applies it to its block.

    def _copy_as(self, backend: type[Distributed], reader: dask_tasks.Reader) -> Distributed:
        """Return a shallow copy with this class and this reader."""
        copy = object.__new__(backend)
        vars(copy).update(vars(self), reader=reader)
        return copy

    def rescaled(self, exponents: Exponents) -> Distributed:
        reader = dataclasses.replace(self.reader, changes=(*self.reader.changes, exponents))
        return self._copy_as(type(self), reader)

    def select(self, selection: Selection) -> Distributed:
        if selection.counted is not None:
            self._require_lengths()
        categories = selection.of_categories(self.categories)
        reader = dataclasses.replace(self.reader, changes=(*self.reader.changes, selection))
        part = self._copy_as(DistributedCoded if categories else Distributed, reader)
        if selection.columns is not None:
            part.n_columns = len(selection.columns)
            part.rounding = self.rounding[selection.columns]
            part.categories = categories
            part.coding = None
        if selection.target is not None:
            part.n_targets = selection.copies
            part.target_shape = (selection.copies,)
        return part


class DistributedCoded(Distributed, SparseGram):
    """A Dask data frame with categories. Its blocks are `Coded`, and share one coding."""

    def _gram_seconds(self, n_rows: float) -> float:
        merging = len(self.blocks["X"].parts) * self.n_columns**2 * _SECONDS_TO_MERGE
        return coded_costs(n_rows, self._n_numbers, len(self.categories)).gram + merging

    @property
    def sparse_gram_seconds(self) -> float:
        return coded_sparse_gram_seconds(
            self._n_rows_or_guess, self._n_numbers, len(self.categories), self.n_columns
        )

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        return self._reduce(methodcaller("sparse_gram", mean, scale, weight, with_ones), add)


def _identity(block: Any) -> Any:
    return block


def _without_aliases(array: Any) -> Any:
    """Replace each alias in the array's graph with a task that passes its block on.

    An alias is a partition that is only another name for an earlier one, as `.loc` leaves them.
    When Dask fuses an array's tasks it loses such names, and then fails or never returns.
    """
    graph = dict(array.__dask_graph__())
    tasks = {
        key: (_identity, *task.dependencies)
        for key, task in graph.items()
        if type(task).__name__ == "Alias" and key not in task.dependencies
    }
    return da.Array(graph | tasks, array.name, array.chunks, array.dtype) if tasks else array
