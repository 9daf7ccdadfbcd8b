# A whole fit with no Python in it, for a dense X with one short side.
#
# It is Cholesky with iterative refinement, by the bounds of _solvers/direct.py and dual.py, for
# problems that are plainly well posed. It declines any other, and the general solver takes over.

from libc.math cimport INFINITY, fabs, fma, sqrt
from libc.stdint cimport int64_t

cdef enum:
    MAX_STEPS = 8
    PILOT_ROWS = 32
    N_VECTORS = 15

cdef struct Limits:
    # The general solver's own constants, which it hands over.
    double summing_error, residual_error, gram_error, factorisation_error, last_digit
    double safe_magnitude, max_shift, max_cancellation, max_contraction, constant_spread

cdef struct Model:
    double alpha, tol, rounding
    bint fit_intercept, is_small
    double l1  # alpha is the ridge alone
    bint positive

cdef struct Fit:
    Limits limits
    Model model
    bint is_wide
    Plan products, exact, other  # The last is a plain sweep; or, if X is wide, an exact one of Xᵀ.
    Py_ssize_t d, k, size, width  # The factor is size × size.
    double* factor
    # A value for each row of the factor, or in the first three for each column of [X, 1, y].
    double* shift
    double* mean
    double* mean_low
    double* ones
    double* inverse_scale  # zero for one that is left out
    double* deviation      # this and the next two are standardised
    double* rms
    double* ridge
    double* row_squares    # of L
    double* signs          # with an L1 term or `positive`, and else zero
    double* step
    double* spare
    # A value for each target.
    double* y_deviation
    double* value
    double* size_of
    double* residuals      # (k, size), if X is wide
    # What is found.
    double weight, norm, row_norm, contraction, max_rms, entry_error
    Py_ssize_t rank, n_steps
    double* theta          # (k, 1 + d)
    double* path           # θ after each step, or NULL
    double losses[MAX_STEPS + 1]

cdef double EPS = 2.0**-52


cdef void plan_fit(Fit* fit, const Job* job) noexcept nogil:
    fit.d, fit.k, fit.is_wide = job.d, job.n_targets, job.n < job.d and is_plain(fit, job)
    fit.size = job.n if fit.is_wide else job.d
    fit.width = round_up(fit.size, 8)
    fit.products.job = fit.exact.job = fit.other.job = job[0]
    if fit.is_wide:
        fit.products.job = fit.other.job = transposed(job[0])
        fit.products.job.n_targets, fit.exact.job.sums_only = 0, True
        fit.exact.job.y.single = fit.other.job.y.single = False
    plan_products(&fit.products, True, False)
    plan_sweep(&fit.exact, compensated_kernel(job), fit.k)
    if fit.is_wide:
        fit.other.job.sums_only = True
        plan_sweep(&fit.other, compensated_kernel(&fit.other.job), fit.k)
    elif not fit.model.is_small:
        plan_sweep(&fit.other, row_kernel(job), fit.k)


cdef inline bint is_nonsmooth(const Fit* fit) noexcept nogil:
    return fit.model.l1 or fit.model.positive


cdef inline bint is_plain(const Fit* fit, const Job* job) noexcept nogil:
    cdef bint is_penalised = fit.model.alpha or is_nonsmooth(fit)
    return not (fit.model.fit_intercept or is_penalised or job.weight.values)


cdef inline bint has_other(const Fit* fit) noexcept nogil:
    return fit.is_wide or not fit.model.is_small


