# The compiled fit with an L1 term or `positive`, for one target. The active set finds the signs, and
# what is left is the compiled fit of the columns in use, with the L1 term as a constant slope.

# A heuristic, far above the gradient's rounding. A column so near its condition is declined.
cdef double CLEAR_SLOPE = 1e-8
cdef double STRAY = _limits.STRAY
cdef object ONE = np.ones(1)


cdef bint choose_signs(Fit* fit) except -1:
    """Leave out the columns that are zero at the optimum. False unless that is plain."""
    cdef Py_ssize_t d = fit.d, i, j
    cdef const double* cross = product_row(fit, d + 1)
    cdef const double* sums = product_row(fit, d)
    cdef double y_gap = cross[d] / fit.weight if fit.model.fit_intercept else 0
    cdef double deviation = fit.y_deviation[0], scale
    matrix, vectors, scalars = empty((d, d)), zeros((5, 1, d)), empty((1, 2))
    cdef double* A = view(matrix).doubles()
    cdef double* out = view(vectors).doubles()
    for i in range(d):
        for j in range(i):
            A[i * d + j] = A[j * d + i] = fit.factor[i * fit.width + j]
        A[i * d + i], scale = 1 - fit.ridge[i], fit.inverse_scale[i] / fit.weight
        out[d + i] = (y_gap * sums[i] - cross[i]) * scale
        out[2 * d + i] = fit.model.l1 * scale if scale else deviation
        out[3 * d + i], out[4 * d + i] = fit.ridge[i], sqrt(8 * fit.entry_error)
    out = view(scalars).doubles()
    out[0], out[1] = deviation * deviation, CLEAR_SLOPE * deviation
    start, gradient, l1, l2, errors = vectors
    max_rank = d if fit.model.alpha else min(d, fit.products.job.n - fit.model.fit_intercept)
    u, reports = ActiveSet(
        matrix, errors[0], is_root=False, entry_error=fit.entry_error, chance=0, max_rank=max_rank
    ).solve(start, gradient, start[:, :0], scalars, (l1, l2[0], fit.model.positive), ONE)
    if view(reports).doubles()[3] != 0:  # It has ties, or is unsolved.
        return False
    out = view(u).doubles()
    for i in range(d):
        fit.signs[i] = (out[i] > 0) - (out[i] < 0)
        fit.inverse_scale[i] *= fabs(fit.signs[i])
        for j in range(i):
            fit.factor[i * fit.width + j] *= fabs(fit.signs[i] * fit.signs[j])
    return True


cdef bint keeps_its_signs(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.d):
        if fit.signs[j] and not (
            fit.signs[j] * fit.theta[1 + j] > STRAY * fit.size_of[0] * fit.inverse_scale[j]
        ):
            return False
    return True
