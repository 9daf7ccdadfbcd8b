"""How the threads of `kernels.cu` share a matrix, and the source that is compiled for each case.

The fused pass reads a row of X once, and uses it twice: for the row's residual, and then for the
gradient. In between the row stays in registers, spread over a *group* of threads. Array sizes in
registers must be known when a kernel is compiled, so each shape of X gets its own `Variant`.

"Block" here means CUDA's block of threads. The numbers in `tiling_for` are heuristics.
"""

import enum
import functools
from importlib import resources
from typing import NamedTuple

# The number of threads in a warp.
_WARP = 32


class Stage(enum.IntEnum):
    """What the `sweep` kernel computes. The values are those of the macros in `kernels.cu`."""

    FUSED = 0  # The residuals and their sums, from one reading of X.
    PREDICT = 1  # Only X @ coef. It is the first reading if a row does not fit in the registers.
    GRADIENT = 2  # The second reading: the sums, given X @ coef.
    MOMENTS = 3  # The sums and squares of the shifted columns, and their products with one target.


class Tiling(NamedTuple):
    """How threads share the rows. Each field becomes the macro of its name, in capitals."""

    row_major: bool  # Whether neighbouring threads take neighbouring columns, or else rows.
    block: int  # the threads in a block
    group: int  # the threads that share a row
    vector: int  # the adjacent entries that a thread loads at once
    chunks: int  # the number of such loads that a thread makes in each row
    unroll: int  # the rows that a thread has in flight
    ahead: bool  # Whether a thread prefetches its next rows.
    resident: int  # the blocks that must fit in a multiprocessor, which limits their registers

    @property
    def width(self) -> int:
        """The number of columns that a group holds at once."""
        return self.group * self.vector * self.chunks

    @property
    def slots(self) -> int:
        """The number of partial sums that a block writes for each column."""
        if self.row_major:
            return self.block // max(self.group, _WARP)
        rows_side_by_side = self.block // self.group
        return max(rows_side_by_side // _WARP, 1)


def divide_up(count: int, size: int) -> int:
    """Return count / size, rounded up."""
    return -(-count // size)


def group_for(d: int, entries: int) -> int:
    """Return the least power of two of threads that can hold d values, at `entries` each."""
    return 1 << (divide_up(d, entries) - 1).bit_length()


@functools.lru_cache(maxsize=256)
def tiling_for(
    d: int, itemsize: int, row_major: bool, vector: int, stage: Stage, sets: int, exact: bool
) -> Tiling:
    """Return the tiling for d columns of `itemsize` bytes each.

    `sets` is the number of vectors of coefficients that share a reading of X, and `exact` asks for
    compensated arithmetic. Either means more sums for each entry, so that a thread holds fewer.
    """
    has_many_sums = exact or sets > 1
    is_moments = stage == Stage.MOMENTS
    if row_major:
        # A thread holds 8 entries, or up to 24 where that keeps a wide row within one block.
        group = min(group_for(d, 8), 256 if is_moments else 512)
        entries = 8 if has_many_sums or d > 24 * 512 else 24
        chunks = min(divide_up(d, group * vector), entries // vector)
        block = max(group, 256)
    else:
        # A block takes at least 8 rows side by side, so as to use whole sectors of memory. That
        # allows up to 64 threads to a row, and a wider X takes two readings.
        entries = 8 if has_many_sums else 16
        is_read_once = stage == Stage.FUSED and d <= entries * 64
        group = group_for(d, entries) if is_read_once else 8
        chunks = min(divide_up(d, group), entries)
        block = max(8 * group, 256)

    # A thread keeps about 128 bytes of X in flight, if it has the registers for so many rows.
    if exact:
        most_rows = 1
    elif has_many_sums:
        most_rows = 2
    else:
        most_rows = 4
    unroll = min(max(128 // (chunks * vector * itemsize), 1), most_rows)
    resident = 1 if is_moments else 512 // block
    return Tiling(
        row_major, block, group, vector, chunks, unroll, ahead=is_moments, resident=resident
    )


class Variant(NamedTuple):
    """Everything that is fixed in one compilation of `kernels.cu`."""

    types: tuple[str, ...]  # the C types of X, y and the weights
    tiling: Tiling
    stage: Stage
    sets: int  # the vectors of coefficients that share a reading of X
    exact: bool  # Whether the arithmetic is compensated.

    def source(self) -> str:
        """Return the text of `kernels.cu`, after the macros that define this variant."""
        macros: dict[str, object] = dict(zip(("X_T", "Y_T", "W_T"), self.types, strict=True))
        macros |= {name.upper(): int(value) for name, value in self.tiling._asdict().items()}
        macros |= {"STAGE": int(self.stage), "SETS": self.sets, "EXACT": int(self.exact)}
        lines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return lines + resources.files(__package__).joinpath("kernels.cu").read_text("utf-8")
