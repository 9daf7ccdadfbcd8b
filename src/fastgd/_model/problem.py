"""Gradients and Hessian products of a standardised problem, with bounds on their rounding.

The unknowns are the standardised coefficients u, of shape (k, d) for k targets and d varying
columns. A target's *value* is its objective as a mean square,

    y_std² − 2·crossᵀu + uᵀA·u + 2·Σ l1·|u|,

where A, which includes any ridge, has a unit diagonal, and `cross` holds the weighted mean of each
standardised column times the centred y.

"The gradient" is that of half the smooth part, A·u − cross. It is measured on X itself, as the
weighted mean of r·x over the rows, where r is the residual. A *plain* pass over X does that in
float64, and a *compensated* one in double-double arithmetic. The bounds allow for rounding errors
of random sign, not for the worst case.
"""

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

# If a column's mean is more standard deviations than this, a plain Hessian product keeps fewer than
# six digits, so every product is compensated.
_HUGE_MEAN = 1e-6 / SUMMING_ERROR
# A heuristic, about √eps: a relative change of coef under this only refines its last digits.
_TINY_CHANGE = 1e-8


class Point(NamedTuple):
    """An iterate, as measured on X. Each array has a row, or an entry, for each target."""

    coef: Array  # in the loss's units, for all of X's columns
    intercept: DoubleDouble  # the best one for that coef
    gradient: Array  # A·u − cross
    value: Array  # with the whole penalty
    gradient_error: Array  # a bound on the rounding in any entry of the gradient
    compensated: bool = False  # whether the pass that measured it was compensated
    # The part of that bound which lies in the residuals. It acts as an error in y does, so the
    # condition number of X magnifies it once, not twice.
    residual_error: Array | float = 0.0


