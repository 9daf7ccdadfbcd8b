"""What a pass learns about a set of rows, and how two sets' findings merge.

No summary depends on a penalty or on any other setting. Columns are those of [X, y] unless a field
says otherwise. Means are double-doubles: rounded to one float, a timestamp's would blur its
deviations. Scatter is pooled by Chan, Golub and LeVeque's formula.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._kernels.fastgd_driver import subtract_outer
from fastgd._linalg import blas_threads, merged_triangle, products_of_rows, upper_triangle
from fastgd._types import EPS, Array, DoubleDouble

# A heuristic `relative_error` for products in float32, whose sums are over one tile alone.
SINGLE_PRECISION_ERROR = 8 * 2.0**-23


def two_sum(a: Array | float, b: Array) -> DoubleDouble:
    """Knuth's: a + b rounded, and its rounding error."""
    rounded = a + b
    taken = rounded - a
    return DoubleDouble(rounded, (a - (rounded - taken)) + (b - taken))


class ResidualSums:
    """Weighted sums over the residuals r, with a row or an entry for each set of coefficients."""

    def __init__(self, high: Any, low: Any = None) -> None:
        """From the kernels' rows of [Σ w r x, Σ w r, Σ w r²], and their low parts if any."""
        self._high, self._low = high, low
        whole = high if low is None else high + np.where(np.isfinite(low), low, 0)
        self.gradient, self.residuals, self.squares = whole[:, :-2], whole[:, -2], whole[:, -1]

    @property
    def exact_gradient(self) -> DoubleDouble:
        low = np.zeros_like(self._high) if self._low is None else self._low
        return DoubleDouble(self._high[:, :-2], low[:, :-2])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._high, self._low)

    @np.errstate(all="ignore")
    def merge(self, other: ResidualSums) -> ResidualSums:
        high, low = two_sum(self._high, other._high)
        return ResidualSums(high, low + sum(s._low for s in (self, other) if s._low is not None))


class RowGram(NamedTuple):
    """(X − mean)·(X − mean)ᵀ, unweighted. Its rounding is bounded as that of `Moments` is."""

    lower: Array
    summed: Array
    relative_error: float


class Exponents(NamedTuple):
    """Powers of two to divide by: a change of units that changes no digit."""

    x: Array
    y: Array
    weight: int  # even, so that its root is a power of two as well


