"""The rule for rank, which decides which of X's columns count as dependent on the others.

Each standardised column is uncertain in two ways: by the rounding of our own factorisation, and by
that of its stored values, which in float32 is far more. So a direction of X is one of three kinds:

- *Null*, if it is shorter than the first rounding. It is left out.
- *Nearly null*, if it is longer than that, but within the second. It may be real, or it may be what
  rounding has left of an exact dependence, such as a total beside its parts. It is kept only if
  some target depends on it by more than chance would explain, which is a χ² test.
- Real, if it is longer than both. It is kept.

The rule works on [R | c], an R factor of [X, y] with d + k columns. It counts the real directions
by singular values, picks as many *basic* columns by QR with column pivoting, and then adds by
forward selection any others that a target needs. The rest are *nonbasic*. What is left of a
nonbasic column after its least-squares fit by the basic ones is its *remainder*.

References: Businger and Golub (1965), "Linear least squares solutions by Householder
transformations", for the pivoting; and Laurent and Massart (2000), "Adaptive estimation of a
quadratic functional by model selection", Lemma 1, for the tail of χ².
"""

from typing import Any

import numpy as np
from scipy import linalg

from fastgd._linalg import upper_triangle
from fastgd._model.standardised import ColumnErrors, Standardised
from fastgd._solvers.direct.dependence import ROUNDING_MARGIN, Dependence, back_substitute
from fastgd._types import EPS, Array

# A heuristic: basic columns are well chosen if no nonbasic column is a greater multiple of one than
# this, in the caller's units. For one-hot columns the multiple is 1.
_MILD_MIXTURE = 4
# The log of the odds against keeping a direction that y does not depend on: about a million to one.
_LOG_ODDS = 14


def chi_squared_limit(m: Any) -> Any:
    """Return a value that χ² on m degrees of freedom exceeds with a probability under e⁻¹⁴."""
    return m + 2 * np.sqrt(_LOG_ODDS * m) + 2 * _LOG_ODDS


