"""CuPy arrays and CUDA tensors. X stays on the GPU; only vectors and factors reach the host."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from fastgd._data.base import Data, Load
from fastgd._data.cuda.exchange import as_cupy, as_matrix, as_writable, like, working_beside
from fastgd._data.cuda.gram import add_products
from fastgd._data.cuda.launch import Launcher
from fastgd._data.rows import Rows
from fastgd._data.summaries import Exponents, Moments
from fastgd._inputs import arrays
from fastgd._types import EPS, Array


def _on_device(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def wrapper(self: "Cuda", *arguments: Any, **keywords: Any) -> Any:
        with working_beside(self.X):
            return method(self, *arguments, **keywords)

    return wrapper


class Cuda(Rows):
    xp = cupy
    block_elements = 2**25

    def __init__(
        self, X: Any, y: Any, weight: Any, rounding: Array, n_threads: int | None, given: Any
    ) -> None:
        X, y, weight = (
            v.astype(np.float32) if v is not None and v.dtype == np.float16 else v
            for v in (X, y, weight)
        )
        super().__init__(X, y, weight, rounding, n_threads)
        self.given = given  # X as the caller's library holds it
        self.launcher = Launcher(X, y if y is None or y.ndim == 2 else y[:, None], weight)

    moments = _on_device(Rows.moments)
    triangle = _on_device(Rows.triangle)
    scan = _on_device(Rows.scan)
    sum_of_log_weights = _on_device(Rows.sum_of_log_weights)

    @property
    def load(self) -> Load:
        return Load("gpu", self.n_rows, self.X.nbytes, self.n_columns)

    def _to_host(self, values: Any) -> Array:
        return np.asarray(values.get())

    def _factor(self, block: Any) -> Array:
        return self._to_host(cupy.linalg.qr(block, mode="r"))

    @_on_device
    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        sums = np.zeros((2, len(theta), self.n_columns + 2))
        on_device = self.launcher.sweep(cupy.asarray(theta, order="C"), offset, targets, exact)
        sums[: 1 + exact] = on_device.get()
        return sums

    def _gram(self, shift: Array) -> Array:
        # Batches keep cuBLAS busy on a narrow X, and keep its chains of additions short.
        blocks, width, on_device = list(self._slices()), len(shift) + 1, cupy.asarray(shift)
        n_batches = max(len(self.X[blocks[0]]) // max(1024, 2 * width), 1)
        products = cupy.zeros((n_batches, width, width))
        for rows in blocks:
            height = -(-len(self.X[rows]) // n_batches) * n_batches
            add_products(self.launcher.centred(rows, on_device, height), products)
        total = cupy.ones(n_batches) @ products.reshape(n_batches, -1)
        return self._to_host(total).reshape(width, width)

    def _products(self, shift: Array, gram: bool) -> tuple[Moments, bool]:
        if gram:
            rows = self._gram(shift)
            squares = rows.diagonal()[: self.n_columns]
        else:
            squares, rows = self.launcher.border(shift)
        # Rounding grows with the longest chain of additions: a batch's rows, or a thread's.
        accuracy = EPS * (128 + (self.n_columns / 8 if gram else np.sqrt(self.n_rows) / 8))
        return Moments.about(shift, self._n_weighted_rows(), squares, rows, accuracy), True

    @_on_device
    def rescaled(self, exponents: Exponents) -> Data:
        return Cuda(*self._rescaled_arrays(exponents), self.rounding, self.n_threads, self.given)

    @_on_device
    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        rows = cupy.asarray(theta, order="C")
        columns = [self.launcher.predict(row[None])[0, 0] for row in rows]
        predictions = cupy.stack(columns, axis=1) + cupy.asarray(intercept)
        return like(self.given, self._checked(predictions, target_shape))


def wrap_cuda(X: Any, y: Any, weight: Any, n_threads: int | None) -> Cuda:
    with working_beside(X):
        matrix, rounding = as_matrix(X)
        if y is not None:
            y = as_cupy(y, "y")
        if isinstance(weight, numbers.Real):
            weight = cupy.broadcast_to(cupy.asarray(float(weight)), (len(matrix),))
        if weight is not None:
            weight = as_cupy(weight, "sample_weight")
        arrays.check_beside_rows(len(matrix), y, weight)
        return Cuda(matrix, y, weight, rounding, n_threads, X)


def loss_gradient_on_gpu(
    data: Any, theta: Any, out: Any, rate: float | None = None
) -> tuple[float, Any]:
    """As fastgd.loss_gradient, with theta on the GPU. Given a rate, it also takes the step."""
    with working_beside(data.X):
        d, coef = data.n_columns, (as_cupy if rate is None else as_writable)(theta, "theta")
        target = None if out is None else as_writable(out, "out")
        arrays.check_theta(coef, d, data.target_shape, target, in_place=rate is not None)
        rows = cupy.ascontiguousarray(coef.reshape(d, -1).T, np.float64)
        sums = data.launcher.sweep(rows, None, True, False)[0]
        gradient = cupy.ascontiguousarray(sums[:, :d].T).reshape(coef.shape)
        if target is not None:
            target[...] = gradient
        if rate is not None:
            coef -= rate * gradient
        # Fetching the loss waits for all of the above, so any stream may then use the results.
        loss = float(sums[:, -1].get().sum() / 2)
        return loss, like(data.given, gradient) if out is None else out
