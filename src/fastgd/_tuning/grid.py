"""The automatic alphas. They depend on the data only through its weighted moments."""

import numpy as np

from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.standardised import Standardised
from fastgd._solvers.rank import chance
from fastgd._types import Array

# Heuristics.
_RIDGE_SPAN = (1e2, 1e-6)  # times the trace of XᵀX, and times its least diagonal entry
_WIDE_RIDGE = 1e-3
_L1_DEPTH, _WIDE_L1_DEPTH = 1e-3, 0.1
_TELLING_SHARE = 0.1  # of the best correlation
_STEEP = 0.02  # d log error / d log alpha; past it, a smaller alpha would gain over 1%


def _n_rows(loss: DataLoss) -> float:
    """The same for whole weights as for rows repeated."""
    return float(max(loss.moments.n_rows, np.ldexp(loss.moments.weight, loss.exponents.weight)))


def _ridge_ends(loss: DataLoss, penalty: Penalty) -> tuple[float, float]:
    curvature = penalty._replace(alpha=1.0, l1_ratio=0.0).curvature(loss)
    diagonal = loss.moments.weight * loss.x_std**2 / curvature
    diagonal = diagonal[(loss.x_std > 0) & ((curvature > 0) | (not penalty.standardize))]
    diagonal = diagonal if len(diagonal) else np.ones(1)
    bottom = _RIDGE_SPAN[1] * diagonal.min()
    if _n_rows(loss) < len(diagonal):  # X·Xᵀ's eigenvalues are then far above most columns'.
        bottom = _WIDE_RIDGE * np.median(diagonal) * len(diagonal) / _n_rows(loss)
    return _RIDGE_SPAN[0] * diagonal.sum(), bottom


def _l1_ends(loss: DataLoss, penalty: Penalty) -> tuple[float, float]:
    plain = Standardised(loss, Penalty())
    pull, l1 = plain.cross, plain.of_columns(penalty._replace(alpha=1.0).threshold(loss))
    if (is_spared := penalty.standardize & (plain.of_columns(loss.x_std_about_mean) == 0)).any():
        # A constant column then acts as the intercept.
        pull = plain.of_columns(loss.moments.cross) / (loss.moments.weight * plain.scale)
    pull = np.maximum(pull, 0) if penalty.positive else abs(pull)
    # The alpha at which each column would leave zero, were it the first.
    entries = np.where(is_spared | (pull == 0), 0, pull * plain.scale * loss.moments.weight / l1)
    if not (top := entries.max(initial=0)):
        return 1.0, _L1_DEPTH
    if (n_rows := _n_rows(loss)) < len(plain.varying):
        # Far below what chance would give the best column, a wide X fits the noise, and slowly.
        by_chance = np.nanmin(loss.y_std / pull.max(axis=1)) / n_rows**0.5
        return top, top * np.clip(_WIDE_L1_DEPTH * by_chance, _L1_DEPTH, 10 * _L1_DEPTH)
    # A column in small units leaves zero late, however much it tells of y.
    # Columns may tell only together, as the levels of a category do, so the least units go first.
    order, scores = np.argsort(plain.scale / l1[0]), n_rows * (pull / loss.y_std[:, None]) ** 2
    is_telling = scores > chance(1)
    is_telling[:, order] |= scores[:, order].cumsum(axis=1) > chance(1 + np.arange(len(order)))
    is_telling &= entries > 0
    # One that tells little counts for its units alone.
    shares = np.minimum(pull / pull.max(axis=1, keepdims=True), _TELLING_SHARE)
    return top, _L1_DEPTH * (entries / shares)[is_telling].min(initial=top)


def automatic_alphas(loss: DataLoss, penalty: Penalty, count: int) -> Array:
    ends = (_l1_ends if penalty.l1_ratio else _ridge_ends)(loss, penalty)
    top, bottom = np.clip(ends, 1e-300, 1e300)
    return np.asarray(np.geomspace(top, bottom, count))


def ends_too_soon(alphas: Array, errors: Array) -> bool:
    """Whether the least alpha wins while the error is still falling steeply."""
    if len(alphas) < 2 or errors.argmin() < len(alphas) - 1:
        return False
    return bool(errors[-2] > errors[-1] * (alphas[-2] / alphas[-1]) ** _STEEP)
