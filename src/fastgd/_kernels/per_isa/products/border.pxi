# The *border* of ZᵀZ for a dense X, where Z = √w · ([X, 1, y] − shift) and w is the weights. The
# border is the diagonal, and the rows for the ones and for a few targets. It gives the means, the
# variances and Xᵀy at the speed of reading X, for solvers that need no Gram matrix.
#
# Below, `squares` is that diagonal, and `rows` is those rows. `weighed` holds a tile's w, and then
# w · (y − shift) for each target. Threads may share out X's columns, as the job's parts.

cdef enum:
    CACHED_COLUMNS = 4096  # A heuristic: the sums of this many columns stay in cache.


cdef inline void row_major_border(
    const real* values, const Job* job, Tile tile, Py_ssize_t first_column, Py_ssize_t d,
    const double* weighed, double* squares, double* rows,
) noexcept nogil:
    """Add a row-major tile's share of the border, for the columns from first_column up to d."""
    cdef Lines lines = lines_of(job, tile, True)
    cdef const real* line[GROUP]
    cdef Vec z[GROUP]
    cdef Vec factor[GROUP]
    cdef Py_ssize_t k = job.n_targets, width = job.width, slots = job.tile_rows
    cdef Py_ssize_t first = 0, i, j, t
    cdef Mask mask
    cdef Vec shift
    while first < tile.rows:
        find_group(values, &lines, first, line)
        j = first_column
        while j < d:
            prefetch_group(line, j, Fetch(1024, False, job.amd), 0)
            mask = first_lanes(min(d - j, <Py_ssize_t>LANES))
            shift = load_some(job.shift + j, mask)
            for i in range(GROUP):
                z[i] = load_some(line[i] + j, mask) - shift
                factor[i] = z[i] * splat(weighed[first + i])
            add_combination(z, factor, GROUP, squares + j)
            for t in range(k + 1):
                for i in range(GROUP):
                    factor[i] = splat(weighed[t * slots + first + i])
                add_combination(z, factor, GROUP, rows + t * width + j)
            j += LANES
        first += GROUP


cdef inline void column_major_border(
    const real* values, const Job* job, Tile tile, Py_ssize_t first, Py_ssize_t end,
    double* weighed, double* squares, double* rows,
) noexcept nogil:
    """Add a column-major tile's share of the border, for the columns from `first` up to `end`."""
    cdef Py_ssize_t k = job.n_targets, slots = job.tile_rows, i, j, column
    # Short columns end too soon to look ahead in, so the next group's are fetched.
    cdef Py_ssize_t ahead = 512 if job.n > 2 * slots else GROUP * job.stride * sizeof(real)
    cdef Fetch fetch = Fetch(ahead, False, job.amd)
    cdef double* shifted = weighed + (k + 1) * slots
    cdef Lines lines = lines_of(job, tile, True)
    cdef Lines copied = Lines(GROUP, tile.rows, 0, slots, Fetch(0, False, False), False)
    cdef const real* line[GROUP]
    cdef Vec sums[GROUP]
    cdef Vec z
    cdef Mask mask
    while first < end:
        find_group(values, &lines, first, line)
        for column in range(GROUP):
            sums[column] = splat(0)
        i = 0
        while i < tile.rows:
            prefetch_group(line, i, fetch, 0)
            mask = first_lanes(min(tile.rows - i, <Py_ssize_t>LANES))
            for column in range(GROUP):
                z = load_some(line[column] + i, mask) - splat(job.shift[first + column])
                z = z if first + column < job.d else splat(0)
                store(shifted + column * slots + i, z)
                sums[column] = mul_add(z * load(weighed + i), z, sums[column])
            i += LANES
        for j in range(GROUP // LANES):
            column = first + j * LANES
            store(squares + column, load(squares + column) + totals(&sums[j * LANES]))
        dots(<const double*>shifted, &copied, k + 1, weighed, slots, rows + first, job.width)
        first += GROUP


cdef inline void border_of(
    const real* values, const Job* job, Tile tile, double* weighed, double* squares, double* rows
) noexcept nogil:
    """Add a tile's share of the border, for the columns that belong to this part."""
    cdef Py_ssize_t own = job.d // job.n_parts // GROUP * GROUP, first = job.part * own, end
    cdef Py_ssize_t own_end = job.d if job.part == job.n_parts - 1 else first + own
    if job.layout == COLUMN_MAJOR:
        column_major_border(values, job, tile, first, own_end, weighed, squares, rows)
        return
    while first < own_end:
        end = min(first + CACHED_COLUMNS, own_end)
        row_major_border(values, job, tile, first, end, weighed, squares, rows)
        first = end


cdef void add_target_sums(
    const Job* job, Tile tile, bint keep_weighed, double* weight, double* squares, double* rows
) noexcept nogil:
    """Add a tile's share of the sums that need no X: Σ w, Σ w z and Σ w z², for z = y − shift.

    It leaves the tile's weights in `weight`. After them comes each target's z, or its w · z if
    `keep_weighed`.
    """
    cdef Py_ssize_t d = job.d, slots = job.tile_rows, i, t
    cdef double* target
    cdef Vec z, weighed, target_sum, target_squares
    if job.weight.values:
        gather(&job.weight, 0, tile, weight)
    else:
        fill(weight, 0, tile.rows, 1)
    fill(weight, tile.rows, slots, 0)
    for t in range(job.n_targets + 1):
        target = weight + t * slots
        target_sum = splat(0)
        target_squares = splat(0)
        if t:
            gather(&job.y, t - 1, tile, target)
            fill(target, tile.rows, slots, 0)
        for i in range(slots // LANES):
            z = load(target + i * LANES) - splat(job.shift[d + t]) if t else splat(1)
            weighed = z * load(weight + i * LANES)
            store(target + i * LANES, weighed if keep_weighed or not t else z)
            target_sum = target_sum + weighed
            target_squares = mul_add(weighed, z, target_squares)
        if job.part == job.n_parts - 1:  # which also has X's last Vec
            rows[t * job.width + d] += total(target_sum)
            squares[d + t] += total(target_squares)


cdef int border(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add these rows' share of the border to `sums`."""
    cdef double* squares = sums + job.width
    cdef double* rows = sums + triangle_start(job)
    cdef Tile tile = Tile(start, 0, 0)
    cdef Py_ssize_t first
    while next_tile(job, start, stop, &tile):
        add_target_sums(job, tile, True, scratch, squares, rows)
        first = first_element(job, tile)
        if job.single:
            border_of(<const float*>job.values + first, job, tile, scratch, squares, rows)
        else:
            border_of(<const double*>job.values + first, job, tile, scratch, squares, rows)
    return 0
