# fastgd's kernels for compiled callers. They run on the calling thread, on the best instruction
# set, and need neither the GIL nor a link step.
#
# X is n × d, row-major and contiguous. The loss is ½ Σ (X @ theta − y)², and `gradient` (d values)
# is overwritten with its gradient. If n < 0, d < 1 or memory runs out, both are NaN.

cdef double loss_gradient_f64(const double* theta, const double* X, const double* y,
                              Py_ssize_t n, Py_ssize_t d, double* gradient) noexcept nogil
cdef double loss_gradient_f32(const double* theta, const float* X, const float* y,
                              Py_ssize_t n, Py_ssize_t d, double* gradient) noexcept nogil

# theta −= learning_rate · gradient
cdef void update_theta(double* theta, const double* gradient, double learning_rate,
                       Py_ssize_t d) noexcept nogil
