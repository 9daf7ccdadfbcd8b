"""The passes over X. This source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New

from fastgd._kernels.job cimport Kernels

include "lines.pxi"
include "tiles.pxi"
include "csr.pxi"
include "sweep.pxi"
include "compensated.pxi"
include "gram.pxi"
include "products.pxi"


cdef void update(double* theta, const double* gradient, double rate, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        theta[j] -= rate * gradient[j]


cdef Kernels kernels = Kernels(
    sweep=sweep, compensated_sweep=compensated_sweep, predict=predict, products=products,
    single_products=single_products, read=read, update=update,
)
table = PyCapsule_New(&kernels, "fastgd.kernels", NULL)
