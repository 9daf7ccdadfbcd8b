# The whole of ZᵀZ for a dense tile. Z is packed into *panels*: each is one Vec wide and holds all
# the tile's rows.

from libc.math cimport sqrt

from fastgd._kernels.simd cimport GRAM_ROWS, Packed

ctypedef fused packable:
    float
    double

cdef enum:
    PANELS_AT_ONCE = 3
    CACHED_BYTES = 384 * 1024  # panels that are reused while they stay in the second-level cache

cdef struct Lookahead:
    # Walks over the next tile, so that it arrives from memory while this one is multiplied.
    const void* tile
    Py_ssize_t position, run_end, run, between_runs  # in bytes
    Py_ssize_t burst                                 # cache lines at a time


cdef inline void look_ahead(Lookahead* ahead) noexcept nogil:
    for _ in range(ahead.burst):
        prefetch(ahead.tile, ahead.position)
        ahead.position += 64
        if ahead.position >= ahead.run_end:
            ahead.run_end += ahead.between_runs
            ahead.position = ahead.run_end - ahead.run


cdef inline packable* place_of(
    packable* panels, Py_ssize_t slots, Py_ssize_t row, size_t column
) noexcept nogil:
    cdef size_t across = sizeof(Vec) // sizeof(packable)
    return panels + (column // across * slots + row) * across + column % across


cdef inline void pack_rows(
    const real* values, const Job* job, Tile tile, const double* root, packable* panels
) noexcept nogil:
    cdef Lines lines = lines_of(job, tile, True)
    cdef const real* line[GROUP]
    cdef Py_ssize_t d = job.d, slots = job.tile_rows, first = 0, i, j
    cdef const double* shifts = job.shift
    cdef const double* scales = job.scale
    cdef Vec roots[GROUP]
    cdef Vec shift, scale
    cdef packable* place
    cdef Mask mask
    values += first_element(job, tile)
    while first < tile.rows:
        find_group(values, &lines, first, line)
        for i in range(GROUP):
            roots[i] = splat(root[first + i])
        j = 0
        while j < d:
            mask = first_lanes(min(d - j, <Py_ssize_t>LANES))
            shift, scale = load(shifts + j), load(scales + j)
            place = place_of(panels, slots, first, j)
            for i in range(GROUP):
                store(
                    place_of(place, slots, i, 0),
                    (load_some(line[i] + j, mask) - shift) * roots[i] * scale,
                )
            j += LANES
        first += GROUP


cdef inline void pack_columns(
    const real* values, const Job* job, Tile tile, const double* root, packable* panels
) noexcept nogil:
    cdef Py_ssize_t d = job.d, stride = job.stride, slots = job.tile_rows, i, j = 0, lane
    cdef Vec block[LANES]
    cdef Vec shift, scale
    cdef Mask mask
    while j < d:
        shift, scale = load(job.shift + j), load(job.scale + j)
        i = 0
        while i < tile.rows:
            mask = first_lanes(min(tile.rows - i, <Py_ssize_t>LANES))
            for lane in range(LANES):
                block[lane] = load_some(
                    values + min(j + lane, d - 1) * stride + tile.start + i, mask
                )
            transpose(block)
            for lane in range(LANES):
                store(
                    place_of(panels, slots, i + lane, j),
                    (block[lane] - shift) * splat(root[i + lane]) * scale,
                )
            i += LANES
        j += LANES


cdef inline void multiply_block(
    const packable* across, int n_panels, const packable* down, int n_down,
    Py_ssize_t slots, Py_ssize_t rows,
    double* out, Py_ssize_t width, Lookahead* lookahead,
) noexcept nogil:
    """Add the products of n_down columns, from `down` on, with n_panels panels."""
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), i, p, row, part, burst
    cdef Packed[packable] sums[GRAM_ROWS][PANELS_AT_ONCE]
    cdef Packed[packable] z[PANELS_AT_ONCE]
    for row in range(n_down):
        for p in range(n_panels):
            sums[row][p].clear()
    # Prefetches come in small bursts: one large burst would stall, and so waste what it saves.
    for burst in range(GRAM_ROWS):
        for part in range(n_panels * size // 8 if burst < n_down else 0):
            prefetch(out + burst * width + 8 * part, 0)
        look_ahead(lookahead)
        for i in range(rows * burst // GRAM_ROWS, rows * (burst + 1) // GRAM_ROWS):
            for p in range(n_panels):
                z[p].read(across + (p * slots + i) * size)
            for row in range(n_down):
                for p in range(n_panels):
                    sums[row][p].add_product(
                        z[p], down[(row // size * slots + i) * size + row % size]
                    )
    for row in range(n_down):
        for p in range(n_panels):
            sums[row][p].add_to(out + row * width + p * size)


cdef void multiply_panels(
    packable* panels, const Job* job, Tile tile, double* triangle
) noexcept nogil:
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), slots = job.tile_rows, width = job.width
    cdef Py_ssize_t columns = job.d + job.n_targets + 1, n_panels = (columns + size - 1) // size
    cdef Py_ssize_t cached = round_up(CACHED_BYTES // (slots * sizeof(Vec)), PANELS_AT_ONCE)
    cdef Py_ssize_t end_block = (columns + GRAM_ROWS - 1) // GRAM_ROWS
    cdef Py_ssize_t first = 0, block, row, p, end, n_calls = 0
    cdef const packable* across
    cdef const packable* down
    cdef double* out
    for block in range(end_block):
        n_calls += block * GRAM_ROWS // (size * PANELS_AT_ONCE) + 1
    cdef Lookahead ahead = look_past(job, tile, n_calls * GRAM_ROWS)
    while first < n_panels:
        for block in range(first * size // GRAM_ROWS, end_block):
            row, p = block * GRAM_ROWS, first
            down = place_of(panels, slots, 0, row)
            end = min(first + cached, (row + GRAM_ROWS + size - 1) // size)
            while p < end:
                across = panels + p * slots * size
                out = triangle + row * width + p * size
                if end - p >= PANELS_AT_ONCE:
                    multiply_block(across, 3, down, GRAM_ROWS, slots, tile.rows, out, width, &ahead)
                elif end - p == 1:
                    multiply_block(across, 1, down, GRAM_ROWS, slots, tile.rows, out, width, &ahead)
                elif columns - row > 4:
                    multiply_block(across, 2, down, GRAM_ROWS, slots, tile.rows, out, width, &ahead)
                else:
                    multiply_block(across, 2, down, 4, slots, tile.rows, out, width, &ahead)
                p += PANELS_AT_ONCE
        first += cached


cdef inline Lookahead look_past(const Job* job, Tile tile, Py_ssize_t n_bursts) noexcept nogil:
    cdef Py_ssize_t size = 4 if job.single else 8, stride = job.stride * size
    cdef Py_ssize_t run = tile.rows * size, between_runs = stride
    if job.layout == ROW_MAJOR:
        run, between_runs = tile.rows // GROUP * stride, tile.stripe * stride
    return Lookahead(
        <const char*>job.values + first_element(job, tile) * size, run, 2 * run, run, between_runs,
        min(16, tile.rows * job.d * size // (64 * n_bursts) + 1),
    )


cdef inline void dense_gram(
    const real* values, const Job* job, Tile tile, double* sums,
    double* root, double* target, packable* panels,
) noexcept nogil:
    cdef Py_ssize_t i, j, slots = job.tile_rows
    cdef Vec shift, scale
    cdef double* place
    cdef packable* column
    if job.weight.values:
        for i in range(tile.rows):
            root[i] = sqrt(root[i])
    if job.layout == ROW_MAJOR:
        pack_rows(values, job, tile, root, panels)
    else:
        pack_columns(values, job, tile, root, panels)
    for j in range(job.d, job.d + job.n_targets + 1):
        if j < job.d + job.n_targets:
            gather(&job.y, j - job.d, tile, target)
        else:
            fill(target, 0, tile.rows, 1)
        shift, scale = splat(job.shift[j]), splat(job.scale[j])
        for i in range(round_up(tile.rows, LANES) // LANES):
            place = target + i * LANES
            store(place, (load(place) - shift) * load(root + i * LANES) * scale)
        column = place_of(panels, slots, 0, j)
        for i in range(tile.rows):
            place_of(column, slots, i, 0)[0] = <packable>target[i]
    multiply_panels(panels, job, tile, sums + 2 * job.width)
