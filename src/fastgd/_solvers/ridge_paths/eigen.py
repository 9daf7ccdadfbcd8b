"""The eigensolver, and the limit on error, that the primal and the dual band share."""

from scipy import linalg

from fastgd._limits import PATH_TOL
from fastgd._linalg import blas_threads
from fastgd._types import Array

# A heuristic: the most that a matrix's rounding may be, over its least eigenvalue, if it is to give
# fits to within PATH_TOL. The bounds on that rounding are pessimistic by more than this factor.
MAX_MATRIX_ERROR = 10 * PATH_TOL


def eigh(matrix: Array, n_threads: int | None) -> tuple[Array, Array]:
    """Return a symmetric matrix's ascending eigenvalues, and its eigenvectors as columns.

    The matrix may be overwritten.
    """
    with blas_threads(4 * len(matrix) ** 3, n_threads):
        # The transpose is the same matrix in LAPACK's column-major order, so it needs no copy.
        return tuple(linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False))