cdef Py_ssize_t lay_out_fit(Fit* fit, void* memory) noexcept nogil:
    """As lay_out."""
    cdef Py_ssize_t length = round_up(fit.size + 1 + fit.k, 8) + PAD, i
    cdef Py_ssize_t own = (fit.width + fit.k * fit.is_wide) * fit.width + N_VECTORS * length
    cdef Py_ssize_t used = own + round_up(fit.k * (1 + fit.d), 8)
    cdef double* start = aligned(memory) if memory else NULL
    cdef double*** vectors = [
        &fit.shift, &fit.mean, &fit.mean_low, &fit.ones, &fit.inverse_scale,
        &fit.deviation, &fit.rms, &fit.ridge, &fit.row_squares, &fit.step, &fit.spare,
        &fit.y_deviation, &fit.value, &fit.size_of, &fit.signs,
    ]
    if memory:
        clear(start, own)
        for i in range(N_VECTORS):
            vectors[i][0] = start + i * length
        fit.factor = start + N_VECTORS * length
        fit.residuals, fit.theta = fit.factor + fit.width * fit.width, start + own
        for i in range(length):
            fit.ones[i] = 1
        fit.products.job.shift, fit.products.job.scale = fit.shift, fit.ones
    used += lay_out(&fit.products, <void*>(start + used) if memory else NULL, NULL)
    used += lay_out(&fit.exact, <void*>(start + used) if memory else NULL, NULL)
    if has_other(fit):
        used += lay_out(&fit.other, <void*>(start + used) if memory else NULL, NULL)
    return used + 8


cdef void find_shift(const Job* job, double* shift) noexcept nogil:
    """A mean over a few rows of [X, 1, y]. Starting from one of them keeps a constant exact."""
    cdef Py_ssize_t step = (job.n + PILOT_ROWS - 1) // PILOT_ROWS, anchor = 0, i = 0, j, row
    cdef Strided X = strided_X(job)
    cdef double weights[PILOT_ROWS]
    cdef double weight = 0, first, gap
    cdef Strided source
    cdef Py_ssize_t count = (job.n + step - 1) // step
    for i in range(count):
        weights[i] = value_at(&job.weight, i * step, 0) if job.weight.values else 1
        weight += weights[i]
        anchor = i if weights[i] > weights[anchor] else anchor
    for j in range(job.d + job.n_targets):
        source, i = X if j < job.d else job.y, j if j < job.d else j - job.d
        first, gap = value_at(&source, anchor * step, i), 0
        for row in range(count):
            gap += weights[row] * (value_at(&source, row * step, i) - first)
        first += gap / weight
        shift[j + (j >= job.d)] = first if isfinite(first) else 0


cdef inline const double* product_row(const Fit* fit, Py_ssize_t row) noexcept nogil:
    cdef const Plan* plan = &fit.products
    return plan.sums + triangle_start(&plan.job) + row * plan.job.width


cdef inline bint is_safe(const Fit* fit, double size) noexcept nogil:
    return 1 < size * fit.limits.safe_magnitude and size < fit.limits.safe_magnitude


cdef bint factorise(Fit* fit) noexcept nogil:
    """From the standardised triangle in `factor`. False if its rounding could matter."""
    cdef Py_ssize_t j, size = fit.size
    if not kernels.invert_factor(fit.factor, size, fit.width, fit.spare):
        return False
    cdef double trace = kernels.column_squares(fit.factor, size, fit.width, fit.row_squares)
    cdef double largest = 0
    for j in range(size):
        largest = max(largest, fit.row_squares[j])
    fit.norm, fit.row_norm = sqrt(trace), sqrt(largest)
    fit.contraction = fit.entry_error * sqrt(<double>size) * trace
    return fit.contraction <= fit.limits.max_contraction


cdef inline double substitute(Fit* fit) noexcept nogil:
    return kernels.substitute(fit.factor, fit.size, fit.width, fit.step, fit.spare)


cdef inline void record_step(Fit* fit) noexcept nogil:
    cdef Py_ssize_t t, size = fit.k * (1 + fit.d)
    cdef double loss = 0
    for t in range(fit.k):
        loss += fit.value[t]
    if fit.path:
        copy(fit.path + fit.n_steps * size, fit.theta, size)
    fit.n_steps += 1
    fit.losses[fit.n_steps] = loss * fit.weight / 2


cdef int solve_fit(Fit* fit) except -1 nogil:
    """1, with θ and each target's mean square `value`; or 0 if it declines."""
    fit.n_steps = 0
    clear(fit.step, fit.width)  # of any NaN that the last problem left in its padding
    return solve_wide(fit) if fit.is_wide else solve_tall(fit)


cdef void point_at(Fit* fit, const void* X, const void* y) noexcept nogil:
    """Turn to another problem of the same shape and strides."""
    fit.products.job.values = fit.exact.job.values = fit.other.job.values = X
    fit.products.job.y.values = fit.exact.job.y.values = fit.other.job.y.values = y
