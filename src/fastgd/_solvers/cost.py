"""The cost model: every choice between preconditioners is made here.

Times are nominal seconds on two cores. Only their ratios matter, and they are constants rather
than measurements so that a fit repeats itself bit for bit.
"""

import math

from fastgd._data.base import Costs as Declared

MAX_FACTORED_COLUMNS = 20_000  # a d × d float64 matrix then takes 3.2 GB
_MAX_WIDE_ELEMENTS = 1e8  # unless X is dense and in memory: a wide factor is as large as that
_SMALL_ELEMENTS = 2**18
_LAPACK_FLOPS = 5e10
_ROUGH_STEPS = 6


def require_factorable(n_columns: int, what: str, alternative: str) -> None:
    if n_columns > MAX_FACTORED_COLUMNS:
        raise ValueError(
            f"{what} needs a d × d matrix, so it takes at most {MAX_FACTORED_COLUMNS:,} columns; "
            f"X has {n_columns:,}. {alternative}"
        )


class Costs:
    """What each preconditioner costs, in passes over X; infinity where it cannot be built."""

    def __init__(self, load: Declared, n_columns: int, n_targets: int) -> None:
        n, d = load.n_rows, n_columns
        read = load.n_bytes / load.bytes_per_second + load.latency
        # A conjugate step carries the probe beside the targets; four share one reading of X.
        seconds = read * max(1, (n_targets + 1) / 4)
        # Besides d³ operations, a factor is copied and scanned about ten times.
        factor = 2 / 3 * d**3 / _LAPACK_FLOPS + 1e-8 * d**2
        fits = d <= MAX_FACTORED_COLUMNS
        self.n_rows, self.n_columns = n, d
        self.can_split = load.can_recombine
        self.is_small = n * d <= _SMALL_ELEMENTS
        self.gram = (load.gram + factor + read) / seconds if fits and n > d else math.inf
        self.rough_gram = math.inf
        if load.single_precision_gram < math.inf and self.gram < math.inf:
            self.rough_gram = (load.single_precision_gram + factor + read) / seconds + _ROUGH_STEPS
        elif n > d:
            # Reckon on eliminating half the columns.
            self.rough_gram = (load.sparse_gram + factor / 8) / seconds + _ROUGH_STEPS
        self.qr = math.inf
        if fits if n > d else n * d <= _MAX_WIDE_ELEMENTS or load.fits_densely:
            # Any column might be dependent, which takes an SVD to settle.
            flops = 2 * max(n, d) * min(n, d) ** 2 + 20 * d * min(n, d) ** 2
            self.qr = flops / _LAPACK_FLOPS / seconds

    def starts_with_factor(self, tol: float) -> bool:
        """Whether a factor costs little more than scaling the columns would at its very best."""
        # Even independent columns are correlated by chance, and that sets the rate of descent.
        rate = min(
            math.sqrt(min(self.n_rows, self.n_columns) / max(self.n_rows, self.n_columns)), 0.9
        )
        best = 1 + math.log(min(tol, 0.1)) / math.log(rate)
        return self.is_small or min(self.gram, self.qr) <= 1.5 * best

    def starts_with_gram(self, tol: float) -> bool:
        return self.gram < math.inf and self.starts_with_factor(tol)


def should_give_up(passes: int, reduction: float, goal: float, rival: float) -> bool:
    """Whether to stop a descent for a stronger preconditioner that costs `rival` passes.

    So far `passes` have shrunk the gradient by the factor `reduction`; `goal` is the factor needed.
    """
    if rival == math.inf:
        return False
    if passes >= 2 * rival:
        return True  # However near the end looks, this bounds the time wasted.
    if passes < max(1, rival // 20) or reduction <= goal:
        return False
    return reduction >= 1 or passes * (math.log(goal) / math.log(reduction) - 1) > rival
