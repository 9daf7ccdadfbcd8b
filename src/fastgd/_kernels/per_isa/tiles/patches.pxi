# Matrix multiplication by packed panels, after Goto and van de Geijn, 2008, "Anatomy of
# High-Performance Matrix Multiplication". Unlike a call of BLAS, the packing also shifts, weights
# and scales the values, so no centred copy of X is ever made.
#
# A *patch* is a rectangle of X or of y. To be multiplied it is packed into *panels*. Each is one
# register wide and holds all the patch's rows, one after another, with room for `slots` of them.
# Panels are float64, or float32 for a rough Gram matrix at twice the speed.

from fastgd._kernels.shared.job cimport strided_X
from fastgd._kernels.per_isa.simd.simd cimport GRAM_ROWS, Packed, transpose

ctypedef fused packable:
    float
    double

cdef enum:
    PANELS_AT_ONCE = 3  # Their sums with GRAM_ROWS lines fit in the registers.

cdef struct Patch:
    Strided first
    Py_ssize_t rows, columns

cdef struct Recentring:
    # A value is packed as (value − shift − row_shift) · sqrt_weight · scale. Each array is padded.
    const double* shift        # for each column
    const double* scale        # for each column
    const double* row_shift    # for each row
    const double* sqrt_weight  # for each row

cdef struct Lookahead:
    # Walks over the next patch, so that it arrives from memory while this one is multiplied.
    const void* patch
    Py_ssize_t position, run_end, run, between_runs  # in bytes
    Py_ssize_t burst, left                           # cache lines: at a time, and in all

cdef struct Steps:
    # How the lines that multiply the panels are laid out, in elements.
    Py_ssize_t near   # from one line to the next, within a register's width of lines
    Py_ssize_t far    # from one such set of lines to the next
    Py_ssize_t along  # from one element of a line to the next


