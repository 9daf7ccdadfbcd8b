"""Compiles the CUDA kernels, and launches them on the current stream."""

import functools
from typing import Any

import cupy
import numpy as np

from fastgd._data.backends.cuda.tiling import Stage, Variant, divide_up, group_for, tiling_for
from fastgd._types import Array

_C_TYPES = {
    "b1": "bool",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned",
    "i8": "long long",
    "u8": "unsigned long long",
    "f4": "float",
    "f8": "double",
}
_REGISTERS = 65_536  # in a multiprocessor
_NULL = np.uintp(0)


def _steps(array: Any) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


@functools.cache
def _kernel(device: int, name: str, variant: Variant) -> tuple[Any, int]:
    """A kernel, and how many of its blocks the device runs at once."""
    module = cupy.RawModule(code=variant.source(), options=("--std=c++17", "--fmad=false"))
    kernel, block = module.get_function(name), variant.tiling.block
    resident = min(_REGISTERS // (8 * divide_up(kernel.num_regs, 8) * block), 2048 // block)
    return kernel, max(resident, 1) * cupy.cuda.Device(device).attributes["MultiProcessorCount"]


def _beside(y: Any, weight: Any) -> tuple[Any, ...]:
    """The kernels' arguments for y and the weights."""
    targets = (_NULL, 0, 0, 0) if y is None else (y, y.shape[1], *_steps(y))
    return (*targets, *((_NULL, 0) if weight is None else (weight, *_steps(weight))))


class Launcher:
    """X is (n, d) and y is (n, k), with any strides; y and the weights may be None."""

    def __init__(self, X: Any, y: Any, weight: Any) -> None:
        self.X, self.y, self.weight = X, y, weight
        self.types = tuple(_C_TYPES["f8" if v is None else v.dtype.str[1:]] for v in (X, y, weight))
        (self.n, self.d), self.steps = X.shape, _steps(X)
        self.row_major = abs(self.steps[1]) <= abs(self.steps[0]) and self.d > 1
        self.vector = min(16 // X.itemsize, 4) if self.row_major and self.steps[1] == 1 else 1
        while (X.data.ptr // X.itemsize | self.d | self.steps[0]) % self.vector:
            self.vector //= 2

    def _variant(self, stage: Stage = Stage.FUSED, sets: int = 1, exact: bool = False) -> Variant:
        tiling = tiling_for(
            self.d, self.X.itemsize, self.row_major, self.vector, stage, sets, exact
        )
        return Variant(self.types, tiling, stage, sets, exact)

    def _add_slots(self, sums: Any, variant: Variant) -> Any:
        n_slots, parts, width = sums.shape
        if n_slots == 1:
            return sums[0]
        total = cupy.empty((parts, width))
        sharing = min(group_for(n_slots, 8), 256)
        across = 1024 // sharing
        kernel, _ = _kernel(self.X.device.id, "add_slots", variant)
        kernel((divide_up(width, across),), (across, sharing), (sums, n_slots, width, total))
        return total

    def _run(
        self, variant: Variant, theta: Any, offset: Any = _NULL, y: Any = None, h: Any = _NULL
    ) -> Any:
        tiling, parts = variant.tiling, 1 + variant.exact
        kernel, resident = _kernel(self.X.device.id, "sweep", variant)
        ranges = divide_up(self.d, tiling.width)
        tiles = divide_up(self.n, tiling.block // tiling.group * tiling.unroll)
        # Either exactly one wave of blocks, or so many that a last, partial wave hardly counts.
        blocks = min(tiles, resident if ranges == 1 else divide_up(16 * resident, ranges))
        slots, width = (
            (ranges, self.n)
            if variant.stage == Stage.PREDICT
            else (blocks * tiling.slots, self.d + 2)
        )
        sums = cupy.empty((slots, parts, variant.sets * width))
        arguments = (self.X, self.n, self.d, *self.steps, theta, offset, *_beside(y, self.weight))
        kernel((blocks, ranges), (tiling.block,), (*arguments, h, sums))
        return self._add_slots(sums, variant).reshape(parts, variant.sets, width)

    def predict(self, theta: Any, exact: bool = False) -> Any:
        """(X @ theta.T).T for one or two contiguous rows of theta, as (1 + exact, rows, n)."""
        return self._run(self._variant(Stage.PREDICT, len(theta), exact), theta)

    def sweep(self, theta: Any, offset: Array | None, targets: bool, exact: bool) -> Any:
        """[Σ w r x, Σ w r, Σ w r²] for each row of a contiguous theta, as (1 + exact, k, d + 2)."""
        # Two rows share a reading of X, unless their sums would then not fit in the registers.
        alone, paired = (self.d <= self._variant(Stage.FUSED, sets).tiling.width for sets in (1, 2))
        step, parts = 1 if exact or alone > paired else 2, []
        for start in range(0, len(theta), step):
            rows = slice(start, start + step)
            coef, y = theta[rows], self.y[:, rows] if targets else None
            shift = _NULL if offset is None else cupy.asarray(offset[:, rows], order="C")
            variant, h = self._variant(Stage.FUSED, len(coef), exact), _NULL
            if self.d > variant.tiling.width:
                variant, h = (
                    self._variant(Stage.GRADIENT, len(coef), exact),
                    self.predict(coef, exact),
                )
            parts.append(self._run(variant, coef, shift, y, h))
        return parts[0] if len(parts) == 1 else cupy.concatenate(parts, axis=1)

    def border(self, shift: Array) -> tuple[Array, Array]:
        """With Z = √w · [[X, y] − shift, 1]: X's part of ZᵀZ's diagonal, and the rows after it."""
        d, x_shift, variant = self.d, cupy.asarray(shift[: self.d]), self._variant(Stage.MOMENTS, 3)
        rows = np.zeros((len(shift) + 1 - d, len(shift) + 1))
        for t, y_shift in enumerate(shift[d:]):
            # The residuals of the three sets are then y_shift − y, 1 and 1.
            offset, y = cupy.asarray([y_shift, 1.0, 1.0]), self.y[:, t : t + 1]
            by_y, by_one, squares = self._run(variant, x_shift, offset, y)[0].get()
            rows[t, :d], rows[t, d + t], rows[-1, d + t] = -by_y[:d], by_y[-1], -by_y[-2]
            rows[-1, :d], rows[-1, -1] = by_one[:d], by_one[-1]
        return squares[:d], rows

    def centred(self, rows: slice, shift: Any, height: int) -> Any:
        """√w · [[X, y] − shift, 1] for these rows, padded with zeros to `height`."""
        X, weight = self.X[rows], None if self.weight is None else self.weight[rows]
        Z = cupy.empty((height, len(shift) + 1), order="C" if self.row_major else "F")
        arguments = (X, *X.shape, *self.steps, *_beside(self.y[rows], weight), shift, Z)
        kernel, _ = _kernel(self.X.device.id, "centre", self._variant())
        kernel((divide_up(Z.size, 4 * 256),), (256,), (*arguments, np.uint32(height)))
        return Z
