# Plans and runs the fused pass, and its two halves.

from libc.math cimport isfinite

from fastgd._kernels.shared.job cimport (
    CACHED_TILE_BYTES, CODED_TILE_ROWS, COLUMN_MAJOR, NARROW_COLUMNS, PATCH_COLUMNS, PATCH_TARGETS,
    ROW_MAJOR, SHORT_ROW, SMALL_TILE_BYTES, Output, has_short_rows, strided_X,
)

cdef enum:
    WIDE_COLUMNS = 2048  # From here on, a column-major tile with long runs outgrows any cache.
    FEW_ROWS = 256
    SLAB_ROWS = 16384    # whose residuals stay in cache


cdef inline bint is_narrow(const Job* job) noexcept nogil:
    return is_dense(job) and job.d <= NARROW_COLUMNS


cdef inline Kernel row_kernel(const Job* job) noexcept nogil:
    """For a θ that is laid out row by row."""
    return kernels.narrow_sweep if is_narrow(job) else kernels.sweep


cdef inline Kernel compensated_kernel(const Job* job) noexcept nogil:
    return kernels.narrow_compensated_sweep if is_narrow(job) else kernels.compensated_sweep


cdef inline Kernel plain_kernel(const Job* job, Py_ssize_t k) noexcept nogil:
    """Targets are interleaved once they fill about half of a Vec, if enough rows repay that."""
    if is_dense(job) and (k <= 4 or job.layout == ROW_MAJOR and job.n < 32 and job.d >= 64):
        return row_kernel(job)
    return kernels.interleaved_sweep if k > 2 and job.layout != CODED else row_kernel(job)


