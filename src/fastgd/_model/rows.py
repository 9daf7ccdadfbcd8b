"""The rows of a wide X, as its small side sees them.

Z = √w · (X − mean), with weights that add up to 1. M = diag(1 / s²) holds a standardised ridge's
factors, and is otherwise the identity.
"""

import numpy as np

from fastgd._data.summaries import two_sum
from fastgd._kernels.fastgd_driver import subtract_outer
from fastgd._model.problem import Problem
from fastgd._types import Array, DoubleDouble


class CentredRows:
    """Products with Z, over the rows of positive weight."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data = problem, problem.loss.data
        y = np.asarray(self.data.y).reshape(len(self.data.y), -1)
        weight = np.ones(len(y)) if self.data.weight is None else self.data.weight.astype(float)
        self.kept = slice(None) if weight.all() else np.flatnonzero(weight)
        self.y, self.n_rows = y[self.kept].T.astype(float, order="C"), len(y)
        self.root = np.sqrt(weight[self.kept] / problem.loss.moments.weight)
        self.metric, self.per_unit = None, np.ones(problem.loss.n_columns)
        if problem.penalty.is_smooth and not problem.penalty.is_plain_ridge:
            self.per_unit[problem.varying] /= problem.of_columns(problem.loss.x_std_about_mean)
            self.metric = self.per_unit**2
        if problem.loss.held_constant is not None:  # Their rounding must stay out of Z·M·Zᵀ.
            self.metric = self.per_unit**2 * (problem.loss.x_std > 0)

    def centred_y(self) -> Array:
        """√w · (y − mean), with a row for each target."""
        high, low = self.problem.loss.y_mean
        return np.asarray(((self.y - high[:, None]) - low[:, None]) * self.root)

    def combine(self, a: Array, *, compensated: bool) -> Array:
        """M·Zᵀa, for each row a."""
        loss, factors = self.problem.loss, np.zeros((len(a), self.n_rows))
        factors[:, self.kept] = a * self.root
        sums = self.data.combine_rows(factors, compensated=compensated)
        subtract_outer(sums.gradient, sums.residuals, loss.x_mean.high)
        if len(self.problem.varying) < loss.n_columns:
            sums.gradient[:, loss.x_std == 0] = 0
        return np.asarray(sums.gradient if self.metric is None else sums.gradient * self.metric)

    def misfit(
        self, coef: Array, intercept: DoubleDouble, y: Array | float, *, compensated: bool
    ) -> Array:
        """√w · (y − intercept − X·coef)."""
        fitted = self.data.combine_columns(coef, compensated=compensated)
        high, low = two_sum(y, -fitted.high[:, self.kept])
        low -= fitted.low[:, self.kept] + intercept.low[:, None]
        return np.asarray(((high - intercept.high[:, None]) + low) * self.root)
