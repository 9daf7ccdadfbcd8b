"""Dask arrays and data frames. Workers run the kernels on their own blocks of rows."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastgd._data.backends.coded import coded_costs, coded_sparse_gram_seconds
from fastgd._data.backends.dense import DISK_BYTES_PER_SECOND, GRAM_FLOPS
from fastgd._data.backends.local import wrap_local
from fastgd._data.backends.partitioned import Partitioned
from fastgd._data.base import Costs, T
from fastgd._data.capabilities import SparseGram, StoredRows
from fastgd._data.selection import RowSet, Selection, rows_within
from fastgd._data.summaries import Exponents
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.columns import Columns, Header, Headers
from fastgd._inputs.dataset import Dataset, pair, read_dataset
from fastgd._inputs.frames import partitions, row_labels, shuffles
from fastgd._inputs.reading import HOST, read
from fastgd._types import Array, ArrayLike

_FAN_IN, _SECONDS_TO_MERGE = 4, 5e-9  # for each entry of a Gram matrix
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
    return _Blocks([values], values.shape[:1])


def _length(block: Any) -> int:
    return int(block.shape[0])


def _recut(blocks: _Blocks, lengths: tuple[float, ...], header: Header) -> list[Any]:
    """Cut y or the weights where X is cut."""
    arrays.check_length(sum(lengths), header.argument, sum(blocks.lengths))
    edges = np.cumsum([0, *blocks.lengths], dtype=np.int64)
    join: Any = functools.partial(partitions.join, header)
    if not isinstance(blocks.parts[0], Columns):
        join = dask.delayed(join)
    parts = []
    for start, stop in itertools.pairwise(np.cumsum([0, *lengths], dtype=np.int64)):
        touched = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
        pieces = [(blocks.parts[i], max(start - edges[i], 0), stop - edges[i]) for i in touched]
        parts.append(join(pieces))
    return parts


@dataclass(frozen=True)
class _Reader:
    """What a worker needs to make data of its blocks of X, y and the weights."""

    headers: Headers
    lineages: list[shuffles.Lineage]
    n_threads: int
    coding: Coding | None
    exponents: Exponents | None = None
    selections: tuple[Selection, ...] = ()  # which follow the rescaling

    def wrap(
        self, X: Any, y: Any = None, weight: Any = None, is_first: bool = True
    ) -> tuple[StoredRows, row_labels.Mismatches]:
        if arrays.is_cuda(X):
            return wrap_local(read_dataset(X, y, weight, self.n_threads, self.coding)), {}
        y, weight = (
            None if block is None else partitions.read_block(block, header)
            for block, header in zip((y, weight), self.headers[1:], strict=True)
        )
        X = partitions.read_block(X, self.headers.X, self.coding, weight and weight.values)
        for other, lineage in zip((y, weight), self.lineages[1:], strict=True):
            if other is not None:
                shuffles.check_persisted(X, self.lineages[0], other, lineage, is_first)
        dataset = pair(X, y, weight, self.n_threads, HOST)
        return wrap_local(dataset), row_labels.compare([X, y, weight])


class _Answer[T](NamedTuple):
    """What was asked of some blocks, and what else reading them showed."""

    result: T
    rounding: Array
    mismatches: row_labels.Mismatches


def _ask_block(
    question: tuple[_Reader, Callable[[StoredRows, int], T]], place: tuple[int, Any], *blocks: Any
) -> _Answer[T] | None:
    """`place` is the block's index, and that of its first row, which is NaN until it is needed."""
    (X, y, weight), (index, start) = blocks, place
    beside = (part for part in (y, weight) if part is not None and part.ndim)
    if any(_length(part) != _length(X) for part in beside):
        raise _Misaligned
    if not _length(X):
        return None
    reader, ask = question
    data, mismatches = reader.wrap(X, y, weight, index == 0)
    data = data.rescaled(reader.exponents) if reader.exponents else data
    for selection in reader.selections:
        data = data.select(selection.within(start, start + _length(X)))
    is_settled = (
        not (reader.coding and reader.coding.categories) or reader.coding.handle_unknown != "add"
    )
    return _Answer(ask(data, start), data.rounding if is_settled else np.zeros(0), mismatches)


def _ask_of_rows(
    sets: Sequence[RowSet], ask: Any, merge: Any, block: StoredRows, start: int
) -> Any:
    stop = start + block.count_rows()
    return block.over_rows([rows_within(rows, start, stop) for rows in sets], ask, merge)


def _merge_each(merge: Callable[[T, T], T], *answers: list[T | None]) -> list[T | None]:
    pairs = zip(*answers, strict=True)
    return [b if a is None else a if b is None else merge(a, b) for a, b in pairs]


