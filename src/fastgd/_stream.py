"""partial_fit: all the rows seen so far, kept as their R factor."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, Factored, join
from fastgd._data.summaries import RFactor
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import Dataset
from fastgd._inputs.settings import Settings
from fastgd._limits import SAFE_MAGNITUDE
from fastgd._model.penalty import Penalty
from fastgd._solution import Solution
from fastgd._solve import solve_data
from fastgd._solvers.fit import fit_factored
from fastgd._solvers.planning.factors import r_factor_of, require_factorable
from fastgd._solvers.trace import Trace
from fastgd._types import EPS, Array, DoubleDouble

# Users pickle this, so it holds only arrays and numbers: an RFactor, each column's rounding, and
# the shape of a row of y. It does not depend on any setting.
Stream = dict[str, Any]

# Merging two factors costs as much as factoring some d rows, so chunks wait to make up a batch.
_BATCH_ROWS_PER_COLUMN, _BATCH_ELEMENTS, _MAX_CHUNKS = 8, (2**18, 2**25), 512


class Backlog(NamedTuple):
    """A stream, and copies of the chunks that it has yet to take in."""

    stream: Stream | None
    target_shape: tuple[int, ...]
    n_rows: int  # of positive weight, in both
    chunks: tuple[Dataset, ...] = ()
    n_waiting: int = 0  # rows

    @classmethod
    def of(cls, stream: Stream) -> Backlog:
        return cls(stream, tuple(stream["target_shape"]), stream["n_rows"])

    def settled(self) -> Stream:
        if self.chunks:
            return _merged(self.stream, join(self.chunks))
        assert self.stream is not None
        return self.stream


def _r_factor(stream: Stream) -> RFactor:
    mean = DoubleDouble(*stream["mean"])
    upper, k = stream["factor"], len(mean.high) - len(stream["rounding"])
    return RFactor(stream["n_rows"], stream["weight"], mean, upper, k, stream["merges"])


@np.errstate(all="ignore")
def _pooled_rounding(*parts: tuple[RFactor, Array]) -> Array:
    """Each part's rounding counts by its share of the column's length."""
    roundings = np.array([rounding for _, rounding in parts])
    if (roundings == roundings[0]).all():
        return parts[0][1]
    uncentred = (np.vstack([r.upper, np.sqrt(r.weight) * r.mean.high]) for r, _ in parts)
    lengths = np.array([np.hypot.reduce(R, initial=0)[: roundings.shape[1]] for R in uncentred])
    pooled = np.hypot.reduce(roundings * (lengths / np.hypot.reduce(lengths)))
    return np.asarray(np.where(np.isfinite(pooled), pooled, roundings.min(axis=0)))


@np.errstate(all="ignore")
def _merged(stream: Stream | None, data: Data) -> Stream:
    r_factor, rounding = r_factor_of(data), data.rounding
    if stream is not None:
        earlier = _r_factor(stream)
        rounding = _pooled_rounding((earlier, stream["rounding"]), (r_factor, rounding))
        r_factor = earlier.merge(r_factor, data.n_threads)
    if not (np.isfinite(r_factor.upper).all() and np.isfinite(r_factor.weight)):
        raise ValueError("the weighted sums over X or y overflow float64; change their units")
    return {
        "n_rows": r_factor.n_rows,
        "weight": r_factor.weight,
        "mean": np.array(r_factor.mean),
        "factor": r_factor.upper,
        "merges": r_factor.merges,
        "rounding": rounding,
        "target_shape": data.target_shape,
    }


def _is_alike(first: Dataset, other: Dataset) -> bool:
    same_rounding = first.rounding.tobytes() == other.rounding.tobytes()
    same_weighting = (first.weight is None) == (other.weight is None)
    return type(first.X) is type(other.X) and same_rounding and same_weighting


def _widened_stream(stream: Stream, places: Array, d: int) -> Stream:
    """With columns of zeros for new levels. Its R factor stays triangular."""
    k = stream["factor"].shape[1] - len(places)
    both, rounding = np.append(places, np.arange(d, d + k)), np.full(d, EPS)
    mean, factor = np.zeros((2, d + k)), np.zeros((len(stream["factor"]), d + k), order="F")
    mean[:, both], factor[:, both], rounding[places] = (
        stream[key] for key in ("mean", "factor", "rounding")
    )
    return stream | {"mean": mean, "factor": factor, "rounding": rounding}


def _widened(backlog: Backlog, old: Coding, new: Coding) -> Backlog:
    if old.level_counts == new.level_counts:
        return backlog
    places, d = old.places_in(new), int(new.widths.sum())
    chunks = tuple(
        chunk._replace(
            X=chunk.X.widened(places, new.level_counts),
            rounding=chunk.rounding[chunk.X.starts[:-1]].repeat(new.widths),
        ).coded_as(new)
        for chunk in backlog.chunks
    )
    stream = backlog.stream and _widened_stream(backlog.stream, places, d)
    return backlog._replace(stream=stream, chunks=chunks)


def add_chunk(backlog: Backlog | None, coding: Coding, data: Data) -> Backlog:
    """A new backlog that holds the chunk too. The old one, coded so, is not changed."""
    d, backlog = data.n_columns, backlog or Backlog(None, data.target_shape, 0)
    require_factorable(d, "partial_fit", "Use fit, on a memory map or a Dask array.")
    if backlog.target_shape != data.target_shape:
        raise ValueError(
            f"each row of y has shape {data.target_shape}, but in earlier chunks it had shape "
            f"{backlog.target_shape}"
        )
    if data.coding and coding.categories:
        backlog = _widened(backlog, coding, data.coding)
    least, most = (elements // (data.n_features + data.n_targets) for elements in _BATCH_ELEMENTS)
    batch_rows = max(least, min(_BATCH_ROWS_PER_COLUMN * d, most))
    # Only a chunk that could never be refused may wait.
    chunk = data.copy_within(batch_rows, SAFE_MAGNITUDE)
    if backlog.chunks and not (chunk and _is_alike(backlog.chunks[0], chunk)):
        backlog = Backlog.of(backlog.settled())
    if chunk is None:
        return Backlog.of(_merged(backlog.stream, data))
    n_rows = len(chunk.y) if chunk.weight is None else int(np.count_nonzero(chunk.weight))
    chunks, n_waiting = (*backlog.chunks, chunk), backlog.n_waiting + len(chunk.y)
    backlog = Backlog(backlog.stream, data.target_shape, backlog.n_rows + n_rows, chunks, n_waiting)
    is_full = n_waiting >= batch_rows or len(chunks) == _MAX_CHUNKS
    return Backlog.of(backlog.settled()) if is_full else backlog


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """The optimum for all the stream's rows, reached from zero."""
    r_factor, rounding = _r_factor(stream), stream["rounding"]
    start = np.zeros((r_factor.n_targets, 1 + len(rounding)))
    rows = Factored(r_factor, rounding, tuple(stream["target_shape"]), settings.n_threads)
    if not Penalty.of(settings).is_smooth:
        return solve_data(rows, settings, start)
    trace = Trace(settings, start, rows.target_shape)
    return trace.solution(fit_factored(rows, settings, trace))
