"""partial_fit: all the rows seen so far, kept as a triangular factor."""

import dataclasses
from typing import Any

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import Moments, Scan, Triangle
from fastgd._inputs.settings import Settings
from fastgd._solution import Solution
from fastgd._solvers.cost import require_factorable
from fastgd._solvers.factor import from_triangle
from fastgd._solvers.standardised import Standardised, exponents_for
from fastgd._trace import Trace
from fastgd._types import Array

# Users pickle this, so it holds only arrays and numbers: the fields of Triangle and of Scan, and
# target_shape. It does not depend on any setting.
Stream = dict[str, Any]


def _unpack(stream: Stream) -> tuple[Triangle, Scan]:
    fields = (stream[field.name] for field in dataclasses.fields(Triangle))
    return Triangle(*fields), Scan(stream["largest"], stream["rounding"])


def absorb(stream: Stream | None, data: Data) -> Stream:
    """A new stream that holds the chunk too. The old one is not changed."""
    require_factorable(data.n_columns, "partial_fit", "Use fit, on a memory map or a Dask array.")
    if stream is not None and tuple(stream["target_shape"]) != data.target_shape:
        raise ValueError(
            f"each row of y has shape {data.target_shape}, but in earlier chunks it had shape "
            f"{tuple(stream['target_shape'])}"
        )
    scan, triangle = data.scan(), data.triangle()
    if stream is not None:
        old_triangle, old_scan = _unpack(stream)
        triangle, scan = old_triangle.merge(triangle, data.n_threads), old_scan.merge(scan)
    if not (np.isfinite(triangle.factor).all() and np.isfinite(triangle.weight)):
        raise ValueError("the weighted sums over X or y overflow float64; change their units")
    n_rows, n_columns = triangle.factor.shape
    square = np.pad(triangle.factor, ((0, n_columns - n_rows), (0, 0)))
    return {**vars(triangle), "factor": square, **scan._asdict(), "target_shape": data.target_shape}


@np.errstate(all="ignore")
def solve_stream(stream: Stream, settings: Settings) -> Solution:
    """The optimum for all the stream's rows, reached from zero in one step."""
    triangle, scan = _unpack(stream)
    d = len(scan.rounding)
    exponents = exponents_for(scan.largest, d, settings.alpha)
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
        moments, exponents, settings.alpha, settings.fit_intercept, scan.rounding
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
