"""The kernels for compiled callers; cython_api.pxd documents them."""

from fastgd._kernels.fastgd_driver cimport chosen_kernels, serial_loss_gradient


cdef double loss_gradient_f64(const double* theta, const double* X, const double* y,
                              Py_ssize_t n, Py_ssize_t d, double* gradient) noexcept nogil:
    return serial_loss_gradient(theta, X, y, False, n, d, gradient)


cdef double loss_gradient_f32(const double* theta, const float* X, const float* y,
                              Py_ssize_t n, Py_ssize_t d, double* gradient) noexcept nogil:
    return serial_loss_gradient(theta, X, y, True, n, d, gradient)


cdef void update_theta(double* theta, const double* gradient, double learning_rate,
                       Py_ssize_t d) noexcept nogil:
    chosen_kernels().update(theta, gradient, learning_rate, d)
