# The fused pass in compensated arithmetic. Each value is an unevaluated sum, high + low, good to
# about 32 digits, so the gradient is right even where its terms cancel almost wholly.

from fastgd._kernels.simd cimport product_error


cdef inline void two_sum(Vec* high, Vec* low, Vec term, Vec term_low) noexcept nogil:
    """Knuth's two-sum, with its error kept in `low`."""
    cdef Vec rounded = high[0] + term
    cdef Vec taken = rounded - high[0]
    low[0] = low[0] + (((high[0] - (rounded - taken)) + (term - taken)) + term_low)
    high[0] = rounded


cdef inline void two_product_add(
    Vec* high, Vec* low, Vec x, Vec factor, Vec factor_low, bint has_low
) noexcept nogil:
    cdef Vec product = x * factor
    cdef Vec error = product_error(x, factor, product)
    two_sum(high, low, product, mul_add(x, factor_low, error) if has_low else error)


cdef inline void add_one_product(
    double* high, double* low, double x, double factor, double factor_low
) noexcept nogil:
    cdef double lanes[LANES]
    cdef Vec new_high = splat(high[0]), new_low = splat(low[0])
    two_product_add(&new_high, &new_low, splat(x), splat(factor), splat(factor_low), True)
    store(lanes, new_high)
    high[0] = lanes[0]
    store(lanes, new_low)
    low[0] = lanes[0]


