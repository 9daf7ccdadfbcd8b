"""`Data`: the operations that every backend supports, and what a pass over it costs.

A backend holds X of shape (n, d), and perhaps y of shape (n,) or (n, k) and weights w of shape
(n,). The solvers never index these arrays. They ask for sums over the rows, which come back as
small NumPy arrays wherever the rows are kept. A *pass* is one reading of X.

Operations that only some backends support are in `capabilities.py`.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from fastgd._data.summaries import Exponents, Magnitudes, Moments, ResidualSums, RFactor
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import Table
from fastgd._types import Array, DoubleDouble


class Costs(NamedTuple):
    """The nominal cost of the core operations, from which the planner prices its routes.

    Times are in seconds on two cores. Only their ratios matter. They come from constants, not from
    measurements, so that a fit repeats itself bit for bit.
    """

    n_rows: float  # It is a guess for Dask blocks whose lengths are unknown.
    n_bytes: float  # A pass reads this many bytes,
    bytes_per_second: float  # at this rate.
    gram: float  # The seconds that forming XᵀWX adds to a pass.
    latency: float = 1e-4  # The seconds that a pass takes however small X is.
    # The seconds of arithmetic for each vector of coefficients in a pass. With many vectors this,
    # and not the reading, sets the time.
    per_vector: float = 0.0
    fits_densely: bool = False  # Whether a dense float64 copy of X is known to fit in memory.


class Sweep(NamedTuple):
    """A request for one pass that forms the residuals r and sums w·r·x, w·r and w·r² over rows."""

    coef: Array  # (m, d), for m vectors of coefficients
    intercept: DoubleDouble  # (m,)
    less_y: bool  # Whether r = intercept + X·coef − y, or only intercept + X·coef.
    compensated: bool  # Whether to work in double-double arithmetic.


class Steps(NamedTuple):
    """The iterates of a whole fit that started from zero, in the caller's units."""

    thetas: Array  # (steps, k, 1 + d): the intercept and coefficients after each step
    losses: Array  # (steps + 1,): the objective at the start and after each step
    rank: int


class Data(ABC):
    """A least-squares data set, known through sums over its rows.

    A backend implements six members: `costs`, `_sweep`, `moments`, `r_factor`, `magnitudes` and
    `rescaled`. It may also override the four shortcuts at the end of the class.

    In all the methods `coef` has shape (k, d) and an intercept has shape (k,), for k targets and d
    columns. Each level of a category counts as a column.
    """

    # The relative error in the columns that a pass reads. It is zero if they are the user's own.
    column_error = 0.0

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.X = dataset.X
        self.y = dataset.y
        self.weight = dataset.weight
        self.rounding = dataset.rounding
        self.headers = dataset.headers
        self.n_threads = dataset.n_threads
        self.device = dataset.device
        self.coding = dataset.coding
        self.categories = dataset.categories
        self.n_columns: int = self.X.shape[1]
        self.target_shape: tuple[int, ...] = () if self.y is None else tuple(self.y.shape[1:])
        self.n_targets = self.target_shape[0] if self.target_shape else 1

    @property
    def n_features(self) -> int:
        """The number of columns in the user's table, where a whole category counts as one."""
        return (self.coding and self.coding.width) or self.n_columns

    @property
    @abstractmethod
    def costs(self) -> Costs:
        """The nominal cost of a pass and of the Gram matrix."""

    @abstractmethod
    def _sweep(self, sweep: Sweep) -> ResidualSums:
        """Run the pass behind `gradient` and `normal_product`."""

    def gradient(
        self, coef: Array, intercept: DoubleDouble, *, compensated: bool = False
    ) -> ResidualSums:
        """Return XᵀWr, Σ w·r and Σ w·r² for the residuals r = intercept + X·coef − y, in one pass.

        The low part of the intercept is used only in compensated arithmetic.
        """
        return self._sweep(Sweep(coef, intercept, less_y=True, compensated=compensated))

    def normal_product(
        self, coef: Array, intercept: DoubleDouble, *, compensated: bool = False
    ) -> ResidualSums:
        """Return the sums of `gradient` with y left out, so for r = intercept + X·coef.

        This multiplies by the matrix of the normal equations. `coef` may have any number of rows.
        """
        return self._sweep(Sweep(coef, intercept, less_y=False, compensated=compensated))

    @abstractmethod
    def moments(self, *, gram: bool) -> Moments:
        """Return the weighted means and centred products of [X, y], with XᵀWX only if `gram`.

        This usually takes one pass. A NaN or an infinity in the data raises nothing here, but
        makes the result non-finite, even if its row has weight 0.
        """

    @abstractmethod
    def r_factor(self) -> RFactor:
        """Return the R factor of the centred, weighted [X, y], without forming a Gram matrix."""

    @abstractmethod
    def magnitudes(self) -> Magnitudes:
        """Return the size of each column. Raise ValueError, naming it, if one is not finite.

        This pass is slow, so it is run only when another has given a suspicious result.
        """

    @abstractmethod
    def rescaled(self, exponents: Exponents) -> Data:
        """Return the same data with each column, and the weights, divided by 2 ** exponent."""

    # Shortcuts. Each returns None if the backend has none, and the caller takes the general way.

    def compiled_fit(
        self, terms: tuple[float, float, bool], fit_intercept: bool, tol: float
    ) -> Steps | None:
        """Fit in compiled code alone, or return None if that cannot prove it has reached `tol`.

        `terms` is (l1, l2, positive), the same penalty for every column.
        """
        return None

    def compiled_table(self) -> Table | None:
        """Return the rows in a form that a compiled loop can pass over without calling Python."""
        return None

    def sample(self) -> Array | None:
        """Return a submatrix of a few thousand entries from all over X, if it is nearly free."""
        return None

    def without_empty_columns(self, coef: Array) -> tuple[Data, Array] | None:
        """Drop the columns that store no entry and whose coefficients in `coef` are all zero.

        Return the narrower data and the indices of the columns kept, or None if none is dropped.
        """
        return None
