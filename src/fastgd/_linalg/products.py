"""Products and norms of vectors that are held as the rows of a matrix.

None of these wakes BLAS's threads, which would go on spinning during fastgd's next pass over X.
"""

import itertools
import math
from typing import Any

import numpy as np

from fastgd._kernels.fastgd_driver import Table
from fastgd._linalg.threads import NEVER_THREADED_FLOPS
from fastgd._types import Array

# A sparse product is cut into pieces of about this many multiplications.
_MULTIPLICATIONS_AT_A_TIME = 5e6


def dots(a: Array, b: Array) -> Array:
    """Return the inner product of each row of `a` with the same row of `b`. Both are (k, d)."""
    return np.asarray(np.einsum("ij,ij->i", a, b))


def norms(rows: Array) -> Array:
    """Return the Euclidean norm of each row of a (k, d) array."""
    return np.sqrt(dots(rows, rows))


def length(vector: Array) -> float:
    """Return the Euclidean norm of one vector, of shape (d,)."""
    return math.sqrt(np.einsum("i,i", vector, vector))


def products_of_rows(a: Array, b: Array, n_threads: int | None) -> Array:
    """Return a @ b.T, of shape (m, k), where `a` is (m, d) and `b` is (k, d).

    A product that is large enough for threads runs on fastgd's own kernel and threads.
    """
    if a.size * len(b) < NEVER_THREADED_FLOPS:
        return np.asarray(a @ b.T)
    if len(a) < len(b):  # The kernel shares the rows of `a` among its threads.
        return products_of_rows(b, a, n_threads).T
    if a.itemsize not in a.strides:
        a = np.ascontiguousarray(a)
    return Table(a, None, None, n_threads).predict(b, np.zeros(len(b)))[0]


def sparse_product(left: Any, right: Any) -> Any:
    """Return left @ right for CSR matrices. It works in pieces, so that Ctrl-C is noticed."""
    from scipy import sparse

    work_before_row = left.indptr * (right.nnz / right.shape[0])
    marks = np.arange(0, work_before_row[-1] + 1, _MULTIPLICATIONS_AT_A_TIME)
    starts = np.unique(np.searchsorted(work_before_row, marks))
    edges = itertools.pairwise([*starts, left.shape[0]])
    return sparse.vstack([left[start:stop] @ right for start, stop in edges], format="csr")
