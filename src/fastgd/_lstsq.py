"""NumPy's `lstsq`, for one problem or a stack of them."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from fastgd._data import wrap_labelled
from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.settings import Settings, check_n_threads
from fastgd._kernels.fastgd_driver import quick_lstsq, quick_stack
from fastgd._types import Array, ArrayLike, DoubleDouble

_CONVERTED_ELEMENTS = 2**21  # of a stack, at a time
_ARGUMENTS = re.compile(r"(?<![\w'])[Xy](?![\w'])")  # as the general solver's errors name them


class LstsqResult(NamedTuple):
    """What `lstsq` returns. For a stack, each of the first three gains its leading axes."""

    solution: Array  # (d,), or (d, k) when b is (n, k)
    residuals: Array  # the residual sum of squares: (1,), or (k,)
    rank: Any
    singular_values: None = None  # which are never computed


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, n_threads: int | None = None
) -> LstsqResult:
    """The x of least norm among those that minimise ‖a·x − b‖. There is no intercept.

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
    if found := quick_lstsq(a, b, n_threads):
        return tuple.__new__(LstsqResult, found)
    if isinstance(a, (list, tuple)):
        a = arrays.as_array(a, "a")
    if len(getattr(a, "shape", ())) > 2 or (
        isinstance(a, np.ndarray) and a.ndim == 2 and not a.size
    ):
        return _solve_stack(a, b, n_threads)
    return _solve_one(a, b, n_threads)


def _solve_one(a: ArrayLike, b: ArrayLike, n_threads: int | None, where: str = "") -> LstsqResult:
    from fastgd._solve import solve_with_rank

    settings = Settings(fit_intercept=False, n_threads=n_threads)
    try:
        data = wrap_labelled(a, b, None, n_threads, Coding())
        solution, rank = solve_with_rank(data, settings)
    except ValueError as error:
        message = _ARGUMENTS.sub(lambda name: "a" if name[0] == "X" else "b", str(error))
        raise ValueError(where + message) from None
    residuals = np.array([2 * solution.loss])
    if data.n_targets > 1:
        zero = DoubleDouble.of(np.zeros(data.n_targets))
        residuals = data.gradient(solution.coef, zero).squares.copy()
    return LstsqResult(np.ascontiguousarray(solution.coef.T), residuals, rank)


def _paired(a: Array, b: Array) -> tuple[Array, Array, bool]:
    """The two with the same leading axes, b with an axis for targets; and whether it had none."""
    is_vector = b.ndim < a.ndim
    targets = b[..., None] if is_vector else b
    wanted = f"a has shape {a.shape}, so b must have shape {a.shape[:-1]}, or that and k"
    if b.ndim not in (1, a.ndim - 1, a.ndim) or targets.shape[-2] != a.shape[-2]:
        raise ValueError(f"{wanted}; got {b.shape}")
    try:
        leading = np.broadcast_shapes(a.shape[:-2], targets.shape[:-2])
    except ValueError:
        raise ValueError(f"{wanted}; got {b.shape}") from None
    a, targets = (np.broadcast_to(v, leading + v.shape[-2:]) for v in (a, targets))
    return a, targets, is_vector


def _quick_stack(a: Array, b: Array, rounding: float, n_threads: int | None) -> list[Array]:
    """Other dtypes are converted a few problems at a time."""
    if arrays.has_native_values(a) and arrays.has_native_values(b):
        return list(quick_stack(a, b, rounding, n_threads))
    step = _CONVERTED_ELEMENTS // (a[0].size + b[0].size)
    if not step and a.ndim > 3:
        parts = [_quick_stack(*pair, rounding, n_threads) for pair in zip(a, b, strict=True)]
    else:
        cuts = [slice(start, start + max(step, 1)) for start in range(0, len(a), max(step, 1))]
        pairs = (map(arrays.with_native_values, (a[cut], b[cut])) for cut in cuts)
        parts = [list(quick_stack(X, y, rounding, n_threads)) for X, y in pairs]
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _solve_stack(a: ArrayLike, b: ArrayLike, n_threads: int | None) -> LstsqResult:
    if arrays.is_cuda(a) or arrays.is_dask(a) or arrays.is_sparse(a):
        raise ValueError("a stack must be a NumPy array; pass other kinds one problem at a time")
    a, b, is_vector = _paired(arrays.as_array(a, "a"), arrays.as_array(b, "b"))
    (*leading, _, d), k = a.shape, b.shape[-1]
    if a.size and b.size:
        rounding = arrays.rounding_of_dtype(a.dtype)
        solutions, residuals, ranks = _quick_stack(a, b, rounding, n_threads)
    else:
        if not np.isfinite(b).all():
            raise ValueError("b contains NaN or infinity")
        solutions, ranks = np.zeros((math.prod(leading), d, k)), np.zeros(math.prod(leading), int)
        residuals = np.square(b, dtype=float).sum(axis=-2)
    for problem in np.flatnonzero(ranks < 0):
        index = tuple(map(int, np.unravel_index(problem, leading)))
        where = f"problem {index if len(index) > 1 else index[0]}: "
        solutions[problem], residuals[problem], ranks[problem], _ = _solve_one(
            a[index], b[index], n_threads, where
        )
    solutions = solutions.reshape(*leading, d, k)
    return LstsqResult(
        solutions[..., 0] if is_vector else solutions,
        residuals.reshape(*leading, k),
        ranks.reshape(leading)[()],
    )
