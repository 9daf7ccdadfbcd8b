"""The least-squares loss and its gradient, for callers who run their own optimisation loop.

Both functions first offer their arguments to the compiled `plain_loss_gradient`, which has almost
no overhead. It returns None for anything but ordinary NumPy arrays, and `_evaluate` takes over.
"""

from typing import Any

import numpy as np

from fastgd._data import StoredRows, wrap_labelled
from fastgd._inputs.reading import Device
from fastgd._inputs.settings import check_learning_rate, check_n_threads
from fastgd._kernels.fastgd_driver import plain_loss_gradient
from fastgd._types import Array, ArrayLike

# This ends the error for a theta that has one entry too many.
_NO_INTERCEPT = (
    ". There is no intercept here: if theta starts with one, give X a first column of ones, as "
    "`np.column_stack([np.ones(len(X)), X])` does."
)


def _check_theta_shape(shape: tuple[int, ...], data: StoredRows) -> None:
    """Refuse any shape but (d, k), or for one target (d,) and (d, 1)."""
    d = data.n_columns
    wanted = (d, *data.target_shape)
    allowed = [(d,), (d, 1)] if data.n_targets == 1 else [wanted]
    if shape not in allowed:
        hint = _NO_INTERCEPT if shape[:1] == (d + 1,) else ""
        raise ValueError(f"theta must have shape {wanted} to match X and y, not {shape}{hint}")


def _check_writable(name: str, value: ArrayLike, array: Any, device: Device) -> None:
    """Refuse an argument unless writing to `array`, which was read from it, would change it."""
    if not device.can_write_float64(value, array):
        raise ValueError(f"{name} is written in place: pass a writable float64 array")


def _evaluate(
    data: StoredRows, theta: Any, out: Any, rate: float | None = None
) -> tuple[float, Array]:
    """Return J and its gradient at theta, for any kind of data. The gradient is on X's device.

    The gradient is written to `out`, unless that is None. With a `rate`, theta takes the step.
    """
    device = data.device
    with device.active():
        coef = device.read(theta, "theta").values
        _check_theta_shape(coef.shape, data)
        out_array = None
        if out is not None:
            out_array = device.read(out, "out").values
            _check_writable("out", out, out_array, device)
            if out_array.shape != coef.shape:
                raise ValueError(
                    f"out must have theta's shape {coef.shape}, but has {out_array.shape}"
                )
        if rate is not None:
            _check_writable("theta", theta, coef, device)

        coef_by_target = device.xp.ascontiguousarray(coef.reshape(data.n_columns, -1).T, float)
        sums = data.gradient_on_device(coef_by_target)
        gradient = device.xp.ascontiguousarray(sums.gradient.T).reshape(coef.shape)
        if out_array is not None:
            out_array[...] = gradient
        if rate is not None:
            with np.errstate(all="ignore"):
                coef -= rate * gradient
        # On a GPU, fetching the loss waits for the work above, so any stream may use the results.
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
    """Return J = ½ Σ wᵢ (xᵢ·θ − yᵢ)² and its gradient Xᵀ W (Xθ − y), in one pass over X.

    W is the diagonal matrix of the weights wᵢ. There is no intercept. Arithmetic is in float64, a
    NaN in the input gives NaN in the result, and no bit depends on the number of threads.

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
    result = plain_loss_gradient(theta, X, y, sample_weight, out, n_threads)
    if result is not None:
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
    """Take one step of gradient descent in place, and return the loss J from before the step.

    The step is θ ← θ − learning_rate · ∇J(θ), so `theta` must be a writable float64 array. J and
    the other arguments are those of `loss_gradient`.
    """
    check_learning_rate(learning_rate)
    check_n_threads(n_threads)
    rate = float(learning_rate)
    result = plain_loss_gradient(theta, X, y, sample_weight, None, n_threads, rate)
    if result is None:
        result = _evaluate(wrap_labelled(X, y, sample_weight, n_threads), theta, None, rate)
    return result[0]
