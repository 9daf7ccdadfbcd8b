"""Linear algebra on plain arrays. Nothing here knows of data, losses or solvers.

- `threads` keeps BLAS to no more threads than the caller allows and the work repays.
- `products` has products and norms of rows, which is how the project holds vectors.
- `triangles` makes and merges R factors, and gives the nominal cost of a Cholesky factor.
- `conjugate_gradients` has the recurrence that every use of conjugate gradients shares.
- `norm_estimate` estimates the 2-norm of an operator by the power method.

The names of the first three are exported from here. Importing this package must not import SciPy,
so the functions that need it import it when they are called.
"""

from fastgd._linalg.products import dots, length, norms, products_of_rows, sparse_product
from fastgd._linalg.threads import ANY_SOLVE_FLOPS, blas_threads
from fastgd._linalg.triangles import (
    LAPACK_FLOPS,
    MAX_FACTORED_COLUMNS,
    condition_number,
    factor_seconds,
    merged_triangle,
    upper_triangle,
)

__all__ = [
    "ANY_SOLVE_FLOPS",
    "LAPACK_FLOPS",
    "MAX_FACTORED_COLUMNS",
    "blas_threads",
    "condition_number",
    "dots",
    "factor_seconds",
    "length",
    "merged_triangle",
    "norms",
    "products_of_rows",
    "sparse_product",
    "upper_triangle",
]
