"""What each method would cost, from the shape of X and from the backend that holds it.

A *price* is a time divided by that of one step of conjugate gradients, which is one pass over X.
It is infinite where the method cannot be used. The times are nominal seconds, from constants
rather than from a clock, so that a fit repeats itself bit for bit. All are heuristics.

X has n rows and d columns, and y has k targets. Here X is *tall* if n > d, and otherwise *wide*.
"""

import math
from typing import NamedTuple, Self

from fastgd._data import Data, Float32Gram, RowSpace, SparseGram
from fastgd._linalg import LAPACK_FLOPS, MAX_FACTORED_COLUMNS, factor_seconds

# QR of a wide X takes as much memory as a dense X. Sparse data gets it only up to this size.
_MAX_WIDE_QR_ELEMENTS = 1e8
# The vector operations of a step of conjugate gradients, for each coefficient.
_SECONDS_PER_COEFFICIENT = 5e-9
# Copying and scaling a Gram matrix, for each entry.
_SECONDS_PER_GRAM_ENTRY = 4e-9
# The active-set method updates its factor a few columns at a time, more slowly than LAPACK.
_ACTIVE_SET_FLOPS = 1e10
# Categories are always dependent, and sorting that out costs this many plain factorisations.
_PIVOTING_FACTOR = 8
# A symmetric eigendecomposition costs this many Cholesky factorisations.
_EIGENVECTORS_FACTOR = 30


class Prices(NamedTuple):
    """The price of each factorisation of one X, in passes over it."""

    cholesky: float  # of XᵀX, if X is tall
    dual_cholesky: float  # of X·Xᵀ, if X is wide
    qr: float
    float32_factor: float  # Cholesky of a dense XᵀX in float32, as a preconditioner
    sparse_factor: float  # a sparse XᵀX. Only eliminating it shows what its factor will cost.
    active_set: float  # XᵀX, and the active-set method's factor of about half the columns
    spectrum: float  # the eigenvectors of the smaller Gram matrix, for a ridge path
    seconds_per_pass: float

    @classmethod
    def of(cls, data: Data) -> Self:
        """Return the prices for this data. That takes no pass over it."""
        costs = data.costs
        n, d, k = costs.n_rows, data.n_columns, data.n_targets
        short, long = sorted((n, d))
        reading = costs.n_bytes / costs.bytes_per_second + costs.latency
        n_vectors = k + 1  # Conjugate gradients carry one random vector beside the targets.
        one_pass = max(reading, n_vectors * costs.per_vector)
        one_pass += n_vectors * d * _SECONDS_PER_COEFFICIENT

        # These are all in seconds until the end. `factor` is a Cholesky factorisation of the
        # smaller Gram matrix, and is infinite if that is too large. `gram` is forming that matrix.
        factor = factor_seconds(short)
        pivoted = factor * (_PIVOTING_FACTOR if data.categories else 1)
        cholesky = dual_cholesky = qr = float32_factor = sparse_factor = active_set = math.inf
        if n > d:
            gram = costs.gram
            cholesky = gram + pivoted + reading
            if isinstance(data, Float32Gram):
                float32_factor = data.float32_gram_seconds + factor / 2 + reading
        else:
            gram = data.row_gram_seconds if isinstance(data, RowSpace) else math.inf
            dual_cholesky = gram + pivoted + one_pass
        if isinstance(data, SparseGram) and (n > d or data.categories):
            sparse_factor = data.sparse_gram_seconds
        if factor < math.inf and (n > d or n * d <= _MAX_WIDE_QR_ELEMENTS or costs.fits_densely):
            # Householder QR takes 2·long·short² flops. Any column might be dependent, and the
            # second term is the SVD that settles that.
            qr = (2 * long + 20 * d) * short**2 / LAPACK_FLOPS
        if d <= MAX_FACTORED_COLUMNS:
            active_set = costs.gram + _SECONDS_PER_GRAM_ENTRY * d**2
            active_set += k * min(short, d / 2) ** 3 / _ACTIVE_SET_FLOPS
        spectrum = min(gram, qr) + _EIGENVECTORS_FACTOR * factor
        return cls(
            cholesky=cholesky / one_pass,
            dual_cholesky=dual_cholesky / one_pass,
            qr=qr / one_pass,
            float32_factor=float32_factor / one_pass,
            sparse_factor=sparse_factor / one_pass,
            active_set=active_set / one_pass,
            spectrum=spectrum / one_pass,
            seconds_per_pass=one_pass,
        )

    @property
    def direct(self) -> float:
        """The price of the cheapest direct solver."""
        return min(self.cholesky, self.dual_cholesky, self.qr)
