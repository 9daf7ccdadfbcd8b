"""Checks on the indices of a sparse matrix."""

from typing import Any

import numpy as np

from fastgd._kernels.fastgd_driver import DAMAGED_SPARSE
from fastgd._types import Array


def check_range(indices: Array, end: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= end):
        raise ValueError(DAMAGED_SPARSE)


def check_start(indptr: Array, n_lines: int) -> None:
    if len(indptr) != n_lines + 1 or indptr[0]:
        raise ValueError(DAMAGED_SPARSE)


def check_structure(X: Any) -> None:
    """SciPy's own routines trust the indices, and crash on bad ones."""
    if X.format == "coo":
        for indices, end in zip((X.row, X.col), X.shape, strict=True):
            check_range(indices, end)
            if len(indices) != len(X.data):
                raise ValueError(DAMAGED_SPARSE)
    elif X.format in ("csr", "csc", "bsr"):
        major, minor = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
        if X.format == "csc":
            major, minor = minor, major
        check_start(X.indptr, major)
        check_range(X.indptr, min(len(X.indices), len(X.data)) + 1)
        check_range(X.indices[: X.indptr[-1]], minor)
        check_range(np.diff(X.indptr), len(X.indices) + 1)