def _merge_all(merge: Callable[[T, T], T], *answers: _Answer[T] | None) -> _Answer[T] | None:
    if not (present := [answer for answer in answers if answer is not None]):
        return None
    results, roundings, mismatches = zip(*present, strict=True)
    rounding, mismatched = np.max(roundings, axis=0), functools.reduce(row_labels.merge, mismatches)
    return _Answer(functools.reduce(merge, results), rounding, mismatched)


def _same(block: Any) -> Any:
    return block


def _without_aliases(array: Any) -> Any:
    """Give a task to each partition that is another name for one before it, as `.loc` leaves them.

    When Dask fuses an array's tasks it loses such names, and then fails or never returns.
    """
    graph = dict(array.__dask_graph__())
    tasks = {
        key: (_same, *task.dependencies)
        for key, task in graph.items()
        if type(task).__name__ == "Alias" and key not in task.dependencies
    }
    return da.Array(graph | tasks, array.name, array.chunks, array.dtype) if tasks else array


def _predict_block(question: tuple[_Reader, tuple[Any, ...]], X: Any) -> ArrayLike:
    reader, model = question
    if not _length(X):
        return np.empty((0, *model[2]))
    return reader.wrap(X)[0].predict(*model)


def _levels_in(block: StoredRows) -> tuple[bool, Coding | None]:
    """Return whether the block has any weight; and its levels, which count only if it has."""
    return block.weight is None or bool(block.weight.any()), block.coding


def _merge_levels(header: Header, first: tuple[bool, Any], second: tuple[bool, Any]) -> Any:
    if first[0] and second[0]:
        return True, first[1].merge(second[1], header)
    return first if first[0] else second


