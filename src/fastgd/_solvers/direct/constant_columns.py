"""Columns that are constant but for rounding, such as a total of shares.

Plain least squares leaves them to the rule for rank, in `rank.py`: a column that varies by no more
than its rounding is left out, unless some target depends on that variation by more than chance.
With a penalty or a bound, the chosen solver may never apply that rule, and `standardize` would
scale the rounding up to unit variance. So for those fits the rule is applied here, once, before any
solver starts. The columns that it is applied to are the *suspects*.
"""

from collections.abc import Callable

import numpy as np

from fastgd._limits import CONSTANT_SPREAD
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._types import Array


def suspect_columns(loss: DataLoss, penalty: Penalty) -> Array:
    """Return a mask of the columns that must be judged before a fit with this penalty."""
    is_suspect: Array = loss.is_nearly_constant
    if penalty.standardize and penalty.alpha:
        return is_suspect  # Their rounding would be penalised no more than a real column.
    if not loss.fit_intercept or not (penalty.alpha or penalty.positive):
        return np.zeros_like(is_suspect)  # They are not centred, or the solver applies the rule.
    if not penalty.alpha:
        return is_suspect  # Nothing would bound their coefficients.
    # A penalty without `standardize` already damps a spread as large as float32's rounding. So only
    # the columns whose spread is as small as float64's are in question.
    return np.asarray(is_suspect & (loss.x_std_about_mean < CONSTANT_SPREAD * loss.x_rms))


def constants_among(
    is_suspect: Array,
    loss: DataLoss,
    factorise: Callable[[Problem], Factorisation],
    *,
    with_other_columns: bool,
) -> Array:
    """Return a mask of the suspects that the rule for rank leaves out, over all of X's columns.

    `factorise` applies the rule, to the loss without its penalty. It is given the suspects alone,
    unless `with_other_columns`, which costs more but leaves less noise in the test.
    """
    problem = Problem(loss, Penalty())
    columns = problem.varying
    if not with_other_columns:
        columns = np.flatnonzero(is_suspect)
        problem = problem.part(np.searchsorted(problem.varying, columns))
    is_left_out = np.zeros_like(is_suspect)
    dependence = factorise(problem).dependence
    if dependence:
        is_left_out[columns[dependence.nonbasic]] = True
    return np.asarray(is_suspect & is_left_out)
