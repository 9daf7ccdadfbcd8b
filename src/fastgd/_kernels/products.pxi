# Sums of products ZᵀZ, with Z = sqrt(weight) · ([X, y, 1] − shift) · scale: one pass gives the
# means, the spreads, Xᵀy and, if asked, the whole Gram matrix.
#
# A dense tile of Z is packed into *panels*: each is one Vec wide and holds all the tile's rows.

from libc.math cimport sqrt

from fastgd._kernels.job cimport UNSORTED_INDICES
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
    Py_ssize_t position, line_end, line_bytes, stride_bytes, step


cdef inline packable* place_of(
    packable* panels, Py_ssize_t slots, Py_ssize_t row, size_t column
) noexcept nogil:
    cdef size_t across = sizeof(Vec) // sizeof(packable)
    return panels + (column // across * slots + row) * across + column % across


cdef inline void pack_rows(
    const real* values, const Job* job, Tile tile, const double* root, packable* panels
) noexcept nogil:
    cdef Py_ssize_t d = job.d, stride = job.stride, slots = job.tile_rows, i, j, first, part
    cdef Vec shift, scale, x
    cdef Mask mask
    for part in range((tile.rows + GROUP - 1) // GROUP):
        first = part * GROUP
        j = 0
        while j < d:
            mask = first_lanes(min(d - j, <Py_ssize_t>LANES))
            shift, scale = load(job.shift + j), load(job.scale + j)
            for i in range(first, min(first + GROUP, tile.rows)):
                x = load_some(values + (tile.start + i) * stride + j, mask)
                store(place_of(panels, slots, i, j), (x - shift) * splat(root[i]) * scale)
            j += LANES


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
    const packable* across, int n_panels, const packable* down, Py_ssize_t slots, Py_ssize_t rows,
    double* out, Py_ssize_t width, Lookahead* lookahead,
) noexcept nogil:
    """Add the products of GRAM_ROWS columns, from `down` on, with n_panels panels."""
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), i, p, row, part
    cdef Packed[packable] sums[GRAM_ROWS][PANELS_AT_ONCE]
    cdef Packed[packable] z[PANELS_AT_ONCE]
    cdef Lookahead ahead = lookahead[0]
    for row in range(GRAM_ROWS):
        for p in range(n_panels):
            sums[row][p].clear()
            for part in range(size // LANES):
                prefetch(out + row * width + p * size + part * LANES, 0)
    for i in range(rows):
        prefetch(ahead.tile, ahead.position)
        ahead.position += ahead.step
        if ahead.position >= ahead.line_end:
            ahead.line_end += ahead.stride_bytes
            ahead.position = ahead.line_end - ahead.line_bytes
        for p in range(n_panels):
            z[p].read(across + (p * slots + i) * size)
        for row in range(GRAM_ROWS):
            for p in range(n_panels):
                sums[row][p].add_product(z[p], down[(row // size * slots + i) * size + row % size])
    lookahead[0] = ahead
    for row in range(GRAM_ROWS):
        for p in range(n_panels):
            sums[row][p].add_to(out + row * width + p * size)


cdef void multiply_panels(
    packable* panels, const Job* job, Tile tile, double* triangle
) noexcept nogil:
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), slots = job.tile_rows, width = job.width
    cdef Py_ssize_t columns = job.d + job.n_targets + 1, n_panels = (columns + size - 1) // size
    cdef Py_ssize_t cached = round_up(CACHED_BYTES // (slots * sizeof(Vec)), PANELS_AT_ONCE)
    cdef Py_ssize_t first_block = job.first_row // GRAM_ROWS
    cdef Py_ssize_t end_block = (columns + GRAM_ROWS - 1) // GRAM_ROWS
    cdef Py_ssize_t first = 0, block, row, p, end, n_calls = 0
    cdef const packable* across
    cdef const packable* down
    cdef double* out
    for block in range(first_block, end_block):
        n_calls += block * GRAM_ROWS // (size * PANELS_AT_ONCE) + 1
    cdef Lookahead ahead = look_past(job, tile, n_calls * tile.rows)
    while first < n_panels:
        for block in range(max(first_block, first * size // GRAM_ROWS), end_block):
            row, p = block * GRAM_ROWS, first
            down = place_of(panels, slots, 0, row)
            end = min(first + cached, (row + GRAM_ROWS + size - 1) // size)
            while p < end:
                across = panels + p * slots * size
                out = triangle + (row - job.first_row) * width + p * size
                if end - p >= PANELS_AT_ONCE:
                    multiply_block(across, 3, down, slots, tile.rows, out, width, &ahead)
                elif end - p == 2:
                    multiply_block(across, 2, down, slots, tile.rows, out, width, &ahead)
                else:
                    multiply_block(across, 1, down, slots, tile.rows, out, width, &ahead)
                p += PANELS_AT_ONCE
        first += cached


cdef inline Lookahead look_past(const Job* job, Tile tile, Py_ssize_t n_steps) noexcept nogil:
    cdef Py_ssize_t size = 4 if job.single else 8, stride = job.stride * size
    cdef Py_ssize_t line = (job.d if job.layout == ROW_MAJOR else tile.rows) * size
    cdef Py_ssize_t first = tile.rows * (stride if job.layout == ROW_MAJOR else size)
    cdef Py_ssize_t step = min(64, tile.rows * job.d * size // n_steps + 1)
    return Lookahead(
        <const char*>job.values + first_element(job, tile) * size,
        first, first + line, line, stride, step,
    )


cdef inline void add_squares(
    packable* panels, const Job* job, Py_ssize_t rows, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j = 0
    cdef Vec squares, z
    while j < job.first_row:
        squares = splat(0)
        for i in range(rows):
            z = load(place_of(panels, job.tile_rows, i, j))
            squares = mul_add(z, z, squares)
        store(out + j, load(out + j) + squares)
        j += LANES


cdef inline void dense_products(
    const real* values, const Job* job, Tile tile, double* sums,
    double* root, double* target, packable* panels,
) noexcept nogil:
    cdef Py_ssize_t i, j, slots = job.tile_rows
    cdef double shift, scale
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
        shift, scale = job.shift[j], job.scale[j]
        for i in range(tile.rows):
            place_of(panels, slots, i, j)[0] = <packable>((target[i] - shift) * root[i] * scale)
    add_squares(panels, job, tile.rows, sums)
    multiply_panels(panels, job, tile, sums + 2 * job.width)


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
    while tile.start < stop and not fault:
        tile.rows = min(job.tile_rows, stop - tile.start)
        if check_indices(job, tile):
            return BAD_INDEX
        if job.weight.values:
            gather(&job.weight, 0, tile, weight)
        else:
            fill(weight, 0, tile.rows, 1)
        if job.layout == ROW_MAJOR or job.layout == COLUMN_MAJOR:
            dense_products(values, job, tile, sums, weight, spare, panels)
        elif job.layout == CSR_32:
            fault = sparse_products(
                values, <const int32_t*>job.indices, job, tile, sums, weight, spare
            )
        else:
            fault = sparse_products(
                values, <const int64_t*>job.indices, job, tile, sums, weight, spare
            )
        tile.start += tile.rows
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
