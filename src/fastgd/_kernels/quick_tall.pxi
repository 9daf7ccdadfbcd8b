# The quick fit, by the Gram matrix of X's columns.


cdef bint standardise(Quick* quick) noexcept nogil:
    """From the sums of products to the means, the scales and A.

    False for unsafe magnitudes, or for a column that may be constant but for rounding.
    """
    cdef Py_ssize_t d = quick.d, i, j, t
    cdef const double* summed = quick.products.sums + quick.products.job.width
    cdef const double* sums = product_row(quick, d)
    cdef double weight = summed[d], per_weight = 1 / weight
    cdef double curvature = quick.model.alpha * per_weight
    cdef double gap, variance, scale, x_ratio = 1, y_ratio = 1, start = 0
    cdef double least_spread = max(quick.limits.constant_spread, quick.model.rounding)
    cdef double* gaps = quick.spare
    quick.weight, quick.rank, quick.max_rms = weight, 0, 1
    if not (is_safe(quick, weight) and curvature < quick.limits.safe_magnitude):
        return False
    for j in range(d + 1 + quick.k):
        if j == d:
            continue
        gap = (sums[j] if j < d else product_row(quick, j)[d]) * per_weight
        gaps[j] = gap if quick.model.fit_intercept else 0
        variance = summed[j] * per_weight - gaps[j] * gaps[j]
        quick.mean[j], quick.mean_low[j] = quick.shift[j], 0
        two_sum(quick.mean + j, quick.mean_low + j, gaps[j], 0)
        if not summed[j] * per_weight <= quick.limits.max_shift * variance:
            return False
        if not is_safe(quick, sqrt(variance + quick.mean[j] * quick.mean[j])):
            # It must be all zeros. Squares that have underflowed still show in the other sums.
            if variance or gap or quick.mean[j]:
                return False
            for t in range(quick.k if j < d else d):
                if product_row(quick, d + 1 + t)[j] if j < d else product_row(quick, j)[t]:
                    return False
        if j > d:
            quick.y_deviation[j - d - 1] = sqrt(variance)
            y_ratio = max(y_ratio, summed[j] * per_weight / variance if variance else 0)
            start += variance + quick.mean[j] * quick.mean[j]
        elif 0 < variance < least_spread * least_spread * quick.mean[j] * quick.mean[j]:
            return False
        else:
            scale = 1 / sqrt(variance + curvature) if variance else 0
            quick.inverse_scale[j], quick.ridge[j] = scale, curvature * scale * scale
            quick.deviation[j] = sqrt(variance) * scale
            quick.rms[j] = sqrt(variance + quick.mean[j] * quick.mean[j]) * scale
            quick.max_rms, quick.rank = max(quick.max_rms, quick.rms[j]), quick.rank + (scale > 0)
            x_ratio = max(x_ratio, summed[j] * per_weight * scale * scale)
    quick.losses[0] = start * weight / 2
    quick.entry_error = quick.limits.gram_error * sqrt(x_ratio * max(x_ratio, y_ratio))

    cdef double* row
    cdef const double* products
    for i in range(d):
        row, products = quick.factor + i * quick.width, product_row(quick, i)
        scale, gap = quick.inverse_scale[i] * per_weight, gaps[i]
        for j in range(i):
            row[j] = (products[j] - gap * sums[j]) * scale * quick.inverse_scale[j]
        row[i] = 1
    return True


cdef bint keeps_every_direction(const Quick* quick) noexcept nogil:
    """Whether none is as small as the rounding of X's values, which the rank rule would judge."""
    cdef double stored = 0 if quick.model.alpha else quick.model.rounding, error, squares = 0
    cdef Py_ssize_t j
    for j in range(quick.d):
        error = stored * quick.rms[j] + quick.limits.factorisation_error * quick.deviation[j]
        squares += error * error * quick.row_squares[j]
    return squares < 1


cdef inline void fit_intercept(
    const Quick* quick, Py_ssize_t t, double* high, double* low
) noexcept nogil:
    cdef Py_ssize_t d = quick.d
    high[0], low[0] = quick.mean[d + 1 + t], quick.mean_low[d + 1 + t]
    if quick.model.fit_intercept:
        kernels.subtract_dot(
            high, low, quick.theta + t * (1 + d) + 1, quick.mean, quick.mean_low, d
        )


