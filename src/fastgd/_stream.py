"""partial_fit: all the rows seen so far, kept as a triangular factor."""

import dataclasses
from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import Magnitudes, RFactor
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.cost import require_factorable
from fastgd._solvers.factor import from_triangle
from fastgd._solvers.standardised import Standardised, exponents_for
from fastgd._trace import Trace
from fastgd._types import Array, DoubleDouble

# Users pickle this, so it holds only arrays and numbers: an RFactor, the Magnitudes in a row, each
# column's rounding, and the shape of a row of y. It does not depend on any setting.
Stream = dict[str, Any]


def _summaries(stream: Stream) -> tuple[RFactor, Magnitudes]:
    d, largest, mean = len(stream["rounding"]), stream["largest"], DoubleDouble(*stream["mean"])
    r_factor = RFactor(stream["n_rows"], stream["weight"], mean, stream["factor"], stream["merges"])
    return r_factor, Magnitudes(largest[:d], largest[d:-1], largest[-1])


@np.errstate(all="ignore")
def _pooled_rounding(*parts: tuple[RFactor, Array]) -> Array:
    """Each part's rounding counts by its share of the column's length."""
    roundings = np.array([rounding for _, rounding in parts])
    if (roundings == roundings[0]).all():
        return parts[0][1]
    roots = (np.vstack([t.upper, np.sqrt(t.weight) * t.mean[0]]) for t, _ in parts)
    lengths = np.array(
        [np.hypot.reduce(root[:, : roundings.shape[1]], initial=0) for root in roots]
    )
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
    n_rows, n_columns = r_factor.upper.shape
    return {
        "n_rows": r_factor.n_rows,
        "weight": r_factor.weight,
        "mean": np.array(r_factor.mean),
        "factor": np.pad(r_factor.upper, ((0, n_columns - n_rows), (0, 0))),
        "merges": r_factor.merges,
        "largest": np.hstack(largest),
        "rounding": rounding,
        "target_shape": data.target_shape,
    }


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """The optimum for all the stream's rows, reached from zero in one step."""
    (triangle, largest), d = _summaries(stream), len(stream["rounding"])
    exponents = exponents_for(largest, settings.alpha)
    triangle = triangle.rescaled(exponents)
    moments = triangle.moments(d)
    squares = moments.squares / moments.weight
    problem = Standardised(
        moments, exponents, settings.alpha, settings.fit_intercept, stream["rounding"]
    )

    u: Array = np.zeros((len(exponents.y), 0))
    if len(problem.live):
        u = from_triangle(problem, triangle, settings.n_threads).optimum
    residual = problem.scaled_root(triangle) @ np.vstack([u.T, -np.eye(len(u))])
    loss = (residual**2).sum(axis=0) + (problem.ridge * u**2).sum(axis=1)
    coef = problem.coef_of(u)

    quiet = dataclasses.replace(settings, verbose=False)
    trace = Trace(quiet, np.zeros((len(u), 1 + d)), tuple(stream["target_shape"]))
    trace.add(trace.theta, problem.callers_loss(squares[d:] + triangle.mean.high[d:] ** 2))
    trace.add(problem.to_callers(problem.offsets(coef).high, coef), problem.callers_loss(loss))
    return trace.solution(converged=True)