cdef Py_ssize_t sweep_tile_rows(const Job* job, Kernel kernel) noexcept nogil:
    cdef Py_ssize_t run
    if kernel == kernels.narrow_sweep or kernel == kernels.narrow_compensated_sweep:
        return 1024 if job.k == 1 else 256
    if kernel == kernels.interleaved_sweep:
        return 104  # Panels that are a power of two apart would share cache sets.
    if kernel == kernels.compensated_sweep and is_dense(job) and job.d <= SHORT_ROW:
        return 136
    if job.layout == CODED:
        return round_up(clamp(4 * KIB // job.k, 64, CODED_TILE_ROWS - 8), 8)
    if job.layout != COLUMN_MAJOR:
        return round_up(clamp(SMALL_TILE_BYTES // row_bytes(job), 8, 256), 8)
    if (job.sums_only or job.predictions.values) and job.k == 1:  # Nothing is read twice.
        return 2048
    # The processor follows few streams, so the more columns, the longer each one's run.
    run = KIB if job.d <= 16 else 2 * KIB if job.d * 2 * KIB <= CACHED_TILE_BYTES else 4 * KIB
    return run // (4 if job.single else 8)


cdef void plan_sweep(Plan* plan, Kernel kernel, Py_ssize_t k) noexcept nogil:
    cdef Job* job = &plan.job
    cdef Py_ssize_t bytes_in_row = row_bytes(job), patch
    cdef double work = bytes_in_row * (1 if is_dense(job) else 4) + 16
    job.k, job.width = k, round_up(job.d, 8) + 8
    job.tile_rows = min(sweep_tile_rows(job, kernel), round_up(max(job.n, 1), 8))
    plan.kernel, plan.has_low_parts = kernel, kernel == compensated_kernel(job)
    plan.interleaved = plan.most_parts = 1
    plan.n_scratch = (k + 2) * job.tile_rows
    if kernel == kernels.compensated_sweep:
        plan.n_scratch = (4 + job.d * has_short_rows(job)) * job.tile_rows + SHORT_ROW
    if kernel == kernels.interleaved_sweep:
        plan.interleaved, plan.most_parts = kernels.lanes, k // 24 + 1
        patch = round_up(min(job.d, PATCH_COLUMNS), 8) + 8
        plan.n_scratch = (job.tile_rows + 8) * (3 + min(round_up(k, 8), PATCH_TARGETS) + patch)
    work += (k - 1) * (job.d if is_dense(job) else bytes_in_row // 12) * 4.0
    work *= 8 if plan.has_low_parts else 1
    plan.n_sums = round_up(k, plan.interleaved) * job.width * (1 + plan.has_low_parts)
    if job.predictions.values:
        plan.n_sums = 8 * min(plan.most_parts, MAX_SHARES)
        work += 16 * k
    # Clearing and adding a set of sums must stay cheap beside the work that fills it. Each
    # block's are fresh memory, which costs far more than reading as much of X.
    cdef Py_ssize_t least_rows = <Py_ssize_t>(128 * plan.n_sums / work) + 1
    cdef Py_ssize_t sums_in_x = job.n * bytes_in_row // (8 * plan.n_sums)
    cdef Py_ssize_t n_blocks = max(sums_in_x // 1024, min(8, sums_in_x // 64))
    if plan.most_parts == 1 and job.n * work > 64 * plan.n_sums:
        n_blocks = max(n_blocks, 2)
    cdef Py_ssize_t slice_rows = <Py_ssize_t>min(4 * SLICE_BYTES / work, 16 * KIB)
    cut_rows(plan, max(slice_rows, least_rows), n_blocks, work)
    if kernel == kernels.sweep and not job.one_slice:
        plan.n_scratch += plan.n_sums


cdef void put_theta(Plan* plan, const double* coef) noexcept nogil:
    """From packed rows."""
    cdef Py_ssize_t d = plan.job.d, lanes = plan.interleaved, first = 0, count, t, j
    cdef double* out
    while first < plan.job.k:
        count, out = min(plan.job.k - first, lanes), plan.theta + first * plan.job.width
        if lanes == 1:
            copy(out, coef, d)
        else:
            for j in range(d):
                for t in range(count):
                    out[j * lanes + t] = coef[t * d + j]
        first, coef = first + lanes, coef + count * d


cdef void take_sums(
    const Plan* plan, Py_ssize_t column, Py_ssize_t n_columns, double* out, Py_ssize_t out_step
) noexcept nogil:
    """These columns of each row of the sums."""
    cdef Py_ssize_t k = plan.job.k * (1 + plan.has_low_parts), lanes = plan.interleaved
    cdef Py_ssize_t first = 0, count, t, j
    cdef const double* sums
    while first < k:
        count, sums = min(k - first, lanes), plan.sums + first * plan.job.width + column * lanes
        if lanes == 1:
            copy(out, sums, n_columns)
        else:
            for j in range(n_columns):
                for t in range(count):
                    out[t * out_step + j] = sums[j * lanes + t]
        first, out = first + lanes, out + count * out_step


cdef struct Operands:
    Py_ssize_t k
    const double* coef       # (k, d), or NULL for zeros
    const double* intercept  # (k,), likewise


cdef int start_sweep(Plan* plan, Kernel kernel, Operands theta, Resources resources) except -1:
    plan_sweep(plan, kernel, theta.k)
    prepare(plan, resources)
    if theta.coef:
        put_theta(plan, theta.coef)
    if theta.intercept:
        copy(<double*>plan.job.offset, theta.intercept, theta.k)
    return 0


cdef double multiply(Job job, Operands theta, Output out, Resources resources) except? -1:
    """out = X @ coef.T + intercept. Returns a sum that is finite if all of out is."""
    cdef Plan plan
    cdef double whole_sum = 0
    cdef Py_ssize_t i
    job.predictions, job.n_targets, job.weight.values, job.sums_only = out, 0, NULL, False
    plan.job = job
    start_sweep(&plan, plain_kernel(&job, theta.k), theta, resources)
    run(&plan)
    for i in range(plan.n_sums):
        whole_sum += plan.sums[i]
    return whole_sum


cdef Job transposed(Job job) noexcept nogil:
    if is_dense(&job):
        job.layout = ROW_MAJOR if job.layout == COLUMN_MAJOR else COLUMN_MAJOR
    else:
        job.is_csc = not job.is_csc
    job.n, job.d = job.d, job.n
    return job


cdef inline bint is_cut_by_columns(const Job* job) noexcept nogil:
    """Few rows cannot be shared among threads, and wide column-major X is read twice anyway."""
    if not is_dense(job):
        return job.is_csc
    if job.d <= job.n and job.d < WIDE_COLUMNS or job.n < 2:
        return False
    if job.layout == COLUMN_MAJOR or job.sums_only and job.d > job.n:
        return job.d >= WIDE_COLUMNS or job.n * row_bytes(job) >= 4 * WAKING_WORK
    return job.d >= WIDE_COLUMNS and job.n < min(job.d // 32, 256)


cdef int residuals_by_columns(Job job, Operands theta, double* out, Resources resources) except -1:
    """out = (X @ coef.T + intercept).T, as a sum over X's columns."""
    cdef Plan plan
    cdef Py_ssize_t n = job.n, t, i
    plan.job = transposed(job)
    plan.job.y, plan.job.n_targets = Strided(theta.coef, False, 1, job.d), theta.k
    plan.job.weight.values, plan.job.sums_only = NULL, True
    start_sweep(&plan, plain_kernel(&plan.job, theta.k), Operands(theta.k, NULL, NULL), resources)
    run(&plan)
    take_sums(&plan, 0, n, out, n)
    for t in range(theta.k):
        for i in range(t * n, (t + 1) * n):
            out[i] = (theta.intercept[t] if theta.intercept else 0) - out[i]
    return 0


cdef inline double value_at(const Strided* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    i = i * matrix.row_step + j * matrix.column_step
    return (<const float*>matrix.values)[i] if matrix.single else (<const double*>matrix.values)[i]


cdef void copy_rows(const Strided* matrix, Py_ssize_t n, Py_ssize_t d, double* out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(d):
            out[i * d + j] = value_at(matrix, i, j)


cdef int sweep_by_columns(
    Job job, Operands theta, double* gradient, Py_ssize_t step, double* totals, Resources resources
) except -1:
    cdef Py_ssize_t n = job.n, d = job.d, k = theta.k, first = 0, t, i
    cdef Py_ssize_t rows = n if job.is_csc else min(n, SLAB_ROWS)
    cdef Py_ssize_t row_step = strided_X(&job).row_step * (4 if job.single else 8)
    cdef Job slab = job
    cdef double target, weight, residual
    cdef View spare = view(empty(k * (rows + d * (rows < n))))
    cdef double* r = spare.doubles()
    cdef double* later = r + k * rows
    for t in range(k):
        totals[t * step] = totals[t * step + 1] = 0
    while first < n:
        slab.n = min(rows, n - first)
        if first:
            slab.values = <const char*>job.values + first * row_step
        if job.sums_only:
            clear(r, k * rows)
        else:
            residuals_by_columns(slab, theta, r, resources)
        for t in range(k):
            for i in range(slab.n):
                target = value_at(&job.y, first + i, t) if job.n_targets else 0
                weight = value_at(&job.weight, first + i, 0) if job.weight.values else 1
                residual = r[t * slab.n + i] - target if weight else 0 * target
                r[t * slab.n + i] = residual * weight
                totals[t * step] += residual * weight
                totals[t * step + 1] += residual * weight * residual
        multiply(
            transposed(slab), Operands(k, r, NULL),
            Output(later, 1, d) if first else Output(gradient, 1, step), resources,
        )
        for t in range(k if first else 0):
            for i in range(d):
                gradient[t * step + i] += later[t * d + i]
        first += rows
    return 0


cdef int plain_sweep(
    const Job* job, Operands theta, double* gradient, Py_ssize_t step, double* totals, Resources resources
) except -1:
    """Write Σ w r x to rows of `gradient`, and Σ w r and Σ w r² to rows of `totals`."""
    cdef Plan plan
    if is_cut_by_columns(job):
        return sweep_by_columns(job[0], theta, gradient, step, totals, resources)
    plan.job = job[0]
    start_sweep(&plan, plain_kernel(job, theta.k), theta, resources)
    return finish_sweep(&plan, gradient, step, totals)


cdef int finish_sweep(Plan* plan, double* gradient, Py_ssize_t step, double* totals) except -1:
    run(plan)
    take_sums(plan, 0, plan.job.d, gradient, step)
    take_sums(plan, plan.job.width - 2, 2, totals, step)
    return 0


cdef bint predict_by_targets(const Job* job, Operands theta, double* out, Resources resources) except -1:
    """For a few rows it is cheaper to copy them than θ, so the two change places."""
    cdef Py_ssize_t n = job.n, d = job.d, k = theta.k, i
    cdef Strided X = strided_X(job)
    cdef View spare = view(empty(n * d))
    cdef double* rows = spare.doubles()
    cdef Job coefs = job[0]
    copy_rows(&X, n, d, rows)
    describe_matrix(&coefs, Strided(theta.coef, False, d, 1), k, d)
    cdef double whole_sum = multiply(coefs, Operands(n, rows, NULL), Output(out, 1, k), resources)
    for i in range(n):
        kernels.update(out + i * k, theta.intercept, -1, k)
    return isfinite(whole_sum)


cdef bint predict(const Job* job, Operands theta, double* out, Resources resources) except -1:
    """out = X @ coef.T + intercept, of shape (n, k). False if some of it may not be finite."""
    cdef Py_ssize_t n = job.n, k = theta.k, t, i
    cdef double whole_sum = 0
    if is_dense(job) and 2 * n < min(k, job.d, FEW_ROWS):
        return predict_by_targets(job, theta, out, resources)
    if not (is_cut_by_columns(job) and (n <= SLAB_ROWS or job.is_csc)):
        return isfinite(multiply(job[0], theta, Output(out, k, 1), resources))
    cdef View spare = view(empty(k * n))
    residuals_by_columns(job[0], theta, spare.doubles(), resources)
    for i in range(n):
        for t in range(k):
            out[i * k + t] = spare.doubles()[t * n + i]
            whole_sum += out[i * k + t]
    return isfinite(whole_sum)
