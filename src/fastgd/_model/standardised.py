"""A loss and a penalty in coordinates where units do not matter. It costs no pass to make.

A coefficient is measured as u = coef · scale, so that half the Hessian of the penalised value, A,
has a unit diagonal. That is Jacobi scaling; X itself is never scaled or centred. Columns that do
not vary are left out, and keep a coefficient of zero.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastgd._data.summaries import Moments
from fastgd._kernels.fastgd_driver import largest, scaled_symmetric, scaled_triangle
from fastgd._limits import FACTORISATION_ERROR
from fastgd._model.loss import Loss
from fastgd._model.penalty import Penalty, Terms
from fastgd._types import EPS, Array

_NEGLIGIBLE_RIDGE = 1e-7  # a heuristic: beside A's diagonal, it cannot steer a descent
_PROHIBITIVE = 1e200  # stands in for a penalty that overflows


class ColumnErrors(NamedTuple):
    """Bounds on how far rounding has moved each standardised column."""

    stored: Array  # by its dtype
    factored: Array  # by our own arithmetic

    @property
    def total(self) -> Array:
        return np.asarray(self.stored + self.factored)


class Standardised:
    def __init__(
        self, loss: Loss, penalty: Penalty, least_error: Array | float = FACTORISATION_ERROR
    ) -> None:
        self.loss, self.penalty, self.y_std = loss, penalty, loss.y_std
        curvature = penalty.curvature(loss) / loss.moments.weight
        # Under a penalty that overflows, the coefficient underflows.
        self.varying = ((loss.x_std > 0) & (curvature < 1e307)).nonzero()[0]
        # A slice copies nothing.
        self._kept = kept = slice(None) if len(self.varying) == loss.n_columns else self.varying
        std, curvature = loss.x_std[kept], curvature[kept]
        self.scale = np.sqrt(std**2 + curvature)
        self.std, self.rms = std / self.scale, loss.x_rms[kept] / self.scale
        self.max_rms = float(self.rms.max(initial=1))
        self.ridge = curvature / self.scale**2
        self.is_tall = loss.max_rank >= len(self.varying)
        # The optimum has no part in X's null space, with a ridge or without, so it is found alike.
        self.ridge_is_negligible = not np.count_nonzero(self.ridge > _NEGLIGIBLE_RIDGE)
        self.is_underdetermined = self.ridge_is_negligible and not self.is_tall
        self._least_error = least_error if isinstance(least_error, float) else least_error[kept]

    def column_errors(self, merges: int = 0) -> ColumnErrors:
        """For a factor that has been updated `merges` times."""
        # A penalty leaves one optimum, that of the values as they are stored.
        stored = self.loss.rounding[self._kept] * self.rms
        if self.penalty.alpha:  # But with standardize, it spares the constants.
            stored *= self.penalty.standardize and self.loss.x_std_about_mean[self._kept] == 0
        return ColumnErrors(stored, (self._least_error + EPS * merges) * self.std)

    @property
    def log_units(self) -> Array:
        """log(u / the coefficient whose norm is to be least), up to a constant."""
        return np.asarray(np.log(self.scale) - self.penalty.log_factors(self.loss)[self._kept])

    def terms(self, penalty: Penalty) -> Terms:
        """In u, and as parts of half the value."""
        weight = self.loss.moments.weight
        l1 = self.of_columns(penalty.threshold(self.loss)) / (weight * self.scale)
        l2 = self.of_columns(penalty.curvature(self.loss)) / (weight * self.scale**2)
        l1, l2 = np.minimum(l1, _PROHIBITIVE), np.minimum(l2, _PROHIBITIVE)
        lower, upper = (self.of_columns(bound) * self.scale for bound in penalty.bounds(self.loss))
        return Terms(l1, l2, penalty.positive, lower, upper)

    @functools.cached_property
    def own_terms(self) -> Terms:
        return self.terms(self.penalty)

    def u_of(self, coef: Array) -> Array:
        return np.asarray(self.of_columns(coef) * self.scale)

    def coef_of(self, u: Array) -> Array:
        if isinstance(self._kept, slice):
            return np.asarray(u / self.scale)
        coef = np.zeros((len(u), self.loss.n_columns))
        coef[:, self._kept] = u / self.scale
        return coef

    def size(self, u: Array) -> Array:
        """For each target, what errors are relative to."""
        return np.asarray(np.maximum(largest(u, self.std), self.y_std))

    @functools.cached_property
    def cross(self) -> Array:
        """Minus the gradient at u = 0."""
        moments, d = self.loss.moments, self.loss.n_columns
        cross, mean = moments.cross, moments.mean.high
        if not self.loss.fit_intercept:
            cross = cross + np.outer(moments.weight * mean[d:], mean[:d])
        return np.asarray(self.of_columns(cross) / (moments.weight * self.scale))

    def of_columns(self, rows: Array) -> Array:
        """Those that vary."""
        return rows if isinstance(self._kept, slice) else rows.take(self._kept, axis=-1)

    def of_varying(self, matrix: Array) -> Array:
        return matrix if isinstance(self._kept, slice) else matrix[np.ix_(self._kept, self._kept)]

    def gram(self, moments: Moments, *, whole: bool = False) -> Array:
        """A without the ridge: as a `scaled_triangle`, or `whole`."""
        assert moments.gram is not None
        gram = self.of_varying(moments.gram)
        if not self.loss.fit_intercept:
            mean = moments.mean.high[self.varying]
            gram = gram + np.outer(moments.weight * mean, mean)
        scaled = scaled_symmetric if whole else scaled_triangle
        return scaled(gram, 1 / (self.scale * np.sqrt(moments.weight)))

    def summing_error(self, moments: Moments) -> float:
        """A bound on the rounding in an entry of `gram`, or of `cross` over y's deviation."""
        summed = moments.summed / moments.weight
        x = (summed[self.varying] / self.scale**2).max(initial=1)
        y = (summed[self.loss.n_columns :] / np.where(self.y_std, self.y_std, 1) ** 2).max()
        return float(moments.relative_error * np.sqrt(x * max(x, y)))

    def r_factor(self) -> Array:
        """[R | c], with RᵀR = A without the ridge, and Rᵀc = cross."""
        r_factor = self.loss.r_factor()
        R, root, d = r_factor.upper, np.sqrt(r_factor.weight), self.loss.n_columns
        R = R if (is_used := R.any(axis=1)).all() else R[is_used]
        if not self.loss.fit_intercept:
            R = np.vstack([root * r_factor.mean.high, R])
        return np.hstack([self.of_columns(R[:, :d]) / (root * self.scale), R[:, d:] / root])
