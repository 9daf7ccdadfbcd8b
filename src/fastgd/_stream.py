"""The state behind `partial_fit`: all the rows seen so far, kept as their R factor.

With d columns in X, k targets in y and weights W, that is the upper triangle R with RᵀR = ZᵀWZ,
where Z is [X, y] minus its weighted column means. Together with those means it determines every
fit, and its size does not grow with the rows. New rows are factored and merged into it, which is
sequential tall-skinny QR: see Demmel, Grigori, Hoemmen and Langou (2012), "Communication-optimal
parallel and sequential QR and LU factorizations".

A merge costs as much as factoring about d rows, so small chunks wait in a `Backlog` until they make
up a batch. Nothing here is changed in place, so a chunk that is refused leaves no trace.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd._data import Data, Factored, StoredRows, join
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

# All the rows that have been merged. Users pickle this, so it is a dict of arrays and numbers, and
# does not depend on any setting. Its keys are:
#   "n_rows"        the number of rows of positive weight
#   "weight"        the sum of the weights
#   "mean"          (2, d + k): the high and low parts of the weighted means of [X, y]
#   "factor"        the R factor, with d + k columns
#   "merges"        the length of the longest chain of merges, which bounds the rounding error
#   "rounding"      (d,): the machine epsilon that each column of X came with
#   "target_shape"  the shape of one row of y
type Stream = dict[str, Any]

# The next four are heuristics. A batch aims for this many rows for each column of X.
_BATCH_ROWS_PER_COLUMN = 8
# It has at least this many entries of X and y, to spread the fixed cost of a merge.
_MIN_BATCH_ELEMENTS = 2**18
# It aims for no more entries than this, to bound the memory held.
_MAX_BATCH_ELEMENTS = 2**25
# It is merged once it has this many chunks, since each call copies the tuple of those that wait.
_MAX_CHUNKS = 512


class Backlog(NamedTuple):
    """A stream, and copies of the chunks that are waiting to be merged into it."""

    stream: Stream | None  # None until the first merge
    target_shape: tuple[int, ...]
    n_rows: int  # the rows of positive weight, in the stream and the chunks together
    chunks: tuple[Dataset, ...] = ()
    n_waiting: int = 0  # the rows in the chunks, whatever their weight

    @classmethod
    def of(cls, stream: Stream) -> Backlog:
        """Return the backlog of a stream for which no chunk is waiting."""
        return cls(stream, tuple(stream["target_shape"]), stream["n_rows"])

    def settled(self) -> Stream:
        """Return the stream with the waiting chunks merged in."""
        if self.chunks:
            return _merged(self.stream, join(self.chunks))
        assert self.stream is not None
        return self.stream


def _r_factor(stream: Stream) -> RFactor:
    """Return the stream's arrays as an `RFactor`."""
    mean = DoubleDouble(*stream["mean"])
    upper = stream["factor"]
    k = len(mean.high) - len(stream["rounding"])
    return RFactor(stream["n_rows"], stream["weight"], mean, upper, k, stream["merges"])


@np.errstate(all="ignore")
def _pooled_rounding(*parts: tuple[RFactor, Array]) -> Array:
    """Return each column's relative rounding over parts that may have come in different dtypes.

    Each part is an R factor and its columns' machine epsilons e. With c a column's norm in that
    part, the result is √(Σ e²c²) / √(Σ c²). A column of zeros gets its least e.
    """
    roundings = np.array([rounding for _, rounding in parts])
    if (roundings == roundings[0]).all():
        return parts[0][1]
    d = roundings.shape[1]
    part_norms = []
    for r_factor, _ in parts:
        # Adding the row √(Σw) · mean undoes the centring. `hypot` cannot overflow as squares can.
        uncentred = np.vstack([r_factor.upper, np.sqrt(r_factor.weight) * r_factor.mean.high])
        part_norms.append(np.hypot.reduce(uncentred, initial=0)[:d])
    norms = np.array(part_norms)
    pooled = np.hypot.reduce(roundings * (norms / np.hypot.reduce(norms)))
    return np.asarray(np.where(np.isfinite(pooled), pooled, roundings.min(axis=0)))


@np.errstate(all="ignore")
def _merged(stream: Stream | None, data: Data) -> Stream:
    """Return the stream with the rows of `data` added, or a stream of those rows alone."""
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
    """Say whether two chunks can be joined into one batch."""
    same_rounding = first.rounding.tobytes() == other.rounding.tobytes()
    same_weighting = (first.weight is None) == (other.weight is None)
    return type(first.X) is type(other.X) and same_rounding and same_weighting


