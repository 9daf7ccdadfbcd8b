# The lower triangle of ZᵀZ for a dense X, where Z = √w · ([X, 1, y] − shift) · scale and w is the
# weights. That holds the Gram matrix, the column sums and Xᵀy. shared/job.pxd gives the layout.
#
# Each tile of rows is packed into the panels of tiles/patches.pxi, which are multiplied by each
# other. The first targets, which fill up the last eight columns of [X, 1], are packed with X. The
# rest follow a patch at a time, and are never multiplied by each other.

from libc.math cimport sqrt

from fastgd._kernels.shared.job cimport PATCH_TARGETS, triangle_start

cdef enum:
    CACHED_BYTES = 384 * 1024  # panels that are reused while they stay in the second-level cache


cdef inline void gather_sqrt_weights(
    const Job* job, Tile tile, double* sqrt_weight, double* row_shift
) noexcept nogil:
    """Write √w for each row of the tile, padded with zeros; and the rows' shifts, if any."""
    cdef Py_ssize_t i
    if job.weight.values:
        gather(&job.weight, 0, tile, sqrt_weight)
        for i in range(tile.rows):
            sqrt_weight[i] = sqrt(sqrt_weight[i])
    else:
        fill(sqrt_weight, 0, tile.rows, 1)
    fill(sqrt_weight, tile.rows, round_up(tile.rows, GROUP), 0)
    if job.row_shift.values:
        gather(&job.row_shift, 0, tile, row_shift)


