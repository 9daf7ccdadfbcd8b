"""Ridge fits at many alphas from a few eigendecompositions, and usually from one.

Once a matrix is diagonal, the fit at another alpha costs only products. But its eigenvalues are
rounded, so it is accurate over a limited run of alphas. That run, with its eigendecomposition, is a
*band*. A `DualBand` decomposes the n × n matrix X·Xᵀ, and serves the largest alphas. A `PrimalBand`
decomposes a d × d matrix, and serves the alphas from the least that is left upwards. Both give the
coefficients, and the leave-one-out errors, at each of their alphas.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._solvers.ridge_paths.dual_band import DualBand
from fastgd._solvers.ridge_paths.primal_band import PrimalBand
from fastgd._solvers.routes import Route
from fastgd._types import Array

__all__ = ["DualBand", "PrimalBand", "RidgeSpectrum", "bands"]


def bands(
    loss: DataLoss, penalty: Penalty, alphas: Array, *, by_rows: bool
) -> Iterator[tuple[slice, PrimalBand | DualBand]]:
    """Yield bands that together cover these descending alphas, each with the slice that it serves.

    If `by_rows`, a dual band takes as many of the first alphas as it can.
    """
    start, stop = 0, len(alphas)
    if by_rows:
        dual = DualBand.of(loss, penalty, alphas)
        if dual.n_alphas:
            start = dual.n_alphas
            yield slice(0, start), dual
    while start < stop:
        band = PrimalBand(loss, penalty, alphas[start:stop])
        yield slice(stop - band.n_alphas, stop), band
        stop -= band.n_alphas


@dataclass(frozen=True)
class RidgeSpectrum:
    """The method that fits a ridge path by `bands`, beginning with that of X·Xᵀ if `by_rows`."""

    by_rows: bool = False

    @property
    def route(self) -> Route:
        return Route.DUAL_RIDGE_SPECTRUM if self.by_rows else Route.RIDGE_SPECTRUM

    def follow(
        self, loss: DataLoss, penalty: Penalty, alphas: Array, start: Array, out: Array
    ) -> int:
        """Write the coef at each descending alpha to `out`, and return how many are right: all.

        `out` has shape (n_alphas, k, d), for k targets and d columns. No `start` is needed.
        """
        for places, band in bands(loss, penalty, alphas, by_rows=self.by_rows):
            out[places] = band.coef()
        return len(alphas)
