"""J and its gradient, and one textbook step, for callers who run their own loop."""

from typing import Any

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs import arrays
from fastgd._inputs.settings import check_learning_rate, check_n_threads
from fastgd._kernels import plain_loss_gradient, update
from fastgd._types import Array, ArrayLike


def _evaluate(
    data: Data, on_gpu: bool, theta: Any, out: Any, rate: float | None = None
) -> tuple[float, Array]:
    """The loss and gradient. Given a rate, it also takes the step."""
    if on_gpu:
        from fastgd._data.cuda.data import loss_gradient_on_gpu

        return loss_gradient_on_gpu(data, theta, out, rate)
    d, k, coef = data.n_columns, data.n_targets, arrays.as_array(theta, "theta")
    for name, array in (("out", out), ("theta", None if rate is None else theta)):
        if array is not None and not isinstance(array, np.ndarray):
            raise ValueError(f"{name} is written in place, so it must be a NumPy array, as X is")
    arrays.check_theta(coef, d, data.target_shape, out, in_place=rate is not None)
    rows = np.array(coef.reshape(d, k).T, dtype=np.float64, order="C")
    sums = data.sweep(rows, np.zeros((2, k)), True, False)[0]
    gradient = np.ascontiguousarray(sums[:, :d].T).reshape(coef.shape)
    if out is not None:
        out[...] = gradient
    if rate is not None:
        update(rows.ravel(), sums[:, :d].ravel(), rate)
        theta[...] = rows.T.reshape(coef.shape)
    return float(sums[:, -1].sum() / 2), gradient if out is None else out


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
    return _evaluate(wrap_labelled(X, y, sample_weight, n_threads), arrays.is_cuda(X), theta, out)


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
    check_n_threads(n_threads)
    rate = float(learning_rate)
    if sample_weight is None and (
        result := plain_loss_gradient(theta, X, y, None, n_threads, rate)
    ):
        return result[0]
    data = wrap_labelled(X, y, sample_weight, n_threads)
    return _evaluate(data, arrays.is_cuda(X), theta, None, rate)[0]