cdef void add_squares(
    const packable* panels, Py_ssize_t slots, Py_ssize_t rows, Py_ssize_t columns, double* out
) noexcept nogil:
    """Add the sum of squares of each column of the panels to `out`."""
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), i, j = 0, lane
    cdef Vec sums[4]
    cdef Vec z
    cdef const packable* column
    while j < columns:
        column = place_of(<packable*>panels, slots, 0, j)
        for lane in range(4):
            sums[lane] = splat(0)
        for i in range(rows // 4):
            for lane in range(4):
                z = load(column + (4 * i + lane) * size)
                sums[lane] = mul_add(z, z, sums[lane])
        for i in range(rows // 4 * 4, rows):
            z = load(column + i * size)
            sums[0] = mul_add(z, z, sums[0])
        store(out + j, load(out + j) + ((sums[0] + sums[1]) + (sums[2] + sums[3])))
        j += LANES


cdef void add_rows(
    const Job* job, Py_ssize_t rows, const packable* panels, const packable* down,
    Py_ssize_t first, Py_ssize_t end, Py_ssize_t step, double* triangle, Lookahead* ahead,
) noexcept nogil:
    """Add a packed tile's share to rows [first, end) of ZᵀZ, taking GRAM_ROWS in every `step`.

    `panels` holds the first columns of Z. `down` is `panels` itself, or else other panels that
    begin at Z's column `first`.
    """
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), slots = job.tile_rows, width = job.width
    cdef Py_ssize_t cached = round_up(CACHED_BYTES // (slots * sizeof(Vec)), PANELS_AT_ONCE)
    cdef Py_ssize_t p = 0, row, count, skipped = first % size if down == panels else 0
    cdef Steps steps = Steps(1, slots * size, size)
    cdef const packable* lines
    cdef double* out
    if down == panels:
        down = place_of(<packable*>panels, slots, 0, first - skipped)
    while p * size <= job.d:
        row = first
        while row < end:
            count = min(min(row + GRAM_ROWS - 1, job.d) // size + 1 - p, cached)
            lines = place_of(<packable*>down, slots, 0, row - first + skipped)
            out = triangle + (row - job.first_row) * width + p * size
            if end - row > GRAM_ROWS // 2:
                multiply_lines(
                    panels + p * slots * size, count, slots, lines, GRAM_ROWS, steps, rows,
                    out, width, size, ahead,
                )
            else:
                multiply_lines(
                    panels + p * slots * size, count, slots, lines, GRAM_ROWS // 2, steps, rows,
                    out, width, size, ahead,
                )
            row += step
        p += cached


cdef inline void gram_of(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch,
    packable* panels,
) noexcept nogil:
    """Add these rows' share of ZᵀZ to `sums`. The type of `panels` sets the products' precision."""
    cdef Py_ssize_t d = job.d, slots = job.tile_rows, columns = d + 1 + job.n_targets, first, count
    cdef Py_ssize_t per_row = d * sizeof(packable) // (sizeof(Vec) * PANELS_AT_ONCE) + 1
    cdef Py_ssize_t shared = min(columns, round_up(d + 1, GROUP))
    # This part's rows of ZᵀZ are every n_parts-th block of the shared, and a range of the rest.
    cdef Py_ssize_t own = round_up((columns - shared + job.n_parts - 1) // job.n_parts, GROUP)
    cdef Py_ssize_t own_start = shared + job.part * own, own_end = min(own_start + own, columns)
    cdef Py_ssize_t step = GRAM_ROWS * job.n_parts
    cdef Py_ssize_t n_blocks = (shared - job.first_row) * per_row // (2 * step) + 1
    cdef packable* target_panels = panels + job.width * slots
    cdef double* squares = sums + job.width
    cdef double* triangle = sums + triangle_start(job)
    cdef Recentring by = Recentring(job.shift, job.scale, scratch + slots, scratch)
    cdef Recentring y_by = by
    cdef Strided X = strided_X(job), y = job.y
    cdef Tile tile = Tile(start, 0, 0)
    cdef Lookahead ahead
    while next_run(job, stop, &tile):
        gather_sqrt_weights(job, tile, scratch, scratch + slots)
        pack(patch_of(X, tile.start, tile.rows, 0, d), by, panels, slots, 0)
        for first in range(tile.rows):
            place_of(panels, slots, first, d)[0] = <packable>by.sqrt_weight[first]
        y_by.shift = job.shift + d + 1
        y_by.scale = job.scale + d + 1
        pack(patch_of(y, tile.start, tile.rows, 0, shared - d - 1), y_by, panels, slots, d + 1)
        ahead = look_at(X, job.n, tile.start + tile.rows, slots, 0, d, n_blocks)
        first = job.first_row + GRAM_ROWS * job.part
        add_rows(job, tile.rows, panels, panels, first, shared, step, triangle, &ahead)
        if not job.part:
            add_squares(panels, slots, tile.rows, shared, squares)

        first = own_start
        while first < own_end:
            count = min(own_end - first, <Py_ssize_t>PATCH_TARGETS)
            y_by.shift = job.shift + first
            y_by.scale = job.scale + first
            pack(
                patch_of(y, tile.start, tile.rows, first - d - 1, count),
                y_by, target_panels, slots, 0,
            )
            add_squares(target_panels, slots, tile.rows, count, squares + first)
            if first + count < own_end:
                ahead = look_at(
                    y, job.n, tile.start, tile.rows, first + count - d - 1, count,
                    count * per_row // GRAM_ROWS,
                )
            else:
                ahead = look_at(
                    y, job.n, tile.start + tile.rows, slots, own_start - d - 1,
                    min(own_end - own_start, <Py_ssize_t>PATCH_TARGETS),
                    count * per_row // GRAM_ROWS,
                )
            add_rows(
                job, tile.rows, panels, target_panels, first, first + count, GRAM_ROWS, triangle,
                &ahead,
            )
            first += count


cdef int gram(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    gram_of(job, start, stop, sums, scratch, scratch + 2 * job.tile_rows)
    return 0


cdef int single_gram(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Sum a rough ZᵀZ at twice the speed: tiles are multiplied in float32, and added in float64."""
    gram_of(job, start, stop, sums, scratch, <float*>(scratch + 2 * job.tile_rows))
    return 0