class Distributed(Partitioned, StoredRows):
    def __init__(self, dataset: Dataset, coding: Coding | None) -> None:
        """y and the weights are Dask collections, `Columns` or None."""
        super().__init__(dataset)
        self.n_columns = len(dataset.rounding)
        given, weight = {"X": self.X, "y": self.y, "sample_weight": self.weight}, self.weight
        self.weight_of_all = None
        if weight is not None and not weight.ndim:
            self.weight_of_all, given["sample_weight"] = weight, None
        self.blocks = {name: _split(v) for name, v in given.items() if v is not None}
        lineages = list(map(shuffles.lineage_of, given.values()))
        for name, lineage in zip(given, lineages, strict=True):
            if name in self.blocks:
                shuffles.check_lineages(lineages[0], lineage, name)
        # Dask already runs a task on every core, which is all that None or -1 asks for.
        self.reader = _Reader(self.headers, lineages, max(self.n_threads or 1, 1), coding)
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
        counts = {
            name: blocks.lengths if blocks.known else [count(part) for part in blocks.parts]
            for name, blocks in self.blocks.items()
        }
        (lengths,) = dask.compute(counts)
        cuts = tuple(lengths["X"])
        for name, (parts, _) in self.blocks.items():
            if tuple(lengths[name]) != cuts:
                parts = _recut(_Blocks(parts, lengths[name]), cuts, getattr(self.headers, name))
            self.blocks[name] = _Blocks(parts, cuts)

    @property
    def _n_numbers(self) -> int:
        return self.n_columns - sum(levels.stop - levels.start for levels in self.categories)

    @property
    def _row_bytes(self) -> int:
        return 8 * (self._n_numbers + len(self.categories))

    @property
    def _n_rows_or_guess(self) -> float:
        blocks = self.blocks["X"]
        if blocks.known:
            return sum(blocks.lengths)
        return len(blocks.parts) * _GUESSED_BLOCK_BYTES / self._row_bytes

    @property
    def costs(self) -> Costs:
        blocks, n_rows, row_bytes = self.blocks["X"], self._n_rows_or_guess, self._row_bytes
        gram = n_rows * self.n_columns**2 / GRAM_FLOPS
        costs = Costs(n_rows, n_rows * row_bytes, DISK_BYTES_PER_SECOND, gram, latency=5e-2)
        if not self.categories:
            return costs
        coded = coded_costs(n_rows, self._n_numbers, len(self.categories))
        merging = len(blocks.parts) * self.n_columns**2 * _SECONDS_TO_MERGE
        return costs._replace(gram=coded.gram + merging)

    def _shared(self, question: object) -> Any:
        """One node for all the blocks, so that coef is sent once to each worker."""
        name = f"fastgd-question-{uuid.uuid4().hex}"
        return dask.delayed((self.reader, question), name=name, traverse=False)

    def _reduce_placed(self, ask: Callable[[StoredRows, int], T], merge: Callable[[T, T], T]) -> T:
        question, task = self._shared(ask), dask.delayed(_ask_block)
        n_blocks = len(self.blocks["X"].parts)
        parts = {"y": [None] * n_blocks, "sample_weight": [self.weight_of_all] * n_blocks}
        parts |= {name: blocks.parts for name, blocks in self.blocks.items()}
        rows = zip(parts["X"], parts["y"], parts["sample_weight"], strict=True)
        places = enumerate(itertools.accumulate(self.blocks["X"].lengths[:-1], initial=0))
        level = [task(question, at, *blocks) for at, blocks in zip(places, rows, strict=True)]
        merge_all = dask.delayed(functools.partial(_merge_all, merge))
        while len(level) > 1:
            level = [merge_all(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        try:
            answer: _Answer[T] | None = level[0].compute()
        except _Misaligned:
            if self._lengths_known:
                raise ValueError("the blocks of X and y do not have the lengths stated") from None
            self._align()
            return self._reduce_placed(ask, merge)
        if answer is None:
            raise ValueError("X is empty: every block has 0 samples")
        row_labels.check(answer.mismatches, self.headers)
        self.rounding = answer.rounding
        return answer.result

    def rescaled(self, exponents: Exponents) -> StoredRows:
        rescaled = copy.copy(self)
        rescaled.reader = dataclasses.replace(self.reader, exponents=exponents)
        return rescaled

    def count_rows(self) -> int:
        if not self._lengths_known:
            self._align()
        return int(sum(self.blocks["X"].lengths))

    def over_rows(
        self, sets: Sequence[RowSet], ask: Callable[[StoredRows], T], merge: Callable[[T, T], T]
    ) -> list[T | None]:
        self.count_rows()
        of_block = functools.partial(_ask_of_rows, sets, ask, merge)
        return self._reduce_placed(of_block, functools.partial(_merge_each, merge))

    def in_blocks(
        self, ask: Callable[[StoredRows, int], T], merge: Callable[[T, T], T], most_rows: int
    ) -> T:
        self.count_rows()
        return super().in_blocks(ask, merge, most_rows)

    def select(self, selection: Selection) -> StoredRows:
        if selection.counted is not None:
            self.count_rows()
        selections = (*self.reader.selections, selection)
        has_categories = bool(selection.of_categories(self.categories))
        part = object.__new__(DistributedCoded if has_categories else Distributed)
        vars(part).update(vars(self))
        part.reader = dataclasses.replace(self.reader, selections=selections)
        if selection.columns is not None:
            part.rounding, part.n_columns = self.rounding[selection.columns], len(selection.columns)
            part.coding, part.categories = None, selection.of_categories(self.categories)
        if selection.target is not None:
            part.target_shape, part.n_targets = (selection.copies,), selection.copies
        return part

    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        shuffles.check_order_is_fixed(self.X, "the predictions")
        model, blocks = self._shared((coef.copy(), intercept, target_shape)), self.blocks["X"]
        predict = dask.delayed(_predict_block)
        parts = ((predict(model, X), (n, *target_shape)) for X, n in zip(*blocks, strict=True))
        pieces = [da.from_delayed(part, shape, np.float64) for part, shape in parts]
        return _without_aliases(da.concatenate(pieces))


class DistributedCoded(Distributed, SparseGram):
    @property
    def sparse_gram_seconds(self) -> float:
        return coded_sparse_gram_seconds(
            self._n_rows_or_guess, self._n_numbers, len(self.categories), self.n_columns
        )

    def sparse_gram(self, mean: Array, scale: Array, weight: float, with_ones: bool = True) -> Any:
        ask = operator.methodcaller("sparse_gram", mean, scale, weight, with_ones)
        return self._reduce(ask, operator.add)


def wrap_dask(
    X: Any, y: ArrayLike, weight: ArrayLike, n_threads: int | None, coding: Coding | None
) -> StoredRows:
    y, weight = (
        values if values is None or arrays.is_dask(values) else read(values, argument)
        for argument, values in (("y", y), ("sample_weight", weight))
    )
    headers = Headers(
        *map(partitions.declared_header, (X, y, weight), Headers._fields, strict=True)
    )
    arrays.check_shapes(X.shape if isinstance(X, da.Array) else (None, *X.shape[1:]), y, weight)
    # The rounding is as declared, until a pass has seen the blocks.
    dataset = Dataset(X, y, weight, partitions.declared_rounding(X), n_threads, headers)
    coding = coding and partitions.declared_coding(X, headers.X, coding)
    if coding is None or not coding.categories:
        return Distributed(dataset, coding)
    if coding.handle_unknown == "add":  # Each partition may have levels of its own.
        alone = Distributed(dataset._replace(y=None), coding)
        _, coding = alone._reduce(_levels_in, functools.partial(_merge_levels, headers.X))
        assert coding is not None
        coding = coding._replace(handle_unknown="error")
    dataset = dataset._replace(rounding=dataset.rounding.repeat(coding.widths))
    return DistributedCoded(dataset.coded_as(coding), coding)
