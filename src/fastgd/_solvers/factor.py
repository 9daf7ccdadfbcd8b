"""Preconditioners from a triangular factor of all the rows: Cholesky where it will do, else QR."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastgd._data.summaries import RFactor
from fastgd._linalg import blas_threads, upper_triangle
from fastgd._solvers.problem import Problem, norms
from fastgd._solvers.rank import Dependence, back_substitute, find_dependence
from fastgd._solvers.standardised import Standardised
from fastgd._types import EPS, Array

_LARGE_OFFSET = 30  # in standard deviations


class Factor:
    """L, with LᵀA·L ≈ I on the directions that are present. The preconditioner is L·Lᵀ."""

    null_metric = None

    def __init__(self, inverse: Array, dependence: Dependence | None = None) -> None:
        self.inverse, self.dependence = inverse, dependence
        self.row_norms = norms(inverse)
        size = abs(inverse)
        mixed = size.sum(axis=0).max(initial=0) * size.sum(axis=1).max(initial=0)
        self.norm = float(np.sqrt(min(mixed, (self.row_norms**2).sum())))  # at least ‖L‖₂
        self.reach = float(self.row_norms.max(initial=0))
        # Noise of size ν in each entry of a gradient moves no entry of the step by more than ν
        # times this.
        self.amplification = self.reach * self.norm
        self.contraction = np.inf  # a bound on ‖LᵀA·L − I‖
        self.optimum = np.empty(0)  # u, as the factorisation itself gives it
        self.is_from_gram = False

    def whiten(self, gradient: Array) -> Array:
        with blas_threads(self.inverse.size, 1):
            return np.asarray(gradient @ self.inverse)

    def colour(self, whitened: Array) -> Array:
        with blas_threads(self.inverse.size, 1):
            return np.asarray(whitened @ self.inverse.T)

    def apply(self, gradient: Array) -> Array:
        return self.colour(self.whiten(gradient))

    def sensitivity(self, noise: Array) -> float:
        """Under 1, it proves that no direction is as small as the columns' noise."""
        return float(np.sqrt(((noise * self.row_norms) ** 2).sum()))


def _inverted(upper: Array) -> Factor | None:
    inverse, singular = lapack.dtrtri(upper, overwrite_c=True)
    return None if singular else Factor(inverse)


def cholesky(gram: Array, ridge: Array) -> Factor | None:
    """From the lower triangle of A without its penalty."""
    penalised = gram.copy()
    penalised.flat[:: len(gram) + 1] += ridge
    upper, failed = lapack.dpotrf(penalised.T, overwrite_a=True)
    return None if failed else _inverted(upper)


def _solved(root: Array, rank: int) -> Factor | None:
    """Invert the first `rank` columns of [R | c], which need not be triangular yet."""
    upper = upper_triangle(np.array(root, order="F"))[:rank]
    factor = _inverted(upper[:, :rank].copy("F")) if rank else Factor(np.empty((0, 0)))
    if factor:
        factor.optimum = back_substitute(upper, rank).T
    return factor


def _from_root(problem: Standardised, root: Array, merges: int, omitted: float = 0.0) -> Factor:
    """From [R | c] of any shape, by the rank rule.

    The rule comes before the penalty, since a ridge optimum has no part in absent directions.
    """
    d, noise = len(problem.live), problem.noise(merges)
    factor = _solved(root, d) if d <= min(len(root), problem.max_rank) else None
    dependence = None
    if not (factor and factor.sensitivity(noise.total) < 1):
        dependence = find_dependence(root, noise, problem.log_units, problem.max_rank, omitted)
    basis = dependence.least_norm_basis(problem.log_units) if dependence else None
    if basis is not None:
        root = np.hstack([root[:, :d] @ basis, root[:, d:]])
    if problem.ridge.any():
        penalty = np.sqrt(problem.ridge)[:, None] * (np.eye(d) if basis is None else basis)
        root = np.vstack([root, np.pad(penalty, ((0, 0), (0, len(problem.y_spread))))])
    if dependence or problem.ridge.any():
        factor = _solved(root, root.shape[1] - len(problem.y_spread))
    assert factor is not None  # What the rule keeps is far from singular.
    if basis is not None:
        optimum = factor.optimum @ basis.T
        factor = Factor(basis @ factor.inverse, dependence)
        factor.optimum = optimum
    return factor


def from_triangle(problem: Standardised, triangle: RFactor, n_threads: int | None) -> Factor:
    root = problem.scaled_root(triangle)
    with blas_threads(root.size * min(root.shape), n_threads):
        factor = _from_root(problem, root, triangle.merges)
    error = EPS * (16 + triangle.merges) * np.sqrt(len(problem.live))
    factor.contraction = min(error * factor.norm, 0.5)
    return factor


