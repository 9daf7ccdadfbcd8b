"""The backend for CuPy arrays and CUDA tensors.

X, of shape (n, d), stays on the GPU with its k targets and weights w. Only sums, Gram matrices and
R factors reach the host, where the solvers run.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from fastgd._data.backends.cuda.gram import add_products
from fastgd._data.backends.cuda.launch import Launcher
from fastgd._data.backends.cuda.tiling import divide_up
from fastgd._data.backends.rows import Rows
from fastgd._data.base import Costs, Sweep
from fastgd._data.summaries import Moments, Products, ResidualSums
from fastgd._inputs.dataset import Dataset
from fastgd._types import EPS, Array

# Nominal figures for a data-centre GPU, for `Costs`.
_BYTES_PER_SECOND = 2e12  # in a pass
_GRAM_FLOPS = 2e13  # in forming a Gram matrix
_LATENCY = 5e-4  # the seconds to launch a pass and fetch its result

# The most rows whose mean gives the first shift. A heuristic.
_PILOT_ROWS = 64
# The most targets that are taken together, since their products with each other take k² entries.
_TARGETS_AT_A_TIME = 1024
# The fewest rows in one of the Gram matrix's batches. A heuristic.
_LEAST_BATCH_ROWS = 1024


def _on_device(method: Callable[..., Any]) -> Any:
    """Make a method run with X's GPU as the current device."""

    @functools.wraps(method)
    def wrapper(self: Cuda, *arguments: Any, **keywords: Any) -> Any:
        with self.device.active():
            return method(self, *arguments, **keywords)

    return wrapper


class Cuda(Rows):
    """A dense X on one GPU, with any real dtype and any strides."""

    block_elements = 2**25  # A GPU needs large blocks to keep it busy.

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        y = self.y if self.y is None or self.y.ndim == 2 else self.y[:, None]
        self.launcher = Launcher(self.X, y, self.weight)

    # The algorithms of `Rows` work on CuPy's arrays as they are, once the device is current.
    moments = _on_device(Rows.moments)
    r_factor = _on_device(Rows.r_factor)
    magnitudes = _on_device(Rows.magnitudes)
    rescaled = _on_device(Rows.rescaled)
    select = _on_device(Rows.select)
    _take_rows = _on_device(Rows._take_rows)
    leave_one_out = _on_device(Rows.leave_one_out)
    sum_of_log_weights = _on_device(Rows.sum_of_log_weights)

    @property
    def costs(self) -> Costs:
        gram = self.X.size * self.n_columns / _GRAM_FLOPS
        return Costs(self.n_rows, self.X.nbytes, _BYTES_PER_SECOND, gram, latency=_LATENCY)

    @_on_device
    def _sweep(self, sweep: Sweep) -> ResidualSums:
        coef = cupy.asarray(sweep.coef, order="C")
        intercept = np.array(sweep.intercept)
        sums = self.launcher.sweep(coef, intercept, less_y=sweep.less_y, exact=sweep.compensated)
        return ResidualSums(*sums.get())

    def gradient_on_device(self, coef: Any) -> ResidualSums:
        return ResidualSums(self.launcher.sweep(coef, None, less_y=True, exact=False)[0])

    @_on_device
    def predict(self, coef: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        vectors = cupy.asarray(coef, order="C")
        columns = [self.launcher.predict(vector[None])[0, 0] for vector in vectors]
        predictions = cupy.stack(columns, axis=1) + cupy.asarray(intercept)
        if not cupy.isfinite(predictions).all():
            self.magnitudes()  # This raises, and names the column, if X is at fault.
        return self.device.to_callers_library(predictions.reshape(self.n_rows, *target_shape))

    def _factor(self, block: Any) -> Array:
        if self.n_targets > _TARGETS_AT_A_TIME:  # Only the host's QR can skip their k × k triangle.
            return super()._factor(self._to_host(block))
        return self._to_host(cupy.linalg.qr(block, mode="r"))

    # Moments. Below, Z is √w · [[X, y] − shift, 1], so that ZᵀZ holds all the sums and products.

    def _first_shift(self) -> Array:
        """Return the mean of a few evenly spaced rows, or 0 where that is not finite."""
        n_rows = min(max(self.block_elements // self.n_columns, 4), _PILOT_ROWS)
        block, weight = self._block(slice(0, None, divide_up(self.n_rows, n_rows)))
        anchor, gap = self._subtract_anchor(block, weight)
        shift = self._to_host(anchor + gap)
        return np.where(np.isfinite(shift), shift, 0.0)

    def _gram(self, shift: Array) -> Array:
        """Return ZᵀZ on the host. Only its lower triangle is complete."""
        blocks = list(self._slices())
        width = len(shift) + 1
        shift_on_device = cupy.asarray(shift)
        # Batches keep cuBLAS busy on a narrow X, and keep its chains of additions short.
        n_batches = max(len(self.X[blocks[0]]) // max(_LEAST_BATCH_ROWS, 2 * width), 1)
        products = cupy.zeros((n_batches, width, width))
        for rows in blocks:
            height = divide_up(len(self.X[rows]), n_batches) * n_batches
            add_products(self.launcher.centred(rows, shift_on_device, height), products)
        total = cupy.ones(n_batches) @ products.reshape(n_batches, -1)
        return self._to_host(total).reshape(width, width)

    def _products(self, shift: Array, gram: bool) -> Products:
        """Return the products about `shift`, for data with at most `_TARGETS_AT_A_TIME` targets."""
        d = self.n_columns
        if gram:
            rows = self._gram(shift)
            x_squares = rows.diagonal()[:d]
        else:
            x_squares, rows = self.launcher.border(shift)
        # Either way, `rows` ends with ZᵀZ's rows for the targets and then its row for the ones.
        y_rows = rows[-1 - self.n_targets : -1]
        return Products(
            weight=float(rows[-1, -1]),
            sums=rows[-1, :-1],
            squares=np.concatenate([x_squares, y_rows[:, d:].diagonal()]),
            cross=y_rows[:, :d],
            gram=rows[:d, :d] if gram else None,
        )

    def _with_targets(self, targets: slice) -> Cuda:
        """Return the data with only one batch of its targets."""
        if self.n_targets <= _TARGETS_AT_A_TIME:
            return self
        return Cuda(self.dataset._replace(y=self.y[:, targets]))

    def _moments_about(self, shift: Array, *, gram: bool) -> tuple[Moments, bool]:
        d = self.n_columns
        parts = []
        for first in range(0, self.n_targets, _TARGETS_AT_A_TIME):
            targets = slice(first, first + _TARGETS_AT_A_TIME)
            part_shift = np.append(shift[:d], shift[d:][targets])
            parts.append(self._with_targets(targets)._products(part_shift, gram and first == 0))

        # What concerns X alone is taken from the first batch of targets.
        products = parts[0]._replace(
            sums=np.concatenate([parts[0].sums[:d], *(part.sums[d:] for part in parts)]),
            squares=np.concatenate([parts[0].squares[:d], *(part.squares[d:] for part in parts)]),
            cross=np.vstack([part.cross for part in parts]),
        )
        # A heuristic, which follows the longest chain of additions: a batch's rows, or a thread's.
        error = EPS * (128 + (d / 8 if gram else np.sqrt(self.n_rows) / 8))
        return Moments.about(shift, self._n_weighted_rows(), products, error), True