cdef struct Lengths:
    # Of a target's u: the sum and the least of |u|, and the norms of u and of u · rms.
    double summed, least, norm, weighed


cdef inline Lengths measure(Quick* quick, Py_ssize_t t) noexcept nogil:
    """It also sets the size that the target's errors are relative to."""
    cdef const double* coef = quick.theta + t * (1 + quick.d) + 1
    cdef double u, size = quick.y_deviation[t]
    cdef Lengths lengths = Lengths(0, INFINITY, 0, 0)
    cdef Py_ssize_t j
    for j in range(quick.d):
        if quick.inverse_scale[j]:
            u = fabs(coef[j]) / quick.inverse_scale[j]
            size, lengths.least = max(size, u * quick.deviation[j]), min(lengths.least, u)
            lengths.summed, lengths.norm = lengths.summed + u, lengths.norm + u * u
            lengths.weighed += u * u * quick.rms[j] * quick.rms[j]
    quick.size_of[t] = size
    lengths.norm, lengths.weighed = sqrt(lengths.norm), sqrt(lengths.weighed)
    return lengths


cdef inline double plain_error(
    const Quick* quick, Py_ssize_t t, double value, Lengths lengths
) noexcept nogil:
    """In any entry of a step, from the rounding of a plain pass."""
    cdef double summing = quick.limits.summing_error * quick.max_rms * sqrt(value) * quick.norm
    cdef double terms = lengths.weighed + quick.y_deviation[t]
    return (summing + quick.limits.residual_error * terms) * quick.row_norm


cdef enum Need:
    NOTHING
    PLAIN_PASS
    EXACT_PASS
    GENERAL_SOLVER


cdef inline Need next_pass(const Quick* quick, Py_ssize_t t, Lengths lengths) noexcept nogil:
    if quick.model.is_small:
        return EXACT_PASS
    cdef double value = quick.value[t] + EPS * quick.y_deviation[t] * quick.y_deviation[t]
    if plain_error(quick, t, value, lengths) <= quick.model.tol / 2 * quick.size_of[t]:
        return PLAIN_PASS
    return EXACT_PASS if quick.k <= 2 else GENERAL_SOLVER  # which can spare many exact passes


cdef Need first_step(Quick* quick, Py_ssize_t t, double y_gap) noexcept nogil:
    cdef Py_ssize_t d = quick.d, j
    cdef const double* cross = product_row(quick, d + 1 + t)
    cdef const double* sums = product_row(quick, d)
    cdef double* theta = quick.theta + t * (1 + d)
    cdef double deviation = quick.y_deviation[t], per_weight = 1 / quick.weight, high, low
    for j in range(d):
        quick.step[j] = cross[j] - y_gap * sums[j] - quick.model.l1 * quick.signs[j]
        quick.step[j] = quick.step[j] * per_weight * quick.inverse_scale[j]
    quick.value[t] = max(deviation * deviation - substitute(quick), 0.0)
    for j in range(d):
        theta[1 + j] = quick.step[j] * quick.inverse_scale[j]
    fit_intercept(quick, t, &high, &low)
    theta[0] = high + low
    if quick.model.is_small:
        return EXACT_PASS
    cdef Lengths lengths = measure(quick, t)
    cdef double error = quick.entry_error * quick.row_norm * quick.norm * (lengths.norm + deviation)
    if (
        error <= quick.model.tol * quick.size_of[t]
        and quick.value[t] * quick.limits.max_cancellation >= deviation * deviation
    ):
        return NOTHING
    return next_pass(quick, t, lengths)


