"""Ridge fits at many alphas from one eigendecomposition, and their leave-one-out errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastgd._data.leverage import LeftOut, Smoother
from fastgd._kernels.fastgd_driver import scaled_symmetric, subtract_outer
from fastgd._limits import PATH_TOL
from fastgd._linalg import blas_threads, dots, length, norms, products_of_rows
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._model.rows import CentredRows
from fastgd._solvers.direct.factor import Factorisation, cholesky_factorisation, qr_factorisation
from fastgd._solvers.routes import Route
from fastgd._types import EPS, Array, DoubleDouble

_MAX_ERROR = 10 * PATH_TOL  # by bounds that are pessimistic by more than this
_REFINEMENTS = 3


def _eigh(matrix: Array, n_threads: int | None) -> tuple[Array, Array]:
    driver = "evd" if len(matrix) > 1 else "ev"  # SciPy 1.13 gives the first too little room.
    with blas_threads(4 * len(matrix) ** 3, n_threads):
        return tuple(linalg.eigh(matrix.T, driver=driver, overwrite_a=True, check_finite=False))


def _by_cholesky(problem: Problem) -> Factorisation | None:
    """The less noise there is, the more digits an error of prediction needs."""
    if not (problem.loss.has_gram and (factor := cholesky_factorisation(problem, _MAX_ERROR))):
        return None
    unexplained = problem.y_std**2 - dots(factor.optimum, problem.cross)
    is_enough = (factor.contraction * problem.y_std) ** 2 <= (10 * _MAX_ERROR) ** 2 * unexplained
    return factor if is_enough.all() else None


class Band:
    """Some alphas, from the least, α₀. With L·Lᵀ = (A + ridge₀)⁻¹ and Lᵀ·ridge₀·L = V·diag(μ)·Vᵀ,

    (A + ridge)⁻¹ = L·V · diag(1 / (1 + (α / α₀ − 1)·μ)) · VᵀLᵀ.

    No μ exceeds 1, so unlike A's own eigenvalues they serve in any units.
    """

    def __init__(self, loss: DataLoss, penalty: Penalty, alphas: Array) -> None:
        """From the last of these descending alphas, as far up as is accurate."""
        self.problem = problem = Problem(loss, penalty._replace(alpha=alphas[-1]))
        self.n_threads, cholesky = loss.data.n_threads, _by_cholesky(problem)
        factor = cholesky or qr_factorisation(problem, self.n_threads)
        self.basis = factor.inverse.explicit().L  # L·V, in the end
        ratios = alphas / alphas[-1] if alphas[-1] else np.ones(sum(alphas == 0))
        mu = np.zeros(self.basis.shape[1])
        if ratios[0] > 1 and len(mu):
            half = np.ascontiguousarray(self.basis.T * np.sqrt(problem.ridge))
            mu, V = _eigh(self._times(half, half), self.n_threads)
            self.basis = self._times(self.basis, V.T)
        errors = 4 * EPS * (ratios - 1) * mu.max(initial=0)  # from μ's
        self.errors, ratios = (values[errors <= PATH_TOL / 10] for values in (errors, ratios))
        self.factor_error, self.filters = (
            factor.contraction,
            1 / (1 + np.outer(abs(mu), ratios - 1)),
        )

        k, d = problem.cross.shape
        self.u = self._solved(np.tile(problem.cross, (len(ratios), 1)))
        if not cholesky:  # Those were the seminormal equations, which need refining.
            R, c = np.split(problem.r_factor(), [d], axis=1)
            c, ridges = np.tile(c.T, (len(ratios), 1)), np.outer(ratios.repeat(k), problem.ridge)
            for _ in range(_REFINEMENTS):
                residuals = c - self._times(self.u, R)
                self.u += self._solved(self._times(residuals, R.T) - ridges * self.u)

    def _times(self, a: Array, b: Array) -> Array:
        return products_of_rows(a, b, self.n_threads)

    def _solved(self, vectors: Array) -> Array:
        """(A + ridge)⁻¹ times each. There is a row for each alpha and target."""
        filters = self.filters.T.repeat(len(self.problem.y_std), axis=0)
        return self._times(self._times(vectors, self.basis.T) * filters, self.basis)

    def coef(self) -> Array:
        return self.problem.coef_of(self.u).reshape(len(self.errors), len(self.problem.y_std), -1)

    def leave_one_out(self) -> LeftOut:
        loss, weight = self.problem.loss, self.problem.loss.moments.weight
        # A residual is rounded as y is, so beside faint noise it has fewer digits.
        variance, cross = self.problem.y_std**2, self.problem.cross
        unexplained = np.maximum(variance - dots(self.u[-len(cross) :], cross), EPS * variance)
        faintness = np.sqrt(np.fmax.reduce(variance / unexplained, initial=1))
        smoother = Smoother(
            mean=DoubleDouble(*map(np.append, loss.x_mean, loss.y_mean, strict=True)),
            columns=self.problem.coef_of(np.vstack([self.basis.T, self.u])).T.copy(),
            filters=self.filters / weight,
            constant=loss.fit_intercept / weight,
            sensitivity=(self.filters * norms(self.basis.T)[:, None]) ** 2 / weight,
            least_error=self.errors + (16 + faintness) * EPS,
            most_error=self.factor_error,
        )
        return loss.data.leave_one_out(smoother)


class DualBand(NamedTuple):
    """For a wide X, as in `dual.py`: a = U·diag(1 / (λ + ridge))·Uᵀt, with Z·Zᵀ = U·diag(λ)·Uᵀ."""

    rows: CentredRows
    vectors: Array  # U, less the direction that the intercept fits
    is_null: Array
    filters: Array

    @classmethod
    def of(cls, loss: DataLoss, penalty: Penalty, alphas: Array) -> DualBand:
        """From the first of these descending alphas, as far down as is accurate."""
        rows = CentredRows(Problem(loss, penalty._replace(alpha=alphas[0])))
        gram, squares, error = loss.row_gram(rows.metric)
        gram = gram if isinstance(rows.kept, slice) else gram[np.ix_(rows.kept, rows.kept)]
        values, U = _eigh_beside_intercept(scaled_symmetric(gram, rows.root), rows)
        noise = error * length(squares[rows.kept] * rows.root**2) + 4 * EPS * values[-1]
        noise += (EPS * length(loss.x_rms * rows.per_unit)) ** 2 / EPS**0.5
        is_null = _null_vectors(rows, values, U, noise)
        ridges, values = alphas / loss.moments.weight, np.where(is_null, 0, values)
        least = values[~is_null][0]
        ridges = ridges[noise < _MAX_ERROR * (least + ridges)]
        return cls(rows, U, is_null, 1 / (values[:, None] + np.maximum(ridges, EPS**2 * least)))

    def _multipliers(self, used: Array | slice) -> Array:
        """a, of shape (alphas · k, n), from these eigenvectors."""
        U, n_threads = self.vectors[:, used], self.rows.data.n_threads
        along = products_of_rows(self.rows.centred_y(), U.T, n_threads)
        scaled = self.filters[used].T[:, None] * along
        return products_of_rows(scaled.reshape(-1, U.shape[1]), U, n_threads)

    def coef(self) -> Array:
        coef = self.rows.combine(self._multipliers(~self.is_null), compensated=False)
        return coef.reshape(self.filters.shape[1], len(self.rows.y), -1)

    def leave_one_out(self) -> LeftOut:
        """A row's error is its a over its entry on the diagonal of (Z·Zᵀ + ridge)⁻¹."""
        diagonal = products_of_rows(self.filters.T, self.vectors**2, self.rows.data.n_threads)
        a = self._multipliers(slice(None)).reshape(len(diagonal), -1, len(self.vectors))
        squares = ((a / diagonal[:, None]) ** 2).sum(axis=2) * self.rows.problem.loss.moments.weight
        return LeftOut(self.rows.n_rows, squares, np.empty((0, 2), int))


