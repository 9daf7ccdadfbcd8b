"""Moves an optimum to the one of least norm, when there is no factorisation to give the null space.

u holds the standardised coefficients, of shape (k, d) for k targets and the d columns that vary. A
is the Hessian in u, and has the null space of X. Each entry of u is a coefficient times that
column's *units*, which are about its standard deviation. The norm to make least is that of the
caller's coefficients, ‖u / units‖. Vectors are the rows of arrays.

Minimising vᵀA·v by conjugate gradients, with a preconditioner M, takes any vector v to a null
vector. That is v's *null part*: its projection on the null space, in the inner product of M. The
null part of M⁻¹ times the gradient of the norm is a direction in which the norm falls while the fit
stays the same. Each turn finds one for each target, and then minimises the norm along all such
directions so far. This is a Krylov method: it ends within as many turns as the null space has
dimensions, and after one turn if M is diag(1 / units²).

Start at `NullSpace.shorten`.
"""

import numpy as np
from scipy import linalg

from fastgd._linalg import blas_threads, norms
from fastgd._linalg.conjugate_gradients import Recurrence
from fastgd._solvers.iterative.lanczos import Lanczos, is_mostly_rounding
from fastgd._types import EPS, Array

# These are heuristics, as are the small factors of safety in the code.
# An entry of a null vector that is this small beside the largest is rounding.
_ZERO = 1e-13
# The most entries that the basis may hold, unless it has only a few vectors for each target.
_MAX_BASIS_ELEMENTS = 2e7
# Rounds of orthogonalising new null vectors and refining them again.
_MAX_ROUNDS = 6
# The most null vectors to seek from random starts.
_MAX_RANDOM_VECTORS = 64
# A random vector's null part is new if it has an entry over this once the basis is taken out.
_LEAST_RANDOM_PART = 1e-9


class OutOfReach(Exception):
    """The least norm would take too many passes, too much memory, or more digits than there are."""


