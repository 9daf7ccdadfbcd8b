"""The numbers behind the promises, which the general solver and the compiled one share.

The bounds on rounding are heuristics. They allow for errors of random sign, not for the worst case.
"""

from fastgd._types import EPS

DOUBLE_TOL, SINGLE_TOL = 1e-12, 1e-6  # by default, for X in float64 and in anything coarser
OBJECTIVE_TOL = 1e-9  # with an L1 term or `positive`, for J over the least J
PATH_TOL = 1e-7  # for the fits along a path, by bounds that are pessimistic
SMALL_ELEMENTS = 2**18  # A problem of no more is refined to its last digit,
LAST_DIGIT = 1e-24  # which for a small coefficient, or the intercept, is this beside the largest.
STRAY = 1e-13  # Beside the largest, a coefficient that may be zero and is no larger is made so.
# A column whose deviation is under this share of its root mean square may be a constant that was
# computed, and so carries the rounding of its inputs as well as its own.
CONSTANT_SPREAD = 1e-12
SAFE_MAGNITUDE = 1e60  # A product of five such factors stays within float64.

# Relative to the size of the terms: the rounding in a pass's sum over rows, which is about
# √m · eps / 2 after m ≤ 4096 additions; and in a residual's much shorter sum over columns.
SUMMING_ERROR, RESIDUAL_ERROR = 32 * EPS, 4 * EPS
FACTORISATION_ERROR = 1e-13  # of a column: some 30 times what QR's first block loses

MAX_SHIFT = 100  # a sum of squares over the same about the mean, before the pass is repeated
MAX_CANCELLATION = 1e5  # A value subtracted from one so much larger has too few digits to report.
MAX_CONTRACTION = 1e-2  # of the error, in each step of refinement with a Cholesky factor
