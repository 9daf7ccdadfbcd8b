"""J and its gradient, and one textbook step, for callers who run their own loop."""

from typing import Any

import numpy as np

from fastgd._data import Data, wrap_labelled
from fastgd._inputs.settings import check_learning_rate, check_n_threads
from fastgd._kernels.fastgd_driver import plain_loss_gradient
from fastgd._types import Array, ArrayLike

_NO_INTERCEPT = (
    ". There is no intercept here: if theta starts with one, give X a first column of ones, as "
    "`np.column_stack([np.ones(len(X)), X])` does."
)


def _evaluate(data: Data, theta: Any, out: Any, rate: float | None = None) -> tuple[float, Array]:
    """The loss and gradient, on X's device. Given a rate, it also takes the step."""
    d, device = data.n_columns, data.device
    with device.active():
        coef, shape = device.read(theta, "theta").values, (d, *data.target_shape)
        if coef.shape not in ([(d,), (d, 1)] if data.n_targets == 1 else [shape]):
            hint = _NO_INTERCEPT if coef.shape[:1] == (d + 1,) else ""
            raise ValueError(
                f"theta must have shape {shape} to match X and y, not {coef.shape}{hint}"
            )
        target = None if out is None else device.read(out, "out").values
        stepped = None if rate is None else coef
        for name, value, array in (("out", out, target), ("theta", theta, stepped)):
            if array is not None and not device.can_write_float64(value, array):
                raise ValueError(f"{name} is written in place: pass a writable float64 array")
        if target is not None and target.shape != coef.shape:
            raise ValueError(f"out must have theta's shape {coef.shape}, but has {target.shape}")

        sums = data.gradient_on_device(device.xp.ascontiguousarray(coef.reshape(d, -1).T, float))
        gradient = device.xp.ascontiguousarray(sums.gradient.T).reshape(coef.shape)
        if target is not None:
            target[...] = gradient
        if rate is not None:
            with np.errstate(all="ignore"):
                coef -= rate * gradient
        # Fetching the loss waits for all of the above, so any stream may then use the results.
        loss = float(device.to_host(sums.squares).sum() / 2)
        return loss, device.to_callers_library(gradient) if out is None else out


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
    if result := plain_loss_gradient(theta, X, y, sample_weight, out, n_threads):
        return result
    return _evaluate(wrap_labelled(X, y, sample_weight, n_threads), theta, out)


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
    plain = plain_loss_gradient(theta, X, y, sample_weight, None, n_threads, rate)
    return (plain or _evaluate(wrap_labelled(X, y, sample_weight, n_threads), theta, None, rate))[0]
