# The compiled fit with an L1 term or `positive`, for one target. state.pxi describes `fit`.
#
# The active-set method finds which coefficients are zero at the optimum, and the signs of the rest.
# With those fixed, the L1 term is linear. What is left is tall.pxi's smooth fit of the columns that
# are not zero, with l1 · sign added to the gradient. If a sign is in doubt, the fit declines.

# A heuristic, far above the gradient's rounding. If a column at zero is about this near to breaking
# its KKT condition, relative to y's deviation, the fit declines.
cdef double CLEAR_SLOPE = 1e-8
cdef double STRAY = _limits.STRAY  # Beside the largest, a coefficient this small may be zero.
cdef object ONE = np.ones(1)       # the only strength of the penalty


cdef bint choose_signs(Fit* fit) except -1:
    """Set fit.signs, and take the zero columns out of A. Return False if a sign is in doubt."""
    cdef Py_ssize_t d = fit.d, i, j
    cdef const double* cross = product_row(fit, d + 1)
    cdef const double* sums = product_row(fit, d)
    cdef double y_gap = cross[d] / fit.weight if fit.model.fit_intercept else 0
    cdef double deviation = fit.y_deviation[0], scale

    # The active-set method's problem, about u = 0. Its A has no ridge, unlike the fit's.
    matrix = empty((d, d))
    vectors = zeros((3, 1, d))
    scalars = empty((1, 2))
    cdef View penalty = view(empty((3, d)))
    cdef double* A = view(matrix).doubles()
    cdef double* gradient = view(vectors).doubles() + d
    cdef double* column_errors = gradient + d
    cdef double* l1 = penalty.doubles()
    cdef double* lower = l1 + d
    cdef double* upper = lower + d
    for i in range(d):
        for j in range(i):
            A[i * d + j] = A[j * d + i] = fit.factor[i * fit.width + j]
        A[i * d + i] = 1 - fit.ridge[i]
        scale = fit.inverse_scale[i] / fit.weight
        gradient[i] = (y_gap * sums[i] - cross[i]) * scale
        column_errors[i] = sqrt(8 * fit.entry_error)  # 8 is quadratic.py's _PIVOT_MARGIN.
        # A constant column has no slope. Giving it a large l1 keeps it from counting as a tie.
        l1[i] = fit.model.l1 * scale if scale else deviation
        lower[i] = 0 if fit.model.positive else -INFINITY
        upper[i] = INFINITY
    cdef double* out = view(scalars).doubles()
    out[0] = deviation * deviation
    out[1] = CLEAR_SLOPE * deviation
    starts, gradients, errors = vectors
    max_rank = d if fit.model.alpha else min(d, fit.products.job.n - fit.model.fit_intercept)
    cdef ActiveSet method = ActiveSet(
        matrix, errors[0], is_r_form=False, entry_error=fit.entry_error, chance=0, max_rank=max_rank
    )
    cdef Terms terms = Terms(l1, fit.ridge, lower, upper)
    u, reports = method.follow(starts, gradients, starts[:, :0], scalars, terms, ONE)

    # This is the number of ties, the columns too near to breaking their KKT condition to be sure
    # of. It is NaN if the problem is unsolved.
    if view(reports).doubles()[3] != 0:
        return False
    out = view(u).doubles()
    for i in range(d):
        fit.signs[i] = (out[i] > 0) - (out[i] < 0)
        fit.inverse_scale[i] *= fabs(fit.signs[i])
        for j in range(i):
            fit.factor[i * fit.width + j] *= fabs(fit.signs[i] * fit.signs[j])
    return True


cdef bint keeps_its_signs(const Fit* fit) noexcept nogil:
    """Return whether each refined coefficient still clearly has the sign that was chosen."""
    cdef Py_ssize_t j
    cdef double least
    for j in range(fit.d):
        least = STRAY * fit.size_of[0] * fit.inverse_scale[j]
        if fit.signs[j] and not fit.signs[j] * fit.theta[1 + j] > least:
            return False
    return True
