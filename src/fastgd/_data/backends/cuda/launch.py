"""Compile the kernels of `kernels.cu` when they are first needed, and launch them.

All launches go to CuPy's current stream. The kernels use no atomics: groups of threads write their
partial sums to separate *slots*, and a second kernel adds the slots in a fixed order. So a pass
repeats itself bit for bit.

`exact` asks for compensated, or double-double, arithmetic. Sums have a leading axis of *parts*: one
in plain arithmetic, or a high and a low part if `exact`. `sets` counts the vectors of coefficients
that share a reading of X. Each has its own residuals, and its own set of sums.
"""

import functools
from typing import Any

import cupy
import numpy as np

from fastgd._data.backends.cuda.tiling import Stage, Variant, divide_up, group_for, tiling_for
from fastgd._types import Array

# The C type for each of NumPy's type codes.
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
# The registers in a multiprocessor.
_REGISTERS = 65_536
# The most threads that a multiprocessor runs at once.
_RESIDENT_THREADS = 2048
# The threads in a block of `add_slots`. The kernel's shared array has this size.
_ADDING_THREADS = 1024
# The threads in a block of `centre`, each of which writes four entries.
_CENTRING_THREADS = 256
# A null pointer, for an array that is absent.
_NULL = np.uintp(0)


def _steps(array: Any) -> tuple[int, ...]:
    """Return an array's strides, counted in entries and not in bytes."""
    return tuple(stride // array.itemsize for stride in array.strides)


@functools.cache
def _kernel(device: int, name: str, variant: Variant) -> tuple[Any, int]:
    """Compile a kernel. Return it, and the number of its blocks that the device runs at once."""
    # Compensated arithmetic needs every rounding as written, so nothing may be fused unasked.
    module = cupy.RawModule(code=variant.source(), options=("--std=c++17", "--fmad=false"))
    kernel = module.get_function(name)
    block = variant.tiling.block
    registers_per_thread = 8 * divide_up(kernel.num_regs, 8)  # They are allotted in eights.
    resident = min(_REGISTERS // (registers_per_thread * block), _RESIDENT_THREADS // block)
    return kernel, max(resident, 1) * cupy.cuda.Device(device).attributes["MultiProcessorCount"]


def _y_and_weight_arguments(y: Any, weight: Any) -> tuple[Any, ...]:
    """Return the kernels' arguments (y, k, y's two steps, w, w's step). Either may be absent."""
    of_y = (_NULL, 0, 0, 0) if y is None else (y, y.shape[1], *_steps(y))
    of_weight = (_NULL, 0) if weight is None else (weight, *_steps(weight))
    return (*of_y, *of_weight)


class Launcher:
    """Runs the kernels over X of shape (n, d), y of shape (n, k) and weights w of shape (n,).

    They are CuPy arrays with any strides. y and the weights may be None.
    """

    def __init__(self, X: Any, y: Any, weight: Any) -> None:
        self.X = X
        self.y = y
        self.weight = weight
        self.types = tuple(_C_TYPES["f8" if v is None else v.dtype.str[1:]] for v in (X, y, weight))
        self.n, self.d = X.shape
        self.steps = _steps(X)
        row_step, column_step = self.steps
        self.row_major = abs(column_step) <= abs(row_step) and self.d > 1

        # A thread loads up to 4 adjacent entries, or 16 bytes, at once. That number must divide
        # X's address, its width and its row step, so that every load is aligned and whole.
        self.vector = min(16 // X.itemsize, 4) if self.row_major and column_step == 1 else 1
        while (X.data.ptr // X.itemsize | self.d | row_step) % self.vector:
            self.vector //= 2

    def _variant(self, stage: Stage = Stage.FUSED, sets: int = 1, exact: bool = False) -> Variant:
        tiling = tiling_for(
            self.d, self.X.itemsize, self.row_major, self.vector, stage, sets, exact
        )
        return Variant(self.types, tiling, stage, sets, exact)

    def _row_fits(self, sets: int, exact: bool = False) -> bool:
        """Say whether a row fits in a group's registers, beside the sums for so many vectors."""
        return bool(self.d <= self._variant(Stage.FUSED, sets, exact).tiling.width)

    def _add_slots(self, sums: Any, variant: Variant) -> Any:
        """Add sums of shape (slots, parts, width) over their first axis."""
        n_slots, parts, width = sums.shape
        if n_slots == 1:
            return sums[0]
        total = cupy.empty((parts, width))
        threads_per_entry = min(group_for(n_slots, 8), 256)
        entries_per_block = _ADDING_THREADS // threads_per_entry
        kernel, _ = _kernel(self.X.device.id, "add_slots", variant)
        grid = (divide_up(width, entries_per_block),)
        kernel(grid, (entries_per_block, threads_per_entry), (sums, n_slots, width, total))
        return total

    def _run(
        self,
        variant: Variant,
        coef: Any,
        intercept: Any = _NULL,
        y: Any = None,
        predictions: Any = _NULL,
    ) -> Any:
        """Launch the `sweep` kernel, and return its total of shape (parts, sets, width).

        The width is n for the PREDICT stage, and d + 2 for the others.
        """
        tiling = variant.tiling
        kernel, resident = _kernel(self.X.device.id, "sweep", variant)
        # The grid's first axis runs over tiles of rows, and its second over ranges of columns. It
        # is either one wave of blocks, or so many waves that a last, partial one hardly counts.
        n_ranges = divide_up(self.d, tiling.width)
        n_tiles = divide_up(self.n, tiling.block // tiling.group * tiling.unroll)
        n_blocks = min(n_tiles, resident if n_ranges == 1 else divide_up(16 * resident, n_ranges))

        if variant.stage == Stage.PREDICT:
            n_slots, width = n_ranges, self.n
        else:
            n_slots, width = n_blocks * tiling.slots, self.d + 2
        parts = 1 + variant.exact
        sums = cupy.empty((n_slots, parts, variant.sets * width))

        of_X = (self.X, self.n, self.d, *self.steps)
        of_rows = _y_and_weight_arguments(y, self.weight)
        arguments = (*of_X, coef, intercept, *of_rows, predictions, sums)
        kernel((n_blocks, n_ranges), (tiling.block,), arguments)
        return self._add_slots(sums, variant).reshape(parts, variant.sets, width)

    def predict(self, coef: Any, exact: bool = False) -> Any:
        """Return coef @ Xᵀ, of shape (parts, m, n), for a contiguous coef of m ≤ 2 rows."""
        return self._run(self._variant(Stage.PREDICT, len(coef), exact), coef)

    def sweep(self, coef: Any, intercept: Array | None, less_y: bool, exact: bool) -> Any:
        """Return [Σ w·r·x, Σ w·r, Σ w·r²] for r = intercept + X·coef, less y if so asked.

        `coef` is on the GPU, contiguous, and of shape (m, d). `intercept` is on the host, with high
        and low parts in shape (2, m), or None for zero. The result has shape (parts, m, d + 2).
        """
        # Two vectors share a reading of X, unless the row would fit in the registers with only one.
        fits_only_alone = self._row_fits(sets=1) and not self._row_fits(sets=2)
        step = 1 if exact or fits_only_alone else 2
        results = []
        for start in range(0, len(coef), step):
            chosen = slice(start, start + step)
            vectors = coef[chosen]
            y = self.y[:, chosen] if less_y else None
            offsets = _NULL if intercept is None else cupy.asarray(intercept[:, chosen], order="C")
            if self._row_fits(len(vectors), exact):
                stage, predictions = Stage.FUSED, _NULL
            else:
                stage, predictions = Stage.GRADIENT, self.predict(vectors, exact)
            variant = self._variant(stage, len(vectors), exact)
            results.append(self._run(variant, vectors, offsets, y, predictions))
        return results[0] if len(results) == 1 else cupy.concatenate(results, axis=1)

    def border(self, shift: Array) -> tuple[Array, Array]:
        """Return the parts of ZᵀZ that moments need without a Gram matrix, on the host.

        Z is √w · [[X, y] − shift, 1]. The first result is X's part of the diagonal, of shape (d,).
        The second is the last k + 1 rows of the lower triangle, with zeros for the products of
        different targets. This reads X once for each target.
        """
        d = self.d
        x_shift = cupy.asarray(shift[:d])
        variant = self._variant(Stage.MOMENTS, sets=3)
        rows = np.zeros((len(shift) + 1 - d, len(shift) + 1))
        for t, y_shift in enumerate(shift[d:]):
            # In this stage a residual is only its offset less its target, and the kernel subtracts
            # its `coef` from X. Only the first set has a target, so the three sets' residuals are
            # y_shift − y, 1 and 1. The kernel squares X's shifted entries in the third.
            offsets = cupy.asarray([y_shift, 1.0, 1.0])
            sums = self._run(variant, x_shift, offsets, self.y[:, t : t + 1])
            with_y, with_ones, squares = sums[0].get()
            rows[t, :d] = -with_y[:d]
            rows[t, d + t] = with_y[-1]
            rows[-1, d + t] = -with_y[-2]
            rows[-1, :d] = with_ones[:d]
            rows[-1, -1] = with_ones[-1]
        return squares[:d], rows

    def centred(self, rows: slice, shift: Any, height: int) -> Any:
        """Return √w · [[X, y] − shift, 1] in these rows, padded with zeros to `height` rows."""
        X = self.X[rows]
        weight = None if self.weight is None else self.weight[rows]
        Z = cupy.empty((height, len(shift) + 1), order="C" if self.row_major else "F")
        of_rows = _y_and_weight_arguments(self.y[rows], weight)
        arguments = (X, *X.shape, *self.steps, *of_rows, shift, Z, np.uint32(height))
        kernel, _ = _kernel(self.X.device.id, "centre", self._variant())
        kernel((divide_up(Z.size, 4 * _CENTRING_THREADS),), (_CENTRING_THREADS,), arguments)
        return Z
