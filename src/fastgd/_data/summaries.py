"""Summaries: what a pass learns about a set of rows, in a form that can be merged.

The summary of two sets of rows follows from the summary of each, so blocks, Dask partitions, folds
and streams all use the same classes. No summary depends on a penalty or on any other setting.

X has d columns and y has k, and w holds the rows' weights. A vector of length d + k runs over the
columns of [X, y]. Means are double-doubles (unevaluated sums of two floats), because a mean that
was rounded to one float would blur the deviations of a column such as a timestamp.

The mean is not known until a pass is over. So a pass sums products of [x, y] − shift, where the
*shift* is a guess at the mean, and the sums are centred afterwards. The better the guess, the fewer
digits that cancels.

References:
    Chan, Golub and LeVeque (1979), "Updating formulae and a pairwise algorithm for computing
    sample variances", for merging moments.
    Demmel, Grigori, Hoemmen and Langou (2012), "Communication-optimal parallel and sequential QR
    and LU factorizations", for merging R factors (tall-skinny QR).
    Ogita, Rump and Oishi (2005), "Accurate sum and dot product", for compensated sums.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastgd._kernels.fastgd_driver import subtract_outer
from fastgd._linalg import blas_threads, merged_triangle, products_of_rows, upper_triangle
from fastgd._types import EPS, Array, DoubleDouble

# The `relative_error` of products that are taken in float32. A heuristic: it does not grow with
# the number of rows, because the kernels sum in float32 only within one tile.
SINGLE_PRECISION_ERROR = 8 * 2.0**-23


def two_sum(a: Array | float, b: Array) -> DoubleDouble:
    """Return a + b exactly, as the rounded sum and its rounding error. This is Knuth's TwoSum."""
    rounded = a + b
    taken = rounded - a
    return DoubleDouble(rounded, (a - (rounded - taken)) + (b - taken))


class ResidualSums:
    """Weighted sums of r = intercept + x·coef − y, for each of m vectors of coefficients.

    So r is the negative of a statistician's residual. Some passes leave y out of it.

    Attributes:
        gradient: Σ w·r·x, of shape (m, d).
        residuals: Σ w·r, of shape (m,).
        squares: Σ w·r², of shape (m,).
    """

    def __init__(self, high: Any, low: Any = None) -> None:
        """Take the kernels' (m, d + 2) array of the three sums, and its low part if compensated."""
        self._high = high
        self._low = low
        # Where a sum has overflowed its low part is NaN, which would hide the infinity.
        whole = high if low is None else high + np.where(np.isfinite(low), low, 0)
        self.gradient = whole[:, :-2]
        self.residuals = whole[:, -2]
        self.squares = whole[:, -1]

    @property
    def exact_gradient(self) -> DoubleDouble:
        """The gradient as a double-double, before it is rounded to one float."""
        low = np.zeros_like(self._high) if self._low is None else self._low
        return DoubleDouble(self._high[:, :-2], low[:, :-2])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the two parts, so that a Dask worker does not send each sum twice."""
        return type(self), (self._high, self._low)

    @np.errstate(all="ignore")
    def merge(self, other: ResidualSums) -> ResidualSums:
        """Return the sums over both sets of rows, keeping the addition's error in the low part."""
        high, low = two_sum(self._high, other._high)
        return ResidualSums(high, low + sum(s._low for s in (self, other) if s._low is not None))


class RowGram(NamedTuple):
    """The n × n matrix (X − mean)·(X − mean)ᵀ of the products of rows, without their weights.

    The rounding error in entry (i, j) is taken to be under relative_error · √(summedᵢ · summedⱼ).
    """

    lower: Array  # (n, n). Only the lower triangle is meaningful.
    summed: Array  # (n,): the size of the terms that were added up for each diagonal entry
    relative_error: float


class Exponents(NamedTuple):
    """A change of units that changes no digit: each column is divided by 2 ** its exponent."""

    x: Array  # (d,)
    y: Array  # (k,)
    weight: int  # It is even, so that √w is divided by a power of two as well.


