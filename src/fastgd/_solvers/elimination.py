"""Solves with a sparse, positive definite M of unit diagonal, by elimination as far as it is cheap.

Rows that are not neighbours have a diagonal block, so a whole set of them goes in one `Round`. What
is left at the end, the *core*, is factored or else solved by conjugate gradients.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastgd._kernels.fastgd_driver import Graph, Table
from fastgd._linalg import MAX_FACTORED_COLUMNS, dots
from fastgd._solvers.sparse_factor import Solve, full_rows, priced_factor
from fastgd._types import Array

# Heuristics. Eliminating a row with so few neighbours adds no more entries than it removes.
_FEW_NEIGHBOURS, _LEAST_SHARE, _SMALL_CORE = 4, 1 / 16, 300
_SECONDS_PER_PAIR, _SECONDS_PER_ENTRY, _SECONDS_PER_STEP = 6e-10, 5e-10, 5e-5
_SECONDS_TO_STORE = 2e-8  # an entry, in fresh memory
_MAX_CORE_ENTRIES, _MANY_VECTORS = 1e8, 6
_LEAST_PIVOT = 1e-4  # for a descent, which would magnify the rounding in a row that is all but zero
_GAMBLE = 30  # times the price of a larger S, which only perhaps leads to a factor
_EXPECTED_SOLVES, _FEW_STEPS, _FIRST_STEPS, _MAX_STEPS = 6, 25, 6, 20_000


def with_short_indices(matrix: Any) -> Any:
    """A CSR matrix, as elimination takes it."""
    if matrix.nnz >= 2**31:
        raise Unsolved
    matrix.indices, matrix.indptr = (
        np.asarray(v, np.int32) for v in (matrix.indices, matrix.indptr)
    )
    return matrix


def _rows_of(matrix: Any, rows: Array) -> tuple[Array, Array, Array, int]:
    """As a Table takes them. A run of rows is not copied."""
    if len(rows) and rows[-1] - rows[0] < len(rows):
        ends = matrix.indptr[rows[0] : rows[-1] + 2]
        entries = slice(ends[0], ends[-1])
        return matrix.data[entries], matrix.indices[entries], ends - ends[0], matrix.shape[1]
    part = matrix[rows]
    return part.data, part.indices, part.indptr, matrix.shape[1]


class _Rows:
    def __init__(self, arrays: tuple[Array, Array, Array, int], n_threads: int | None) -> None:
        self.arrays, self.n_threads = arrays, n_threads
        self._table = Table(arrays, None, None, n_threads)

    def times(self, vectors: Array) -> Array:
        if 2 < len(vectors) < _MANY_VECTORS:
            return np.vstack([self.times(vectors[:2]), self.times(vectors[2:])])
        return self._table.predict(vectors, np.zeros(len(vectors)))[0].T

    def less_combined(self, factors: Array) -> Array:
        """−factors @ rows."""
        if len(factors) > 2:  # More would make sums too large for the cache.
            pairs = np.split(factors, range(2, len(factors), 2))
            return np.vstack(list(map(self.less_combined, pairs)))
        return Table(self.arrays, factors.T, None, self.n_threads).transposed_product(False)[
            0, :, :-2
        ]


class Round:
    """With M = matrix + diag(shift) = [[D, C], [Cᵀ, E]], it leaves S = E − CᵀD⁻¹C to solve with."""

    def __init__(self, matrix: Any, shift: Array, is_chosen: Array, n_threads: int | None) -> None:
        self._matrix, self._shift, self._n_threads = matrix, shift, n_threads
        self.chosen, self.kept = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
        self._upper = _Rows(_rows_of(matrix, self.chosen), n_threads)
        values, columns, starts, size = self._upper.arrays
        if (columns[starts[:-1].clip(max=len(columns) - 1)] == self.chosen).all():
            diagonal = values[starts[:-1]]  # The kernels put it first.
        else:
            diagonal = matrix.diagonal()[self.chosen]
        self.pivots, lengths = diagonal + shift[self.chosen], np.diff(starts).astype(float)
        # Pairs with a full row are many, but they fall on few entries of S.
        n_kept, self.size = float(len(self.kept)), size
        n_full = np.count_nonzero(full_rows(np.diff(matrix.indptr))[self.kept])
        thin = np.maximum(lengths - 1 - n_full, 0)
        added = float(np.einsum("i,i", thin, thin)) + 2 * n_full * n_kept
        self.n_entries = min(
            added + max(matrix.nnz - 2 * len(values), 0), n_kept**2
        )  # in S, at most
        self.seconds = float(np.einsum("i,i", lengths, lengths)) * _SECONDS_PER_PAIR  # to form it
        self.seconds += self.n_entries * _SECONDS_TO_STORE
        if self.n_entries > max(_MAX_CORE_ENTRIES, 2 * matrix.nnz):
            self.seconds = math.inf

    def _spread(self, rest: Array) -> Array:
        whole = np.zeros((len(rest), self.size))
        whole[:, self.kept] = rest
        return whole

    def solve(self, rows: Array, solve_rest: Solve) -> Array:
        first = rows.take(self.chosen, axis=1) / self.pivots
        rest = rows.take(self.kept, axis=1) + self._upper.less_combined(first).take(
            self.kept, axis=1
        )
        solution = self._spread(solve_rest(rest))
        solution[:, self.chosen] = first - self._upper.times(solution) / self.pivots
        return solution

    def complement(self) -> Any:
        """S. The round then keeps only the rows that it eliminated."""
        inverse_pivots, size = np.zeros(self.size), len(self.kept)
        inverse_pivots[self.chosen] = 1 / self.pivots
        arrays = Graph(self._matrix).schur_complement(inverse_pivots, self._shift, self._n_threads)
        self._matrix = None
        return sparse.csr_array(arrays, shape=(size, size))

    def implicit_complement(self) -> tuple[Solve, Array]:
        """What multiplies by S without forming it; and its diagonal."""
        lower, shift = (
            _Rows(_rows_of(self._matrix, self.kept), self._n_threads),
            self._shift[self.kept],
        )
        values, *structure = self._upper.arrays
        taken = _Rows((values * values, *structure), self._n_threads)  # type: ignore[arg-type]
        diagonal = self._matrix.diagonal() + taken.less_combined(1 / self.pivots[None])[0]

        def times(rest: Array) -> Array:
            whole = self._spread(rest)
            whole[:, self.chosen] = self._upper.times(whole) / -self.pivots
            return np.asarray(lower.times(whole) + shift * rest)

        return times, np.maximum(diagonal[self.kept], 0) + shift


class _TooSlow(Exception):
    """The core's descent would cost more than the next stage of elimination."""


