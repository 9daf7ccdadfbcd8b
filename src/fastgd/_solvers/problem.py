"""The standardised problem together with its data: the gradient, and how far to trust it."""

from typing import NamedTuple

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import Exponents, Moments
from fastgd._kernels.fastgd_driver import compensated_intercepts
from fastgd._solvers.standardised import FACTOR_NOISE, Standardised, exponents_for
from fastgd._types import EPS, Array, DoubleDouble

_SAFE_MAGNITUDE = 1e60  # a product of five such factors stays within float64
_SUMMING_ERROR = 32 * EPS  # of a plain pass, relative to the size of its terms


def norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


class Point(NamedTuple):
    """A place in the descent. Each field has a row, or an entry, for each target."""

    coef: Array
    intercept: DoubleDouble
    gradient: Array  # in u, of half the loss
    loss: Array
    noise: Array  # a bound on the rounding in any entry of the gradient
    exact: bool = False


def _is_safe(moments: Moments) -> bool:
    """Whether all values are finite, and far from overflow and underflow."""
    if not 1 / _SAFE_MAGNITUDE < moments.weight < _SAFE_MAGNITUDE:
        return False
    size = abs(moments.mean.high) + np.sqrt(moments.squares / moments.weight)
    # A column whose squares all underflowed still shows in its products with y.
    size[: moments.cross.shape[1]] += moments.cross.any(axis=0) * 1e-300
    return bool(size.max() < _SAFE_MAGNITUDE and not size[size < 1 / _SAFE_MAGNITUDE].any())


class Problem(Standardised):
    def __init__(
        self,
        data: Data,
        moments: Moments,
        alpha: float,
        fit_intercept: bool,
        accuracy: Array | float = FACTOR_NOISE,
    ) -> None:
        exponents = Exponents(np.zeros(data.n_columns, int), np.zeros(data.n_targets, int), 0)
        self.unscaled_data = data
        if not _is_safe(moments) or alpha > _SAFE_MAGNITUDE**3:
            largest = data.magnitudes()
            if not moments.n_rows:
                raise ValueError("sample_weight is zero for every row, so there is nothing to fit")
            exponents = exponents_for(largest, alpha)
            data = data.rescaled(exponents)
            moments = data.moments(gram=moments.gram is not None)
        super().__init__(moments, exponents, alpha, fit_intercept, data.rounding, accuracy)
        self.data = data
        self._largest_magnitude = float(self.magnitude.max(initial=1))

    def origin(self) -> Point:
        """coef = 0, which the moments describe without another pass."""
        coef = np.zeros((len(self.y_spread), self.n_columns))
        noise = self.summing_error(self.moments) * self.y_spread
        return Point(coef, self.y_mean, -self.cross, self.y_spread**2, noise)

    def plain_noise(self, u: Array, loss: Array, targets: bool = True) -> Array:
        """Rounding in a plain pass's gradient: from summing r·x, and from r itself."""
        summing = _SUMMING_ERROR * self._largest_magnitude * np.sqrt(loss)
        terms = norms(u * self.magnitude) + (self.y_spread if targets else 0)
        return np.asarray(summing + 4 * EPS * terms)

    def _sweep(
        self, coef: Array, offset: DoubleDouble, targets: bool, exact: bool
    ) -> tuple[Array, ...]:
        """The gradient and loss without the penalty, and the mean residual."""
        sweep = self.data.gradient if targets else self.data.normal_product
        sums, weight = sweep(coef, offset, compensated=exact), self.moments.weight
        # The kernels do not centre X. Σ r (x − mean) = Σ r x − mean Σ r, and the offset has
        # already made Σ r as small as rounding.
        residual = sums.residuals / weight * self.fit_intercept
        gradient = (sums.gradient / weight - residual[:, None] * self.x_mean.high)[
            :, self._kept
        ] / self.scale
        return gradient, np.maximum(sums.squares / weight - residual**2, 0), residual

    def evaluate(self, coef: Array, exact: bool) -> Point:
        offset, u = self.offsets(coef), self.u_of(coef)
        gradient, loss, residual = self._sweep(coef, offset, True, exact)
        offset.low[:] -= residual  # what rounding left in the means
        gradient += self.ridge * u
        noise = self.plain_noise(u, loss + residual**2)
        if exact:
            noise = _SUMMING_ERROR * noise + 2 * EPS * abs(gradient).max(axis=1, initial=0)
        return Point(coef, offset, gradient, loss + (self.ridge * u * u).sum(axis=1), noise, exact)

    @property
    def _products_need_exactness(self) -> bool:
        return _SUMMING_ERROR * self._largest_magnitude > 1e-6

    def product_noise(self, u: Array) -> Array:
        """Rounding in any entry of `multiply(u)`."""
        length = norms(u)
        if self._products_need_exactness:
            return np.asarray(_SUMMING_ERROR * length)
        return self.plain_noise(u, length**2, targets=False)

    def multiply(
        self, u: Array, penalised: slice = slice(None), exact: bool = False
    ) -> tuple[Array, Array]:
        """A·u and uᵀA·u for each row of u, in one pass. Only the `penalised` rows get the ridge."""
        coef = self.coef_of(u)
        offset = DoubleDouble(
            *compensated_intercepts(coef, self.x_mean, DoubleDouble.zeros(len(u)))
        )
        exact = exact or self._products_need_exactness
        product, curvature, _ = self._sweep(coef, offset, False, exact)
        if self.alpha:
            pull = self.ridge * u[penalised]
            product[penalised] += pull
            curvature[penalised] += np.einsum("ij,ij->i", pull, u[penalised])
        return product, curvature

    def moved(self, point: Point, move: Array) -> tuple[Array, Array]:
        """(intercept, coef) after a move in u, each rounded once."""
        change = self.coef_of(move)
        low = point.intercept.low - np.einsum("ij,j->i", change, self.x_mean.high)
        coef = point.coef + change
        # A move within rounding of coef refines digits that coef cannot hold, but that a large
        # mean carries into the intercept. Any other move gets the intercept that fits its coef.
        within_rounding = abs(move).max(axis=1, initial=0) <= 1e-8 * self.size(self.u_of(coef))
        intercept = np.where(within_rounding, point.intercept.high + low, self.offsets(coef).high)
        return intercept, coef