def find_dependence(
    problem: Standardised, Rc: Array, errors: ColumnErrors, omitted: float
) -> Dependence | None:
    """Apply the rule to Rc = [R | c]. Return None if it keeps every column.

    `errors` holds each column's two roundings: `factored`, `stored`, and their sum, `total`.
    `omitted` bounds the norm of any part of X that Rc already lacks, in units of the total errors.
    """
    d, k = len(problem.varying), len(problem.y_std)
    columns = Rc[:, :d] / errors.total  # In these units a real direction is longer than 1.
    # Without vectors, LAPACK does not divide and conquer, which can fail to converge.
    singular_values = linalg.svdvals(columns)
    threshold = max(1, ROUNDING_MARGIN * EPS * np.linalg.norm(singular_values))
    rank = min(int((singular_values > threshold).sum()), problem.loss.max_rank)

    order = np.arange(d)
    if 0 < rank < d:
        # Prefer columns in large units as basic: least norm puts the weight on them, so the
        # multiples stay small in the caller's units.
        log_preference = problem.log_units + np.log(errors.total)
        order = _pivot_order(columns, log_preference, gap=singular_values[rank - 1])

    n_rounds = 0
    while rank < d:
        upper = upper_triangle(np.asfortranarray(np.hstack([columns[:, order], Rc[:, d:]])), k)
        dependence = Dependence.from_r_factor(upper[:, :d], order, rank, errors.total, omitted)
        # Each round costs a factorisation, so after the first few they take ever more columns.
        needed = _needed_columns(problem, upper, dependence, errors, at_least=2**n_rounds // 4)
        if not needed:
            return dependence
        nonbasic = dependence.nonbasic
        order = np.concatenate([dependence.basic, nonbasic[needed], np.delete(nonbasic, needed)])
        rank += len(needed)
        n_rounds += 1
    return None


def plain_dependence(
    problem: Standardised, R: Array, basic: Array, errors: Array, omitted: float
) -> Dependence | None:
    """Return the dependence on these basic columns, where R[:, basic] is already a triangle.

    R has shape (rank, d), and `errors` holds each column's total error. Return None if the basic
    columns are in units too small for the optimum of least norm to be found accurately from them.
    """
    order = np.append(basic, np.setdiff1d(np.arange(len(errors)), basic))
    upper = R[:, order] / errors[order]
    dependence = Dependence.from_r_factor(upper, order, len(basic), errors, omitted)
    callers_mixture = dependence.mixture * dependence.unit_ratios(problem.log_units)
    return dependence if abs(callers_mixture).max() <= _MILD_MIXTURE else None


def _pivot_order(matrix: Array, log_preference: Array, gap: float) -> Array:
    """Return the order in which QR with column pivoting takes the columns, weighted by preference.

    `gap` is the least real singular value over the rounding. The weights are kept within a factor
    of √gap, so that a preferred column's rounding never beats another's real remainder.
    """
    strength = min(1, np.log(gap) / 2 / max(np.ptp(log_preference), EPS))
    weights = np.exp(strength * (log_preference - log_preference.max()))
    return np.asarray(linalg.qr(matrix * weights, mode="r", pivoting=True)[1])


def _needed_columns(
    problem: Standardised, upper: Array, dependence: Dependence, errors: ColumnErrors, at_least: int
) -> list[int]:
    """Return the places in `dependence.nonbasic` of the columns that some target depends on.

    `upper` is the R factor of [X / errors.total, y], with the basic columns first. If any column is
    needed, `at_least` are returned, where there are so many.
    """
    rank, d = len(dependence.basic), len(problem.varying)
    spare_rank = problem.loss.max_rank - rank
    remainders = _remainders(upper, dependence, errors)
    if not spare_rank or np.linalg.norm(remainders, axis=0).max() <= 1:
        return []  # Every direction that is left is null.

    q, r, _ = linalg.qr(remainders, mode="economic", pivoting=True)
    n_nearly_null = min((abs(r.diagonal()) > 1).sum(), spare_rank)
    nearly_null = q[:, :n_nearly_null]  # an orthonormal basis of those directions
    variance = _noise_variance(upper[rank:, d:], nearly_null, spare_rank - n_nearly_null)
    residuals, rounding = _least_norm_residuals(problem, upper, dependence, errors)
    return _forward_selection(
        nearly_null.T @ remainders, nearly_null.T @ residuals, variance, rounding, at_least
    )


def _remainders(upper: Array, dependence: Dependence, errors: ColumnErrors) -> Array:
    """Return each nonbasic column's remainder, as a column, over the factorisation's error."""
    basic, nonbasic = dependence.basic, dependence.nonbasic
    rank, d = len(basic), len(dependence.column_errors)
    factored = errors.factored / errors.total
    rounding = np.sqrt(factored[nonbasic] ** 2 + factored[basic] ** 2 @ dependence.mixture**2)
    return np.asarray(upper[rank:, rank:d] / rounding)


def _noise_variance(residuals: Array, nearly_null: Array, degrees_of_freedom: int) -> Array:
    """Estimate each target's noise, σ², from its residuals outside the nearly null directions."""
    squares: Array = ((residuals - nearly_null @ (nearly_null.T @ residuals)) ** 2).sum(axis=0)
    # With no rows to spare σ² is unknown, so no rise in the loss can be put down to chance.
    return squares / degrees_of_freedom if degrees_of_freedom else 0 * squares


def _least_norm_residuals(
    problem: Standardised, upper: Array, dependence: Dependence, errors: ColumnErrors
) -> tuple[Array, Array]:
    """Return the residuals of the least-norm fit, a column for each target, and their rounding.

    That fit puts weight on the nonbasic columns, so its fitted values take in their remainders. The
    residuals are in the coordinates of upper[rank:].
    """
    rank, d = len(dependence.basic), len(problem.varying)
    on_basic = back_substitute(np.delete(upper, np.s_[rank:d], axis=1), rank)
    basis = dependence.least_norm_basis(problem.log_units)
    u = basis @ (on_basic / errors.total[dependence.basic, None])  # (d, k)
    on_nonbasic = (u * errors.total[:, None])[dependence.nonbasic]
    residuals = upper[rank:, d:] - upper[rank:, rank:d] @ on_nonbasic
    rounding = np.linalg.norm(u * errors.factored[:, None], axis=0)
    rounding += errors.factored.min() * np.linalg.norm(upper[:, d:], axis=0)
    return residuals, rounding


def _forward_selection(
    columns: Array, residuals: Array, variance: Array, rounding: Array, at_least: int
) -> list[int]:
    """Choose columns greedily, until chance and rounding explain what is left of the residuals.

    `columns` is (m, n_nonbasic) and `residuals` is (m, k), both in an orthonormal basis of the m
    nearly null directions. A column of norm 1 or less is only rounding. `variance` and `rounding`
    have an entry for each target. Having chosen any column, go on to `at_least`.
    """
    chosen: list[int] = []
    for n_directions in range(len(columns), 0, -1):
        explicable = chi_squared_limit(n_directions) * variance + rounding**2 + 1e-300
        excess = (residuals**2).sum(axis=0) / explicable
        has_too_few = 0 < len(chosen) < at_least
        lengths = np.linalg.norm(columns, axis=0)
        if (excess.max() <= 1 and not has_too_few) or lengths.max() <= 1:
            break
        # Take the column that best fits the worst target, and project it out of everything.
        gains = abs(residuals[:, excess.argmax()] @ columns) / np.maximum(lengths, 1)
        best = int(np.where(lengths > 1, gains, -1).argmax())
        chosen.append(best)
        unit = columns[:, [best]] / lengths[best]
        columns = columns - unit * (unit.T @ columns)
        residuals = residuals - unit * (unit.T @ residuals)
    return chosen
