"""partial_fit: all the rows seen so far, kept as their R factor."""

from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import Magnitudes, RFactor
from fastgd._inputs.settings import Settings
from fastgd._model.loss import Loss
from fastgd._model.penalty import Penalty
from fastgd._solution import Solution
from fastgd._solvers.plan import fit_factored, require_factorable
from fastgd._solvers.trace import Trace
from fastgd._types import Array, DoubleDouble

# Users pickle this, so it holds only arrays and numbers: an RFactor, the Magnitudes in a row, each
# column's rounding, and the shape of a row of y. It does not depend on any setting.
Stream = dict[str, Any]


def _summaries(stream: Stream) -> tuple[RFactor, Magnitudes]:
    d, largest, mean = len(stream["rounding"]), stream["largest"], DoubleDouble(*stream["mean"])
    upper, k = stream["factor"], len(mean.high) - d
    r_factor = RFactor(stream["n_rows"], stream["weight"], mean, upper, k, stream["merges"])
    return r_factor, Magnitudes(largest[:d], largest[d:-1], largest[-1])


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


def absorb(stream: Stream | None, data: Data) -> Stream:
    """A new stream that holds the chunk too. The old one is not changed."""
    require_factorable(data.n_columns, "partial_fit", "Use fit, on a memory map or a Dask array.")
    if stream is not None and tuple(stream["target_shape"]) != data.target_shape:
        raise ValueError(
            f"each row of y has shape {data.target_shape}, but in earlier chunks it had shape "
            f"{tuple(stream['target_shape'])}"
        )
    largest, r_factor, rounding = data.magnitudes(), data.r_factor(), data.rounding
    if stream is not None:
        earlier, earlier_largest = _summaries(stream)
        rounding = _pooled_rounding((earlier, stream["rounding"]), (r_factor, rounding))
        largest, r_factor = earlier_largest.merge(largest), earlier.merge(r_factor, data.n_threads)
    if not (np.isfinite(r_factor.upper).all() and np.isfinite(r_factor.weight)):
        raise ValueError("the weighted sums over X or y overflow float64; change their units")
    return {
        "n_rows": r_factor.n_rows,
        "weight": r_factor.weight,
        "mean": np.array(r_factor.mean),
        "factor": r_factor.upper,
        "merges": r_factor.merges,
        "largest": np.hstack(largest),
        "rounding": rounding,
        "target_shape": data.target_shape,
    }


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """The optimum for all the stream's rows, reached from zero in one step."""
    (r_factor, largest), rounding = _summaries(stream), stream["rounding"]
    exponents = largest.exponents()
    loss = Loss(r_factor.rescaled(exponents), exponents, rounding, settings.fit_intercept)
    start = np.zeros((len(largest.y), 1 + len(rounding)))
    trace = Trace(settings, start, tuple(stream["target_shape"]))
    return trace.solution(fit_factored(loss, Penalty(settings.alpha), trace))
