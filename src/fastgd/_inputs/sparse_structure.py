"""Check the index arrays of a SciPy sparse matrix.

SciPy's own routines trust the indices, and can crash the process on bad ones. A *line* is a row of
a CSR matrix, a column of a CSC matrix, or a row of blocks of a BSR matrix.
"""

from typing import Any

import numpy as np

from fastgd._kernels.fastgd_driver import DAMAGED_SPARSE
from fastgd._types import Array


def check_range(indices: Array, end: int) -> None:
    """Refuse any index outside 0 ≤ index < end."""
    if indices.size and (indices.min() < 0 or indices.max() >= end):
        raise ValueError(DAMAGED_SPARSE)


def check_start(indptr: Array, n_lines: int) -> None:
    """Refuse an `indptr` that does not start at 0, or does not have n_lines + 1 entries."""
    if len(indptr) != n_lines + 1 or indptr[0]:
        raise ValueError(DAMAGED_SPARSE)


def check_structure(X: Any) -> None:
    """Check every index of a COO, CSR, CSC or BSR matrix. Other formats are not checked."""
    if X.format == "coo":
        for indices, end in zip((X.row, X.col), X.shape, strict=True):
            check_range(indices, end)
            if len(indices) != len(X.data):
                raise ValueError(DAMAGED_SPARSE)
    elif X.format in ("csr", "csc", "bsr"):
        n_lines, line_length = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
        if X.format == "csc":
            n_lines, line_length = line_length, n_lines
        check_start(X.indptr, n_lines)
        check_range(X.indptr, min(len(X.indices), len(X.data)) + 1)
        check_range(X.indices[: X.indptr[-1]], line_length)
        check_range(np.diff(X.indptr), len(X.indices) + 1)  # The pointers must not decrease.