class NullSpace:
    """A growing orthonormal basis of a part of the null space.

    It starts from the null vector that Lanczos's probe has become. `budget` is the number of
    products of A with a vector that it may still take. Its methods raise `OutOfReach`.

    `basis` has shape (n_vectors, d). `involved`, of shape (d,), marks the columns that have a part
    in some null vector. `weights` is in proportion to 1 / units in those, and is zero in the rest.
    """

    def __init__(self, lanczos: Lanczos, budget: float) -> None:
        self.lanczos = lanczos
        self.problem = lanczos.problem
        self.budget = budget
        self.basis = np.empty((0, lanczos.probe.shape[1]))
        self._rng = np.random.default_rng(1)
        self._extend(lanczos.probe, floor=0)
        # The probe was random, so it has a part in every column that any null vector has.
        self.involved = abs(self.basis[0]) > _ZERO * abs(self.basis).max()
        log_units = self.problem.log_units[self.involved]
        self.weights = np.zeros(len(self.involved))  # The norm to make least is ‖weights · u‖.
        self.weights[self.involved] = np.exp(log_units.min() - log_units)

    def _null_parts(self, vectors: Array, goal: float) -> Array:
        """Return each vector's null part, with every entry right to within `goal` or rounding."""
        if not len(vectors):
            return vectors
        problem, preconditioner = self.problem, self.lanczos.preconditioner
        goals = np.maximum(goal, EPS * abs(vectors).max(axis=1))
        # The vectors for which A includes the ridge: none, if that would only hide the null space.
        penalised = slice(0 if problem.ridge_is_negligible else None)
        gradient = problem.hessp(vectors, penalised, compensated=True)[0]
        recurrence = Recurrence(gradient, preconditioner)

        def unfinished() -> Array:
            is_far = recurrence.error(self.lanczos.lambda_min) > goals
            return np.flatnonzero(is_far & ~is_mostly_rounding(recurrence, preconditioner, problem))

        def multiply(directions: Array) -> tuple[Array, Array]:
            self.budget -= len(directions)
            if self.budget < 0:
                raise OutOfReach
            return problem.hessp(directions, penalised)

        if not recurrence.run(multiply, unfinished):
            raise OutOfReach
        return np.asarray(vectors + recurrence.move)

    def _orthogonalised(self, vectors: Array, floor: float) -> Array:
        """Make the vectors orthogonal to the basis and to each other, without normalising them.

        Drop any that is left with no entry over `floor`.
        """
        if not len(vectors):
            return vectors
        flops = vectors.size * (len(vectors) + len(self.basis))
        with blas_threads(flops, self.problem.loss.data.n_threads):
            vectors = vectors - vectors @ self.basis.T @ self.basis
            q, r, _ = linalg.qr(vectors.T, mode="economic", pivoting=True)
        vectors = (q * r.diagonal()).T
        return np.asarray(vectors[abs(vectors).max(axis=1) > floor])

    def _extend(self, vectors: Array, floor: float) -> int:
        """Add the vectors' null parts to the basis, where they are new by more than `floor`.

        Return how many were added.
        """
        if len(self.basis) > 4 * len(vectors) and self.basis.size > _MAX_BASIS_ELEMENTS:
            raise OutOfReach
        vectors = self._null_parts(vectors, floor / 4)
        for _ in range(_MAX_ROUNDS):
            # A vector that has shrunk still has the rounding of its old size, so it goes again.
            before = self._orthogonalised(vectors, floor)
            vectors = self._null_parts(before, 0)
            if (norms(vectors - before) <= 1e-6 * norms(before)).all():
                vectors = self._orthogonalised(vectors, 0)
                self.basis = np.vstack([self.basis, vectors / norms(vectors)[:, None]])
                return len(vectors)
        raise OutOfReach

    def _projected(self, u: Array, tol: float) -> Array:
        """Return the point of least norm in u plus the span of the basis.

        That is u − c·basis, where c minimises ‖weights · (u − c·basis)‖, and is found by QR.
        """
        basis = self.basis * self.involved
        with blas_threads(basis.size * len(basis), self.problem.loss.data.n_threads):
            q, r = linalg.qr((basis * self.weights).T, mode="economic")
            u = u - linalg.solve_triangular(r, q.T @ (self.weights * u).T).T @ basis
            # Rounding in columns of small units can outweigh a null vector in large ones.
            # An error in the norm's gradient, weights² · u, moves c by up to 1 / σmin(r)² times it.
            rounding = 4 * EPS * abs(self.weights**2 * u)
            if not (rounding <= self.allowed(u, tol) * linalg.svdvals(r)[-1] ** 2).all():
                raise OutOfReach
        return u

    def allowed(self, u: Array, tol: float) -> Array:
        """Return how far each target's entries may lie from those of least norm, as (k, 1)."""
        return np.asarray(max(tol, _ZERO) * self.problem.size(u)[:, None] + 1e-300)

    def _complete_basis(self) -> None:
        """Extend the basis to the whole null space, which the null parts of random vectors span.

        That is affordable only if the preconditioner already knows most of the null vectors.
        """
        known_null = self.lanczos.preconditioner.known_null
        while known_null and len(self.basis) <= _MAX_RANDOM_VECTORS:
            count, d = self.basis.shape
            vectors = self._rng.standard_normal((min(count, 4), d))
            if self._extend(known_null.remove(vectors), _LEAST_RANDOM_PART) < len(vectors):
                return
        raise OutOfReach

    def shorten(self, u: Array, tol: float) -> Array:
        """Return the optimum of least norm, given any other optimum u, to a relative error `tol`.

        The turns need the diagonal that M equals on the null space, which is its `null_metric`. If
        it has none, the whole null space is found instead, and u is projected once.
        """
        preconditioner = self.lanczos.preconditioner
        if preconditioner.known_null:  # An iteration that strayed far has left rounding there too.
            u = preconditioner.known_null.remove(u)
        metric = preconditioner.null_metric
        if metric is None:
            self._complete_basis()
            return self._projected(u, tol)

        # The norm's gradient is weights² · u, and on the null space M⁻¹ divides it by the metric,
        # which gives gain · u. With no gain under 1, the null part of that is at least as large as
        # u's distance from the least norm. So a small null part shows that u has arrived.
        gain = self.weights**2 / metric
        gain /= gain[self.involved].min()
        if not np.isfinite(gain).all():
            raise OutOfReach
        u = self._projected(u, tol)
        while True:
            allowed = self.allowed(u, tol)
            rounding = (EPS * abs(gain * u) / allowed).max()
            if rounding > 1:  # A null vector that matters could hide in it.
                raise OutOfReach
            # Steps of up to 1 / λmin carry that rounding into the null space, where it can cancel
            # what is sought, or point elsewhere. So the more there may be of it, the smaller is
            # the new vector, or the move, that still counts. `floor` is that, over `allowed`.
            floor = np.clip((self.lanczos.lambda_min / (2 * rounding)) ** 2, 0.01, 0.5)
            gradient = preconditioner.apply(gain * metric * u)
            if not self._extend(gradient / allowed, floor):
                return u
            before, u = u, self._projected(u, tol)
            if (abs(u - before) * np.sqrt(gain.max()) <= floor * allowed).all():
                return u
