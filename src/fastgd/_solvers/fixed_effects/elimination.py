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

from fastgd._kernels.fastgd_driver import Graph
from fastgd._linalg import MAX_FACTORED_COLUMNS, length
from fastgd._solvers.fixed_effects.core_descent import Operator, SparseRows
from fastgd._solvers.fixed_effects.sparse_factor import Solve, full_rows, priced_factor
from fastgd._solvers.result import Status
from fastgd._solvers.trace import Halt
from fastgd._types import Array

# Heuristics. Eliminating a row with so few neighbours adds no more entries than it removes.
_FEW_NEIGHBOURS, _LEAST_SHARE, _SMALL_CORE, _MAX_CORE_ENTRIES = 4, 1 / 16, 300, 1e8
_SECONDS_PER_PAIR, _SECONDS_TO_STORE = 6e-10, 2e-8  # in forming S
_SECONDS_PER_ENTRY, _SECONDS_PER_STEP = 5e-10, 5e-5  # in a descent
_EXPECTED_SOLVES, _FEW_STEPS = 6, 25
_GAMBLE = 30  # times the price of a larger S, which only perhaps leads to a factor


class _TooSlow(Exception):
    """The core's descent would cost more than the next stage of elimination."""


def with_short_indices(matrix: Any) -> Any:
    """A CSR matrix, as elimination takes it."""
    if matrix.nnz >= 2**31:
        raise Halt(Status.NO_PRECONDITIONER)
    matrix.indices = np.asarray(matrix.indices, np.int32)
    matrix.indptr = np.asarray(matrix.indptr, np.int32)
    return matrix


class Round:
    """With M = matrix + diag(shift) = [[D, C], [Cᵀ, E]], it leaves S = E − CᵀD⁻¹C to solve with."""

    def __init__(self, matrix: Any, shift: Array, is_chosen: Array, n_threads: int | None) -> None:
        self._matrix, self._shift, self._n_threads = matrix, shift, n_threads
        self.chosen, self.kept = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
        self._upper = upper = SparseRows.of(matrix, self.chosen, n_threads)
        firsts, self.size = upper.starts[:-1].clip(max=len(upper.columns) - 1), upper.width
        is_first = (upper.columns[firsts] == self.chosen).all()  # The kernels put it there.
        diagonal = upper.values[firsts] if is_first else matrix.diagonal()[self.chosen]
        self.pivots = diagonal + shift[self.chosen]
        self.n_entries, self.seconds = self._price()

    def _price(self) -> tuple[float, float]:
        """A bound on the entries of S, and the nominal seconds that it would take to form."""
        matrix, n_kept, lengths = self._matrix, float(len(self.kept)), np.diff(self._upper.starts)
        # Pairs with a full row are many, but they fall on few entries of S.
        n_full = np.count_nonzero(full_rows(np.diff(matrix.indptr))[self.kept])
        added = length(np.maximum(lengths - 1.0 - n_full, 0)) ** 2 + 2 * n_full * n_kept
        n_entries = min(added + max(matrix.nnz - 2 * len(self._upper.values), 0), n_kept**2)
        seconds = length(lengths * 1.0) ** 2 * _SECONDS_PER_PAIR + n_entries * _SECONDS_TO_STORE
        fits = n_entries <= max(_MAX_CORE_ENTRIES, 2 * matrix.nnz)
        return n_entries, seconds if fits else math.inf

    def _spread(self, rest: Array) -> Array:
        whole = np.zeros((len(rest), self.size))
        whole[:, self.kept] = rest
        return whole

    def solve(self, rows: Array, solve_rest: Solve) -> Array:
        first = rows.take(self.chosen, axis=1) / self.pivots
        rest = (rows + self._upper.less_combined(first)).take(self.kept, axis=1)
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

    def implicit_complement(self) -> Operator:
        """S, without forming it."""
        lower = SparseRows.of(self._matrix, self.kept, self._n_threads)
        taken, shift = (
            self._upper.squared().less_combined(1 / self.pivots[None]),
            self._shift[self.kept],
        )

        def times(rest: Array) -> Array:
            whole = self._spread(rest)
            whole[:, self.chosen] = self._upper.times(whole) / -self.pivots
            return np.asarray(lower.times(whole) + shift * rest)

        return Operator(times, (self._matrix.diagonal() + taken[0])[self.kept] + shift)


class Elimination:
    """It starts with one round, and goes further only as descent on the core proves slow.

    The stages are: S not yet formed; S formed, and thinned by more rounds; the core factored. It
    halts the solver if rounding outweighs the shift, or if descent is slow and no stage is left.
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
        self._factor: Solve | None = None
        self._n_entries = matrix.nnz + 1  # that a step of descent reads
        self._saving = 1 - self.rounds[0].n_entries / self._n_entries  # of a step, by forming S
        self._operator: Operator | None = None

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
        has_failed = self.seconds == math.inf
        if self.core is None and not has_failed:
            self.core = self._thinned(self.rounds[0].complement())
            has_failed = not (self.core.diagonal() > 0).all()
            if self.core.nnz < self._n_entries or not self._operator:
                self._operator, self._n_entries, self._depth = None, self.core.nnz, len(self.rounds)
        elif not has_failed:
            self._depth, self._factor = len(self.rounds), self._priced_factor[1]()
            has_failed = self._factor is None
        if has_failed:
            raise Halt(Status.NO_PRECONDITIONER)

    def _is_too_slow(self, n_steps: float, n_vectors: int) -> bool:
        step = self._n_entries * _SECONDS_PER_ENTRY + _SECONDS_PER_STEP
        is_large = self._saving < 0 and len(self.rounds[0].kept) > MAX_FACTORED_COLUMNS
        patience = _GAMBLE if is_large and self.core is None else 1
        return bool(n_steps * step * max(_EXPECTED_SOLVES, n_vectors) > patience * self.seconds)

    def _descend(self, rows: Array, tol: float, floor: Array | float) -> Array:
        def gives_up(n_steps: float) -> bool:
            return n_steps > _FEW_STEPS and self._is_too_slow(n_steps, len(rows))

        is_cheap = self.core is None and self._is_too_slow(self._saving * _FEW_STEPS, len(rows))
        if is_cheap or rows.shape[1] <= _SMALL_CORE:
            raise _TooSlow
        if self._operator is None and self.core is None:
            self._operator = self.rounds[0].implicit_complement()
        elif self._operator is None:
            core = SparseRows.of(self.core, np.arange(rows.shape[1]), self.n_threads)
            self._operator = Operator(core.times, self.core.diagonal())
        if (solution := self._operator.solve(rows, tol, floor, gives_up)) is None:
            raise _TooSlow
        return solution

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
