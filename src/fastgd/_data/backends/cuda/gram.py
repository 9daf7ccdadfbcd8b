"""The Gram matrix on a GPU, by cuBLAS."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import cublas

_PANEL = 128  # rows of the Gram matrix at a time, so that little above its diagonal is computed
_ONE = np.ones(1)


def add_products(Z: Any, products: Any) -> None:
    """Cut Z's rows into one batch for each of `products`, and add each's lower triangle of ZᵀZ.

    cupy.matmul would copy Zᵀ first, which takes longer than the product.
    """
    (n_batches, width, _), one, plain = products.shape, _ONE.ctypes.data, cublas.CUBLAS_OP_N
    batch_rows, transposed = len(Z) // n_batches, cublas.CUBLAS_OP_T
    if Z.flags.c_contiguous:  # cuBLAS, which is column-major, then sees Zᵀ.
        operations, lead, row_step, column_step = (plain, transposed), width, width, 1
    else:
        operations, lead, row_step, column_step = (transposed, plain), len(Z), 1, len(Z)
    for first in range(0, width, _PANEL):
        end = min(first + _PANEL, width)
        left = (Z.data.ptr, lead, batch_rows * row_step)
        right = (Z.data.ptr + 8 * first * column_step, *left[1:])
        out = (products.data.ptr + 8 * first * width, width, width * width)
        sizes, handle = (end, end - first, batch_rows), cupy.cuda.get_cublas_handle()
        cublas.dgemmStridedBatched(
            handle, *operations, *sizes, one, *left, *right, one, *out, n_batches
        )
