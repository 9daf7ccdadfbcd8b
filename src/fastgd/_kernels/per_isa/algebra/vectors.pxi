# Simple loops over vectors, such as one target's coefficients. They live among the kernels so that
# the compiler vectorises them for each instruction set.

from libc.math cimport fabs
from libc.string cimport memcpy


cdef void update(double* theta, const double* gradient, double rate, Py_ssize_t d) noexcept nogil:
    """Subtract rate · gradient from theta."""
    cdef Py_ssize_t j
    for j in range(d):
        theta[j] -= rate * gradient[j]


cdef void mix(
    double* row, double keep, const double* other, double add, Py_ssize_t d
) noexcept nogil:
    """Replace `row` with keep · row + add · other."""
    cdef Py_ssize_t j
    for j in range(d):
        row[j] = keep * row[j] + add * other[j]


cdef double largest(const double* values, const double* weights, Py_ssize_t d) noexcept nogil:
    """Return max |values · weights|, or NaN if any product is NaN.

    Non-negative floats are ordered as their bits are, with NaN last, so it compares integers.
    """
    cdef int64_t most = 0, bits
    cdef double size
    cdef Py_ssize_t j
    for j in range(d):
        size = fabs(values[j] * weights[j])
        memcpy(&bits, &size, 8)
        most = max(most, bits)
    memcpy(&size, &most, 8)
    return size


cdef bint is_within(const void* values, bint single, Py_ssize_t count, double limit) noexcept nogil:
    """Return whether no value is NaN, or beyond ±limit. They are float32 if `single`."""
    cdef Py_ssize_t i, n_within = 0
    if single:
        for i in range(count):
            n_within += fabs((<const float*>values)[i]) <= limit
    else:
        for i in range(count):
            n_within += fabs((<const double*>values)[i]) <= limit
    return n_within == count


cdef void subtract_dot(
    double* high, double* low, const double* coef, const double* x, const double* x_low,
    Py_ssize_t d,
) noexcept nogil:
    """Subtract coef · (x + x_low) from high + low, in compensated arithmetic."""
    cdef Vec sum_high = splat(0), sum_low = splat(0)
    cdef Py_ssize_t j = 0
    cdef Mask mask
    while j < d:
        mask = first_lanes(min(d - j, <Py_ssize_t>LANES))
        two_product_add(
            &sum_high, &sum_low, splat(0) - load_some(coef + j, mask), load_some(x + j, mask),
            load_some(x_low + j, mask), True,
        )
        j += LANES
    add_lanes(high, low, sum_high, sum_low)
