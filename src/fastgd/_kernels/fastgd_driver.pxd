# What the driver exports to compiled code. Only fastgd/cython_api.pyx uses it.

from fastgd._kernels.shared.job cimport Kernels

cdef const Kernels* chosen_kernels() noexcept nogil
cdef double serial_loss_gradient(
    const double* theta, const void* X, const void* y, bint single,
    Py_ssize_t n, Py_ssize_t d, double* gradient,
) noexcept nogil