cdef inline Patch patch_of(
    Strided matrix, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t offset = row * matrix.row_step + column * matrix.column_step
    matrix.values = <const char*>matrix.values + offset * (4 if matrix.single else 8)
    return Patch(matrix, rows, columns)


cdef inline Lookahead look_at(
    Strided matrix, Py_ssize_t n, Py_ssize_t row, Py_ssize_t rows,
    Py_ssize_t column, Py_ssize_t columns, Py_ssize_t n_blocks,
) noexcept nogil:
    """Plan to prefetch this patch of a matrix of n rows, over n_blocks calls of multiply_block."""
    cdef Py_ssize_t size = 4 if matrix.single else 8, run = columns, n_runs = rows, lines
    cdef Py_ssize_t between_runs = matrix.row_step
    if row >= n or not matrix.values:
        return Lookahead(NULL, 0, 0, 0, 0, 0, 0)
    if matrix.column_step != 1:
        run = rows
        n_runs = columns
        between_runs = matrix.column_step
    elif between_runs == run:
        run, n_runs = run * n_runs, 1
    run = run * size + 63  # It may start anywhere in a cache line.
    lines = n_runs * ((run + 63) // 64)
    return Lookahead(
        patch_of(matrix, row, rows, column, columns).first.values, 0, run, run, between_runs * size,
        min(48, lines // (GRAM_ROWS * max(n_blocks, 1)) + 1), lines,
    )


cdef inline void look_ahead(Lookahead* ahead) noexcept nogil:
    """Prefetch the next few cache lines of the patch, if any are left."""
    if ahead.left > 0:
        ahead.left -= ahead.burst
        for _ in range(ahead.burst):
            prefetch(ahead.patch, ahead.position)
            ahead.position += 64
            if ahead.position >= ahead.run_end:
                ahead.run_end += ahead.between_runs
                ahead.position = ahead.run_end - ahead.run


cdef inline packable* place_of(
    packable* panels, Py_ssize_t slots, Py_ssize_t row, size_t column
) noexcept nogil:
    """Return the address of this row and column of a packed patch."""
    cdef size_t across = sizeof(Vec) // sizeof(packable)
    return panels + (column // across * slots + row) * across + column % across


cdef inline void pack_rows(
    const real* values, Patch patch, Recentring by, packable* panels, Py_ssize_t slots
) noexcept nogil:
    """Pack a patch whose rows are contiguous."""
    cdef Py_ssize_t step = patch.first.row_step, first = 0, i, j
    cdef Lines lines = Lines(patch.rows, 0, GROUP * step, step, Fetch(0, False, False), False)
    cdef const real* line[GROUP]
    cdef Vec sqrt_weights[GROUP]
    cdef Vec shift, scale, centred
    cdef packable* place
    cdef Mask mask
    while first < patch.rows:
        find_group(values, &lines, first, line)
        for i in range(GROUP):
            sqrt_weights[i] = splat(by.sqrt_weight[first + i])
        j = 0
        while j < patch.columns:
            mask = first_lanes(min(patch.columns - j, <Py_ssize_t>LANES))
            shift = load(by.shift + j)
            scale = load_some(by.scale + j, mask)
            place = place_of(panels, slots, first, j)
            for i in range(GROUP):
                centred = load_some(line[i] + j, mask) - shift - splat(by.row_shift[first + i])
                store(place_of(place, slots, i, 0), centred * sqrt_weights[i] * scale)
            j += LANES
        first += GROUP


cdef inline void pack_columns(
    const real* values, Patch patch, Recentring by, packable* panels, Py_ssize_t slots
) noexcept nogil:
    """Pack a patch whose columns are contiguous, transposing it in blocks of LANES × LANES."""
    cdef Py_ssize_t step = patch.first.column_step, last = patch.columns - 1, i, j = 0, lane
    cdef Vec block[LANES]
    cdef Vec shift, scale, centred
    cdef Mask mask
    while j <= last:
        mask = first_lanes(min(patch.columns - j, <Py_ssize_t>LANES))
        shift = load(by.shift + j)
        scale = load_some(by.scale + j, mask)
        i = 0
        while i < patch.rows:
            mask = first_lanes(min(patch.rows - i, <Py_ssize_t>LANES))
            for lane in range(LANES):
                block[lane] = load_some(values + min(j + lane, last) * step + i, mask)
            transpose(block)
            for lane in range(LANES):
                centred = block[lane] - shift - splat(by.row_shift[i + lane])
                centred = centred * splat(by.sqrt_weight[i + lane])
                store(place_of(panels, slots, i + lane, j), centred * scale)
            i += LANES
        j += LANES


cdef inline void pack_from(
    const real* values, Patch patch, Recentring by,
    packable* panels, Py_ssize_t slots, Py_ssize_t first_column,
) noexcept nogil:
    """Pack with vector loads if the layout allows it, and otherwise a value at a time."""
    cdef Py_ssize_t down = patch.first.row_step, across = patch.first.column_step, i, j
    cdef bint by_vectors = not first_column and patch.columns > 2
    cdef packable* column
    cdef double shift, scale, centred
    if by_vectors and across == 1:
        pack_rows(values, patch, by, panels, slots)
    elif by_vectors and down == 1:
        pack_columns(values, patch, by, panels, slots)
    else:
        for j in range(patch.columns):
            column = place_of(panels, slots, 0, first_column + j)
            shift, scale = by.shift[j], by.scale[j]
            for i in range(patch.rows):
                centred = values[i * down + j * across] - shift - by.row_shift[i]
                place_of(column, slots, i, 0)[0] = <packable>(centred * by.sqrt_weight[i] * scale)


cdef void pack(
    Patch patch, Recentring by, packable* panels, Py_ssize_t slots, Py_ssize_t first_column
) noexcept nogil:
    """Recentre a patch, and write it to the panels from `first_column` on.

    It may also write to the rest of the last Vec, and of the last eight rows.
    """
    if patch.first.single:
        pack_from(<const float*>patch.first.values, patch, by, panels, slots, first_column)
    else:
        pack_from(<const double*>patch.first.values, patch, by, panels, slots, first_column)


cdef inline void multiply_block(
    const packable* panels, int n_panels, Py_ssize_t slots,
    const packable* lines, int n_lines, Steps steps, Py_ssize_t length,
    double* out, Py_ssize_t line_step, Py_ssize_t panel_step, Lookahead* lookahead,
) noexcept nogil:
    """Add to `out` the dot product of each line with each column of the panels.

    This is the micro-kernel. n_panels and n_lines are constants, so its sums stay in registers.
    """
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), i, p, line, burst
    cdef Packed[packable] sums[GRAM_ROWS][PANELS_AT_ONCE]
    cdef Packed[packable] z[PANELS_AT_ONCE]
    cdef const packable* values = lines
    for line in range(n_lines):
        for p in range(n_panels):
            sums[line][p].clear()
    # Prefetches come in small bursts: one large burst would stall, and so waste what it saves.
    for burst in range(GRAM_ROWS):
        if burst < n_lines:
            for p in range(n_panels):
                for i in range((size + 7) // 8):
                    prefetch(out + burst * line_step + p * panel_step + 8 * i, 0)
        look_ahead(lookahead)
        for i in range(length * burst // GRAM_ROWS, length * (burst + 1) // GRAM_ROWS):
            for p in range(n_panels):
                z[p].read(panels + (p * slots + i) * size)
            for line in range(n_lines):
                for p in range(n_panels):
                    sums[line][p].add_product(
                        z[p], values[line // size * steps.far + line % size * steps.near]
                    )
            values += steps.along
    for line in range(n_lines):
        for p in range(n_panels):
            sums[line][p].add_to(out + line * line_step + p * panel_step)


cdef inline void multiply_lines(
    const packable* panels, Py_ssize_t n_panels, Py_ssize_t slots,
    const packable* lines, int n_lines, Steps steps, Py_ssize_t length,
    double* out, Py_ssize_t line_step, Py_ssize_t panel_step, Lookahead* ahead,
) noexcept nogil:
    """Apply `multiply_block` to any number of panels, up to three at a time."""
    cdef Py_ssize_t size = sizeof(Vec) // sizeof(packable), taken
    while n_panels > 0:
        taken = 2 if n_panels == 4 else min(n_panels, <Py_ssize_t>PANELS_AT_ONCE)
        if taken == 3:
            multiply_block(
                panels, 3, slots, lines, n_lines, steps, length, out, line_step, panel_step, ahead
            )
        elif taken == 2:
            multiply_block(
                panels, 2, slots, lines, n_lines, steps, length, out, line_step, panel_step, ahead
            )
        else:
            multiply_block(
                panels, 1, slots, lines, n_lines, steps, length, out, line_step, panel_step, ahead
            )
        panels += taken * slots * size
        out += taken * panel_step
        n_panels -= taken
