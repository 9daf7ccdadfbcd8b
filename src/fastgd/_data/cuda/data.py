"""CuPy arrays and CUDA tensors. X stays on the GPU; only vectors and factors reach the host."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from fastgd._data.base import Load
from fastgd._data.cuda.gram import add_products
from fastgd._data.cuda.launch import Launcher
from fastgd._data.rows import Rows
from fastgd._data.summaries import Moments
from fastgd._inputs.dataset import Dataset
from fastgd._types import EPS, Array


def _on_device(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def wrapper(self: "Cuda", *arguments: Any, **keywords: Any) -> Any:
        with self.device.active():
            return method(self, *arguments, **keywords)

    return wrapper


class Cuda(Rows):
    block_elements = 2**25

    def __init__(self, dataset: Dataset) -> None:
        with dataset.device.active():
            X, y, weight = (
                v.astype(np.float32) if v is not None and v.dtype == np.float16 else v
                for v in (dataset.X, dataset.y, dataset.weight)
            )
        super().__init__(dataset._replace(X=X, y=y, weight=weight))
        self.launcher = Launcher(X, y if y is None or y.ndim == 2 else y[:, None], weight)

    rescaled = _on_device(Rows.rescaled)
    moments = _on_device(Rows.moments)
    triangle = _on_device(Rows.triangle)
    scan = _on_device(Rows.scan)
    sum_of_log_weights = _on_device(Rows.sum_of_log_weights)

    @property
    def load(self) -> Load:
        return Load("gpu", self.n_rows, self.X.nbytes, self.n_columns)

    def _factor(self, block: Any) -> Array:
        return self._to_host(cupy.linalg.qr(block, mode="r"))

    @_on_device
    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        sums = np.zeros((2, len(theta), self.n_columns + 2))
        on_device = self.launcher.sweep(cupy.asarray(theta, order="C"), offset, targets, exact)
        sums[: 1 + exact] = on_device.get()
        return sums

    def gradient_on_device(self, coef: Any) -> Any:
        return self.launcher.sweep(coef, None, True, False)[0]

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
    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        rows = cupy.asarray(theta, order="C")
        columns = [self.launcher.predict(row[None])[0, 0] for row in rows]
        predictions = cupy.stack(columns, axis=1) + cupy.asarray(intercept)
        return self.device.to_callers_library(self._checked(predictions, target_shape))
