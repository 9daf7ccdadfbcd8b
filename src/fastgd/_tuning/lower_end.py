"""The search for the lower end of the automatic alphas, which follows the held-out error.

A flat error is no reason to stop, since a column in small units enters the fit long after those in
large ones. So the search tries a few more alphas at a time, the *scouts*, each beneath the last. It
stops once the error has stopped falling, and the fit is so near the unpenalised one that no smaller
alpha could cut the least error by 1%. Small alphas are *dear* unless one Gram matrix serves them
all. Where they are, it also stops once the fit clearly follows nothing but noise.
"""

import functools
from collections.abc import Callable

import numpy as np

from fastgd._inputs.settings import Settings
from fastgd._limits import PATH_TOL
from fastgd._linalg import dots, products_of_rows
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._solvers.direct.rank import chi_squared_limit
from fastgd._solvers.planning.run_path import fit_alone, is_cheap_to_extend
from fastgd._tuning.folds import mean_over_targets
from fastgd._tuning.grid import LEAST_ALPHA, effective_rows
from fastgd._types import Array

# Together, these two shares of the least error make up the 1%.
_UNSEEN_GAIN = 0.008  # Alphas beneath the last scout may still gain this much.
_TIE = 0.002  # A scout that gains no more than this over a larger alpha does not replace it.

# Heuristics.
_SCOUTS_IN_A_DECADE = 6
_SHORT_STRIDE = 0.5  # the decades that one round of scouts covers, where small alphas are dear
_LONG_STRIDE = 4  # the same, where they are cheap or the error is falling fast
_OVERFITTED = 1.1  # An error this many times the least shows that the fit follows the noise.
_SPENT = 1e-5  # of y's deviation: an L1 term that moves the fit less has let every column in
_ROUNDING = 1e-28  # of y's variance: an error that no fit can lessen

# Given descending alphas, it returns their mean errors and the fit to all the rows at the last.
type Evaluate = Callable[[Array], tuple[Array, Array]]


class LowerEnd:
    """Looks beneath a grid for an alpha with a lower held-out error.

    Errors are mean squares from `mean_over_targets`. A coef is (k, d), for k targets and d columns,
    in the loss's units, which differ from the caller's by powers of two.
    """

    def __init__(self, loss: DataLoss, penalty: Penalty, settings: Settings) -> None:
        self._loss, self._penalty, self._settings = loss, penalty, settings
        # The problem at alpha = 0, which keeps only the bounds.
        self._plain = Problem(loss, Penalty(positive=penalty.positive))
        self._variance = mean_over_targets(loss.y_std**2, loss)
        self._is_cheap = is_cheap_to_extend(loss, penalty)

    @functools.cached_property
    def _unpenalised_coef(self) -> Array:
        """The fit at alpha = 0, which is where the path ends."""
        return fit_alone(self._plain, np.zeros_like(self._loss.moments.cross), self._settings)[0]

    def _distance_to_unpenalised(self, coef: Array) -> float:
        """Return the root mean square of what the penalty takes from the fitted values."""
        plain, loss = self._plain, self._loss
        change = plain.u_of(coef - self._unpenalised_coef)
        if not change.any():
            return 0.0
        if loss.has_gram:
            gram = plain.gram(loss.moments_with_gram(), whole=True)
            squares = abs(dots(change, products_of_rows(change, gram, loss.data.n_threads)))
        else:
            squares = plain.hessp(change)[1]
        # Neither fit is known more closely than the path's tolerance.
        distance = np.sqrt(mean_over_targets(squares, loss)) - PATH_TOL * np.sqrt(self._variance)
        return max(float(distance), 0.0)

    def _holds_back_a_column(self, coef: Array) -> bool:
        """Say whether a column's correlation with the residuals is more than chance would give.

        By chance, n times its square is χ² on one degree of freedom, which rarely exceeds
        `chi_squared_limit(1)`. The unpenalised gradient holds each standardised column's covariance
        with the residuals, and the value is their mean square. Under `positive`, one sign counts.
        """
        point = self._plain.evaluate(coef)
        covariance = self._plain.own_terms.violations(point.gradient).max(axis=1, initial=0)
        return bool(
            (effective_rows(self._loss) * covariance**2 > chi_squared_limit(1) * point.value).any()
        )

    def _is_reached(self, errors: Array, error_a_decade_up: float, coef: Array) -> bool:
        """Say whether no alpha beneath the last can gain enough on the least of these errors.

        `error_a_decade_up` is the error at ten times the last alpha, and `coef` is the last fit.
        """
        last, least = errors[-1], errors.min()
        if least <= _ROUNDING * self._variance:
            return True
        enough = (1 - _UNSEEN_GAIN) * least
        if last - (error_a_decade_up - last) < enough:  # One more such decade would gain that much.
            return False
        # Where smaller alphas are dear, a fit that clearly follows the noise is taken to go on so.
        is_overfitted = not self._is_cheap and last > _OVERFITTED * least
        if is_overfitted and not self._holds_back_a_column(coef):
            return True
        distance = self._distance_to_unpenalised(coef)
        # Held-out rows that extrapolate move far more than the fit does on its own rows. Their
        # error may rise, or rest until a column enters, and then fall. A Gram matrix can afford to
        # follow it to the end.
        is_moving = abs(error_a_decade_up - last) > _UNSEEN_GAIN * last
        may_rest = self._penalty.l1_ratio and distance > _SPENT * np.sqrt(self._variance)
        if self._loss.has_gram and (is_moving or may_rest):
            return False
        # By the triangle inequality, the RMS error falls no further than the fit moves.
        return bool(np.sqrt(last) - distance >= np.sqrt(enough))

    def better_alpha(
        self, alphas: Array, errors: Array, coef: Array, evaluate: Evaluate
    ) -> float | None:
        """Return the best alpha beneath a grid, or None if none gains enough on the grid's best.

        `coef` is the fit at the grid's last alpha.
        """
        count = len(alphas)
        while alphas[-1] > LEAST_ALPHA:
            decades = -np.log10(alphas)
            error_a_decade_up = float(np.interp(decades[-1] - 1, decades, errors))
            if self._is_reached(errors, error_a_decade_up, coef):
                break
            is_long = self._is_cheap or error_a_decade_up > 10 * errors[-1]
            n_scouts = (_LONG_STRIDE if is_long else _SHORT_STRIDE) * _SCOUTS_IN_A_DECADE
            scouts = alphas[-1] * 0.1 ** (np.arange(1, n_scouts + 1) / _SCOUTS_IN_A_DECADE)
            scouts_errors, coef = evaluate(scouts)
            alphas, errors = np.append(alphas, scouts), np.append(errors, scouts_errors)
        first_good = int((errors <= (1 + _TIE) * errors.min()).argmax())
        return float(alphas[first_good]) if first_good >= count else None
