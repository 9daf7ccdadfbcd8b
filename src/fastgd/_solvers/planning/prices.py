"""What each method would cost, from the shape of X and where it lives. All are heuristics."""

import functools
import math

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import SINGLE_PRECISION_ERROR
from fastgd._limits import SMALL_ELEMENTS
from fastgd._linalg import LAPACK_FLOPS, MAX_FACTORED_COLUMNS, factor_seconds, norms
from fastgd._model.problem import Problem
from fastgd._solvers.base import LEAST_TOL
from fastgd._solvers.fixed_effects.schur import SparseFactor
from fastgd._solvers.iterative.preconditioners import Precondition, float32_cholesky

_MAX_WIDE_ELEMENTS = 1e8  # unless X fits densely: a wide QR is as large as that
_SECONDS_PER_COEFFICIENT, _ACTIVE_SET_FLOPS = 5e-9, 1e10
_MAX_STRETCH, _CORRELATED = 1e3, 4
_WORKING_SET_PASSES = 12  # what its rounds usually cost, for each target
DESCENT_PASSES = 200  # and projected descent, over the columns in use
_DEPENDENT = 8  # times the price of a factor, where pivots must sort out dependent columns
_HEDGE = 1.5  # A float64 factor is worth this much more than descent, since it is surer.


