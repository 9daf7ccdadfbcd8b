"""partial_fit: all the rows seen so far, kept as a triangular factor."""

import dataclasses
from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import Moments, Triangle
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.cost import require_factorable
from fastgd._solvers.factor import from_triangle
from fastgd._solvers.standardised import Standardised, exponents_for
from fastgd._trace import Trace
from fastgd._types import Array

# Users pickle this, so it holds only arrays and numbers: the fields of Triangle, `largest`
# from Data.scan, each column's `rounding`, and `target_shape`. It does not depend on any setting.
Stream = dict[str, Any]


def _triangle(stream: Stream) -> Triangle:
    return Triangle(*(stream[field.name] for field in dataclasses.fields(Triangle)))


@np.errstate(all="ignore")
def _pooled_rounding(*parts: tuple[Triangle, Array]) -> Array:
    """Each part's rounding counts by its share of the column's length."""
    roundings = np.array([rounding for _, rounding in parts])
    if (roundings == roundings[0]).all():
        return parts[0][1]
    roots = (np.vstack([t.factor, np.sqrt(t.weight) * t.mean[0]]) for t, _ in parts)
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
    largest, triangle, rounding = data.scan(), data.triangle(), data.rounding
    if stream is not None:
        earlier = _triangle(stream)
        largest = np.maximum(stream["largest"], largest)
        rounding = _pooled_rounding((earlier, stream["rounding"]), (triangle, rounding))
        triangle = earlier.merge(triangle, data.n_threads)
    if not (np.isfinite(triangle.factor).all() and np.isfinite(triangle.weight)):
        raise ValueError("the weighted sums over X or y overflow float64; change their units")
    n_rows, n_columns = triangle.factor.shape
    square = np.pad(triangle.factor, ((0, n_columns - n_rows), (0, 0)))
    beside = {"largest": largest, "rounding": rounding, "target_shape": data.target_shape}
    return {**vars(triangle), "factor": square, **beside}


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """The optimum for all the stream's rows, reached from zero in one step."""
    triangle, d = _triangle(stream), len(stream["rounding"])
    exponents = exponents_for(stream["largest"], d, settings.alpha)
    columns = np.append(exponents.x, exponents.y)
    triangle = dataclasses.replace(
        triangle,
        weight=1.0,
        mean=np.ldexp(triangle.mean, -columns),
        factor=np.ldexp(triangle.factor / np.sqrt(triangle.weight), -columns),
    )
    weight, squares = np.ldexp(stream["weight"], -exponents.weight), (triangle.factor**2).sum(0)
    unused = np.empty(0)
    moments = Moments(
        triangle.n_rows, weight, triangle.mean, weight * squares, unused, None, unused, 0.0
    )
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
    trace.add(trace.theta, problem.callers_loss(squares[d:] + triangle.mean[0, d:] ** 2))
    trace.add(problem.to_callers(problem.offsets(coef)[0], coef), problem.callers_loss(loss))
    return trace.solution(converged=True)
