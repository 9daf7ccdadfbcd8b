"""How some columns of X depend on the others, and which coefficients then have least norm.

An *interpolative decomposition* splits X's d standardised columns into `rank` *basic* ones and the
*nonbasic* rest, and writes each nonbasic column as a mixture of the basic ones. Unlike singular
vectors, a mixture is exactly zero between unrelated columns, and so stays accurate when the units
change. `rank.py` decides which columns are nonbasic.

u stands for the coefficients of the standardised columns. The norm that is to be least is that of
u / exp(log_units), which is the coefficients in the caller's units; or, under a ridge, in the units
that the ridge penalises. `log_units` has shape (d,).

Reference: Cheng, Gimbutas, Martinsson and Rokhlin (2005), "On the compression of low rank
matrices".
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from fastgd._types import EPS, Array

# A heuristic factor of safety, over each first-order bound on rounding.
ROUNDING_MARGIN = 4
# The logarithm of 1e100. Units that are further apart than this give the same answer.
_MAX_LOG_RATIO = 230.0


def back_substitute(upper: Array, rank: int) -> Array:
    """Regress the later columns of an R factor on its first `rank`, and return the coefficients.

    That is R₁₁⁻¹R₁₂, for R₁₁ = upper[:rank, :rank] and R₁₂ = upper[:rank, rank:].
    """
    if not rank:
        return upper[:0]
    triangle, beside = upper[:rank, :rank], upper[:rank, rank:]
    return np.asarray(linalg.solve_triangular(triangle, beside, check_finite=False))


class Dependence(NamedTuple):
    """The decomposition Z[:, nonbasic] = Z[:, basic] @ mixture, of Z = X / column_errors.

    Each column of Z is in units of its own rounding, so it is uncertain by about 1.
    """

    basic: Array  # (rank,) indices
    nonbasic: Array  # (d − rank,) indices
    mixture: Array  # (rank, d − rank)
    mixture_error: Array  # a bound for each entry of the mixture
    column_errors: Array  # (d,), a bound on the norm of each standardised column's rounding

    @classmethod
    def from_r_factor(
        cls, upper: Array, order: Array, rank: int, column_errors: Array, omitted: float
    ) -> Self:
        """Decompose Z, given the R factor of Z[:, order], whose first `rank` columns are basic.

        `omitted` bounds the norm of any part of Z that this R factor already lacks.
        """
        mixture = back_substitute(upper, rank)
        # How far each nonbasic column may be from its mixture: by what the R factor shows, by what
        # it lacks, and by its rounding.
        lengths = np.linalg.norm(upper, axis=0)
        gaps = np.linalg.norm(upper[rank:, rank:], axis=0)
        gaps += omitted * np.sqrt(1 + (mixture**2).sum(axis=0))
        gaps += ROUNDING_MARGIN * EPS * (lengths[rank:] + np.sqrt(lengths[:rank] ** 2 @ mixture**2))
        # A gap moves the mixture by R₁₁⁻¹ times itself, which the Cauchy-Schwarz inequality bounds.
        inverse = linalg.lapack.dtrtri(upper[:rank, :rank])[0] if rank else upper[:0, :0]
        error = ROUNDING_MARGIN * np.outer(np.linalg.norm(inverse, axis=1), gaps)
        # Entries no larger than their own error are zeros. Left in, a change of units would magnify
        # them into couplings between unrelated columns.
        mixture[abs(mixture) <= error] = 0
        return cls(order[:rank], order[rank:], mixture, error, column_errors)

    def identified(self) -> Array:
        """Return a mask of the coefficients that are the same at every optimum.

        They are those of the basic columns that are in no mixture.
        """
        is_identified = np.zeros(len(self.column_errors), bool)
        is_identified[self.basic] = ~self.mixture.any(axis=1)
        return is_identified

    def determines(self, row: Array) -> bool:
        """Say whether row·u is the same at every optimum, which is to say that it is estimable.

        It is if the row, of shape (d,), obeys the same dependence as X's rows, within rounding.
        """
        scaled = row / self.column_errors
        on_basic, on_nonbasic = scaled[self.basic], scaled[self.nonbasic]
        slack = abs(on_basic) @ self.mixture_error + 1 + abs(self.mixture).sum(axis=0)
        return bool((abs(on_nonbasic - on_basic @ self.mixture) <= slack).all())

    def unit_ratios(self, log_units: Array) -> Array:
        """Return the factor that takes each entry of the mixture to the caller's units."""
        log_units = log_units + np.log(self.column_errors)
        log_ratio = log_units[self.nonbasic] - log_units[self.basic, None]
        return np.asarray(np.exp(np.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)))

    def least_norm_basis(self, log_units: Array) -> Array:
        """Return the matrix B, of shape (d, rank), that spreads coefficients over all the columns.

        For coefficients z on the basic columns alone, u = B·z has the same fitted values, and the
        least norm in the caller's units of all that do.
        """
        rank = len(self.basic)
        basis = np.zeros((len(self.column_errors), rank))
        if not rank:
            return basis
        ratios = self.unit_ratios(log_units)
        basis[self.nonbasic] = _shares_of_nonbasic_columns(self.mixture * ratios) * ratios.T
        # Written so, the fitted values are right even if rounding has spoilt the shares.
        basis[self.basic] = np.eye(rank) - self.mixture @ basis[self.nonbasic]
        return np.asarray(basis / self.column_errors[:, None] * self.column_errors[self.basic])

    def least_norm_error(self, u: Array, log_units: Array) -> Array:
        """Return a bound on how far any entry of each row of u is from the point of least norm.

        That distance is along X's null space, where no gradient can show it. At the true point, the
        nonbasic coefficients are Mᵀ times the basic ones, for the mixture M in the caller's units.
        So an error in M moves them, and the basic ones follow, to keep the fitted values. The zeros
        of M count as exact, and its other errors as random in sign.
        """
        on_basic = (u * self.column_errors)[:, self.basic]  # as coefficients of Z
        ratios = self.unit_ratios(log_units)
        errors = np.where(self.mixture, self.mixture_error * ratios**2, 0)
        nonbasic_squares = np.einsum("kb,bf->kf", on_basic**2, errors**2)
        basic_squares = np.einsum("kf,bf->kb", nonbasic_squares, self.mixture**2)
        order = np.append(self.basic, self.nonbasic)
        moves = np.sqrt(np.hstack([basic_squares, nonbasic_squares])) / self.column_errors[order]
        return np.asarray(moves.max(axis=1))


def _shares_of_nonbasic_columns(mixture: Array) -> Array:
    """Return the lower rows of the pseudo-inverse of [I, M], for the mixture M.

    They are (I + MᵀM)⁻¹Mᵀ = Mᵀ(I + M·Mᵀ)⁻¹. Whichever inverse is smaller is taken, by QR.
    """
    rank, n_nonbasic = mixture.shape
    has_few_nonbasic = n_nonbasic < rank
    below = mixture if has_few_nonbasic else mixture.T
    size = below.shape[1]
    # With the identity on top, unrelated groups of columns keep exact zeros between them, whatever
    # their units.
    q, r = linalg.qr(np.vstack([np.eye(size), below]), mode="economic")
    shares: Array = linalg.solve_triangular(r, q[size:].T)
    return shares if has_few_nonbasic else shares.T