class Unsolved(Exception):
    """Rounding has outweighed the shift; or descent is too slow, and a factor too large."""


class Elimination:
    """It starts with one round, and goes further only as descent on the core proves slow.

    The stages are: S not yet formed; S formed, and thinned by more rounds; the core factored.
    """

    def __init__(
        self, matrix: Any, shift: Array, first: Array | None, n_threads: int | None
    ) -> None:
        """`first` marks rows of which no two are neighbours. By default they are sought."""
        if first is None:
            first = Graph(matrix).independent_set(np.argsort(np.diff(matrix.indptr), kind="stable"))
        self.rounds, self.n_threads = [Round(matrix, shift, first, n_threads)], n_threads
        self.core: Any = None
        self._depth = 1  # Descent keeps to the unformed S, if the core has more entries.
        self._n_entries, self._factor = matrix.nnz + 1, None
        self._saving = 1 - self.rounds[0].n_entries / self._n_entries  # of a step, by forming S
        self._operator: tuple[Solve, Array] | None = None

    @property
    def is_exact(self) -> bool:
        return self._factor is not None

    @functools.cached_property
    def _priced_factor(self) -> tuple[float, Callable[[], Solve | None]]:
        return priced_factor(self.core, self.n_threads)

    @property
    def seconds(self) -> float:
        """That the next stage would take."""
        return self.rounds[0].seconds if self.core is None else self._priced_factor[0]

    def _thinned(self, core: Any) -> Any:
        """Chains, trees and small islands go, which are what slow a descent most."""
        while (size := core.shape[0]) > _SMALL_CORE:
            lengths = np.diff(core.indptr)
            most = 1 + _FEW_NEIGHBOURS + np.count_nonzero(full_rows(lengths))
            if len(thin := np.flatnonzero(lengths <= min(most, size // 8))) < _LEAST_SHARE * size:
                break
            chosen = Graph(core).independent_set(thin[np.argsort(lengths[thin], kind="stable")])
            step = Round(core, np.zeros(size), chosen, self.n_threads)
            if len(step.chosen) < _LEAST_SHARE * size or not (step.pivots > 0).all():
                break
            self.rounds.append(step)
            core = step.complement()
        return core

    def advance(self) -> None:
        if self.seconds == math.inf:
            raise Unsolved
        if self.core is None:
            self.core = self._thinned(self.rounds[0].complement())
            if self.core.nnz < self._n_entries or not self._operator:
                self._operator, self._n_entries, self._depth = None, self.core.nnz, len(self.rounds)
            if not (self.core.diagonal() > 0).all():
                raise Unsolved
        else:
            self._depth, self._factor = len(self.rounds), self._priced_factor[1]()  # type: ignore[assignment]
            if self._factor is None:
                raise Unsolved

    def _is_too_slow(self, n_steps: float, n_vectors: int) -> bool:
        step = self._n_entries * _SECONDS_PER_ENTRY + _SECONDS_PER_STEP
        is_gamble = (
            self.core is None
            and self._saving < 0
            and len(self.rounds[0].kept) > MAX_FACTORED_COLUMNS
        )
        patience = _GAMBLE if is_gamble else 1
        return bool(n_steps * step * max(_EXPECTED_SOLVES, n_vectors) > patience * self.seconds)

    def _descend(self, rows: Array, tol: float, floor: Array | float) -> Array:
        """Conjugate gradients with Jacobi's preconditioner."""
        size, n_vectors = rows.shape[1], len(rows)
        is_cheap = self.core is None and self._is_too_slow(self._saving * _FEW_STEPS, n_vectors)
        if is_cheap or size <= _SMALL_CORE:
            raise _TooSlow
        if self._operator is None and self.core is None:
            self._operator = self.rounds[0].implicit_complement()
        elif self._operator is None:
            core = _Rows(_rows_of(self.core, np.arange(size)), self.n_threads)
            self._operator = core.times, self.core.diagonal()
        (times, diagonal), solution, residual = self._operator, np.zeros(rows.shape), rows.copy()
        direction = residual / (diagonal := np.maximum(diagonal, _LEAST_PIVOT))
        first = rho = np.maximum(dots(residual, direction), 1e-300)
        goal, active = np.clip(floor**2, tol**2 * first, first / 4), np.ones(n_vectors, bool)
        for n_steps in range(1, _MAX_STEPS + 1):
            image = times(direction)
            active &= (curvature := dots(direction, image)) > 0
            length = (active * rho / np.where(active, curvature, 1))[:, None]
            solution += length * direction
            residual -= length * image
            scaled, last = residual / diagonal, rho
            rho = np.maximum(dots(residual, scaled), 1e-300)
            active &= rho > goal
            if not active.any():
                return solution
            gained = np.log(np.minimum(rho / first, 0.5))
            needed = n_steps * float((np.log(goal / first) / gained)[active].max())
            is_long = n_steps >= _FIRST_STEPS and needed > _FEW_STEPS
            if is_long and self._is_too_slow(needed, n_vectors):
                raise _TooSlow
            direction = scaled + (rho / last)[:, None] * direction
        raise _TooSlow

    def solve(self, rows: Array, tol: float, floor: Array | float = 0.0) -> Array:
        """M⁻¹ times each row. Any descent cuts its residual by the factor tol, or to the floor."""
        while True:
            solve: Solve = self._factor or functools.partial(self._descend, tol=tol, floor=floor)
            for step in reversed(self.rounds[: self._depth]):
                solve = functools.partial(step.solve, solve_rest=solve)
            try:
                return solve(rows)
            except _TooSlow:
                self.advance()
