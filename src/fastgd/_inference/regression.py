"""The least-squares regression on the columns that the summary's table shows.

Its parameters are θ = [intercept, coef] = T·γ, where γ holds the coefficients of the orthonormal
columns [1, z] of `coordinates.py`. Under the classical assumptions each entry of γ has the standard
error `unit`. Every covariance is written as

    Cov(θ) = unit² · T·C·Tᵀ,

so that C is the identity in the classical case. This file finds θ, T and `unit`. Finding C is the
job of `covariance/`.

Sizes are in the loss's units, which differ from the caller's by powers of two, so that extreme
values neither overflow nor underflow.
"""

import math

import numpy as np

from fastgd._data import Data
from fastgd._inference import identification
from fastgd._inference.absorbed_rank import Rank
from fastgd._inference.absorption import Absorbed
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.optimum import refined
from fastgd._model.loss import DataLoss
from fastgd._model.problem import Problem
from fastgd._solvers.direct.factor import Factorisation
from fastgd._solvers.planning.factors import factorise
from fastgd._types import Array

# The relative error that is allowed in the inverse of the Gram matrix. If a pessimistic bound on
# Cholesky's error is larger, QR is used.
_COVARIANCE_ERROR = 1e-8
# A heuristic: residuals above this share of y's deviation are noise, even if rounding made them.
_LARGEST_EXACT_RESIDUAL = 1e-8


def count_observations(loss: DataLoss, frequency_weights: bool) -> int:
    """Return n: the number of rows of positive weight, or the sum of frequency weights."""
    if frequency_weights:
        return round(float(np.ldexp(loss.moments.weight, loss.exponents.weight)))
    return loss.moments.n_rows


def check_rank(n_rows: int, rank: Rank) -> None:
    """Raise ValueError unless some degrees of freedom are left for the residuals."""
    if n_rows > rank.value:
        return
    if not rank.is_exact:
        raise ValueError(
            f"summary needs more rows than parameters, and cannot show that it has them: there are "
            f"{n_rows} rows, and the absorbed levels are too many for their rank to be counted "
            f"more closely than as at most {rank.value}. Absorb fewer categories."
        )
    raise ValueError(
        f"summary needs more rows than parameters: {n_rows} rows are fitted exactly by rank "
        f"{rank.value}, which leaves nothing to estimate the noise from"
    )


def factorise_demeaned(absorbed: Absorbed) -> tuple[Problem, Factorisation]:
    """Factorise the columns that are left once fixed effects are taken out.

    A column counts as dependent if what is left of it could be the error of taking them out.
    """
    return factorise(absorbed.data, True, _COVARIANCE_ERROR, absorbed.x_noise, absorbed.x_rounding)


class Regression:
    """A fit, checked and refined, with all that does not depend on the kind of covariance.

    Parameters
    ----------
    data : Data or Absorbed
        The d shown columns and y, or else an `Absorbed` that holds them demeaned. By the
        Frisch-Waugh-Lovell theorem, the demeaned columns give the full model's slopes and
        residuals, so only the rank has to count the fixed effects.
    theta : ndarray of shape (1, 1 + d)
        The fitted [intercept, coef], in the caller's units.
    entries : ndarray of shape (m,)
        The entry of θ that each of the table's m rows shows.

    Attributes
    ----------
    problem, factor : Problem, Factorisation
        The standardised problem, and the factorisation of its Hessian A.
    L : ndarray of shape (number of columns that vary, n_slopes)
        A square root of A's inverse: Lᵀ·A·L = I.
    n_rows, rank, df_resid : int
        n; the rank of the whole model, with its intercept or fixed effects; and n − rank.
    n_slopes : int
        The rank of the shown columns alone.
    optimum : Optimum
    unit : float
        √(weighted mean square of the residuals / df_resid).
    y_std : float
        The deviation of y, before any fixed effects were taken out.
    rounding : float
        A bound on the error in a residual, from rounding and from demeaning.
    is_exact : bool
        Whether the residuals are no more than that error.
    coordinates : Coordinates
    T : ndarray of shape (m, 1 + n_slopes)
        The rows of the T in θ = T·γ that belong to the `entries`.
    exponents : ndarray of shape (m,)
        The power of two that takes each of the table's rows to the caller's units.
    is_identified : ndarray of shape (m,)
    has_implicit_constant : bool
        Whether the columns can fit a constant, though the model has no intercept.
    """

    def __init__(
        self,
        data: Data | Absorbed,
        theta: Array,
        entries: Array,
        *,
        has_intercept: bool,
        frequency_weights: bool,
    ) -> None:
        if isinstance(data, Absorbed):
            problem, factor = factorise_demeaned(data)
            rank_of_constants = data.rank
            # The original y's deviation, the size of its fit, and the error of demeaning it.
            y_sizes = [data.y_std, data.size, data.y_noise]
        else:
            problem, factor = factorise(data, has_intercept, _COVARIANCE_ERROR)
            rank_of_constants = Rank(int(has_intercept), is_exact=True)
            y_sizes = [0.0, 0.0, 0.0]
        inverse = factor.inverse.explicit()
        self.problem = problem
        self.factor = factor._replace(inverse=inverse)
        self.L = inverse.L
        self.loss = problem.loss
        self.n_threads = self.loss.data.n_threads

        self.frequency_weights = frequency_weights
        self.n_rows = count_observations(self.loss, frequency_weights)
        self.n_slopes = inverse.rank
        self.rank = self.n_slopes + rank_of_constants.value
        self.df_resid = self.n_rows - self.rank
        check_rank(self.n_rows, Rank(self.rank, rank_of_constants.is_exact))

        x_exponents, y_exponents, _ = self.loss.exponents
        whole_y_std, size_of_whole_fit, demeaning_error = np.ldexp(y_sizes, -y_exponents[0])
        self.optimum = refined(problem, self.factor, theta, self.df_resid, size_of_whole_fit)
        self.unit = math.sqrt(self.optimum.mean_square / self.df_resid)
        self.y_std = whole_y_std or self.loss.y_std[0]
        self.rounding = max(self.optimum.rounding, demeaning_error)
        largest_exact_residual = min(self.rounding, _LARGEST_EXACT_RESIDUAL * self.y_std)
        self.is_exact = bool(math.sqrt(self.optimum.mean_square) <= largest_exact_residual)

        self.entries = entries
        self.coordinates = Coordinates.of(problem, self.L)
        self.T = self.coordinates.loadings(has_intercept)[entries]
        self.exponents = (y_exponents - np.pad(x_exponents, (1, 0)))[entries]
        self.has_implicit_constant = identification.has_implicit_constant(problem, self.factor)
        if entries.any():
            self.is_identified = identification.identified(problem, self.factor)[entries]
        else:  # The table has no slopes. X is then a placeholder, and no rival to the intercept.
            self.is_identified = np.ones(len(entries), bool)
