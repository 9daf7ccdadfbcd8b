"""The Gram matrix on a GPU, by cuBLAS's batched matrix product."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import cublas

# The Gram matrix is formed in panels of this many rows, so that little above its diagonal is
# computed. A heuristic.
_PANEL = 128
# cuBLAS takes its factors alpha and beta by their address on the host. Both are 1.
_ONE = np.ones(1)
# The bytes in a float64.
_ITEMSIZE = 8


def add_products(Z: Any, products: Any) -> None:
    """Cut Z's rows into equal batches, and add the Gram matrix of batch b to products[b].

    Z is a contiguous float64 matrix of shape (batches · rows, width), in either order. `products`
    has shape (batches, width, width), and only its lower triangles are complete afterwards.
    cuBLAS is called directly because `cupy.matmul` would copy Zᵀ first, which takes longer than the
    product.
    """
    n_batches, width, _ = products.shape
    batch_rows = len(Z) // n_batches
    one = _ONE.ctypes.data
    # cuBLAS is column-major, so it sees a row-major Z as Zᵀ. The steps are counted in entries.
    if Z.flags.c_contiguous:
        operations = (cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T)
        row_step, column_step = width, 1
        leading_dimension = row_step
    else:
        operations = (cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N)
        row_step, column_step = 1, len(Z)
        leading_dimension = column_step

    batch_step = batch_rows * row_step
    for first in range(0, width, _PANEL):
        # products[b, first:end, :end] += Z_b[:, first:end]ᵀ · Z_b[:, :end]. Each operand is given
        # as its address, its leading dimension and its step from one batch to the next.
        end = min(first + _PANEL, width)
        left = (Z.data.ptr, leading_dimension, batch_step)
        right = (Z.data.ptr + _ITEMSIZE * first * column_step, leading_dimension, batch_step)
        out = (products.data.ptr + _ITEMSIZE * first * width, width, width * width)
        sizes = (end, end - first, batch_rows)
        handle = cupy.cuda.get_cublas_handle()
        cublas.dgemmStridedBatched(
            handle, *operations, *sizes, one, *left, *right, one, *out, n_batches
        )
