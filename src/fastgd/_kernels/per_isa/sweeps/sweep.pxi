# The general sweep: one pass that finds the residuals r = X·coef + intercept − y and sums Σ w r x,
# Σ w r and Σ w r², for weights w. Those are the gradient and twice the loss. Each tile of rows is
# multiplied by coef and then by its residuals while it is still in cache.
#
# It takes every layout of X, and works in float64. The other files in this folder give the same
# sums for few columns, for many targets, or in compensated arithmetic. shared/job.pxd describes a
# kernel's arguments and the layout of the sums. A `Vec` is a register of LANES float64 values, and
# tiles/ has `Tile`, and the products `dots` and `axpys`, which read GROUP lines of X at a time.

from fastgd._kernels.shared.job cimport PAD


cdef inline void product_of(
    const real* values, const Job* job, Tile tile, bint transposed,
    const double* vectors, double* out,
) noexcept nogil:
    """Do the work of `add_product` for a dense or CSR matrix of one type."""
    cdef Py_ssize_t step = job.tile_rows if transposed else job.width
    cdef Py_ssize_t out_step = job.width if transposed else job.tile_rows
    cdef Lines lines
    if is_dense(job):
        values += first_element(job, tile)
        lines = lines_of(job, tile, not transposed or job.sums_only)
        if transposed == (job.layout == COLUMN_MAJOR):
            dots(values, &lines, job.k, vectors, step, out, out_step)
        else:
            axpys(values, &lines, job.k, vectors, step, out, out_step)
    elif job.layout == CSR_32:
        sparse_product(
            values, <const int32_t*>job.indices, job, tile, transposed, vectors, step, out, out_step
        )
    else:
        sparse_product(
            values, <const int64_t*>job.indices, job, tile, transposed, vectors, step, out, out_step
        )


cdef inline void add_product(
    const Job* job, Tile tile, bint transposed, const double* vectors, double* out
) noexcept nogil:
    """Add X[tile] @ vectors[t], or X[tile].T @ vectors[t], to out[t], for each t < job.k."""
    if job.layout == CODED:
        coded_product(job, tile, transposed, vectors, out)
    elif job.single:
        product_of(<const float*>job.values, job, tile, transposed, vectors, out)
    else:
        product_of(<const double*>job.values, job, tile, transposed, vectors, out)


cdef inline void drop_unweighted(
    const Job* job, Tile tile, Py_ssize_t t, const double* weight, double* residual
) noexcept nogil:
    """Set target t's residual to zero in the rows of weight 0, unless y is not finite there.

    Such a row may hold values whose residual overflows, and 0 · ∞ would spoil the sums.
    """
    cdef Py_ssize_t i
    for i in range(tile.rows):
        if weight[i] == 0:
            residual[i] = 0
            if t < job.n_targets:
                gather(&job.y, t, Tile(row_in(tile, i), 1, 0), residual + i)
                residual[i] *= 0


cdef inline int predict(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Write the fitted values to job.predictions, and add their sum to sums[0].

    The driver learns from that sum whether all of them are finite.
    """
    cdef Py_ssize_t slots = job.tile_rows, t, i
    cdef Tile tile = Tile(start, 0, 0)
    cdef Vec whole_sum = splat(0), h
    while next_tile(job, start, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        fill(scratch, 0, job.k * slots, 0)
        add_product(job, tile, False, job.theta, scratch)
        for t in range(job.k):
            for i in range((tile.rows + LANES - 1) // LANES):
                h = load(scratch + t * slots + i * LANES) + splat(job.offset[t])
                store(scratch + t * slots + i * LANES, h)
                whole_sum = whole_sum + h
            scatter_predictions(job, t, tile, scratch + t * slots)
    sums[0] += total(whole_sum)
    return 0


cdef int sweep(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add these rows' share of the gradient and the loss to `sums`; or predict, if the job asks."""
    cdef Py_ssize_t k = job.k, width = job.width, slots = job.tile_rows, t, i, padded
    cdef bint weighted = job.weight.values != NULL
    cdef double* residuals = scratch
    cdef double* weight = residuals + k * slots
    # Summing each slice apart keeps chains of additions, and so their rounding, short.
    cdef double* own_sums = sums if job.one_slice else weight + slots
    cdef double* r
    cdef Vec plain, weighed, residual_sum, squares
    cdef double offset
    cdef Tile tile = Tile(start, 0, 0)
    if job.predictions.values:
        return predict(job, start, stop, sums, scratch)
    fill(own_sums, 0, 0 if job.one_slice else k * width, 0)
    while next_tile(job, start, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        padded = round_up(tile.rows, GROUP)
        for t in range(k):
            r = residuals + t * slots
            offset = job.offset[t]
            if t < job.n_targets:
                gather(&job.y, t, tile, r)
                for i in range(padded // LANES):
                    store(r + i * LANES, splat(offset) - load(r + i * LANES))
            else:
                fill(r, 0, padded, offset)
        if not job.sums_only:
            add_product(job, tile, False, job.theta, residuals)
        if weighted:
            gather(&job.weight, 0, tile, weight)
            fill(weight, tile.rows, padded, 0)
        for t in range(k):
            r = residuals + t * slots
            fill(r, tile.rows, padded, 0)
            if weighted:
                drop_unweighted(job, tile, t, weight, r)
            residual_sum = squares = splat(0)
            for i in range(padded // LANES):
                weighed = plain = load(r + i * LANES)
                if weighted:
                    weighed = plain * load(weight + i * LANES)
                    store(r + i * LANES, weighed)
                residual_sum = residual_sum + weighed
                squares = mul_add(weighed, plain, squares)
            own_sums[(t + 1) * width - 2] += total(residual_sum)
            own_sums[(t + 1) * width - 1] += total(squares)
        add_product(job, tile, True, residuals, own_sums)
    add_into(sums, own_sums, 0 if job.one_slice else k * width)
    return 0


cdef int read(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add up rows of a contiguous float64 X. This is the speed limit that benchmarks refer to."""
    cdef const double* values = <const double*>job.values + start * job.d
    cdef Py_ssize_t stripe = (stop - start) * job.d // (GROUP * PAD) * PAD, i, j
    cdef Vec partial[GROUP]
    for i in range(GROUP):
        partial[i] = splat(0)
    for j in range(stripe // LANES):
        for i in range(GROUP):
            partial[i] = partial[i] + load(values + i * stripe + j * LANES)
    for i in range(GROUP):
        sums[0] += total(partial[i])
    for j in range(GROUP * stripe, (stop - start) * job.d):
        sums[0] += values[j]
    return 0
