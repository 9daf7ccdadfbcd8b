"""From any optimum to the one of least norm, when there is no factor to give X's null space.

Descent on vᵀA·v takes any v to a null vector. Applied to the gradient of the norm, that gives a
direction in which the norm falls and the fit stays. The optimum is made orthogonal to all such
directions so far, in the caller's units: a Krylov method, which ends within as many turns as the
null space has dimensions, and at once if the preconditioner keeps to the caller's units.
"""

import numpy as np
from scipy import linalg

from fastgd._linalg import blas_threads, norms
from fastgd._solvers.iterative.krylov import Lanczos, Recurrence
from fastgd._types import EPS, Array

# Heuristics, as are the small factors of safety below.
_ZERO = 1e-13  # An entry of a null vector this small beside the largest is rounding.
_MAX_BASIS_ELEMENTS = 2e7
_MAX_ROUNDS = 6
_MOST_BY_CHANCE, _BY_CHANCE = 64, 1e-9  # null vectors; and the least part of one that counts


class OutOfReach(Exception):
    """The least norm would take too many passes, too much memory, or more digits than there are."""


class NullSpace:
    """It starts from the null vector that the probe became. `budget` counts Hessian products."""

    def __init__(self, lanczos: Lanczos, budget: float) -> None:
        self.lanczos, self.problem, self.budget = lanczos, lanczos.problem, budget
        self.basis = np.empty((0, lanczos.probe.shape[1]))  # orthonormal rows
        self._chance = np.random.default_rng(1)
        self._extend(lanczos.probe, floor=0)
        # The probe was random, so it has a part in every column that any null vector has.
        self.involved = abs(self.basis[0]) > _ZERO * abs(self.basis).max()
        log_units = self.problem.log_units[self.involved]
        self.weights = np.zeros(len(self.involved))  # The norm to make least is ‖weights · u‖.
        self.weights[self.involved] = np.exp(log_units.min() - log_units)

    def _null_parts(self, vectors: Array, goal: float) -> Array:
        """To within `goal`, or as near as rounding lets one measured gradient lead."""
        if not len(vectors):
            return vectors
        problem, goals = self.problem, np.maximum(goal, EPS * abs(vectors).max(axis=1))
        rows = slice(0 if problem.ridge_is_negligible else None)
        gradient = problem.hessp(vectors, rows, compensated=True)[0]
        descent = Recurrence(gradient, self.lanczos.preconditioner)
        while True:
            error = descent.error(self.lanczos.lambda_min)
            if not len(active := np.flatnonzero((error > goals) & ~descent.is_rounding(problem))):
                return np.asarray(vectors + descent.move)
            self.budget -= len(active)
            step = descent.step(active, *problem.hessp(descent.directions(active), rows))
            if self.budget < 0 or step is None:
                raise OutOfReach

    def _orthogonalised(self, vectors: Array, floor: float) -> Array:
        """The rows made orthogonal to the basis and each other, less those left under `floor`."""
        if not len(vectors):
            return vectors
        flops = vectors.size * (len(vectors) + len(self.basis))
        with blas_threads(flops, self.problem.loss.data.n_threads):
            vectors = vectors - vectors @ self.basis.T @ self.basis
            q, r, _ = linalg.qr(vectors.T, mode="economic", pivoting=True)
        vectors = (q * r.diagonal()).T
        return np.asarray(vectors[abs(vectors).max(axis=1) > floor])

    def _extend(self, vectors: Array, floor: float) -> int:
        """Add the rows' null parts to the basis, as far as they are new by more than `floor`."""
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
        """The point of least norm in u plus the span of the basis."""
        basis = self.basis * self.involved
        with blas_threads(basis.size * len(basis), self.problem.loss.data.n_threads):
            q, r = linalg.qr((basis * self.weights).T, mode="economic")
            u = u - linalg.solve_triangular(r, q.T @ (self.weights * u).T).T @ basis
            # Rounding in columns of small units can outweigh a null vector in large ones.
            rounding = 4 * EPS * abs(self.weights**2 * u)
            if not (rounding <= self.allowed(u, tol) * linalg.svdvals(r)[-1] ** 2).all():
                raise OutOfReach
        return u

    def allowed(self, u: Array, tol: float) -> Array:
        """How far each target's entries may lie from those of least norm, as a column."""
        return np.asarray(max(tol, _ZERO) * self.problem.size(u)[:, None] + 1e-300)

    def _exhaust(self) -> None:
        """Find a basis for all of it. The null parts of random vectors span it."""
        known_null, (count, d) = self.lanczos.preconditioner.known_null, self.basis.shape
        while known_null and count <= _MOST_BY_CHANCE:
            vectors = self._chance.standard_normal((min(count, 4), d))
            if self._extend(known_null.remove(vectors), _BY_CHANCE) < len(vectors):
                return
            count = len(self.basis)
        raise OutOfReach

    def shorten(self, u: Array, tol: float) -> Array:
        """The optimum of least norm, given another."""
        preconditioner = self.lanczos.preconditioner
        if preconditioner.known_null:  # A descent that strayed far has left rounding there too.
            u = preconditioner.known_null.remove(u)
        if preconditioner.null_metric is None:
            self._exhaust()
            return self._projected(u, tol)
        # Scaled so, the gradient's null part is at least as large as what u has left to lose.
        gain = self.weights**2 / preconditioner.null_metric
        gain /= gain[self.involved].min()
        if not np.isfinite(gain).all():
            raise OutOfReach
        u = self._projected(u, tol)
        while True:
            allowed = self.allowed(u, tol)
            rounding = (EPS * abs(gain * u) / allowed).max()
            if rounding > 1:  # Such a null vector could hide.
                raise OutOfReach
            # Steps of up to 1 / λmin carry that rounding into the null space, where it can cancel
            # what is sought, or point elsewhere. So the more there may be of it, the smaller a find
            # or a move that counts.
            floor = np.clip((self.lanczos.lambda_min / (2 * rounding)) ** 2, 0.01, 0.5)
            gradient = preconditioner.apply(gain * preconditioner.null_metric * u)
            if not self._extend(gradient / allowed, floor):
                return u
            before, u = u, self._projected(u, tol)
            if (abs(u - before) * np.sqrt(gain.max()) <= floor * allowed).all():
                return u
