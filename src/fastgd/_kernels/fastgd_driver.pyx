"""Chooses the instruction set, and runs the kernels on Python's arrays.

threadpoolctl finds a library by its file name, hence this module's.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer

from fastgd._kernels.job cimport Kernels

import importlib
import os
import sys

import numpy as np

cdef extern from "cpu.hpp":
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

include "buffers.pxi"
include "double_double.pxi"
include "plan.pxi"
include "fields.pxi"
include "sweeps.pxi"
include "products.pxi"
include "matrices.pxi"
include "minimise.pxi"
include "quick.pxi"
include "quick_tall.pxi"
include "quick_wide.pxi"
include "quick_calls.pxi"
include "quick_face.pxi"
include "quick_stack.pxi"
include "sparse_rows.pxi"
include "coded_gram.pxi"
include "elimination.pxi"
include "table.pxi"
include "textbook.pxi"
include "selection.pxi"
include "coordinates.pxi"
include "one_call.pxi"


cdef const Kernels* chosen_kernels() noexcept nogil:
    return kernels
