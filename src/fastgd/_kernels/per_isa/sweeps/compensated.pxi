# The sweep in compensated arithmetic. It sums Σ w r x, Σ w r and Σ w r², for weights w and
# residuals r = X·coef + intercept − y. Each value is an unevaluated sum, high + low, good to about
# 32 digits. So the gradient is right even near the optimum, where its terms cancel almost wholly,
# and iterative refinement can reach the last digit. Only Σ w r² is an ordinary sum.
#
# The dot products are Dot2 of Ogita, Rump and Oishi, 2005, "Accurate Sum and Dot Product". They
# need every operation rounded as it is written, so the compiler must not fuse or reorder any.

from fastgd._kernels.shared.job cimport SHORT_ROW, has_short_rows
from fastgd._kernels.per_isa.simd.simd cimport product_error


cdef inline void two_sum(Vec* high, Vec* low, Vec term, Vec term_low) noexcept nogil:
    """Add term + term_low to high + low. Knuth's TwoSum finds the rounding error, for `low`."""
    cdef Vec rounded = high[0] + term
    cdef Vec taken = rounded - high[0]
    low[0] = low[0] + (((high[0] - (rounded - taken)) + (term - taken)) + term_low)
    high[0] = rounded


cdef inline void two_product_add(
    Vec* high, Vec* low, Vec x, Vec factor, Vec factor_low, bint has_low
) noexcept nogil:
    """Add x · (factor + factor_low) to high + low. `factor_low` is ignored unless `has_low`."""
    cdef Vec product = x * factor
    cdef Vec error = product_error(x, factor, product)
    two_sum(high, low, product, mul_add(x, factor_low, error) if has_low else error)


cdef inline void add_one_product(
    double* high, double* low, double x, double factor, double factor_low
) noexcept nogil:
    """Add x · (factor + factor_low) to high + low, for single values."""
    cdef double lanes[LANES]
    cdef Vec new_high = splat(high[0]), new_low = splat(low[0])
    two_product_add(&new_high, &new_low, splat(x), splat(factor), splat(factor_low), True)
    store(lanes, new_high)
    high[0] = lanes[0]
    store(lanes, new_low)
    low[0] = lanes[0]


cdef inline void add_lanes(double* high, double* low, Vec terms, Vec terms_low) noexcept nogil:
    """Add all the lanes of terms + terms_low to the single value high + low."""
    cdef double lanes[LANES]
    cdef Vec sum_high = splat(high[0]), sum_low = splat(low[0] + total(terms_low))
    cdef int i
    store(lanes, terms)
    for i in range(LANES):
        two_sum(&sum_high, &sum_low, splat(lanes[i]), splat(0))
    store(lanes, sum_high)
    high[0] = lanes[0]
    store(lanes, sum_low)
    low[0] = lanes[0]


