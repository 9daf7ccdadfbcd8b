# The lower triangle of ZᵀZ for a dense X of few columns, where Z = √w · ([X, 1, y] − shift) and w
# is the weights. shared/job.pxd gives the layout of the sums.
#
# Most of gram.pxi's panels would be padding here. Instead a tile of Z is copied column by column,
# with its columns `slots` apart, and each entry of ZᵀZ is the dot product of two of them.

from fastgd._kernels.per_isa.simd.simd cimport DOTS_ACROSS

cdef enum:
    DOTS_DOWN = 4  # rows of ZᵀZ that are summed at once, by DOTS_ACROSS columns


cdef inline void centre_rows(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
    Recentring by, double* Z, Py_ssize_t slots,
) noexcept nogil:
    """Shift and weight a block of up to LANES rows and columns, and write it to Z."""
    cdef Vec x[LANES]
    cdef Vec sqrt_weight = load(by.sqrt_weight), row_shift = load(by.row_shift)
    cdef Py_ssize_t j
    load_columns(values, row_major, stride, rows, columns, x)
    for j in range(LANES):
        if j < columns:
            store(Z + j * slots, (x[j] - splat(by.shift[j]) - row_shift) * sqrt_weight)


cdef inline void centre_columns(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
    Recentring by, double* Z, Py_ssize_t slots,
) noexcept nogil:
    """Shift and weight all the rows of up to LANES columns, and write them to Z."""
    cdef Py_ssize_t step = LANES * (stride if row_major else 1)
    for _ in range(<Py_ssize_t>(<size_t>rows // LANES)):
        if row_major and stride == columns:
            prefetch_rows(values, columns)
        centre_rows(values, row_major, stride, LANES, columns, by, Z, slots)
        values += step
        Z += LANES
        by.sqrt_weight += LANES
        by.row_shift += LANES
    if rows % LANES:
        centre_rows(values, row_major, stride, rows % LANES, columns, by, Z, slots)


cdef void centre_from(
    const real* values, Patch patch, Recentring by, double* Z, Py_ssize_t slots
) noexcept nogil:
    """Do the work of `centre` for one type, with a loop for each layout."""
    cdef Py_ssize_t down = patch.first.row_step, across = patch.first.column_step, i, j, count
    cdef Py_ssize_t left = patch.columns
    while left > 0:
        count = min(left, <Py_ssize_t>LANES)
        if down == 1:
            centre_columns(values, False, across, patch.rows, count, by, Z, slots)
        elif across == 1 and count == LANES:
            centre_columns(values, True, down, patch.rows, LANES, by, Z, slots)
        elif across == 1:
            centre_columns(values, True, down, patch.rows, count, by, Z, slots)
        else:
            for j in range(count):
                for i in range(patch.rows):
                    Z[j * slots + i] = (
                        (values[i * down + j * across] - by.shift[j]) * by.sqrt_weight[i]
                    )
                fill(Z + j * slots, patch.rows, round_up(patch.rows, LANES), 0)
        left -= count
        values += count * across
        Z += count * slots
        by.shift += count


cdef inline void centre(Patch patch, Recentring by, double* Z, Py_ssize_t slots) noexcept nogil:
    """Shift and weight a patch, and write it to the column-major Z. `by.scale` is not used."""
    if patch.first.single:
        centre_from(<const float*>patch.first.values, patch, by, Z, slots)
    else:
        centre_from(<const double*>patch.first.values, patch, by, Z, slots)


cdef inline void add_dots(
    const double* down, int n_down, const double* across, int n_across, int diagonal,
    Py_ssize_t slots, Py_ssize_t rows, Vec* out, Lookahead* ahead,
) noexcept nogil:
    """Add down[i] · across[j] to out[i, j], lane by lane, for each j ≤ i + diagonal."""
    cdef Vec sums[DOTS_DOWN][DOTS_ACROSS]
    cdef Vec z[DOTS_ACROSS]
    cdef Vec x
    cdef Py_ssize_t i, j, row = 0
    for i in range(n_down):
        for j in range(n_across):
            sums[i][j] = splat(0)
    while row < rows:
        if row % (4 * LANES) == 0:
            look_ahead(ahead)
        for j in range(n_across):
            z[j] = load(across + j * slots + row)
        for i in range(n_down):
            x = load(down + i * slots + row)
            for j in range(n_across):
                if j <= i + diagonal:
                    sums[i][j] = mul_add(x, z[j], sums[i][j])
        row += LANES
    for i in range(n_down):
        for j in range(n_across):
            if j <= i + diagonal:
                out[i * DOTS_ACROSS + j] = out[i * DOTS_ACROSS + j] + sums[i][j]


cdef int narrow_gram(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add these rows' share of ZᵀZ to `sums`."""
    cdef Py_ssize_t d = job.d, slots = job.tile_rows, columns = d + 1 + job.n_targets, i, j, a, b
    cdef Py_ssize_t padded = round_up(columns, DOTS_DOWN)
    cdef Py_ssize_t n_blocks = padded * (padded + DOTS_DOWN) // (2 * DOTS_DOWN * DOTS_ACROSS)
    cdef double* Z = scratch + slots
    cdef double* sqrt_weight = Z + d * slots  # This is Z's column for the ones.
    cdef Vec* lane_sums = <Vec*>(Z + padded * slots)  # added up once the slice is done
    cdef Vec* out
    cdef const double* down
    cdef const double* across
    cdef Recentring by = Recentring(job.shift, NULL, scratch, sqrt_weight), y_by = by
    cdef Strided X = strided_X(job)
    cdef Tile tile = Tile(start, 0, 0)
    cdef Lookahead ahead
    cdef double product
    y_by.shift += d + 1
    fill(<double*>lane_sums, 0, n_blocks * DOTS_DOWN * DOTS_ACROSS * LANES, 0)
    while next_run(job, stop, &tile):
        gather_sqrt_weights(job, tile, sqrt_weight, scratch)
        centre(patch_of(X, tile.start, tile.rows, 0, d), by, Z, slots)
        centre(
            patch_of(job.y, tile.start, tile.rows, 0, job.n_targets), y_by, sqrt_weight + slots,
            slots,
        )
        ahead = look_at(X, job.n, tile.start + tile.rows, slots, 0, d, 1)
        if ahead.left:
            ahead.burst = ahead.left * 4 * LANES // (n_blocks * slots) + 1
        out, i = lane_sums, 0
        while i < columns:
            j = 0
            while j < i + DOTS_DOWN:
                down, across = Z + i * slots, Z + j * slots
                if j >= columns:
                    pass
                elif columns - i <= 2 and j == i:
                    add_dots(down, 2, across, 2, 0, slots, tile.rows, out, &ahead)
                elif columns - i <= 2:
                    add_dots(down, 2, across, DOTS_ACROSS, 4, slots, tile.rows, out, &ahead)
                elif j == i:
                    add_dots(down, 4, across, DOTS_ACROSS, 0, slots, tile.rows, out, &ahead)
                else:
                    add_dots(down, 4, across, DOTS_ACROSS, 4, slots, tile.rows, out, &ahead)
                out += DOTS_DOWN * DOTS_ACROSS
                j += DOTS_ACROSS
            i += DOTS_DOWN

    # Add up the lanes of each entry, in the order in which the blocks were written.
    out = lane_sums
    for i in range(padded // DOTS_DOWN):
        for j in range((i + 1) * DOTS_DOWN // DOTS_ACROSS):
            for a in range(i * DOTS_DOWN, min((i + 1) * DOTS_DOWN, columns)):
                for b in range(j * DOTS_ACROSS, min((j + 1) * DOTS_ACROSS, a + 1)):
                    product = total(out[a % DOTS_DOWN * DOTS_ACROSS + b % DOTS_ACROSS])
                    if a == b:
                        sums[job.width + a] += product
                    if b <= d:
                        sums[triangle_start(job) + a * job.width + b] += product
            out += DOTS_DOWN * DOTS_ACROSS
    return 0