class Magnitudes(NamedTuple):
    """The largest absolute value in each column, over the rows of positive weight."""

    x: Array  # (d,)
    y: Array  # (k,)
    weight: float

    def merge(self, other: Magnitudes) -> Magnitudes:
        """Return the magnitudes of both sets of rows."""
        return Magnitudes(
            np.maximum(self.x, other.x), np.maximum(self.y, other.y), max(self.weight, other.weight)
        )

    def exponents(self) -> Exponents:
        """Return the units in which every one of these magnitudes is near 1."""
        x, y, weight = (np.frexp(largest)[1] for largest in self)
        return Exponents(x, y, int(weight) // 2 * 2)


def _pool(a: Moments | RFactor, b: Moments | RFactor) -> tuple[DoubleDouble, Array]:
    """Return the mean of two sets of rows, and the vector v for the scatter between their means.

    The centred products of the union are those of a, plus those of b, plus v·vᵀ, where
    v = (mean of b − mean of a) · √(Wa·Wb / (Wa + Wb)) and W is a set's total weight.
    """
    # Moving the heavier set's mean makes the correction, and so its rounding, the smaller.
    if a.weight < b.weight:
        a, b = b, a
    if not b.weight > 0:
        return a.mean, np.zeros_like(a.mean.high)
    gap = (b.mean.high - a.mean.high) + (b.mean.low - a.mean.low)
    share = b.weight / (a.weight + b.weight)
    mean = two_sum(a.mean.high, a.mean.low + share * gap)
    return mean, gap * np.sqrt(a.weight * share)


class Products(NamedTuple):
    """The weighted sums that a pass gives for z = [x, y] − shift, before they are centred."""

    weight: float  # Σ w
    sums: Array  # (d + k,): Σ w·z
    squares: Array  # (d + k,): Σ w·z²
    cross: Array  # (k, d): the products of y's columns with X's
    gram: Array | None  # (d, d): the products of X's columns, in the lower triangle


@dataclass(frozen=True)
class Moments:
    """The weighted mean of [X, y], and weighted sums of products of z = [x, y] − mean.

    The rounding error in the product of columns i and j is taken to be under
    relative_error · √(summedᵢ · summedⱼ).
    """

    n_rows: int  # the number of rows of positive weight
    weight: float  # Σ w
    mean: DoubleDouble  # (d + k,)
    squares: Array  # (d + k,): Σ w·z²
    cross: Array  # (k, d): the products of y's columns with X's
    gram: Array | None  # (d, d): the products of X's columns, in the lower triangle, if asked for
    summed: Array  # (d + k,): the squares as they were added up, about the shift and not the mean
    relative_error: float

    @classmethod
    def about(cls, shift: Array, n_rows: int, products: Products, error: float) -> Self:
        """Centre products that were summed about `shift`. Their matrices are overwritten.

        With gap = mean − shift, a product of columns i and j loses gapᵢ · gapⱼ · Σ w.
        """
        weight, sums, summed, cross, gram = products
        d = cross.shape[1]
        gap = sums / weight if weight else sums
        # Cancellation can leave nothing, or less. A square is never put below its own rounding.
        squares = np.maximum(summed - gap * sums, error * summed)
        subtract_outer(cross, gap[d:], sums[:d])
        if gram is not None:
            subtract_outer(gram, gap[:d], sums[:d], lower=True)
        return cls(n_rows, weight, two_sum(shift, gap), squares, cross, gram, summed, error)

    def products_about(self, point: Array) -> Array:
        """Return ZᵀWZ for Z = [X − point, 1], as a full matrix of shape (d + 1, d + 1)."""
        assert self.gram is not None
        d = len(point)
        lower = np.tril(self.gram)
        gap = np.append((self.mean.high[:d] - point) + self.mean.low[:d], 1)
        products = np.outer(self.weight * gap, gap)
        products[:d, :d] += lower + np.tril(lower, -1).T
        return products

    def select(self, columns: Array | slice, targets: Array | slice) -> Moments:
        """Return the moments of some columns and targets, without the Gram matrix."""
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
        """Return the moments of both sets of rows, with a Gram matrix only if both have one."""
        d = self.cross.shape[1]
        mean, between = _pool(self, other)
        gram = None
        if self.gram is not None and other.gram is not None:
            gram = self.gram + other.gram
            subtract_outer(gram, -between[:d], between[:d], lower=True)
        return Moments(
            n_rows=self.n_rows + other.n_rows,
            weight=self.weight + other.weight,
            mean=mean,
            squares=self.squares + other.squares + between**2,
            cross=self.cross + other.cross + np.outer(between[d:], between[:d]),
            gram=gram,
            summed=self.summed + other.summed + between**2,
            # One more addition brings an error of EPS / 4 on average.
            relative_error=max(self.relative_error, other.relative_error) + EPS / 4,
        )


@dataclass(frozen=True)
class RFactor:
    """The weighted mean of [X, y], and the R factor of Z = √w · ([X, y] − mean), so RᵀR = ZᵀZ.

    With many targets their own triangle would be large, and is not needed. So `upper_triangle` may
    keep only each target's norm and its products with X, and not its products with other targets.
    """

    n_rows: int  # the number of rows of positive weight
    weight: float  # Σ w
    mean: DoubleDouble  # (d + k,)
    upper: Array  # R, with d + k columns
    n_targets: int
    merges: int  # the length of the longest chain of factorisations that led to R

    @property
    def relative_error(self) -> float:
        """The backward error in a column. A heuristic: 16 eps for QR, and 1 for each merge."""
        return EPS * (16 + self.merges)

    @np.errstate(all="ignore")
    def merge(self, other: RFactor, n_threads: int | None = 1) -> RFactor:
        """Return the factor of both sets of rows: that of the two R's and `_pool`'s v, stacked."""
        if not self.n_rows:
            return other
        if not other.n_rows:
            return self
        mean, between = _pool(self, other)
        return RFactor(
            n_rows=self.n_rows + other.n_rows,
            weight=self.weight + other.weight,
            mean=mean,
            upper=merged_triangle(self.upper, other.upper, between, self.n_targets, n_threads),
            n_targets=self.n_targets,
            merges=max(self.merges, other.merges) + 1,
        )

    def magnitudes(self) -> Magnitudes:
        """Return the magnitudes of a typical row, since those of the largest are not known."""
        spread = abs(self.upper).max(axis=0, initial=0) / np.sqrt(self.weight)
        largest = np.maximum(spread, abs(self.mean.high))
        d = len(largest) - self.n_targets
        return Magnitudes(largest[:d], largest[d:], self.weight / self.n_rows)

    def rescaled(self, exponents: Exponents) -> RFactor:
        """Return the factor that the rows would have in these units."""
        columns = np.append(exponents.x, exponents.y)
        mean = DoubleDouble(*np.ldexp(self.mean, -columns))
        upper = np.ldexp(self.upper, -columns - exponents.weight // 2)
        weight = float(np.ldexp(self.weight, -exponents.weight))
        return RFactor(self.n_rows, weight, mean, upper, self.n_targets, self.merges)

    def select(self, columns: Array, targets: Any) -> RFactor:
        """Keep some columns and targets. RᵀR is still right, but R may not be `triangular`."""
        d = self.upper.shape[1] - self.n_targets
        both = np.append(columns, np.add(targets, d))
        mean = DoubleDouble(self.mean.high[both], self.mean.low[both])
        return replace(self, mean=mean, upper=self.upper[:, both], n_targets=len(targets))

    def triangular(self, n_threads: int | None) -> RFactor:
        """Return an equivalent factor that is upper triangular in X's columns."""
        if not np.tril(self.upper[:, : -self.n_targets], -1).any():
            return self
        with blas_threads(self.upper.size * min(self.upper.shape), n_threads):
            upper = upper_triangle(np.array(self.upper, order="F"), self.n_targets)
        return replace(self, upper=upper, merges=self.merges + 1)

    def moments(self, d: int, *, gram: bool = False, n_threads: int | None = 1) -> Moments:
        """Return the rows' moments, which are parts of RᵀR. X has the first d columns."""
        of_X = self.upper[:, :d]
        columns = of_X.T
        squares = np.einsum("ij,ij->j", self.upper, self.upper)
        return Moments(
            n_rows=self.n_rows,
            weight=self.weight,
            mean=self.mean,
            squares=squares,
            cross=np.einsum("ik,ij->kj", self.upper[:, d:], of_X),
            gram=products_of_rows(columns, columns, n_threads) if gram else None,
            summed=squares,
            relative_error=self.relative_error,
        )