cdef inline void group_dots(
    const real** line, int n_lines, Lines lines, const double* vector, const double* vector_low,
    bint has_low, double* out, double* out_low,
) noexcept nogil:
    """Add line[i] · vector to out[i], for one group of contiguous rows or columns."""
    cdef Vec high[GROUP]
    cdef Vec low[GROUP]
    cdef Vec sum_high, sum_low, x, factor_low = splat(0)
    cdef Py_ssize_t i, j = 0, lane, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    for i in range(GROUP):
        high[i] = low[i] = splat(0)
    while j <= last:
        if has_low:
            factor_low = load(vector_low + j)
        prefetch_group(line, j, lines.fetch, 0)
        for i in range(n_lines):
            x = load(line[i] + j) if j < last else load_some(line[i] + j, mask)
            two_product_add(&high[i], &low[i], x, load(vector + j), factor_low, has_low)
        j += LANES
    for i in range((n_lines + LANES - 1) // LANES):
        j = i * LANES
        transpose(&high[j])
        sum_high = load(out + j)
        sum_low = load(out_low + j) + totals(&low[j])
        for lane in range(LANES):
            two_sum(&sum_high, &sum_low, high[j + lane], splat(0))
        store(out + j, sum_high)
        store(out_low + j, sum_low)


cdef inline void group_axpys(
    const real** line, int n_lines, Lines lines, const double* factors, const double* factors_low,
    bint has_low, double* out, double* out_low,
) noexcept nogil:
    """Add Σᵢ factors[i] · line[i] to `out`, for one group of contiguous rows or columns."""
    cdef Vec high, low, x
    cdef Py_ssize_t i, j = 0, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    while j <= last:
        high, low = load(out + j), load(out_low + j)
        prefetch_group(line, j, lines.fetch, 1)
        for i in range(n_lines):
            x = load(line[i] + j) if j < last else load_some(line[i] + j, mask)
            two_product_add(
                &high, &low, x, splat(factors[i]), splat(factors_low[i] if has_low else 0), has_low
            )
        store(out + j, high)
        store(out_low + j, low)
        j += LANES


cdef inline void compensated_lines(
    const real* tile, Lines lines, bint by_dots, const double* vector, const double* vector_low,
    bint has_low, double* out, double* out_low,
) noexcept nogil:
    """Multiply a dense tile by a vector, as `dots` or `axpys` of tiles/lines.pxi would."""
    cdef const real* line[GROUP]
    cdef Py_ssize_t first = 0
    cdef const double* low
    while first < lines.count:
        find_group(tile, &lines, first, line)
        low = vector_low + first if has_low else NULL
        if by_dots and lines.count - first > GROUP // 2:
            group_dots(
                line, GROUP, lines, vector, vector_low, has_low, out + first, out_low + first
            )
        elif by_dots:
            group_dots(
                line, GROUP // 2, lines, vector, vector_low, has_low, out + first, out_low + first
            )
        elif lines.count - first > GROUP // 2:
            group_axpys(line, GROUP, lines, vector + first, low, has_low, out, out_low)
        else:
            group_axpys(line, GROUP // 2, lines, vector + first, low, has_low, out, out_low)
        first += GROUP


cdef inline void compensated_sparse_product(
    const real* values, const index* indices, const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    """Do the work of `add_compensated_product` for a CSR matrix."""
    cdef const index* indptr = <const index*>job.indptr + tile.start
    cdef Py_ssize_t i, j, entry
    for i in range(tile.rows):
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if transposed:
                add_one_product(out + j, out_low + j, values[entry], vector[i], vector_low[i])
            else:
                add_one_product(out + i, out_low + i, values[entry], vector[j], 0)


cdef void compensated_coded_product(
    const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    """Do the work of `add_compensated_product` for a coded table."""
    cdef double spare[CODED_TILE_ROWS]
    cdef uint32_t columns[CODED_TILE_ROWS]
    cdef Py_ssize_t padded = round_up(tile.rows, GROUP), f, i, j
    cdef const Field* field
    cdef const double* x
    cdef Vec high, low, coef
    for f in range(job.n_fields):
        field = job.fields + f
        x = spare
        coef = splat(1)
        if field.n_levels:
            columns_of(field, tile, job.d, columns)
        else:
            x = numbers_of(field, tile, spare)
        if transposed and field.n_levels:
            for i in range(tile.rows):
                j = columns[i]
                add_one_product(out + j, out_low + j, 1, vector[i], vector_low[i])
        elif transposed:
            high = low = splat(0)
            for i in range(padded // LANES):
                j = i * LANES
                two_product_add(
                    &high, &low, load(x + j), load(vector + j), load(vector_low + j), True
                )
            add_lanes(out + field.first, out_low + field.first, high, low)
        else:
            if field.n_levels:
                for i in range(padded):
                    spare[i] = vector[columns[i]] if i < tile.rows else 0
            else:
                coef = splat(vector[field.first])
            for i in range(padded // LANES):
                j = i * LANES
                high, low = load(out + j), load(out_low + j)
                two_product_add(&high, &low, load(x + j), coef, splat(0), False)
                store(out + j, high)
                store(out_low + j, low)


cdef inline void compensated_product_of(
    const real* values, const Job* job, Tile tile, bint transposed,
    const double* vector, const double* vector_low, double* out, double* out_low,
) noexcept nogil:
    """Do the work of `add_compensated_product` for a dense or CSR matrix of one type."""
    cdef Lines lines = lines_of(job, tile, not transposed)
    if is_dense(job):
        compensated_lines(
            values + first_element(job, tile), lines, transposed == (job.layout == COLUMN_MAJOR),
            vector, vector_low, transposed, out, out_low,
        )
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
    """Add X[tile] @ vector, or X[tile].T @ vector, to out + out_low.

    Only the transposed product reads `vector_low`: residuals have low parts, and coef has none.
    """
    if job.layout == CODED:
        compensated_coded_product(job, tile, transposed, vector, vector_low, out, out_low)
    elif job.single:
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
    cdef Vec zero = splat(0), sum_high = zero, sum_low = zero, squares = zero
    cdef Vec plain, plain_low, high, low
    cdef Py_ssize_t i
    for i in range(padded // LANES):
        # After cancellation the low part may be the larger; adding them again sorts that out.
        plain = load(r + i * LANES)
        plain_low = zero
        high = zero
        low = zero
        two_sum(&plain, &plain_low, load(r_low + i * LANES), zero)
        two_product_add(&high, &low, load(weight + i * LANES), plain, plain_low, True)
        store(r + i * LANES, high)
        store(r_low + i * LANES, low)
        two_sum(&sum_high, &sum_low, high, low)
        squares = mul_add(high, plain, squares)
    add_lanes(out, out_low, sum_high, sum_low)
    add_one_product(out + 1, out_low + 1, 1, total(squares), 0)


cdef int compensated_sweep(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add these rows' share of the gradient and the loss to `sums`, with their low parts."""
    cdef Py_ssize_t k = job.k, width = job.width, slots = job.tile_rows, t, i, padded
    cdef double* r = scratch
    cdef double* r_low = r + slots
    cdef double* weight = r_low + slots
    cdef double* out
    cdef double* out_low
    cdef Vec high, low
    cdef Tile tile = Tile(start, 0, 0), read
    cdef const Job* source = job
    cdef Job copied
    # Short rows would fill their Vecs poorly, so each tile of them is copied into columns.
    cdef bint is_copied = has_short_rows(job)
    cdef Recentring unchanged = Recentring(scratch + 3 * slots, NULL, scratch + 3 * slots, weight)
    if is_copied:
        copied, source = job[0], &copied
        copied.layout = COLUMN_MAJOR
        copied.single = False
        copied.stride = slots
        copied.values = scratch + 4 * slots + SHORT_ROW
    while next_run(job, stop, &tile) if is_copied else next_tile(job, start, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        padded = round_up(tile.rows, GROUP)
        read = tile
        if is_copied:
            fill(weight, 0, padded, 1)
            centre(
                patch_of(strided_X(job), tile.start, tile.rows, 0, job.d),
                unchanged, <double*>copied.values, slots,
            )
            copied.n, read.start = tile.rows, 0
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
                high = splat(job.offset[t])
                low = splat(job.offset[k + t])
                two_sum(&high, &low, splat(0) - load(r + i * LANES), splat(0))
                store(r + i * LANES, high)
                store(r_low + i * LANES, low)
            if not job.sums_only:
                add_compensated_product(source, read, False, job.theta + t * width, NULL, r, r_low)
            for i in range(padded):
                if weight[i] == 0:
                    r[i] = r_low[i] = 0
            out = sums + t * width
            out_low = sums + (k + t) * width
            compensated_weigh(r, r_low, weight, padded, out + width - 2, out_low + width - 2)
            add_compensated_product(source, read, True, r, r_low, out, out_low)
    return 0