def _null_vectors(rows: CentredRows, values: Array, U: Array, noise: float) -> Array:
    """Which eigenvectors are shown by X itself to be null, as repeated rows make them.

    Their entries for the other rows, which are only rounding, are cleared.
    """
    is_null = values <= 4 * noise
    least = values[~is_null].min(initial=np.inf)
    if not (is_null.any() and 4 * noise < PATH_TOL * least < np.inf):
        return np.zeros_like(is_null)
    images = rows.combine(U[:, is_null].T, compensated=False) / rows.per_unit
    is_null &= bool((norms(images) <= 4 * noise / np.sqrt(least)).all())
    U[:, is_null] *= abs(U[:, is_null]) > 4 * noise / least
    return is_null


def _eigh_beside_intercept(K: Array, rows: CentredRows) -> tuple[Array, Array]:
    """Centring makes √w a null vector. A reflection turns it onto the first axis, to be dropped."""
    n_threads = rows.data.n_threads
    if not rows.problem.loss.fit_intercept:
        return _eigh(K, n_threads)
    v = np.append(rows.root[0] + 1, rows.root[1:])
    v *= np.sqrt(2) / length(v)
    image = np.einsum("ij,j->i", K, v)
    image -= v * (v @ image / 2)
    subtract_outer(K, v, image)
    subtract_outer(K, image, v)
    values, U = _eigh(K[1:, 1:].copy(), n_threads)
    U = np.pad(np.ascontiguousarray(U), ((1, 0), (0, 0)))
    subtract_outer(U, v, np.einsum("i,ij->j", v, U))
    return values, U


def bands(
    loss: DataLoss, penalty: Penalty, alphas: Array, *, by_rows: bool
) -> Iterator[tuple[slice, Band | DualBand]]:
    """Each with the places of its alphas, which descend. Together they cover them all."""
    start, stop = 0, len(alphas)
    if by_rows and (dual := DualBand.of(loss, penalty, alphas)).filters.size:
        yield slice(0, start := dual.filters.shape[1]), dual
    while start < stop:
        band = Band(loss, penalty, alphas[start:stop])
        yield slice(stop - band.filters.shape[1], stop), band
        stop -= band.filters.shape[1]


@dataclass(frozen=True)
class RidgeSpectrum:
    """Every ridge fit from eigendecompositions: first that of X·Xᵀ, if `by_rows`."""

    by_rows: bool = False

    @property
    def route(self) -> Route:
        return Route.DUAL_RIDGE_SPECTRUM if self.by_rows else Route.RIDGE_SPECTRUM

    def follow(
        self, loss: DataLoss, penalty: Penalty, alphas: Array, start: Array, out: Array
    ) -> int:
        """Write the coef at each descending alpha to `out`, and return how many are right."""
        for places, band in bands(loss, penalty, alphas, by_rows=self.by_rows):
            out[places] = band.coef()
        return len(alphas)
