"""Chooses the instruction set, and runs the kernels on Python's arrays.

threadpoolctl finds a library by its file name, hence this module's.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer

from fastgd._kernels.shared.job cimport Kernels

import importlib
import os
import sys

import numpy as np

cdef extern from "driver/cpu.hpp":
    bint has_avx2()
    bint has_avx512()
    bint is_amd()

cdef bint on_amd = is_amd()


cdef bint corrupts_masks() except -1:
    """Before 12.2, which is Darwin 21.3, macOS can lose AVX-512's mask registers at a signal."""
    return sys.platform == "darwin" and list(map(int, os.uname().release.split("."))) < [21, 3]


SUPPORTED_ISAS = (
    ("baseline",) + ("avx2",) * has_avx2() + ("avx512",) * (has_avx512() and not corrupts_masks())
)
ISA = os.environ.get("FASTGD_ISA") or SUPPORTED_ISAS[len(SUPPORTED_ISAS) - 1]
if ISA not in SUPPORTED_ISAS:
    raise ImportError(
        f"FASTGD_ISA={ISA} is not an instruction set that fastgd can run on this machine; "
        f"unset it, or choose from {', '.join(SUPPORTED_ISAS)}"
    )
# Only now: even a variant's start-up code may use its instructions.
cdef const Kernels* kernels = <const Kernels*>PyCapsule_GetPointer(
    importlib.import_module(f"fastgd._kernels.{ISA}").table, "fastgd.kernels"
)
cdef object empty = np.empty, zeros = np.zeros, ndarray = np.ndarray

include "driver/arrays/buffers.pxi"
include "driver/arrays/double_double.pxi"
include "driver/passes/plan.pxi"
include "driver/arrays/fields.pxi"
include "driver/passes/sweeps.pxi"
include "driver/passes/products.pxi"
include "driver/arrays/matrices.pxi"
include "driver/solvers/terms.pxi"
include "driver/solvers/minimise.pxi"
include "driver/compiled_fit/state.pxi"
include "driver/compiled_fit/tall.pxi"
include "driver/compiled_fit/wide.pxi"
include "driver/compiled_fit/calls.pxi"
include "driver/compiled_fit/signs.pxi"
include "driver/compiled_fit/stack.pxi"
include "driver/sparse/sparse_rows.pxi"
include "driver/sparse/coded_gram.pxi"
include "driver/sparse/elimination.pxi"
include "driver/passes/table.pxi"
include "driver/solvers/textbook.pxi"
include "driver/passes/selection.pxi"
include "driver/solvers/coordinates.pxi"
include "driver/passes/one_call.pxi"


cdef const Kernels* chosen_kernels() noexcept nogil:
    return kernels
