# The quick fit of a wide X with no intercept, penalty or weights: coef = Xᵀa, where X·Xᵀa = y.


cdef bint standardise_rows(Quick* quick, double* trace) noexcept nogil:
    """X·Xᵀ with a unit diagonal. Rows of zeros are left out."""
    cdef Py_ssize_t n = quick.size, i, j
    cdef const double* squares = quick.products.sums + quick.products.job.width
    cdef Strided X = strided_X(&quick.exact.job)
    cdef double* row
    cdef const double* products
    quick.weight, quick.rank, quick.entry_error, trace[0] = n, 0, quick.limits.gram_error, 0
    for i in range(n):
        if squares[i] and not is_safe(quick, sqrt(squares[i])):
            return False
        for j in range(0 if squares[i] else quick.d):
            if value_at(&X, i, j):  # Its square has underflowed.
                return False
        quick.inverse_scale[i] = 1 / sqrt(squares[i]) if squares[i] else 0
        quick.rank, trace[0] = quick.rank + (squares[i] > 0), trace[0] + squares[i]
        row, products = quick.factor + i * quick.width, product_row(quick, i)
        for j in range(i):
            row[j] = products[j] * quick.inverse_scale[i] * quick.inverse_scale[j]
        row[i] = 1
    return True


cdef int solve_wide(Quick* quick) except -1 nogil:
    cdef Py_ssize_t n = quick.size, d = quick.d, k = quick.k, width = quick.width, t, i
    cdef Strided y = quick.products.job.y
    cdef Plan* combine = &quick.exact
    cdef Plan* fit = &quick.other
    cdef double trace, target, squares, distance, goal, most = 0
    cdef double* sums
    cdef bint is_done, is_zero
    execute(&quick.products)
    if not (standardise_rows(quick, &trace) and factorise(quick)):
        return 0
    for i in range(n):
        most = max(most, quick.inverse_scale[i])
    # No direction may be as small as the rounding of X's values, which the rank rule would judge.
    cdef double rounding = quick.model.rounding + quick.limits.factorisation_error
    if rounding * sqrt(trace) * most * quick.norm >= 1:
        return 0
    quick.losses[0] = 0
    for t in range(k):
        squares, quick.value[t], is_zero = 0, 0, True
        for i in range(n):
            target = quick.residuals[t * width + i] = value_at(&y, i, t)
            squares, is_zero = squares + target * target, is_zero and target == 0
            quick.value[t] += 0 if quick.inverse_scale[i] else target * target / n
        if not (is_zero or is_safe(quick, sqrt(squares))):
            return 0
        quick.y_deviation[t] = sqrt(squares / n)
        quick.losses[0] += squares / 2

    # Each sweep is at θ = 0, and so gives minus the product of X, or of Xᵀ, with its y.
    combine.job.y = Strided(quick.residuals, False, 1, width)
    fit.job.y = Strided(quick.theta + 1, False, 1, 1 + d)
    clear(quick.theta, k * (1 + d))
    goal = EPS if quick.model.is_small else quick.model.tol
    while quick.n_steps < MAX_STEPS:
        is_done = True
        for t in range(k):
            for i in range(n):
                quick.step[i] = quick.residuals[t * width + i] * quick.inverse_scale[i]
            distance = sqrt(substitute(quick))
            for i in range(n):
                quick.residuals[t * width + i] = quick.step[i] * quick.inverse_scale[i]
            # The error's length is under contraction · distance, and no column's under √trace.
            is_done &= sqrt(trace / n) * quick.contraction * distance <= goal * quick.y_deviation[t]
        execute(combine)
        for t in range(k):
            sums = combine.sums + t * combine.job.width
            kernels.update(sums, sums + k * combine.job.width, -1, d)
            kernels.update(quick.theta + t * (1 + d) + 1, sums, 1, d)
        record_step(quick)
        if is_done:
            return 1
        execute(fit)
        for t in range(k):
            sums = fit.sums + t * fit.job.width
            for i in range(n):
                quick.residuals[t * width + i] = value_at(&y, i, t) + sums[i]
                quick.residuals[t * width + i] += sums[k * fit.job.width + i]
    return 0
