"""QR's accuracy at Cholesky's price, where X allows it."""

import numpy as np

from fastgd._data.summaries import Moments, RFactor
from fastgd._kernels.fastgd_driver import scaled_triangle
from fastgd._limits import SUMMING_ERROR
from fastgd._linalg import (
    dots,
    norms,
)
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._solvers.direct.inverse import (
    Explicit,
    inverse_cholesky,
    probes,
)

# Heuristics.
_CACHED_VECTORS = 32
# Within these, a Cholesky factor passes for QR's: a pessimistic bound on the error that it leaves
# in a solution, and y's sum of squares over the residuals'.
_QR_LIKE_ERROR, _MAX_EXPLAINED = 1e-12, 1e5


def sharpened(problem: Problem, factor: Factorisation, error: float) -> Factorisation | None:
    """A factor whose contraction is within `error`, as measured on X, or else None.

    If this one's is not, Cholesky QR's second round follows: LᵀA·L = C·Cᵀ gives L·C⁻ᵀ.
    """
    inverse, n_threads = factor.inverse.explicit(), problem.loss.data.n_threads
    contraction = SUMMING_ERROR * problem.max_rms * inverse.norm * np.sqrt(inverse.rank)
    if contraction > error:
        return None
    vectors = probes(inverse.rank)
    for _ in range(3):  # The power method on LᵀA·L − I comes from below, hence the 4.
        vectors = vectors / (norms(vectors)[:, None] + 1e-300)
        vectors = inverse.whiten(problem.hessp(inverse.colour(vectors))[0]) - vectors
    if (measured := 4 * norms(vectors).max()) <= error:
        return factor._replace(contraction=max(measured, contraction), inverse=inverse)
    columns = np.split(inverse.L.T, range(_CACHED_VECTORS, inverse.rank, _CACHED_VECTORS))
    nearly_identity = inverse.whiten(np.vstack([problem.hessp(part)[0] for part in columns]))
    if not (correction := inverse_cholesky(nearly_identity.T, 0, 1, n_threads)):
        return None
    inverse = Explicit(correction.whiten(inverse.L), n_threads)
    return factor._replace(contraction=contraction, inverse=inverse)


def cholesky_r_factor(moments: Moments, n_threads: int | None) -> RFactor | None:
    """None unless X is so well conditioned, and y so noisy, that squaring them costs no digit."""
    assert moments.gram is not None
    k, d = moments.cross.shape
    lengths, y_squares = np.sqrt(moments.squares[:d]), moments.squares[d:]
    scale = np.where(lengths, 1 / lengths, 0)
    lower = scaled_triangle(moments.gram, scale)
    if not (inverse := inverse_cholesky(lower, lengths == 0, k, n_threads)):
        return None
    beside = inverse.whiten(moments.cross * scale)
    unexplained = y_squares - dots(beside, beside)
    cancellation = np.where(moments.squares, moments.summed / moments.squares, 1).max()
    error = moments.relative_error * cancellation * inverse.norm**2
    if error > _QR_LIKE_ERROR or (unexplained * _MAX_EXPLAINED < y_squares).any():
        return None
    upper = np.zeros((d + 1, d + k), order="F")
    upper[:d, :d], upper[:d, d:], upper[d, d:] = lower.T * lengths, beside.T, np.sqrt(unexplained)
    return RFactor(moments.n_rows, moments.weight, moments.mean, upper, k, 1)
