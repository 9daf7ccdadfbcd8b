# The compiled fit of a wide X with no intercept, penalty or weights: coef = Xᵀa, where X·Xᵀa = y.


cdef bint standardise_rows(Fit* fit, double* trace) noexcept nogil:
    """X·Xᵀ with a unit diagonal. Rows of zeros are left out."""
    cdef Py_ssize_t n = fit.size, i, j
    cdef const double* squares = fit.products.sums + fit.products.job.width
    cdef Strided X = strided_X(&fit.exact.job)
    cdef double* row
    cdef const double* products
    fit.weight, fit.rank, fit.entry_error, trace[0] = n, 0, fit.limits.gram_error, 0
    for i in range(n):
        if squares[i] and not is_safe(fit, sqrt(squares[i])):
            return False
        for j in range(0 if squares[i] else fit.d):
            if value_at(&X, i, j):  # Its square has underflowed.
                return False
        fit.inverse_scale[i] = 1 / sqrt(squares[i]) if squares[i] else 0
        fit.rank, trace[0] = fit.rank + (squares[i] > 0), trace[0] + squares[i]
        row, products = fit.factor + i * fit.width, product_row(fit, i)
        for j in range(i):
            row[j] = products[j] * fit.inverse_scale[i] * fit.inverse_scale[j]
        row[i] = 1
    return True


cdef int solve_wide(Fit* fit) except -1 nogil:
    cdef Py_ssize_t n = fit.size, d = fit.d, k = fit.k, width = fit.width, t, i
    cdef Strided y = fit.products.job.y
    cdef Plan* combine = &fit.exact
    cdef Plan* predicting = &fit.other
    cdef double trace, target, squares, distance, goal, most = 0
    cdef double* sums
    cdef bint is_done, is_zero
    execute(&fit.products)
    if not (standardise_rows(fit, &trace) and factorise(fit)):
        return 0
    for i in range(n):
        most = max(most, fit.inverse_scale[i])
    # No direction may be as small as the rounding of X's values, which the rank rule would judge.
    cdef double rounding = fit.model.rounding + fit.limits.factorisation_error
    if rounding * sqrt(trace) * most * fit.norm >= 1:
        return 0
    fit.losses[0] = 0
    for t in range(k):
        squares, fit.value[t], is_zero = 0, 0, True
        for i in range(n):
            target = fit.residuals[t * width + i] = value_at(&y, i, t)
            squares, is_zero = squares + target * target, is_zero and target == 0
            fit.value[t] += 0 if fit.inverse_scale[i] else target * target / n
        if not (is_zero or is_safe(fit, sqrt(squares))):
            return 0
        fit.y_deviation[t] = sqrt(squares / n)
        fit.losses[0] += squares / 2

    # Each sweep is at θ = 0, and so gives minus the product of X, or of Xᵀ, with its y.
    combine.job.y = Strided(fit.residuals, False, 1, width)
    predicting.job.y = Strided(fit.theta + 1, False, 1, 1 + d)
    clear(fit.theta, k * (1 + d))
    goal = EPS if fit.model.is_small else fit.model.tol
    while fit.n_steps < MAX_STEPS:
        is_done = True
        for t in range(k):
            for i in range(n):
                fit.step[i] = fit.residuals[t * width + i] * fit.inverse_scale[i]
            distance = sqrt(substitute(fit))
            for i in range(n):
                fit.residuals[t * width + i] = fit.step[i] * fit.inverse_scale[i]
            # The error's length is under contraction · distance, and no column's under √trace.
            is_done &= sqrt(trace / n) * fit.contraction * distance <= goal * fit.y_deviation[t]
        execute(combine)
        for t in range(k):
            sums = combine.sums + t * combine.job.width
            kernels.update(sums, sums + k * combine.job.width, -1, d)
            kernels.update(fit.theta + t * (1 + d) + 1, sums, 1, d)
        record_step(fit)
        if is_done:
            return 1
        execute(predicting)
        for t in range(k):
            sums = predicting.sums + t * predicting.job.width
            for i in range(n):
                fit.residuals[t * width + i] = value_at(&y, i, t) + sums[i]
                fit.residuals[t * width + i] += sums[k * predicting.job.width + i]
    return 0
