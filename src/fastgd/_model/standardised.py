"""A loss and a penalty in standardised coordinates, where the columns' units do not matter.

Each coefficient is measured as u = coef · scale. A target's *value*, which is its objective as a
mean square, is then

    y_std² − 2·crossᵀu + uᵀA·u + 2·Σ l1·|u|,    with A = ZᵀZ + diag(ridge),

where Z = √(w / Σ w) · (X − mean) / scale, for the rows' weights w, and `cross` is Zᵀ times y,
centred and weighted in the same way. A is called the Hessian, as it is that of half the value.
The scale is chosen to give it a unit diagonal, which is Jacobi scaling. Without a ridge the scale
is each column's standard deviation, and A is the matrix of correlations. Z is never formed.

Columns that do not vary have no entry in u, and keep a coefficient of zero. So u has shape (k, d),
for k targets and d *varying* columns, while `coef` has an entry for every column of X.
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

# A heuristic: a ridge under this share of A's diagonal is too weak to steer an iterative solver.
_NEGLIGIBLE_RIDGE = 1e-7
# Under a ridge as large as this the coefficient underflows, so its column is left out.
_OVERFLOWING_RIDGE = 1e307
_PROHIBITIVE = 1e200  # stands in for a penalty that overflows


class ColumnErrors(NamedTuple):
    """Bounds, of shape (d,), on how far rounding has moved each column of Z, in the 2-norm."""

    stored: Array  # by the precision of its dtype
    factored: Array  # by the arithmetic of a factorisation

    @property
    def total(self) -> Array:
        return np.asarray(self.stored + self.factored)


class Standardised:
    """The scaling of a loss and a penalty, and their summaries in u. Making it takes no pass."""

    def __init__(
        self, loss: Loss, penalty: Penalty, least_error: Array | float = FACTORISATION_ERROR
    ) -> None:
        """`least_error` is the error that arithmetic leaves in a column, over its deviation."""
        self.loss = loss
        self.penalty = penalty
        self.y_std = loss.y_std

        curvature = penalty.curvature(loss) / loss.moments.weight  # the ridge, in coef
        self.varying = ((loss.x_std > 0) & (curvature < _OVERFLOWING_RIDGE)).nonzero()[0]
        # The same indices, or if they are all, a slice, which copies nothing.
        self._kept = slice(None) if len(self.varying) == loss.n_columns else self.varying
        std = loss.x_std[self._kept]
        curvature = curvature[self._kept]

        # These have shape (d,). A's diagonal is std² + ridge = 1.
        self.scale = np.sqrt(std**2 + curvature)
        self.std = std / self.scale
        self.ridge = curvature / self.scale**2
        # Passes do not centre X, so their rounding goes by this, which includes the mean.
        self.rms = loss.x_rms[self._kept] / self.scale
        self.max_rms = float(self.rms.max(initial=1))
        self._least_error = (
            least_error if isinstance(least_error, float) else least_error[self._kept]
        )

        self.is_tall = loss.max_rank >= len(self.varying)  # The rows are enough for full rank.
        # The optimum has no part in X's null space, with a ridge or without. So under a negligible
        # ridge it is found as the optimum of least norm is.
        self.ridge_is_negligible = not np.count_nonzero(self.ridge > _NEGLIGIBLE_RIDGE)
        self.is_underdetermined = self.ridge_is_negligible and not self.is_tall

    def column_errors(self, merges: int = 0) -> ColumnErrors:
        """Return the columns' errors in an R factor that has been merged `merges` times."""
        stored = self.loss.rounding[self._kept] * self.rms
        if self.penalty.alpha:
            # A penalty leaves one optimum, that of the values as they are stored, so those count as
            # exact. The exception is a constant column under `standardize`, which has no penalty.
            stored *= self.penalty.standardize and self.loss.x_std_about_mean[self._kept] == 0
        return ColumnErrors(stored, (self._least_error + EPS * merges) * self.std)

    @property
    def log_units(self) -> Array:
        """The logs of the units of u: among equal fits, the one of least ‖u / units‖ is wanted."""
        return np.asarray(np.log(self.scale) - self.penalty.log_factors(self.loss)[self._kept])

    def terms(self, penalty: Penalty) -> Terms:
        """Return a penalty column by column, in u and per unit of weight, as in half the value.

        It need not be the problem's own penalty, which is the one that has set the scale.
        """
        weight = self.loss.moments.weight
        l1 = self.of_columns(penalty.threshold(self.loss)) / (weight * self.scale)
        l2 = self.of_columns(penalty.curvature(self.loss)) / (weight * self.scale**2)
        l1, l2 = np.minimum(l1, _PROHIBITIVE), np.minimum(l2, _PROHIBITIVE)
        lower, upper = (self.of_columns(bound) * self.scale for bound in penalty.bounds(self.loss))
        return Terms(l1, l2, lower, upper)

    @functools.cached_property
    def own_terms(self) -> Terms:
        """The `terms` of the problem's own penalty."""
        return self.terms(self.penalty)

    def u_of(self, coef: Array) -> Array:
        """Return u for each row of coef, which is in the loss's units."""
        return np.asarray(self.of_columns(coef) * self.scale)

    def coef_of(self, u: Array) -> Array:
        """Return coef for each row of u, with zeros for the columns that do not vary."""
        if isinstance(self._kept, slice):
            return np.asarray(u / self.scale)
        coef = np.zeros((len(u), self.loss.n_columns))
        coef[:, self._kept] = u / self.scale
        return coef

    def size(self, u: Array) -> Array:
        """Return what each target's tolerance is relative to: max(max |coef · x_std|, y_std)."""
        return np.asarray(np.maximum(largest(u, self.std), self.y_std))

    @functools.cached_property
    def cross(self) -> Array:
        """Zᵀ times the centred, weighted y, of shape (k, d). It is minus the gradient at u = 0."""
        moments = self.loss.moments
        cross = moments.cross
        if not self.loss.fit_intercept:  # The moments are about the means, so put those back.
            mean, n_columns = moments.mean.high, self.loss.n_columns
            cross = cross + np.outer(moments.weight * mean[n_columns:], mean[:n_columns])
        return np.asarray(self.of_columns(cross) / (moments.weight * self.scale))

    def of_columns(self, rows: Array) -> Array:
        """Return the entries for the varying columns, from a last axis over all X's columns."""
        return rows if isinstance(self._kept, slice) else rows.take(self._kept, axis=-1)

    def of_varying(self, matrix: Array) -> Array:
        """Return the (d, d) part of a matrix that has a row and a column for each column of X."""
        return matrix if isinstance(self._kept, slice) else matrix[np.ix_(self._kept, self._kept)]

    def gram(self, moments: Moments, *, whole: bool = False) -> Array:
        """Return ZᵀZ, which is A without the ridge, as a new array, from moments that hold XᵀWX.

        Unless `whole`, that is only its lower triangle, in column-major order for LAPACK.
        """
        assert moments.gram is not None
        gram = self.of_varying(moments.gram)
        if not self.loss.fit_intercept:
            mean = moments.mean.high[self.varying]
            gram = gram + np.outer(moments.weight * mean, mean)
        scaled = scaled_symmetric if whole else scaled_triangle
        return scaled(gram, 1 / (self.scale * np.sqrt(moments.weight)))

    def summing_error(self, moments: Moments) -> float:
        """Return a bound on the rounding in an entry of `gram`, or of `cross` over y_std."""
        # A product's rounding goes by the squares of its two columns as they were summed, which was
        # before centring. These are the most by which those exceed the squares that are used.
        summed = moments.summed / moments.weight
        x_excess = (summed[self.varying] / self.scale**2).max(initial=1)
        y_excess = (summed[self.loss.n_columns :] / np.where(self.y_std, self.y_std, 1) ** 2).max()
        return float(moments.relative_error * np.sqrt(x_excess * max(x_excess, y_excess)))

    def r_factor(self) -> Array:
        """Return [R | c], with d + k columns, where RᵀR = ZᵀZ and Rᵀc = crossᵀ.

        R is sure to be triangular only if there is an intercept and every column varies.
        """
        r_factor = self.loss.r_factor()
        upper = r_factor.upper
        sqrt_weight = np.sqrt(r_factor.weight)
        is_used = upper.any(axis=1)
        if not is_used.all():
            upper = upper[is_used]
        if not self.loss.fit_intercept:  # The factor is about the means, so put those back.
            upper = np.vstack([sqrt_weight * r_factor.mean.high, upper])
        R, c = upper[:, : self.loss.n_columns], upper[:, self.loss.n_columns :]
        return np.hstack([self.of_columns(R) / (sqrt_weight * self.scale), c / sqrt_weight])
