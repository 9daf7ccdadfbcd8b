"""J and its gradient, and one textbook step, for callers who run their own loop."""

from typing import Any

import numpy as np

from fastgd._data import inputs, wrap_labelled
from fastgd._kernels import plain_loss_gradient, update
from fastgd._settings import check_learning_rate, check_n_threads
from fastgd._types import Array, ArrayLike


def _check_writable(array: Any, name: str) -> None:
    if not (isinstance(array, np.ndarray) and array.dtype == np.float64 and array.flags.writeable):
        raise ValueError(f"{name} is written in place, so it must be a writable float64 array")


def _evaluate(
    theta: Array, X: ArrayLike, y: ArrayLike, weight: ArrayLike, n_threads: int | None
) -> tuple[float, Array]:
    data = wrap_labelled(X, y, weight, n_threads)
    d, k = data.n_columns, data.n_targets
    if theta.shape != (d, k) and not (theta.shape == (d,) and k == 1):
        raise ValueError(
            f"theta must have shape {(d, *data.target_shape)} to match X and y, "
            f"but has shape {theta.shape}"
        )
    rows = np.ascontiguousarray(theta.reshape(d, k).T, dtype=np.float64)
    sums = data.sweep(rows, np.zeros((2, k)), True, False)[0]
    return float(sums[:, -1].sum() / 2), np.ascontiguousarray(sums[:, :d].T).reshape(theta.shape)


def loss_gradient(
    theta: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    out: ArrayLike | None = None,
    n_threads: int | None = None,
) -> tuple[float, Array]:
    """J = ½ Σ wᵢ (xᵢ·θ − yᵢ)² and its gradient Xᵀ W (Xθ − y), in one pass over X.

    There is no intercept. Arithmetic is in float64, NaN in gives NaN out, and the bits do not
    depend on the number of threads.

    Parameters
    ----------
    theta : array of shape (d,), or (d, k) for k targets
    X : array, sparse matrix or data frame of shape (n, d)
    y : array of shape (n,) or (n, k)
    sample_weight : array of shape (n,), optional
    out : float64 array of theta's shape, optional
        Receives the gradient. Leave it out with an optimiser, which keeps the arrays it is handed.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    loss : float
        Summed over targets.
    gradient : float64 array of theta's shape
    """
    if n_threads is not None:
        check_n_threads(n_threads)
    if sample_weight is None and (result := plain_loss_gradient(theta, X, y, out, n_threads)):
        return result
    if inputs.is_cuda(X):
        from fastgd._data import cuda

        return cuda.loss_gradient(_evaluate, theta, X, y, sample_weight, out)
    theta = inputs.as_array(theta, "theta")
    if out is not None:
        _check_writable(out, "out")
        if out.shape != theta.shape:
            raise ValueError(f"out must have theta's shape {theta.shape}, but has {out.shape}")
    loss, gradient = _evaluate(theta, X, y, sample_weight, n_threads)
    if out is None:
        return loss, gradient
    out[...] = gradient
    return loss, out


def step(
    theta: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    learning_rate: float,
    *,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
) -> float:
    """θ ← θ − learning_rate · ∇J(θ), in place. Returns J before the step.

    `theta` is a float64 array. The other arguments are those of `loss_gradient`.
    """
    check_learning_rate(learning_rate)
    _check_writable(theta, "theta")
    loss, gradient = loss_gradient(theta, X, y, sample_weight=sample_weight, n_threads=n_threads)
    updated = theta.flatten()
    update(updated, gradient.ravel(), learning_rate)
    theta[...] = updated.reshape(theta.shape)
    return loss