cdef inline void compensated_dots(
    const real* tile, Lines lines, const double* vector, const double* vector_low, bint has_low,
    double* out, double* out_low,
) noexcept nogil:
    cdef const real* line[GROUP]
    cdef Vec high[GROUP]
    cdef Vec low[GROUP]
    cdef Vec sum_high, sum_low, x, factor_low = splat(0)
    cdef Py_ssize_t first = 0, i, j, lane, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    while first < lines.count:
        find_group(tile, &lines, first, line)
        for i in range(GROUP):
            high[i] = low[i] = splat(0)
        j = 0
        while j <= last:
            if has_low:
                factor_low = load(vector_low + j)
            prefetch_group(line, j, lines.fetch, 0)
            for i in range(GROUP):
                x = load(line[i] + j) if j < last else load_some(line[i] + j, mask)
                two_product_add(&high[i], &low[i], x, load(vector + j), factor_low, has_low)
            j += LANES
        for i in range(GROUP // LANES):
            j = first + i * LANES
            transpose(&high[i * LANES])
            sum_high, sum_low = load(out + j), load(out_low + j) + totals(&low[i * LANES])
            for lane in range(LANES):
                two_sum(&sum_high, &sum_low, high[i * LANES + lane], splat(0))
            store(out + j, sum_high)
            store(out_low + j, sum_low)
        first += GROUP


cdef inline void compensated_axpys(
    const real* tile, Lines lines, const double* factors, const double* factors_low, bint has_low,
    double* out, double* out_low,
) noexcept nogil:
    cdef const real* line[GROUP]
    cdef Vec high, low, x
    cdef Py_ssize_t first = 0, i, j, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    while first < lines.count:
        find_group(tile, &lines, first, line)
        j = 0
        while j <= last:
            high, low = load(out + j), load(out_low + j)
            prefetch_group(line, j, lines.fetch, 1)
            for i in range(GROUP):
                x = load(line[i] + j) if j < last else load_some(line[i] + j, mask)
                two_product_add(
                    &high, &low, x, splat(factors[first + i]),
                    splat(factors_low[first + i] if has_low else 0), has_low,
                )
            store(out + j, high)
            store(out_low + j, low)
            j += LANES
        first += GROUP


cdef inline void compensated_sparse_product(
    const real* values, const index* indices, const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    cdef const index* indptr = <const index*>job.indptr + tile.start
    cdef Py_ssize_t i, j, entry
    for i in range(tile.rows):
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if transposed:
                add_one_product(out + j, out_low + j, values[entry], vector[i], vector_low[i])
            else:
                add_one_product(out + i, out_low + i, values[entry], vector[j], 0)


cdef inline void compensated_product_of(
    const real* values, const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    cdef Lines lines = lines_of(job, tile, not transposed)
    if is_dense(job):
        values += first_element(job, tile)
        if transposed == (job.layout == COLUMN_MAJOR):
            compensated_dots(values, lines, vector, vector_low, transposed, out, out_low)
        else:
            compensated_axpys(values, lines, vector, vector_low, transposed, out, out_low)
    elif job.layout == CSR_32:
        compensated_sparse_product(
            values, <const int32_t*>job.indices, job, tile, transposed,
            vector, vector_low, out, out_low,
        )
    else:
        compensated_sparse_product(
            values, <const int64_t*>job.indices, job, tile, transposed,
            vector, vector_low, out, out_low,
        )


cdef inline void add_compensated_product(
    const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    """As add_product, for one vector. Only the residuals, when transposed, have a low part."""
    if job.single:
        compensated_product_of(
            <const float*>job.values, job, tile, transposed, vector, vector_low, out, out_low
        )
    else:
        compensated_product_of(
            <const double*>job.values, job, tile, transposed, vector, vector_low, out, out_low
        )


cdef inline void compensated_weigh(
    double* r, double* r_low, const double* weight, Py_ssize_t padded, double* out, double* out_low
) noexcept nogil:
    """Multiply r by the weights, and add Σ w r and Σ w r² to out[0] and out[1]."""
    cdef double lanes[LANES]
    cdef Vec zero = splat(0), sum_high = zero, sum_low = zero, squares = zero
    cdef Vec plain, plain_low, high, low
    cdef Py_ssize_t i
    for i in range(padded // LANES):
        # After cancellation the low part may be the larger; adding them again sorts that out.
        plain, plain_low, high, low = load(r + i * LANES), zero, zero, zero
        two_sum(&plain, &plain_low, load(r_low + i * LANES), zero)
        two_product_add(&high, &low, load(weight + i * LANES), plain, plain_low, True)
        store(r + i * LANES, high)
        store(r_low + i * LANES, low)
        two_sum(&sum_high, &sum_low, high, low)
        squares = mul_add(high, plain, squares)
    store(lanes, sum_high)
    for i in range(LANES):
        add_one_product(out, out_low, 1, lanes[i], 0)
    out_low[0] += total(sum_low)
    add_one_product(out + 1, out_low + 1, 1, total(squares), 0)


cdef int compensated_sweep(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    cdef Py_ssize_t k = job.k, width = job.width, slots = job.tile_rows, t, i, padded
    cdef double* r = scratch
    cdef double* r_low = r + slots
    cdef double* weight = r_low + slots
    cdef double* out
    cdef double* out_low
    cdef Vec high, low
    cdef Tile tile = Tile(start, 0, 0)
    while next_tile(job, start, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        padded = round_up(tile.rows, GROUP)
        if job.weight.values:
            gather(&job.weight, 0, tile, weight)
        else:
            fill(weight, 0, tile.rows, 1)
        fill(weight, tile.rows, padded, 0)
        for t in range(k):
            fill(r, 0, padded, 0)
            if t < job.n_targets:
                gather(&job.y, t, tile, r)
            for i in range(padded // LANES):
                high, low = splat(job.offset[t]), splat(job.offset[k + t])
                two_sum(&high, &low, splat(0) - load(r + i * LANES), splat(0))
                store(r + i * LANES, high)
                store(r_low + i * LANES, low)
            if not job.sums_only:
                add_compensated_product(job, tile, False, job.theta + t * width, NULL, r, r_low)
            for i in range(padded):
                if weight[i] == 0:
                    r[i] = r_low[i] = 0
            out, out_low = sums + t * width, sums + (k + t) * width
            compensated_weigh(r, r_low, weight, padded, out + width - 2, out_low + width - 2)
            add_compensated_product(job, tile, True, r, r_low, out, out_low)
    return 0
