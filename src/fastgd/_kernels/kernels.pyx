"""The passes over X. This source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New

from fastgd._kernels.job cimport Kernels

include "lines.pxi"
include "tiles.pxi"
include "csr.pxi"
include "sweep.pxi"
include "patches.pxi"
include "narrow.pxi"
include "compensated.pxi"
include "gram.pxi"
include "interleaved.pxi"
include "narrow_gram.pxi"
include "border.pxi"
include "csr_products.pxi"


cdef void update(double* theta, const double* gradient, double rate, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        theta[j] -= rate * gradient[j]


cdef Kernels kernels = Kernels(
    sweep=sweep, narrow_sweep=narrow_sweep, compensated_sweep=compensated_sweep, read=read,
    interleaved_sweep=interleaved_sweep, border=border, narrow_gram=narrow_gram, gram=gram,
    single_gram=single_gram, sparse_products=sparse_products, update=update, lanes=LANES,
)
table = PyCapsule_New(&kernels, "fastgd.kernels", NULL)