class Problem(Standardised):
    """A standardised problem whose data can be read, so that any coefficients can be measured."""

    loss: DataLoss
    # A bound on the error that the problem itself has in each entry of its gradient. No pass can
    # lessen it. It is zero unless a subclass adds a rounded term, as `Face` does for the L1 term.
    given_error = 0.0

    @functools.cached_property
    def _sums_to_gradient(self) -> Array:
        """The factor that takes each column's Σ w·r·x to an entry of the gradient in u."""
        return np.asarray(1 / (self.loss.moments.weight * self.scale))

    def part(self, columns: Array | None = None, target: int | None = None) -> Problem:
        """Return the problem in only these entries of u, or for one target, without a pass.

        The other coefficients are held at zero. The entries that are kept keep their scale.
        """
        if columns is None:
            return Problem(PartLoss(self.loss, Selection(target=target)), self.penalty)
        of_X = self.varying[columns]
        return Problem(PartLoss(self.loss, Selection(of_X, target)), self.penalty.on(of_X))

    def origin(self) -> Point:
        """Return the point coef = 0, which the moments describe without another pass."""
        coef = np.zeros((len(self.y_std), self.loss.n_columns))
        error = self.summing_error(self.loss.moments) * self.y_std
        return Point(coef, self.loss.y_mean, -self.cross, self.y_std**2, error)

    def single_precision_gram(self) -> Array:
        """Return the lower triangle of A without the ridge, formed and stored in float32."""
        lower = self.of_varying(self.loss.single_precision_correlations)
        return scaled_triangle(lower, self.std, single=True)

    def plain_errors(self, u: Array, value: Array, y_std: Array | float) -> tuple[Array, Array]:
        """Return two bounds on the rounding in an entry of a plain pass's gradient at u.

        The first is from summing r·x over the rows, where `value` is the mean of r². The second is
        from forming r itself. X is not centred, so both grow with the columns' means.
        """
        from_summing = SUMMING_ERROR * self.max_rms * np.sqrt(value)
        from_residuals = RESIDUAL_ERROR * (norms(u * self.rms) + y_std)
        return from_summing, from_residuals

    def _centred(self, sums: ResidualSums) -> tuple[Array, Array, Array]:
        """Turn a pass's sums into the unpenalised gradient and value, and the mean residual."""
        # The kernels do not centre X. But Σ r·(x − mean) = Σ r·x − mean·Σ r, and the intercept has
        # already made Σ r as small as rounding, so this subtraction loses nothing.
        weight = self.loss.moments.weight
        mean_residual = sums.residuals / weight * self.loss.fit_intercept
        subtract_outer(sums.gradient, mean_residual * weight, self.loss.x_mean.high)
        value = np.maximum(sums.squares / weight - mean_residual**2, 0)
        return self.of_columns(sums.gradient) * self._sums_to_gradient, value, mean_residual

    def evaluate(self, coef: Array, *, compensated: bool = False) -> Point:
        """Measure the gradient and the value at this coef, in one pass over X."""
        intercept = self.loss.intercepts(coef)
        u = self.u_of(coef)
        sums = self.loss.data.gradient(coef, intercept, compensated=compensated)
        gradient, value, mean_residual = self._centred(sums)
        gradient += self.ridge * u

        from_summing, from_residuals = self.plain_errors(u, value + mean_residual**2, self.y_std)
        error = from_summing + from_residuals
        if compensated:  # Those errors are then of second order. Four roundings to float64 follow.
            error = SUMMING_ERROR * error + 2 * EPS * abs(gradient).max(axis=1, initial=0)
            from_residuals *= SUMMING_ERROR

        value += (self.ridge * u * u).sum(axis=1)
        if self.penalty.l1:
            value += 2 * dots(self.own_terms.l1, abs(u))
        # The means are rounded, and the mean residual shows by how much that moved the intercept.
        intercept = DoubleDouble(intercept.high, intercept.low - mean_residual)
        return Point(coef, intercept, gradient, value, error, compensated, from_residuals)

    def hessp(
        self, u: Array, penalised: slice = slice(None), *, compensated: bool = False
    ) -> tuple[Array, Array]:
        """Return A·u and uᵀA·u for each of any number of rows u, in one pass over X.

        For the rows outside the slice `penalised`, A is taken without its ridge.
        """
        coef = self.coef_of(u)
        # This intercept centres X·coef.
        intercept = self.loss.intercepts(coef, y_mean=DoubleDouble.of(np.zeros(len(u))))
        compensated |= self.max_rms > _HUGE_MEAN
        sums = self.loss.data.normal_product(coef, intercept, compensated=compensated)
        product, curvature, _ = self._centred(sums)
        if self.penalty.l2:
            from_ridge = self.ridge * u[penalised]
            product[penalised] += from_ridge
            curvature[penalised] += dots(from_ridge, u[penalised])
        return product, curvature

    def hessp_error(self, u: Array) -> Array:
        """Return a bound, for each row of u, on the rounding in any entry of `hessp`'s A·u."""
        length = norms(u)
        if self.max_rms > _HUGE_MEAN:
            return SUMMING_ERROR * length
        from_summing, from_residuals = self.plain_errors(u, length**2, 0)
        return np.asarray(from_summing + from_residuals)

    def changed(self, coef: Array, intercept: DoubleDouble, change: Array) -> tuple[Array, Array]:
        """Return the intercept and coef in float64, after `change` is added to coef.

        `intercept` is the best one for the old coef.
        """
        x_std = self.loss.x_std
        new_coef = coef + change
        # A tiny change refines digits that coef cannot hold, but that a large mean carries into
        # the intercept. So the intercept follows the change itself, and not the rounded coef.
        low = intercept.low - np.einsum("ij,j->i", change, self.loss.x_mean.high)
        size = np.maximum(largest(new_coef, x_std), self.y_std)
        is_tiny = largest(change, x_std) <= _TINY_CHANGE * size
        best_for_new_coef = self.loss.intercepts(new_coef).high
        return np.where(is_tiny, intercept.high + low, best_for_new_coef), new_coef

    def moved(self, point: Point, move: Array) -> tuple[Array, Array]:
        """Return the intercept and coef in float64, after `move` is added to the point's u."""
        return self.changed(point.coef, point.intercept, self.coef_of(move))
