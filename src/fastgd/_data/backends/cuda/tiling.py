"""How the threads of kernels.cu share out a matrix of a given shape."""

import enum
import functools
from importlib import resources
from typing import NamedTuple


class Stage(enum.IntEnum):
    FUSED = 0
    PREDICT = 1
    GRADIENT = 2
    MOMENTS = 3


class Tiling(NamedTuple):
    """The macros of kernels.cu."""

    row_major: bool
    block: int
    group: int
    vector: int
    chunks: int
    unroll: int
    ahead: bool
    resident: int

    @property
    def width(self) -> int:
        return self.group * self.vector * self.chunks

    @property
    def slots(self) -> int:
        """Sets of sums that a block writes."""
        rows = self.block // self.group
        return self.block // max(self.group, 32) if self.row_major else max(rows // 32, 1)


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def group_for(d: int, entries: int) -> int:
    """The least power of two of threads that hold d columns, at `entries` each."""
    return 1 << (divide_up(d, entries) - 1).bit_length()


@functools.lru_cache(maxsize=256)
def tiling_for(
    d: int, itemsize: int, row_major: bool, vector: int, stage: Stage, sets: int, exact: bool
) -> Tiling:
    lean = exact or sets > 1  # Each entry needs more registers for its sums.
    if row_major:
        # A thread holds 8 entries, or up to 24 where that keeps a wide row in one block.
        group = min(group_for(d, 8), 256 if stage == Stage.MOMENTS else 512)
        entries = 8 if lean or d > 24 * 512 else 24
        chunks = min(divide_up(d, group * vector), entries // vector)
        block = max(group, 256)
    else:
        # At least 8 rows side by side, to use whole memory sectors. Wider X takes two readings.
        entries = 8 if lean else 16
        group = group_for(d, entries) if d <= entries * 64 and stage == Stage.FUSED else 8
        chunks, block = min(divide_up(d, group), entries), max(8 * group, 256)
    unroll = min(max(128 // (chunks * vector * itemsize), 1), 1 if exact else 2 if lean else 4)
    return Tiling(
        row_major,
        block,
        group,
        vector,
        chunks,
        unroll,
        stage == Stage.MOMENTS,
        1 if stage == Stage.MOMENTS else 512 // block,
    )


class Variant(NamedTuple):
    """One compilation of kernels.cu."""

    types: tuple[str, ...]  # of X, y and the weights
    tiling: Tiling
    stage: Stage
    sets: int
    exact: bool

    def source(self) -> str:
        macros: dict[str, object] = dict(zip(("X_T", "Y_T", "W_T"), self.types, strict=True))
        macros |= {name.upper(): int(value) for name, value in self.tiling._asdict().items()}
        macros |= {"STAGE": int(self.stage), "SETS": self.sets, "EXACT": int(self.exact)}
        lines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return lines + resources.files(__package__).joinpath("kernels.cu").read_text("utf-8")
