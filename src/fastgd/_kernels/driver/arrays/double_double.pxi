# Double-double arithmetic on single values. Each is an unevaluated sum, high + low, good to about
# 32 digits. See Ogita, Rump and Oishi, 2005, "Accurate Sum and Dot Product".


cdef inline void two_sum(double* high, double* low, double term, double term_low) noexcept nogil:
    """Add term + term_low to high + low. Knuth's TwoSum finds the rounding error, for `low`."""
    cdef double rounded = high[0] + term
    cdef double taken = rounded - high[0]
    low[0] += ((high[0] - (rounded - taken)) + (term - taken)) + term_low
    high[0] = rounded


def compensated_intercepts(coef, x, y):
    """Return y − coef @ x, the best intercepts if x and y are the means of X and of the targets.

    coef is (k, d). x is a pair of high and low parts of shape (d,). So are y and the result, of
    shape (k,).
    """
    cdef Py_ssize_t k = len(coef), d = coef.shape[1], t
    cdef View coefs = readable_doubles(coef, "coef", (k, d))
    cdef View x_high = readable_doubles(x[0], "x", (d,)), x_low = readable_doubles(x[1], "x", (d,))
    cdef View y_high = readable_doubles(y[0], "y", (k,)), y_low = readable_doubles(y[1], "y", (k,))
    result = empty((2, k))
    cdef double* out = view(result).doubles()
    cdef double high, low
    for t in range(k):
        high = y_high.doubles()[t]
        low = y_low.doubles()[t]
        kernels.subtract_dot(
            &high, &low, coefs.doubles() + t * d, x_high.doubles(), x_low.doubles(), d
        )
        out[t], out[k + t] = high, 0
        two_sum(out + t, out + k + t, low, 0)
    return result[0], result[1]