class Magnitudes(NamedTuple):
    """The largest absolute value in each column, over the rows of positive weight."""

    x: Array
    y: Array
    weight: float

    def merge(self, other: Magnitudes) -> Magnitudes:
        x, y = np.maximum(self.x, other.x), np.maximum(self.y, other.y)
        return Magnitudes(x, y, max(self.weight, other.weight))

    def exponents(self) -> Exponents:
        """Units in which each is near 1."""
        x, y, weight = (np.frexp(largest)[1] for largest in self)
        return Exponents(x, y, int(weight) // 2 * 2)


def _pool(a: Moments | RFactor, b: Moments | RFactor) -> tuple[DoubleDouble, Array]:
    """The joint mean, and the row whose outer product is the scatter between the two means."""
    if a.weight < b.weight:
        a, b = b, a
    if not b.weight > 0:
        return a.mean, np.zeros_like(a.mean.high)
    gap = (b.mean.high - a.mean.high) + (b.mean.low - a.mean.low)
    share = b.weight / (a.weight + b.weight)
    return two_sum(a.mean.high, a.mean.low + share * gap), gap * np.sqrt(a.weight * share)


class Products(NamedTuple):
    """Weighted sums over Z = [X, y] − shift, as a pass gives them."""

    weight: float
    sums: Array
    squares: Array
    cross: Array  # (k, d): y with X
    gram: Array | None  # (d, d), lower triangle


@dataclass(frozen=True)
class Moments:
    """Weighted sums of products about the mean."""

    n_rows: int  # of positive weight
    weight: float
    mean: DoubleDouble
    squares: Array
    cross: Array  # (k, d): y with X
    gram: Array | None  # (d, d), lower triangle
    # The rounding in a sum over columns i and j is under relative_error · √(summedᵢ · summedⱼ).
    summed: Array  # the squares as they were added up, before centring
    relative_error: float

    @classmethod
    def about(cls, shift: Array, n_rows: int, products: Products, error: float) -> Self:
        """It centres the matrices of `products` in place."""
        (weight, sums, summed, cross, gram), d = products, products.cross.shape[1]
        gap = sums / weight if weight else sums
        squares = np.maximum(summed - gap * sums, error * summed)
        subtract_outer(cross, gap[d:], sums[:d])
        if gram is not None:
            subtract_outer(gram, gap[:d], sums[:d], lower=True)
        return cls(n_rows, weight, two_sum(shift, gap), squares, cross, gram, summed, error)

    def products_about(self, point: Array) -> Array:
        """Of [X − point, 1], as a whole matrix."""
        assert self.gram is not None
        d, lower = len(point), np.tril(self.gram)
        gap = np.append((self.mean.high[:d] - point) + self.mean.low[:d], 1)
        products = np.outer(self.weight * gap, gap)
        products[:d, :d] += lower + np.tril(lower, -1).T
        return products

    def select(self, columns: Array | slice, targets: Array | slice) -> Moments:
        """Without the Gram matrix."""
        k, d = self.cross.shape
        both = np.append(np.arange(d)[columns], np.arange(d, d + k)[targets])
        return replace(
            self,
            mean=DoubleDouble(self.mean.high[both], self.mean.low[both]),
            squares=self.squares[both],
            cross=self.cross[targets][:, columns],
            gram=None,
            summed=self.summed[both],
        )

    @np.errstate(all="ignore")
    def merge(self, other: Moments) -> Moments:
        d = self.cross.shape[1]
        mean, between = _pool(self, other)
        gram = None
        if self.gram is not None and other.gram is not None:
            gram = self.gram + other.gram
            subtract_outer(gram, -between[:d], between[:d], lower=True)
        return Moments(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            mean,
            self.squares + other.squares + between**2,
            self.cross + other.cross + np.outer(between[d:], between[:d]),
            gram,
            self.summed + other.summed + between**2,
            max(self.relative_error, other.relative_error) + EPS / 4,  # an addition's mean error
        )


@dataclass(frozen=True)
class RFactor:
    """The `upper_triangle` of √w · ([X, y] − mean). Merging them is tall-skinny QR."""

    n_rows: int  # of positive weight
    weight: float
    mean: DoubleDouble
    upper: Array
    n_targets: int
    merges: int  # the longest chain of factorisations behind it

    @property
    def relative_error(self) -> float:
        """In a column. A heuristic: 16 eps for Householder's QR, and one for each merge."""
        return EPS * (16 + self.merges)

    @np.errstate(all="ignore")
    def merge(self, other: RFactor, n_threads: int | None = 1) -> RFactor:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        mean, between = _pool(self, other)
        upper = merged_triangle(self.upper, other.upper, between, self.n_targets, n_threads)
        merges = max(self.merges, other.merges) + 1
        n_rows, weight = self.n_rows + other.n_rows, self.weight + other.weight
        return RFactor(n_rows, weight, mean, upper, self.n_targets, merges)

    def magnitudes(self) -> Magnitudes:
        """Those of a typical row."""
        spread = abs(self.upper).max(axis=0, initial=0) / np.sqrt(self.weight)
        largest, d = np.maximum(spread, abs(self.mean.high)), len(spread) - self.n_targets
        return Magnitudes(largest[:d], largest[d:], self.weight / self.n_rows)

    def rescaled(self, exponents: Exponents) -> RFactor:
        columns = np.append(exponents.x, exponents.y)
        mean = DoubleDouble(*np.ldexp(self.mean, -columns))
        upper = np.ldexp(self.upper, -columns - exponents.weight // 2)
        weight = float(np.ldexp(self.weight, -exponents.weight))
        return RFactor(self.n_rows, weight, mean, upper, self.n_targets, self.merges)

    def select(self, columns: Array, targets: Any) -> RFactor:
        """Its `upper` is then no triangle."""
        both = np.append(columns, np.add(targets, self.upper.shape[1] - self.n_targets))
        mean = DoubleDouble(self.mean.high[both], self.mean.low[both])
        return replace(self, mean=mean, upper=self.upper[:, both], n_targets=len(targets))

    def triangular(self, n_threads: int | None) -> RFactor:
        if not np.tril(self.upper[:, : -self.n_targets], -1).any():
            return self
        with blas_threads(self.upper.size * min(self.upper.shape), n_threads):
            upper = upper_triangle(np.array(self.upper, order="F"), self.n_targets)
        return replace(self, upper=upper, merges=self.merges + 1)

    def moments(self, d: int, *, gram: bool = False, n_threads: int | None = 1) -> Moments:
        """Parts of RᵀR, where X has the first d columns."""
        squares = np.einsum("ij,ij->j", self.upper, self.upper)
        cross = np.einsum("ik,ij->kj", self.upper[:, d:], self.upper[:, :d])
        columns, error = self.upper[:, :d].T, self.relative_error
        lower = products_of_rows(columns, columns, n_threads) if gram else None
        return Moments(self.n_rows, self.weight, self.mean, squares, cross, lower, squares, error)
