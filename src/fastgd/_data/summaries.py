"""What a pass learns about a set of rows, and how two sets' findings merge.

Columns are those of [X, y] unless a field says otherwise. A mean is a (2, columns) array of high
and low parts: rounded to one float, a timestamp's mean would blur its deviations.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastgd._blas import blas_threads, upper_triangle
from fastgd._types import EPS, Array


def two_sum(a: Array, b: Array) -> Array:
    """[a + b rounded, its rounding error]."""
    rounded = a + b
    taken = rounded - a
    return np.array([rounded, (a - (rounded - taken)) + (b - taken)])


@np.errstate(all="ignore")
def merge_sums(a: Array, b: Array) -> Array:
    """Add two sweeps' high and low parts."""
    total = two_sum(a[0], b[0])
    total[1] += a[1] + b[1]
    return total


def _pool(a: "Moments | Triangle", b: "Moments | Triangle") -> tuple[Array, Array]:
    """The joint mean, and the row whose outer product is the scatter between the two means."""
    if a.weight < b.weight:
        a, b = b, a
    if not b.weight > 0:
        return a.mean, np.zeros(a.mean.shape[1])
    gap = (b.mean[0] - a.mean[0]) + (b.mean[1] - a.mean[1])
    share = b.weight / (a.weight + b.weight)
    return two_sum(a.mean[0], a.mean[1] + share * gap), gap * np.sqrt(a.weight * share)


@dataclass(frozen=True)
class Moments:
    """Weighted sums of products about the mean."""

    n_rows: int  # of positive weight
    weight: float
    mean: Array
    squares: Array
    cross: Array  # (k, d): y with X
    gram: Array | None  # (d, d), lower triangle
    # The rounding in a sum over columns i and j is under accuracy · √(summedᵢ · summedⱼ).
    summed: Array
    accuracy: float

    @classmethod
    def about(
        cls, shift: Array, n_rows: int, x_squares: Array, rows: Array, accuracy: float
    ) -> Self:
        """From the last k + 1 rows, or all rows, of ZᵀZ, with Z = √w · [[X, y] − shift, 1]."""
        d, n_columns = len(x_squares), len(shift)
        y_rows, sums, weight = rows[d - n_columns - 1 : -1], rows[-1, :-1], float(rows[-1, -1])
        gap = sums / weight if weight else sums
        summed = np.concatenate([x_squares, y_rows[:, d:].diagonal()])
        gram = rows[:d, :d] - np.outer(gap[:d], sums[:d]) if len(rows) > n_columns else None
        return cls(
            n_rows,
            weight,
            two_sum(shift, gap),
            np.maximum(summed - gap * sums, accuracy * summed),
            y_rows[:, :d] - gap[d:, None] * sums[:d],
            gram,
            summed,
            accuracy,
        )

    @np.errstate(all="ignore")
    def merge(self, other: "Moments") -> "Moments":
        d = self.cross.shape[1]
        mean, between = _pool(self, other)
        gram = None
        if self.gram is not None and other.gram is not None:
            gram = self.gram + other.gram + np.outer(between[:d], between[:d])
        return Moments(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            mean,
            self.squares + other.squares + between**2,
            self.cross + other.cross + np.outer(between[d:], between[:d]),
            gram,
            self.summed + other.summed + between**2,
            max(self.accuracy, other.accuracy) + EPS / 4,
        )


@dataclass(frozen=True)
class Triangle:
    """The R of a QR factorisation of √w · ([X, y] − mean)."""

    n_rows: int  # of positive weight
    weight: float
    mean: Array
    factor: Array  # at most as many rows as columns
    merges: int

    @np.errstate(all="ignore")
    def merge(self, other: "Triangle", n_threads: int | None = 1) -> "Triangle":
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        mean, between = _pool(self, other)
        stacked = np.vstack([self.factor, other.factor, between])
        with blas_threads(stacked.size * min(stacked.shape), n_threads):
            factor = upper_triangle(stacked)
        return Triangle(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            mean,
            factor,
            max(self.merges, other.merges) + 1,
        )


class Exponents(NamedTuple):
    """Powers of two to divide by: a change of units that changes no digit."""

    x: Array
    y: Array
    weight: int
