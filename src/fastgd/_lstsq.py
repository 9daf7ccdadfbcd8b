"""Least squares with the interface of `numpy.linalg.lstsq`, for one problem or a stack of them.

Each problem is first offered to the compiled fit, which does not need SciPy. One that it declines
goes to the general solver. A problem has n rows, d columns and k targets.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import wrap_labelled
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.settings import Settings, check_n_threads
from fastgd._kernels.fastgd_driver import compiled_lstsq, compiled_stack
from fastgd._types import Array, ArrayLike, DoubleDouble

# About how many entries of a stack are converted to float64 at a time, to bound the memory used.
_CONVERTED_ELEMENTS = 2**21
# This finds the names X and y in the general solver's errors, which must say a and b here.
_ARGUMENTS = re.compile(r"(?<![\w'])[Xy](?![\w'])")


class LstsqResult(NamedTuple):
    """What `lstsq` returns. For a stack, each of the first three gains its leading axes."""

    solution: Array  # (d,), or (d, k) when b is (n, k)
    residuals: Array  # the residual sum of squares: (1,), or (k,)
    rank: Any  # an integer; or None if it is not known to be full, and a is too large to factor
    singular_values: None = None  # They are never computed. The field is there to match NumPy.


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, n_threads: int | None = None
) -> LstsqResult:
    """Return the x of least norm among those that minimise ‖a·x − b‖. There is no intercept.

    Parameters
    ----------
    a : of shape (n, d), as any X that `solve` takes; or an array of shape (..., n, d)
        Each problem in a stack gets the answer that it would get alone.
    b : array of shape (..., n) or (..., n, k)
    rcond : None or -1
        The rank follows from each column's own rounding, whatever its units.
    n_threads : int, optional
        By default, every core that the process may use.
    """
    if not (rcond is None or (np.ndim(rcond) == 0 and rcond == -1)):
        raise ValueError(
            f"rcond must be None or -1; got {rcond!r}. A cutoff on singular values depends on the "
            "columns' units, so fastgd finds the rank from each column's own rounding. To damp "
            "weak directions, use fastgd.solve with alpha."
        )
    if n_threads is not None:
        check_n_threads(n_threads)
    found = compiled_lstsq(a, b, n_threads)
    if found is not None:
        return tuple.__new__(LstsqResult, found)  # This is quicker than the class's constructor.
    if isinstance(a, (list, tuple)):
        a = arrays.as_array(a, "a")
    is_stack = len(getattr(a, "shape", ())) > 2
    # NumPy allows an empty matrix. The general solver refuses one, so it goes as a stack.
    is_empty_matrix = isinstance(a, np.ndarray) and a.ndim == 2 and a.size == 0
    if is_stack or is_empty_matrix:
        return _solve_stack(a, b, n_threads)
    return _solve_one(a, b, n_threads)


def _solve_one(a: ArrayLike, b: ArrayLike, n_threads: int | None, where: str = "") -> LstsqResult:
    """Solve one problem with the general solver. `where` is put before the text of any error."""
    from fastgd._solve import solve_with_rank  # It imports SciPy.

    settings = Settings(fit_intercept=False, n_threads=n_threads)
    try:
        data = wrap_labelled(a, b, None, n_threads, Coding())
        solution, rank = solve_with_rank(data, settings)
    except ValueError as error:
        message = _ARGUMENTS.sub(lambda name: "a" if name[0] == "X" else "b", str(error))
        raise ValueError(where + message) from None
    residuals = np.array([2 * solution.loss])
    if data.n_targets > 1:  # The loss is summed over targets, so one more pass must separate them.
        zero = DoubleDouble.of(np.zeros(data.n_targets))
        residuals = data.gradient(solution.coef, zero).squares.copy()
    return LstsqResult(np.ascontiguousarray(solution.coef.T), residuals, rank)


def _paired(a: Array, b: Array) -> tuple[Array, Array, bool]:
    """Return a as (..., n, d) and b as (..., n, k), broadcast to the same leading axes.

    The third result says whether b was given as vectors, without the axis for k.
    """
    is_vector = b.ndim < a.ndim
    targets = b[..., None] if is_vector else b
    mismatch = (
        f"a has shape {a.shape}, so b must have shape {a.shape[:-1]}, or that with one more axis "
        f"for several targets; got {b.shape}"
    )
    if b.ndim not in (1, a.ndim - 1, a.ndim) or targets.shape[-2] != a.shape[-2]:
        raise ValueError(mismatch)
    try:
        leading = np.broadcast_shapes(a.shape[:-2], targets.shape[:-2])
    except ValueError:
        raise ValueError(mismatch) from None
    a = np.broadcast_to(a, leading + a.shape[-2:])
    targets = np.broadcast_to(targets, leading + targets.shape[-2:])
    return a, targets, is_vector


def _quick_stack(a: Array, b: Array, rounding: float, n_threads: int | None) -> list[Array]:
    """Run the compiled fit on each of the m problems in a (..., n, d) and b (..., n, k).

    Return solutions (m, d, k), residuals (m, k) and ranks (m,), where a rank of −1 marks a problem
    that it declined. `rounding` is the machine epsilon of a's dtype. Arrays that the kernels cannot
    read in place are converted to float64 a few problems at a time.
    """
    if arrays.has_native_values(a) and arrays.has_native_values(b):
        return list(compiled_stack(a, b, rounding, n_threads))
    batch_size = _CONVERTED_ELEMENTS // (a[0].size + b[0].size)
    parts = []
    if batch_size == 0 and a.ndim > 3:  # Even one entry of the first axis is too much to convert.
        for inner_a, inner_b in zip(a, b, strict=True):
            parts.append(_quick_stack(inner_a, inner_b, rounding, n_threads))
    else:
        batch_size = max(batch_size, 1)
        for start in range(0, len(a), batch_size):
            batch_a = arrays.with_native_values(a[start : start + batch_size])
            batch_b = arrays.with_native_values(b[start : start + batch_size])
            parts.append(list(compiled_stack(batch_a, batch_b, rounding, n_threads)))
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _solve_stack(a: ArrayLike, b: ArrayLike, n_threads: int | None) -> LstsqResult:
    """Solve each problem of a stack: by the compiled fit, or alone if that declines it."""
    if arrays.is_cuda(a) or arrays.is_dask(a) or arrays.is_sparse(a):
        raise ValueError("a stack must be a NumPy array; pass other kinds one problem at a time")
    a, b, is_vector = _paired(arrays.as_array(a, "a"), arrays.as_array(b, "b"))
    *leading, _, d = a.shape
    k = b.shape[-1]
    if a.size and b.size:
        rounding = arrays.rounding_of_dtype(a.dtype)
        solutions, residuals, ranks = _quick_stack(a, b, rounding, n_threads)
    else:
        if not np.isfinite(b).all():
            raise ValueError("b contains NaN or infinity")
        n_problems = math.prod(leading)
        solutions = np.zeros((n_problems, d, k))
        ranks = np.zeros(n_problems, int)
        residuals = np.square(b, dtype=float).sum(axis=-2)
    for problem in np.flatnonzero(ranks < 0):
        index = tuple(map(int, np.unravel_index(problem, leading)))
        where = f"problem {index if len(index) > 1 else index[0]}: "
        alone = _solve_one(a[index], b[index], n_threads, where)
        solutions[problem] = alone.solution
        residuals[problem] = alone.residuals
        ranks[problem] = alone.rank
    solutions = solutions.reshape(*leading, d, k)
    return LstsqResult(
        solutions[..., 0] if is_vector else solutions,
        residuals.reshape(*leading, k),
        ranks.reshape(leading)[()],
    )
