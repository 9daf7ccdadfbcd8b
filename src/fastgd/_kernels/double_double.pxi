# Sums held as a high and a low part, good to about 32 digits.

from libc.math cimport fma


cdef inline void two_sum(double* high, double* low, double term, double term_low) noexcept nogil:
    cdef double rounded = high[0] + term
    cdef double taken = rounded - high[0]
    low[0] += ((high[0] - (rounded - taken)) + (term - taken)) + term_low
    high[0] = rounded


def exact_offsets(theta, x, y):
    """y − theta @ x to about 32 digits. x, y and the result hold high parts, then low parts."""
    cdef Py_ssize_t k = len(theta), d = theta.shape[1], t, j
    cdef View coefs = readable_doubles(theta, "theta", (k, d))
    cdef View xs = readable_doubles(x, "x", (2, d)), ys = readable_doubles(y, "y", (2, k))
    result = empty((2, k))
    cdef double* out = view(result).doubles()
    cdef double high, low, coef, x_high, x_low, product
    for t in range(k):
        high, low = ys.doubles()[t], ys.doubles()[k + t]
        for j in range(d):
            coef, x_high, x_low = coefs.doubles()[t * d + j], xs.doubles()[j], xs.doubles()[d + j]
            product = coef * x_high
            two_sum(&high, &low, -product, -fma(coef, x_high, -product) - coef * x_low)
        out[t], out[k + t] = high, 0
        two_sum(out + t, out + k + t, low, 0)
    return result
