"""Factors that are as accurate as QR's, at nearly the price of Cholesky's.

Cholesky on the Gram matrix loses twice the digits that QR does. The statistics and streams use a
factor itself, so they cannot win those digits back by refining a solution. `sharpened` corrects a
factor on X instead, and `cholesky_r_factor` accepts one only where few digits are lost.

A is the Hessian on d standardised columns. L is an inverse factor of it, of shape (d, rank), and
its *contraction* is a bound on ‖LᵀA·L − I‖₂. To *whiten* a vector is to multiply it by Lᵀ, and to
*colour* one is to multiply it by L.

Reference: Yamamoto, Nakatsukasa, Yanagisawa and Fukaya (2015), "Roundoff error analysis of the
CholeskyQR2 algorithm".
"""

import numpy as np

from fastgd._data.summaries import Moments, RFactor
from fastgd._kernels.fastgd_driver import scaled_triangle
from fastgd._limits import SUMMING_ERROR
from fastgd._linalg import dots
from fastgd._linalg.norm_estimate import estimate_norm
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._solvers.direct.inverse import Explicit, inverse_cholesky

# A heuristic: a Cholesky factor passes for QR's if a pessimistic bound on the relative error that
# it leaves in a solution is under this.
QR_LIKE_ERROR = 1e-12
# A heuristic: y's sum of squares may be this many times the residuals', which is found from it by
# subtraction.
_MAX_EXPLAINED = 1e5
# A heuristic: the products that the power method takes to measure a contraction. Each is a pass.
_POWER_PRODUCTS = 3
# A heuristic: a pass multiplies X by this many vectors at most, so that they stay in the cache.
_VECTORS_PER_PASS = 32


def sharpened(problem: Problem, factor: Factorisation, error: float) -> Factorisation | None:
    """Return the factorisation with a contraction within `error`, or None if none can be had.

    The bound that came with the factor is pessimistic, so its contraction is first measured on X.
    Only if that is too large does the second round of CholeskyQR2 follow.
    """
    inverse = factor.inverse.explicit()
    # Neither the measurement nor the second round can see beneath the rounding of a pass.
    least_contraction = SUMMING_ERROR * problem.max_rms * inverse.norm * np.sqrt(inverse.rank)
    if least_contraction > error:
        return None
    measured = _measured_contraction(problem, inverse)
    if measured <= error:
        return factor._replace(contraction=max(measured, least_contraction), inverse=inverse)
    corrected = _second_round(problem, inverse)
    if not corrected:
        return None
    return factor._replace(contraction=least_contraction, inverse=corrected)


def _measured_contraction(problem: Problem, inverse: Explicit) -> float:
    """Return a likely upper bound on ‖LᵀA·L − I‖₂, by the power method with passes over X."""
    estimate = estimate_norm(
        lambda vectors: inverse.whiten(problem.hessp(inverse.colour(vectors))[0]) - vectors,
        inverse.rank,
        _POWER_PRODUCTS,
        follow_all=True,
    )
    return estimate.upper


def _second_round(problem: Problem, inverse: Explicit) -> Explicit | None:
    """Return L·C⁻ᵀ, where C·Cᵀ = LᵀA·L as measured on X, or None if Cholesky breaks down.

    LᵀA·L is near the identity, so this second Cholesky factorisation loses next to nothing.
    """
    n_threads = problem.loss.data.n_threads
    groups = np.split(inverse.L.T, range(_VECTORS_PER_PASS, inverse.rank, _VECTORS_PER_PASS))
    nearly_identity = inverse.whiten(np.vstack([problem.hessp(group)[0] for group in groups]))
    correction = inverse_cholesky(nearly_identity.T, 0, 1, n_threads)
    if not correction:
        return None
    return Explicit(correction.whiten(inverse.L), n_threads)


def cholesky_r_factor(moments: Moments, n_threads: int | None) -> RFactor | None:
    """Return the R factor of the centred, weighted [X, y] from its Gram matrix, if that is safe.

    That is [[R, c], [0, e]], where RᵀR = XᵀWX, Rᵀc = XᵀWy, and e is the norm of each target's
    residual. Return None unless X is so well conditioned, and y so noisy, that it is as good as
    QR's.
    """
    assert moments.gram is not None
    k, d = moments.cross.shape
    lengths = np.sqrt(moments.squares[:d])
    y_squares = moments.squares[d:]
    scale = np.where(lengths, 1 / lengths, 0)
    lower = scaled_triangle(moments.gram, scale)
    # A constant column gets a 1 on the diagonal. This turns `lower` into the Cholesky factor.
    inverse = inverse_cholesky(lower, lengths == 0, k, n_threads)
    if not inverse:
        return None
    c = inverse.whiten(moments.cross * scale)
    residual_squares = y_squares - dots(c, c)

    lost_in_centring = np.where(moments.squares, moments.summed / moments.squares, 1).max()
    error = moments.relative_error * lost_in_centring * inverse.norm**2
    if error > QR_LIKE_ERROR or (residual_squares * _MAX_EXPLAINED < y_squares).any():
        return None
    upper = np.zeros((d + 1, d + k), order="F")
    upper[:d, :d] = lower.T * lengths
    upper[:d, d:] = c.T
    upper[d, d:] = np.sqrt(residual_squares)
    return RFactor(moments.n_rows, moments.weight, moments.mean, upper, n_targets=k, merges=1)
