"""CuPy arrays and CUDA tensors. X stays on the GPU; only vectors and factors reach the host."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from fastgd._data.backends.cuda.gram import add_products
from fastgd._data.backends.cuda.launch import Launcher
from fastgd._data.backends.rows import Rows
from fastgd._data.base import Costs, Sweep
from fastgd._data.summaries import Moments, Products, ResidualSums
from fastgd._inputs.dataset import Dataset
from fastgd._types import EPS, Array

_PILOT_ROWS, _TARGETS_AT_A_TIME = 64, 1024


def _on_device(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def wrapper(self: Cuda, *arguments: Any, **keywords: Any) -> Any:
        with self.device.active():
            return method(self, *arguments, **keywords)

    return wrapper


class Cuda(Rows):
    block_elements = 2**25

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        y = self.y if self.y is None or self.y.ndim == 2 else self.y[:, None]
        self.launcher = Launcher(self.X, y, self.weight)

    rescaled = _on_device(Rows.rescaled)
    moments = _on_device(Rows.moments)
    r_factor = _on_device(Rows.r_factor)
    magnitudes = _on_device(Rows.magnitudes)
    select, _take_rows = _on_device(Rows.select), _on_device(Rows._take_rows)
    leave_one_out = _on_device(Rows.leave_one_out)
    sum_of_log_weights = _on_device(Rows.sum_of_log_weights)

    @property
    def costs(self) -> Costs:
        gram = self.X.size * self.n_columns / 2e13
        return Costs(self.n_rows, self.X.nbytes, 2e12, gram, latency=5e-4)

    def _factor(self, block: Any) -> Array:
        if self.n_targets > _TARGETS_AT_A_TIME:  # The host's QR leaves out their triangle.
            return super()._factor(self._to_host(block))
        return self._to_host(cupy.linalg.qr(block, mode="r"))

    @_on_device
    def _sweep(self, sweep: Sweep) -> ResidualSums:
        rows, offset = cupy.asarray(sweep.coef, order="C"), np.array(sweep.intercept)
        sums = self.launcher.sweep(rows, offset, targets=sweep.less_y, exact=sweep.compensated)
        return ResidualSums(*sums.get())

    def gradient_on_device(self, coef: Any) -> ResidualSums:
        return ResidualSums(self.launcher.sweep(coef, None, targets=True, exact=False)[0])

    def _first_shift(self) -> Array:
        n_rows = min(max(self.block_elements // self.n_columns, 4), _PILOT_ROWS)
        anchor, gap = self._subtract_anchor(*self._block(slice(0, None, -(-self.n_rows // n_rows))))
        shift = self._to_host(anchor + gap)
        return np.where(np.isfinite(shift), shift, 0.0)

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

    def _with_targets(self, first: int) -> Cuda:
        if self.n_targets <= _TARGETS_AT_A_TIME:
            return self
        return Cuda(self.dataset._replace(y=self.y[:, first : first + _TARGETS_AT_A_TIME]))

    def _few_products(self, shift: Array, gram: bool) -> Products:
        """It takes room for the targets' products with each other."""
        d = self.n_columns
        if gram:
            rows = self._gram(shift)
            squares = rows.diagonal()[:d]
        else:
            squares, rows = self.launcher.border(shift)
        y_rows, lower = rows[-1 - self.n_targets : -1], rows[:d, :d] if gram else None
        squares = np.concatenate([squares, y_rows[:, d:].diagonal()])
        return Products(float(rows[-1, -1]), rows[-1, :-1], squares, y_rows[:, :d], lower)

    def _moments_about(self, shift: Array, *, gram: bool) -> tuple[Moments, bool]:
        d, k = self.n_columns, self.n_targets
        parts = [
            self._with_targets(first)._few_products(
                np.append(shift[:d], shift[d + first :][:_TARGETS_AT_A_TIME]), gram and not first
            )
            for first in range(0, k, _TARGETS_AT_A_TIME)
        ]
        products = parts[0]._replace(
            sums=np.concatenate([parts[0].sums[:d], *(part.sums[d:] for part in parts)]),
            squares=np.concatenate([parts[0].squares[:d], *(part.squares[d:] for part in parts)]),
            cross=np.vstack([part.cross for part in parts]),
        )
        # A heuristic, which follows the longest chain of additions: a batch's rows, or a thread's.
        error = EPS * (128 + (self.n_columns / 8 if gram else np.sqrt(self.n_rows) / 8))
        return Moments.about(shift, self._n_weighted_rows(), products, error), True

    @_on_device
    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        rows = cupy.asarray(coef, order="C")
        columns = [self.launcher.predict(row[None])[0, 0] for row in rows]
        predictions = cupy.stack(columns, axis=1) + cupy.asarray(intercept)
        if not cupy.isfinite(predictions).all():
            self.magnitudes()
        return self.device.to_callers_library(predictions.reshape(self.n_rows, *target_shape))
