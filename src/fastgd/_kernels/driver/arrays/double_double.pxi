# Sums held as a high and a low part, good to about 32 digits.


cdef inline void two_sum(double* high, double* low, double term, double term_low) noexcept nogil:
    cdef double rounded = high[0] + term
    cdef double taken = rounded - high[0]
    low[0] += ((high[0] - (rounded - taken)) + (term - taken)) + term_low
    high[0] = rounded


def compensated_intercepts(coef, x, y):
    """y − coef @ x. Each of x, y and the result is a pair of high and low parts."""
    cdef Py_ssize_t k = len(coef), d = coef.shape[1], t
    cdef View coefs = readable_doubles(coef, "coef", (k, d))
    cdef View x_high = readable_doubles(x[0], "x", (d,)), x_low = readable_doubles(x[1], "x", (d,))
    cdef View y_high = readable_doubles(y[0], "y", (k,)), y_low = readable_doubles(y[1], "y", (k,))
    result = empty((2, k))
    cdef double* out = view(result).doubles()
    cdef double high, low
    for t in range(k):
        high, low = y_high.doubles()[t], y_low.doubles()[t]
        kernels.subtract_dot(
            &high, &low, coefs.doubles() + t * d, x_high.doubles(), x_low.doubles(), d
        )
        out[t], out[k + t] = high, 0
        two_sum(out + t, out + k + t, low, 0)
    return result[0], result[1]