def _pivoted_root(gram: Array, cross: Array, tol: float) -> tuple[Array, Array, Array]:
    """[R | c] by Cholesky with pivots above tol; the columns that were pivots; and the rest."""
    upper, order, rank, _ = lapack.dpstrf(gram.T, tol=tol)
    rank *= gram.diagonal().max() > tol  # LAPACK takes its first pivot whatever the tolerance.
    basic, free = order[:rank] - 1, order[rank:] - 1
    root = np.empty((rank, len(gram) + len(cross)))
    root[:, order - 1] = np.triu(upper[:rank])
    if rank:
        root[:, len(gram) :] = solve_triangular(root[:, basic], cross[:, basic].T, trans="T")
    return root, basic, free


def _root_of_dependent(problem: Problem, gram: Array, error: float) -> tuple[Array, float] | None:
    """[R | c] from a nearly singular Gram matrix, and the most that it omits, in units of noise.

    Squaring X loses what is left of each free column once the basic ones are taken out. One pass
    over X measures that. One-hot and repeated columns are common, and QR would cost them many.
    """
    d, noise, omitted = len(gram), problem.noise(), 0.0
    root, basic, free = _pivoted_root(gram, problem.cross, 100 * error)
    if not len(basic):
        return None
    square, targets = root[:, basic], root[:, d:]
    if len(free):
        null = np.zeros((len(free), d))
        null[:, basic] = -solve_triangular(square, root[:, free]).T
        null[np.arange(len(free)), free] = 1
        # A plain pass rounds in proportion to the columns' offsets.
        exact = (norms(null * problem.magnitude) > _LARGE_OFFSET * norms(null)).any()
        product, curvature = problem.multiply(null, penalised=slice(0), exact=bool(exact))
        correction = solve_triangular(square, product[:, basic].T, trans="T")
        root[:, free] += correction
        leftover = np.sqrt(np.maximum(curvature - (correction**2).sum(axis=0), 0))
        floor = norms(null * noise.factored)
        omitted = float((np.minimum(leftover, floor) / norms(null * noise.total)).max())
        if len(real := np.flatnonzero(leftover > floor)):
            null, correction, floor = null[real], correction[:, real], floor[real]
            schur = (null @ product[real].T - correction.T @ correction) / np.outer(floor, floor)
            cross = (problem.cross @ null.T - targets.T @ correction) / floor
            corner = _pivoted_root(schur, cross, 1)[0]
            below = np.zeros((len(corner), root.shape[1]))
            below[:, free[real]], below[:, d:] = (
                corner[:, : len(real)] * floor,
                corner[:, len(real) :],
            )
            root = np.vstack([root, below])
    # A last row holds the least that the loss can be, so that rounding never passes for chance.
    loss = problem.y_spread**2 - (root[:, d:] ** 2).sum(axis=0)
    loss -= error * (norms(solve_triangular(square, targets).T) + problem.y_spread) ** 2
    return np.vstack([root, np.append(np.zeros(d), np.sqrt(np.maximum(loss, 0)))]), omitted


def from_gram(problem: Problem, max_contraction: float) -> Factor | None:
    """None if squaring X has cost too many digits."""
    d = len(problem.live)
    moments = (
        problem.moments if problem.moments.gram is not None else problem.data.moments(gram=True)
    )
    gram, error = problem.scaled_gram(moments), problem.summing_error(moments) * np.sqrt(d)
    with blas_threads(d**3 / 3, problem.data.n_threads):
        factor = cholesky(gram, problem.ridge)
        trusted = factor and error * factor.norm**2 <= max_contraction
        if factor and trusted and factor.sensitivity(problem.noise().total) < 1:
            factor.optimum = factor.apply(problem.cross)
        elif found := _root_of_dependent(problem, gram, error):
            factor = _from_root(problem, found[0], 0, found[1])
        else:
            return None
    factor.contraction, factor.is_from_gram = error * factor.norm**2, True
    return factor if factor.contraction <= max_contraction else None


def strong_factor(problem: Problem, max_contraction: float, try_gram: bool = True) -> Factor:
    """The cheaper of Cholesky and QR that is accurate enough."""
    if try_gram and len(problem.live) <= problem.max_rank:
        factor = from_gram(problem, max_contraction)
        if factor:
            return factor
    return from_triangle(problem, problem.data.r_factor(), problem.data.n_threads)