def _widened_stream(stream: Stream, places: Array, d: int) -> Stream:
    """Return the stream with d columns of X: its own at `places`, and zeros for new levels.

    `places` is ascending, so the R factor stays triangular.
    """
    k = stream["factor"].shape[1] - len(places)
    places_with_y = np.append(places, np.arange(d, d + k))
    mean = np.zeros((2, d + k))
    mean[:, places_with_y] = stream["mean"]
    factor = np.zeros((len(stream["factor"]), d + k), order="F")
    factor[:, places_with_y] = stream["factor"]
    rounding = np.full(d, EPS)
    rounding[places] = stream["rounding"]
    return stream | {"mean": mean, "factor": factor, "rounding": rounding}


def _widened(backlog: Backlog, old: Coding, new: Coding) -> Backlog:
    """Return the backlog with a column for each level that the new coding adds to the old."""
    if old.level_counts == new.level_counts:
        return backlog
    places = old.places_in(new)
    chunks = []
    for chunk in backlog.chunks:
        X = chunk.X.widened(places, new.level_counts)
        rounding_by_field = chunk.rounding[chunk.X.starts[:-1]]
        widened = chunk._replace(X=X, rounding=rounding_by_field.repeat(new.widths))
        chunks.append(widened.coded_as(new))
    stream = backlog.stream
    if stream is not None:
        stream = _widened_stream(stream, places, int(new.widths.sum()))
    return backlog._replace(stream=stream, chunks=tuple(chunks))


def _batch_rows(data: Data) -> int:
    """Return how many rows of such data should gather before they are merged."""
    row_size = data.n_features + data.n_targets
    wanted = min(_BATCH_ROWS_PER_COLUMN * data.n_columns, _MAX_BATCH_ELEMENTS // row_size)
    return max(wanted, _MIN_BATCH_ELEMENTS // row_size)


def add_chunk(backlog: Backlog | None, coding: Coding, data: StoredRows) -> Backlog:
    """Return a new backlog that also holds the rows of `data`. Pass None for the first chunk.

    `coding` has the levels of the earlier chunks, and `data.coding` has those and any new ones.
    """
    if backlog is None:
        backlog = Backlog(None, data.target_shape, n_rows=0)
    d = data.n_columns
    require_factorable(d, "partial_fit", "Use fit, on a memory map or a Dask array.")
    if backlog.target_shape != data.target_shape:
        raise ValueError(
            f"each row of y has shape {data.target_shape}, but in earlier chunks it had shape "
            f"{backlog.target_shape}"
        )
    if data.coding and coding.categories:
        backlog = _widened(backlog, coding, data.coding)

    # A chunk may wait only if merging it cannot fail, since an error must come from the call that
    # brought it. So there is no copy of one with huge or non-finite values, nor of a large one.
    batch_rows = _batch_rows(data)
    chunk = data.copy_within(batch_rows, SAFE_MAGNITUDE)
    if backlog.chunks and not (chunk and _is_alike(backlog.chunks[0], chunk)):
        backlog = Backlog.of(backlog.settled())
    if chunk is None:
        return Backlog.of(_merged(backlog.stream, data))

    n_rows = len(chunk.y) if chunk.weight is None else int(np.count_nonzero(chunk.weight))
    chunks = (*backlog.chunks, chunk)
    n_waiting = backlog.n_waiting + len(chunk.y)
    backlog = Backlog(backlog.stream, data.target_shape, backlog.n_rows + n_rows, chunks, n_waiting)
    is_full = n_waiting >= batch_rows or len(chunks) == _MAX_CHUNKS
    return Backlog.of(backlog.settled()) if is_full else backlog


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """Return the fit to all the stream's rows, starting from coefficients of zero."""
    r_factor, rounding = _r_factor(stream), stream["rounding"]
    start = np.zeros((r_factor.n_targets, 1 + len(rounding)))
    rows = Factored(r_factor, rounding, tuple(stream["target_shape"]), settings.n_threads)
    if not Penalty.of(settings).is_smooth:
        return solve_data(rows, settings, start)
    trace = Trace(settings, start, rows.target_shape)
    return trace.solution(fit_factored(rows, settings, trace))
