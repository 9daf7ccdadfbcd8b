# The loop of the textbook solver.


cdef int evaluate(
    Plan* plan, const double* theta, double alpha, bint fit_intercept, double* gradient,
    double* loss,
) except -1 nogil:
    """J and its gradient at theta, whose k rows are [intercept, coef]. Returns as `execute`."""
    cdef Py_ssize_t k = plan.job.k, d = plan.job.d, width = plan.job.width, t, j
    for t in range(k):
        plan.theta[k * width + t] = theta[t * (d + 1)]
        copy(plan.theta + t * width, theta + t * (d + 1) + 1, d)
    clear_sums(plan)
    cdef int fault = execute(plan)
    cdef const double* sums = plan.sums
    cdef double squares = 0
    for _ in range(k):
        squares += sums[width - 1]
        gradient[0] = sums[width - 2] if fit_intercept else 0
        for j in range(1, d + 1):
            gradient[j] = sums[j - 1] + alpha * theta[j]
            squares += alpha * theta[j] * theta[j]
        sums, theta, gradient = sums + width, theta + d + 1, gradient + d + 1
    loss[0] = squares / 2
    return fault


def update(theta, gradient, double rate):
    """theta -= rate · gradient."""
    cdef Py_ssize_t d = len(theta)
    cdef View coef = writable_doubles(theta, "theta", (d,))
    cdef View slope = readable_doubles(gradient, "gradient", (d,))
    with nogil:
        kernels.update(coef.doubles(), slope.doubles(), rate, d)
