"""The questions that every kind of data answers. The solvers know nothing else about it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastgd._data.summaries import Exponents, Moments, Triangle
from fastgd._inputs.dataset import Dataset
from fastgd._kernels.fastgd_driver import update
from fastgd._types import Array


class Load(NamedTuple):
    """How much work the data makes, for the cost model."""

    place: str  # a key of _cost.MACHINES
    n_rows: float
    n_bytes: float
    entries_per_row: float


class Data(ABC):
    """X, with y and weights if there are any, wherever they live.

    Arguments and answers are small NumPy arrays. `theta` is (k, d), and `offset` is (2, k): the
    high and low parts of a constant added to X @ theta.T.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.X, self.y, self.weight = dataset, dataset.X, dataset.y, dataset.weight
        self.rounding, self.headers = dataset.rounding, dataset.headers
        self.n_threads, self.device = dataset.n_threads, dataset.device
        self.n_columns: int = self.X.shape[1]
        self.target_shape: tuple[int, ...] = () if self.y is None else tuple(self.y.shape[1:])
        self.n_targets = self.target_shape[0] if self.target_shape else 1

    @property
    @abstractmethod
    def load(self) -> Load: ...

    @abstractmethod
    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array:
        """[Σ w r x, Σ w r, Σ w r²] as (2, k, d + 2) high and low parts, in one pass.

        r is the prediction, less y if `targets`. `exact` asks for compensated arithmetic.
        """

    def gradient_on_device(self, coef: Any) -> Any:
        return self.sweep(coef, np.zeros((2, len(coef))), True, False)[0]

    @abstractmethod
    def moments(self, gram: bool) -> Moments:
        """One pass. NaN and infinity, even in rows of weight 0, come out as NaN or infinity."""

    @abstractmethod
    def triangle(self) -> Triangle: ...

    @abstractmethod
    def scan(self) -> Array:
        """A slow pass, for data under suspicion. Raises if a value is not finite.

        Returns the largest magnitude in each column of [X, y, weight], in rows of positive weight.
        """

    @abstractmethod
    def sum_of_log_weights(self) -> float:
        """Over the rows of positive weight."""

    @abstractmethod
    def rescaled(self, exponents: Exponents) -> "Data": ...

    @abstractmethod
    def predict(self, theta: Array, intercept: Array, target_shape: tuple[int, ...]) -> Any:
        """Predictions of shape (n, *target_shape), held wherever X is."""

    @abstractmethod
    def residuals(self, theta: Array, intercept: Array) -> Array:
        """y less the predictions, on the host, in no particular order of rows."""

    def rough_gram(self, mean: Array, scale: Array, weight: float) -> Any:
        """ZᵀZ with Z = √(w / weight) · (X − mean) · scale, if it has a cheap, inexact form.

        That is a dense lower triangle; or a sparse matrix with a last row and column for a
        constant, whose elimination finishes the centring.
        """
        return None

    def regress(self, targets: Array, columns: Array) -> "Data":
        """These columns as X, with the `targets` columns put before y. Only for sparse X."""
        raise NotImplementedError

    def transformed(self, basis: Array) -> "Data":
        """X @ basis as a dense X. Only for sparse X."""
        raise NotImplementedError

    def descend(
        self,
        path: Array,
        gradients: Array,
        losses: Array,
        rate: float,
        alpha: float,
        fit_intercept: bool,
        loss_limit: float,
    ) -> int:
        """Take one or more textbook steps, as `Table.descend` describes."""
        coef = np.ascontiguousarray(path[0, :, 1:])
        offset = np.array([path[0, :, 0], np.zeros(len(coef))])
        sums = self.sweep(coef, offset, True, False)[0]
        gradients[0, :, 0] = sums[:, -2] * fit_intercept
        gradients[0, :, 1:] = sums[:, :-2] + alpha * coef
        losses[0] = (sums[:, -1].sum() + (alpha * coef * coef).sum()) / 2
        path[1] = path[0]
        update(path[1].ravel(), gradients[0].ravel(), rate)
        return 1