class Prices:
    """In passes over X, to reach `tol`; infinity where a method cannot be used."""

    by_factor = False  # whatever descent would cost
    has_gram = False  # already, of the columns or of the rows

    def __init__(self, data: Data, tol: float) -> None:
        costs, d, k = data.costs, data.n_columns, data.n_targets
        self.costs, self._data, self._tol = costs, data, min(max(tol, LEAST_TOL), 0.1)
        n, read = costs.n_rows, costs.n_bytes / costs.bytes_per_second + costs.latency
        # A conjugate step carries the probe beside the targets.
        seconds = max(read, (k + 1) * costs.per_vector) + (k + 1) * d * _SECONDS_PER_COEFFICIENT
        short, long = sorted((n, d))
        factor = factor_seconds(short)
        self.can_recombine, self.is_small = costs.can_recombine, n * (d + k - 1) <= SMALL_ELEMENTS
        # Even independent columns are correlated by chance, and that sets the rate of descent. Rare
        # ones, as a sparse X has, are soon settled by any ridge.
        self._best_rate = min(math.sqrt(short / long), 0.35 if costs.can_recombine else 0.9)
        self._chance_contraction = SINGLE_PRECISION_ERROR * short**0.5 / (1 - self._best_rate) ** 2
        pivoted = factor * (_DEPENDENT if data.categories else 1)
        self.cholesky = (costs.gram + pivoted + read) / seconds if n > d else math.inf
        self.dual = (costs.row_gram + pivoted) / seconds + 1 if n <= d else math.inf
        self.qr = math.inf
        if factor < math.inf and (n > d or n * d <= _MAX_WIDE_ELEMENTS or costs.fits_densely):
            # Any column might be dependent, which takes an SVD to settle.
            self.qr = (2 * long + 20 * d) * short**2 / LAPACK_FLOPS / seconds
        # With an L1 term: the Gram matrix, its copy, and a factor of about half the columns.
        matrix = 4e-9 * d**2 + min(short, d / 2) ** 3 / _ACTIVE_SET_FLOPS * k
        self.active_set = (costs.gram + matrix) / seconds if d <= MAX_FACTORED_COLUMNS else math.inf
        gram = costs.gram if n > d else costs.row_gram
        # For a ridge path: the short side's Gram matrix, or else QR; and then its eigenvectors.
        self.spectrum = min(gram / seconds, self.qr) + 30 * factor / seconds
        self.suits_sharpening = 0 < 4 * d * costs.per_vector < n * d**2 / LAPACK_FLOPS  # beside QR
        dense = costs.single_precision_gram + factor / 2 + read if n > d else math.inf
        # What the elimination leaves to factor is known only once it is done.
        sparse = costs.sparse_gram if n > d or data.categories else math.inf
        self._is_sparse, self._seconds = sparse <= dense, seconds
        # A rough factor gains about two digits a step, and each step needs two solves with it.
        self.preconditioned = min(dense, sparse) / seconds + 4 + 1.5 * math.log(self._tol, 1e-2)

    def precondition(self, problem: Problem) -> tuple[Precondition, float]:
        """Begin a rough factor. Returns what finishes it, and what that would cost."""
        if not self._is_sparse:
            return float32_cholesky, 0.0
        sparse = SparseFactor(problem)
        return sparse.finish, sparse.seconds / self._seconds

    @functools.cached_property
    def _stretch(self) -> float:
        """How many times smaller a sample's least eigenvalue is than chance would make it."""
        if (sample := self._data.sample()) is None:
            return 1.0
        sample -= sample.sum(axis=0) / len(sample)
        lengths = norms(sample.T)
        is_usable = (lengths > 0) & np.isfinite(lengths)
        sample = sample[:, is_usable] / lengths[is_usable]
        sample = sample[1:].T if len(sample) < len(sample.T) else sample  # Centring ties the rows.
        long, short = sample.shape
        if not long > short > 1:
            return 1.0
        values = np.linalg.eigvalsh(np.einsum("ij,ik->jk", sample, sample))
        chance = (1 - math.sqrt(short / long)) ** 2 * values.sum() / short  # Marchenko and Pastur's
        return float(max(chance / max(values[0], chance / _MAX_STRETCH), 1))

    @property
    def looks_well_conditioned(self) -> bool:
        return self._stretch < _CORRELATED

    def is_worth(self, price: float) -> bool:
        """Whether it is little more than Jacobi's descent. X is sampled only if that may tell."""
        descent = _HEDGE * (3 + math.log(self._tol, self._best_rate))
        return price <= descent or (
            price <= descent * _MAX_STRETCH**0.5 and price <= descent * self._stretch**0.5
        )

    def suits_float32(self, price: float, passes_a_step: int) -> bool:
        """It halves the price of a factor, and adds steps: the worse X's condition, the more."""
        if self.is_small or not 2 * passes_a_step + 3 < price < math.inf:
            return False
        if self.costs.single_precision_gram == math.inf:
            return False
        # A sample shows only a part of the stretch.
        contraction = self._chance_contraction * self._stretch**1.3
        steps = math.ceil(math.log(self._tol, min(contraction / 30, 0.5)) - 0.3)
        return contraction < 0.1 and price / 2 > 1.5 + steps * passes_a_step

    @property
    def suits_whole_gram(self) -> bool:
        """With an L1 term, rather than a working set for each target."""
        return self.has_gram or self.active_set <= _WORKING_SET_PASSES * self._data.n_targets

    @property
    def suits_column_descent(self) -> bool:
        """A pass is then mostly latency, which a compiled loop does not pay."""
        return self.costs.column_sweep < 4 * self.costs.latency

    def note_float32_gram(self) -> None:
        """Once it is paid for, it makes a preconditioner for next to nothing."""
        self.preconditioned -= self.costs.single_precision_gram / self._seconds

    def starts_in_float32(self) -> bool:
        price = self.cholesky / 2 + 2
        return (
            not self.has_gram
            and self.suits_float32(self.cholesky, 1)
            and self.is_worth(_HEDGE * price)
        )

    def starts_with_gram(self) -> bool:
        is_factored = self.cholesky < math.inf and self.reason_to_factor() is not None
        return is_factored and not self.starts_in_float32()

    def reason_to_factor(self) -> str | None:
        if self.is_small:
            return "X is small"
        factor = min(self.cholesky, self.dual, self.qr)
        if self.by_factor and factor < math.inf:
            return "the rank is asked for"
        if factor <= self.preconditioned and self.is_worth(factor):
            return f"a factor costs only {factor:.1f} passes over X"
        return "the Gram matrix is at hand" if self.has_gram and factor < math.inf else None
