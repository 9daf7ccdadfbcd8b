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

cdef struct Quick:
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


cdef void plan_quick(Quick* quick, const Job* job) noexcept nogil:
    quick.d, quick.k, quick.is_wide = job.d, job.n_targets, job.n < job.d and is_plain(quick, job)
    quick.size = job.n if quick.is_wide else job.d
    quick.width = round_up(quick.size, 8)
    quick.products.job = quick.exact.job = quick.other.job = job[0]
    if quick.is_wide:
        quick.products.job = quick.other.job = transposed(job[0])
        quick.products.job.n_targets, quick.exact.job.sums_only = 0, True
        quick.exact.job.y.single = quick.other.job.y.single = False
    plan_products(&quick.products, True, False)
    plan_sweep(&quick.exact, exact_kernel(job), quick.k)
    if quick.is_wide:
        quick.other.job.sums_only = True
        plan_sweep(&quick.other, exact_kernel(&quick.other.job), quick.k)
    elif not quick.model.is_small:
        plan_sweep(&quick.other, row_kernel(job), quick.k)


cdef inline bint has_face(const Quick* quick) noexcept nogil:
    return quick.model.l1 or quick.model.positive


cdef inline bint is_plain(const Quick* quick, const Job* job) noexcept nogil:
    cdef bint is_penalised = quick.model.alpha or has_face(quick)
    return not (quick.model.fit_intercept or is_penalised or job.weight.values)


cdef inline bint has_other(const Quick* quick) noexcept nogil:
    return quick.is_wide or not quick.model.is_small


cdef Py_ssize_t lay_out_quick(Quick* quick, void* memory) noexcept nogil:
    """As lay_out."""
    cdef Py_ssize_t length = round_up(quick.size + 1 + quick.k, 8) + PAD, i
    cdef Py_ssize_t own = (quick.width + quick.k * quick.is_wide) * quick.width + N_VECTORS * length
    cdef Py_ssize_t used = own + round_up(quick.k * (1 + quick.d), 8)
    cdef double* start = aligned(memory) if memory else NULL
    cdef double*** vectors = [
        &quick.shift, &quick.mean, &quick.mean_low, &quick.ones, &quick.inverse_scale,
        &quick.deviation, &quick.rms, &quick.ridge, &quick.row_squares, &quick.step, &quick.spare,
        &quick.y_deviation, &quick.value, &quick.size_of, &quick.signs,
    ]
    if memory:
        clear(start, own)
        for i in range(N_VECTORS):
            vectors[i][0] = start + i * length
        quick.factor = start + N_VECTORS * length
        quick.residuals, quick.theta = quick.factor + quick.width * quick.width, start + own
        for i in range(length):
            quick.ones[i] = 1
        quick.products.job.shift, quick.products.job.scale = quick.shift, quick.ones
    used += lay_out(&quick.products, <void*>(start + used) if memory else NULL, NULL)
    used += lay_out(&quick.exact, <void*>(start + used) if memory else NULL, NULL)
    if has_other(quick):
        used += lay_out(&quick.other, <void*>(start + used) if memory else NULL, NULL)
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


cdef inline const double* product_row(const Quick* quick, Py_ssize_t row) noexcept nogil:
    cdef const Plan* plan = &quick.products
    return plan.sums + triangle_start(&plan.job) + row * plan.job.width


cdef inline bint is_safe(const Quick* quick, double size) noexcept nogil:
    return 1 < size * quick.limits.safe_magnitude and size < quick.limits.safe_magnitude


cdef bint factorise(Quick* quick) noexcept nogil:
    """From the standardised triangle in `factor`. False if its rounding could matter."""
    cdef Py_ssize_t j, size = quick.size
    if not kernels.invert_factor(quick.factor, size, quick.width, quick.spare):
        return False
    cdef double trace = kernels.column_squares(quick.factor, size, quick.width, quick.row_squares)
    cdef double largest = 0
    for j in range(size):
        largest = max(largest, quick.row_squares[j])
    quick.norm, quick.row_norm = sqrt(trace), sqrt(largest)
    quick.contraction = quick.entry_error * sqrt(<double>size) * trace
    return quick.contraction <= quick.limits.max_contraction


cdef inline double substitute(Quick* quick) noexcept nogil:
    return kernels.substitute(quick.factor, quick.size, quick.width, quick.step, quick.spare)


cdef inline void record_step(Quick* quick) noexcept nogil:
    cdef Py_ssize_t t, size = quick.k * (1 + quick.d)
    cdef double loss = 0
    for t in range(quick.k):
        loss += quick.value[t]
    if quick.path:
        copy(quick.path + quick.n_steps * size, quick.theta, size)
    quick.n_steps += 1
    quick.losses[quick.n_steps] = loss * quick.weight / 2


cdef int solve_quickly(Quick* quick) except -1 nogil:
    """1, with θ and each target's mean square `value`; or 0 if it declines."""
    quick.n_steps = 0
    clear(quick.step, quick.width)  # of any NaN that the last problem left in its padding
    return solve_wide(quick) if quick.is_wide else solve_tall(quick)


cdef void point_at(Quick* quick, const void* X, const void* y) noexcept nogil:
    """Turn to another problem of the same shape and strides."""
    quick.products.job.values = quick.exact.job.values = quick.other.job.values = X
    quick.products.job.y.values = quick.exact.job.y.values = quick.other.job.y.values = y