cdef Need refine(Quick* quick, Py_ssize_t t, const Plan* plan) noexcept nogil:
    """Newton's step from the gradient that the plan has measured."""
    cdef Py_ssize_t d = quick.d, width = plan.job.width, j
    cdef double* sums = plan.sums + t * width
    cdef double* theta = quick.theta + t * (1 + d)
    cdef double alpha = quick.model.alpha, l1 = quick.model.l1
    for j in range(d if alpha or l1 else 0):  # The terms nearly cancel, so they are rounded once.
        sums[j] = fma(alpha, theta[1 + j], sums[j] + l1 * quick.signs[j])
    if plan.has_low_parts:
        kernels.update(sums, sums + quick.k * width, -1, width)
    cdef double per_weight = 1 / quick.weight, penalty = 0, moved = 0, carried = 0
    cdef double residual = sums[width - 2] * per_weight if quick.model.fit_intercept else 0
    cdef double squares = sums[width - 1] * per_weight
    for j in range(d):
        penalty += (alpha * theta[1 + j] + 2 * l1 * quick.signs[j]) * per_weight * theta[1 + j]
        quick.step[j] = (residual * quick.mean[j] - sums[j] * per_weight) * quick.inverse_scale[j]
    cdef double gain = substitute(quick), distance = sqrt(gain), step_squares = 0
    quick.value[t] = max(squares - residual * residual, 0.0) + penalty
    quick.losses[quick.n_steps] += quick.value[t] * quick.weight / 2
    quick.value[t] = max(quick.value[t] - gain, 0.0)
    for j in range(d):
        moved = max(moved, fabs(quick.step[j]) * quick.deviation[j])
        step_squares += quick.step[j] * quick.step[j]
        theta[1 + j] += quick.step[j] * quick.inverse_scale[j]
        carried += quick.step[j] * quick.inverse_scale[j] * quick.mean[j]
    cdef Lengths lengths = measure(quick, t)
    cdef double size = quick.size_of[t], high = plan.job.offset[t]
    cdef double low = plan.job.offset[quick.k + t] * plan.has_low_parts - residual - carried
    if moved > 1e-8 * size:  # as in Problem.changed
        fit_intercept(quick, t, &high, &low)
    theta[0] = high + low

    cdef double error = plain_error(quick, t, squares, lengths), goal = quick.model.tol * size
    if plan.has_low_parts:
        error *= quick.limits.summing_error
        error += 2 * EPS * distance * quick.row_norm * quick.norm
    # The factor's error shrinks the step by the contraction, in A's norm and in the plain one.
    error += quick.contraction * min(quick.row_norm * distance, sqrt(step_squares))
    if quick.model.is_small:
        if quick.model.fit_intercept:
            lengths.least = min(lengths.least, fabs(theta[0]) / (quick.max_rms * d))
        goal = max(quick.limits.last_digit * size, EPS / 4 * lengths.least)
    if error <= goal:
        return NOTHING
    if plan.has_low_parts and sqrt(step_squares) <= EPS * (lengths.summed + quick.y_deviation[t]):
        # No float64 coef lies nearer to the optimum, so no further step would show more.
        return NOTHING if error <= EPS * size else GENERAL_SOLVER
    return next_pass(quick, t, lengths)


cdef int solve_tall(Quick* quick) except -1 nogil:
    cdef Py_ssize_t d = quick.d, k = quick.k, t
    cdef Need need = NOTHING
    cdef Plan* plan
    cdef double* offset
    cdef double high, low
    if quick.model.fit_intercept:
        find_shift(&quick.products.job, quick.shift)
    execute(&quick.products)
    if not standardise(quick):
        return 0
    if has_face(quick):
        with gil:
            if not keep_to_face(quick):
                return 0
    if not (factorise(quick) and keeps_every_direction(quick)):
        return 0
    for t in range(k):
        high = product_row(quick, d + 1 + t)[d] / quick.weight if quick.model.fit_intercept else 0
        need = max(need, first_step(quick, t, high))
    record_step(quick)
    while need != NOTHING:
        if need == GENERAL_SOLVER or quick.n_steps == MAX_STEPS:
            return 0
        plan = &quick.exact if need == EXACT_PASS else &quick.other
        offset = <double*>plan.job.offset
        for t in range(k):
            copy(plan.theta + t * plan.job.width, quick.theta + t * (1 + d) + 1, d)
            fit_intercept(quick, t, &high, &low)
            offset[t], offset[k + t] = high, 0
            two_sum(offset + t, offset + k + t, low, 0)
        execute(plan)
        need, quick.losses[quick.n_steps] = NOTHING, 0  # The measured loss replaces the predicted.
        for t in range(k):
            need = max(need, refine(quick, t, plan))
        record_step(quick)
    return not has_face(quick) or keeps_its_signs(quick)
