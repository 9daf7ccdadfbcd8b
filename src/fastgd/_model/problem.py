"""The standardised problem of rows that can be read: gradients, and bounds on their rounding."""

import functools
from typing import NamedTuple

import numpy as np

from fastgd._data.selection import Selection
from fastgd._data.summaries import ResidualSums
from fastgd._kernels.fastgd_driver import largest, scaled_triangle, subtract_outer
from fastgd._limits import RESIDUAL_ERROR, SUMMING_ERROR
from fastgd._linalg import dots, norms
from fastgd._model.loss import DataLoss, PartLoss
from fastgd._model.standardised import Standardised
from fastgd._types import EPS, Array, DoubleDouble

_HUGE_MEAN = 1e-6 / SUMMING_ERROR  # Past this, a plain Hessian product keeps under six digits.


class Point(NamedTuple):
    """A measured iterate. Each array has a row, or an entry, for each target."""

    coef: Array
    intercept: DoubleDouble
    gradient: Array  # in u, of half the value, less any L1 term
    value: Array  # with the penalty
    gradient_error: Array  # a bound on the rounding in any entry
    compensated: bool = False
    # The share of that bound which lies in the residuals. It acts as an error in y does, so the
    # condition of X magnifies it once, not twice.
    residual_error: Array | float = 0.0


class Problem(Standardised):
    loss: DataLoss
    given_error = 0.0  # in the gradient: rounding in the problem itself, which no pass can lessen

    @functools.cached_property
    def _per_weight(self) -> Array:
        return np.asarray(1 / (self.loss.moments.weight * self.scale))

    def part(self, columns: Array | None = None, target: int | None = None) -> Problem:
        """The same problem in these entries of u, or for one target. They keep their scale."""
        selection = Selection(None if columns is None else self.varying[columns], target)
        return Problem(PartLoss(self.loss, selection), self.penalty)

    def origin(self) -> Point:
        """coef = 0, which the moments describe without another pass."""
        coef = np.zeros((len(self.y_std), self.loss.n_columns))
        error = self.summing_error(self.loss.moments) * self.y_std
        return Point(coef, self.loss.y_mean, -self.cross, self.y_std**2, error)

    def single_precision_gram(self) -> Array:
        """As `gram`, in float32."""
        lower = self.of_varying(self.loss.single_precision_correlations)
        return scaled_triangle(lower, self.std, single=True)

    def plain_errors(self, u: Array, value: Array, y_std: Array | float) -> tuple[Array, Array]:
        """Rounding in a plain pass's gradient: from summing r·x, and from r itself."""
        summing = SUMMING_ERROR * self.max_rms * np.sqrt(value)
        return summing, RESIDUAL_ERROR * (norms(u * self.rms) + y_std)

    def _centred(self, sums: ResidualSums) -> tuple[Array, Array, Array]:
        """The gradient and the value without the penalty, and the mean residual."""
        # The kernels do not centre X. Σ r (x − mean) = Σ r x − mean Σ r, and the intercept has
        # already made Σ r as small as rounding.
        weight = self.loss.moments.weight
        residual = sums.residuals / weight * self.loss.fit_intercept
        subtract_outer(sums.gradient, residual * weight, self.loss.x_mean.high)
        value = np.maximum(sums.squares / weight - residual**2, 0)
        return self.of_columns(sums.gradient) * self._per_weight, value, residual

    def _add_l1(self, u: Array, gradient: Array, value: Array) -> None:
        value += 2 * dots(self.own_terms.l1, abs(u))

    def evaluate(self, coef: Array, *, compensated: bool = False) -> Point:
        intercept, u = self.loss.intercepts(coef), self.u_of(coef)
        sums = self.loss.data.gradient(coef, intercept, compensated=compensated)
        gradient, value, residual = self._centred(sums)
        gradient += self.ridge * u
        error, in_residuals = self.plain_errors(u, value + residual**2, self.y_std)
        error += in_residuals
        if compensated:  # That error is of second order. Four roundings to float64 follow.
            error = SUMMING_ERROR * error + 2 * EPS * abs(gradient).max(axis=1, initial=0)
            in_residuals *= SUMMING_ERROR
        value += (self.ridge * u * u).sum(axis=1)
        if self.penalty.l1:
            self._add_l1(u, gradient, value)
        intercept = DoubleDouble(intercept.high, intercept.low - residual)  # for rounded means
        return Point(coef, intercept, gradient, value, error, compensated, in_residuals)

    def hessp_error(self, u: Array) -> Array:
        """Rounding in any entry of `hessp(u)`."""
        length = norms(u)
        if self.max_rms > _HUGE_MEAN:
            return SUMMING_ERROR * length
        return np.asarray(np.add(*self.plain_errors(u, length**2, 0)))

    def hessp(
        self, u: Array, penalised: slice = slice(None), *, compensated: bool = False
    ) -> tuple[Array, Array]:
        """A·u and uᵀA·u for each row of u, in one pass. Only the `penalised` rows get the ridge."""
        coef = self.coef_of(u)
        intercept = self.loss.intercepts(coef, y_mean=DoubleDouble.of(np.zeros(len(u))))
        compensated |= self.max_rms > _HUGE_MEAN
        sums = self.loss.data.normal_product(coef, intercept, compensated=compensated)
        product, curvature, _ = self._centred(sums)
        if self.penalty.l2:
            pull = self.ridge * u[penalised]
            product[penalised] += pull
            curvature[penalised] += dots(pull, u[penalised])
        return product, curvature

    def changed(self, coef: Array, intercept: DoubleDouble, change: Array) -> tuple[Array, Array]:
        """(intercept, coef) after a change of coef, each rounded once."""
        low = intercept.low - np.einsum("ij,j->i", change, self.loss.x_mean.high)
        coef, std = coef + change, self.loss.x_std
        # A move under √eps refines digits that coef cannot hold, but that a large mean carries
        # into the intercept. Any other move gets the intercept that fits its coef.
        is_tiny = largest(change, std) <= 1e-8 * np.maximum(largest(coef, std), self.y_std)
        return np.where(is_tiny, intercept.high + low, self.loss.intercepts(coef).high), coef

    def moved(self, point: Point, move: Array) -> tuple[Array, Array]:
        """The same, after a move in u."""
        return self.changed(point.coef, point.intercept, self.coef_of(move))
