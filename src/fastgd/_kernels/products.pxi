# Sums of products ZᵀZ, with Z = sqrt(weight) · ([X, y, 1] − shift): one pass gives the means, the
# variances, Xᵀy and, if asked, the whole Gram matrix.

from fastgd._kernels.job cimport UNSORTED_INDICES


cdef inline void row_major_border(
    const real* values, const Job* job, Tile tile, const double* weight, const double* weighed,
    double* squares, double* border,
) noexcept nogil:
    cdef Lines lines = lines_of(job, tile, True)
    cdef const real* line[GROUP]
    cdef Vec z[GROUP]
    cdef Vec factor[GROUP]
    cdef Py_ssize_t d = job.d, k = job.n_targets, width = job.width, slots = job.tile_rows
    cdef Py_ssize_t first = 0, i, j, t
    cdef Mask mask
    cdef Vec shift
    while first < tile.rows:
        find_group(values, &lines, first, line)
        j = 0
        while j < d:
            prefetch_group(line, j, Fetch(1024, False, job.amd), 0)
            mask = first_lanes(min(d - j, <Py_ssize_t>LANES))
            shift = load_some(job.shift + j, mask)
            for i in range(GROUP):
                z[i] = load_some(line[i] + j, mask) - shift
                factor[i] = z[i] * splat(weight[first + i])
            add_combination(z, factor, GROUP, squares + j)
            for t in range(k + 1):
                for i in range(GROUP):
                    factor[i] = splat(weighed[t * slots + first + i])
                add_combination(z, factor, GROUP, border + t * width + j)
            j += LANES
        first += GROUP


cdef inline void column_major_border(
    const real* values, const Job* job, Tile tile, const double* weight, double* weighed,
    double* squares, double* border,
) noexcept nogil:
    cdef Py_ssize_t k = job.n_targets, slots = job.tile_rows, first = 0, i, j, column
    cdef double* shifted = weighed + (k + 1) * slots
    cdef Lines lines = lines_of(job, tile, True)
    cdef Lines copied = Lines(GROUP, tile.rows, 0, slots, Fetch(0, False, False), False)
    cdef const real* line[GROUP]
    cdef Vec sums[GROUP]
    cdef Vec z
    cdef Mask mask
    while first < job.d:
        find_group(values, &lines, first, line)
        for column in range(GROUP):
            sums[column] = splat(0)
        i = 0
        while i < tile.rows:
            prefetch_group(line, i, Fetch(512, False, job.amd), 0)
            mask = first_lanes(min(tile.rows - i, <Py_ssize_t>LANES))
            for column in range(GROUP):
                z = load_some(line[column] + i, mask) - splat(job.shift[first + column])
                z = z if first + column < job.d else splat(0)
                store(shifted + column * slots + i, z)
                sums[column] = mul_add(z * load(weight + i), z, sums[column])
            i += LANES
        for j in range(GROUP // LANES):
            column = first + j * LANES
            store(squares + column, load(squares + column) + totals(&sums[j * LANES]))
        dots(<const double*>shifted, &copied, k + 1, weighed, slots, border + first, job.width)
        first += GROUP


cdef inline void dense_border(
    const real* values, const Job* job, Tile tile, double* sums, double* weight, double* spare
) noexcept nogil:
    """The diagonal of ZᵀZ, and its rows for y and for 1."""
    cdef Py_ssize_t d = job.d, k = job.n_targets, slots = job.tile_rows, i, t, other
    cdef double* border = sums + 2 * job.width
    cdef double* target = spare
    cdef double* weighed = spare + (k + 1) * slots
    cdef double product
    fill(weight, tile.rows, slots, 0)
    for t in range(k + 1):
        fill(target + t * slots, 0, slots, 1)
        if t < k:
            gather(&job.y, t, tile, target + t * slots)
        for i in range(slots):
            target[t * slots + i] -= job.shift[d + t]
            weighed[t * slots + i] = target[t * slots + i] * weight[i]
        for other in range(t + 1):
            product = 0
            for i in range(tile.rows):
                product += weighed[t * slots + i] * target[other * slots + i]
            border[t * job.width + d + other] += product
    values += first_element(job, tile)
    if job.layout == ROW_MAJOR:
        row_major_border(values, job, tile, weight, weighed, sums, border)
    else:
        column_major_border(values, job, tile, weight, weighed, sums, border)


cdef inline int sparse_products(
    const real* values, const index* indices, const Job* job, Tile tile, double* sums,
    const double* weight, double* border,
) noexcept nogil:
    """Shifts stored entries only, so a column with gaps needs a shift of zero. Never scales."""
    cdef const index* indptr = <const index*>job.indptr + tile.start
    cdef Py_ssize_t d = job.d, k = job.n_targets, width = job.width, i, j, t, entry, other
    cdef double* triangle = sums + 2 * width
    cdef double* border_rows = triangle + (d - job.first_row) * width
    cdef double z
    border[k] = 1
    for i in range(tile.rows):
        for t in range(k):
            gather(&job.y, t, Tile(tile.start + i, 1, 0), border + t)
            border[t] -= job.shift[d + t]
        for t in range(k + 1):
            for other in range(t + 1):
                border_rows[t * width + d + other] += weight[i] * border[t] * border[other]
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if entry > indptr[i] and j <= indices[entry - 1]:
                return UNSORTED_INDICES
            z = weight[i] * (values[entry] - job.shift[j])
            sums[j] += z * (values[entry] - job.shift[j])
            sums[width + j] += weight[i] > 0
            for t in range(k + 1):
                border_rows[t * width + j] += z * border[t]
            if j >= job.first_row:
                for other in range(indptr[i], entry + 1):
                    triangle[(j - job.first_row) * width + indices[other]] += z * (
                        values[other] - job.shift[indices[other]]
                    )
    return 0


cdef int products_of(
    const real* values, const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums,
    double* scratch, packable* panels,
) noexcept nogil:
    cdef double* weight = scratch
    cdef double* spare = scratch + job.tile_rows
    cdef Tile tile = Tile(start, 0, 0)
    cdef int fault = 0
    while not fault and next_tile(job, start, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        if job.weight.values:
            gather(&job.weight, 0, tile, weight)
        else:
            fill(weight, 0, tile.rows, 1)
        if job.layout == ROW_MAJOR or job.layout == COLUMN_MAJOR:
            if job.first_row:
                dense_border(values, job, tile, sums, weight, spare)
            else:
                dense_gram(values, job, tile, sums, weight, spare, panels)
        elif job.layout == CSR_32:
            fault = sparse_products(
                values, <const int32_t*>job.indices, job, tile, sums, weight, spare
            )
        else:
            fault = sparse_products(
                values, <const int64_t*>job.indices, job, tile, sums, weight, spare
            )
    return fault


cdef int products(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    cdef double* panels = scratch + 2 * job.tile_rows
    if job.single:
        return products_of(<const float*>job.values, job, start, stop, sums, scratch, panels)
    return products_of(<const double*>job.values, job, start, stop, sums, scratch, panels)


cdef int single_products(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Twice as fast: each tile is multiplied in float32, and the tiles are added in float64."""
    cdef float* panels = <float*>(scratch + 2 * job.tile_rows)
    if job.single:
        return products_of(<const float*>job.values, job, start, stop, sums, scratch, panels)
    return products_of(<const double*>job.values, job, start, stop, sums, scratch, panels)
