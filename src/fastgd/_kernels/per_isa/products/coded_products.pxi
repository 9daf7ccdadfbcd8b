# ZᵀZ for a coded table. Levels are not shifted, and their squares, which are their sums, are
# left out.

from fastgd._kernels.shared.job cimport FEW_NUMBERS


cdef inline void add_pairs(
    const uint32_t* later, const uint32_t* earlier, const double* weight, const Job* job, Tile tile,
    double* triangle,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.rows):
        if later[i] < job.d and earlier[i] < job.d:
            triangle[later[i] * job.width + earlier[i]] += weight[i]


cdef void add_field_pairs(
    const Job* job, Tile tile, Py_ssize_t f, const double* weighed, const double* read,
    double* triangle,
) noexcept nogil:
    """Those of field f with each earlier one. `weighed` is the weights, times any numbers."""
    cdef Py_ssize_t slots = job.tile_rows, width = job.width, e, i
    cdef const Field* later = job.fields + f
    cdef const Field* earlier
    cdef const uint32_t* columns = <const uint32_t*>(read + f * slots)
    cdef const double* z
    cdef double* row = triangle + later.first * width
    for e in range(f):
        earlier, z = job.fields + e, read + e * slots
        if later.n_levels and earlier.n_levels:
            add_pairs(columns, <const uint32_t*>z, weighed, job, tile, triangle)
        elif later.n_levels:
            for i in range(tile.rows):
                if columns[i] < job.d:
                    triangle[columns[i] * width + earlier.first] += weighed[i] * z[i]
        elif earlier.n_levels:
            add_to_levels(<const uint32_t*>z, tile.rows, 1, weighed, 0, row, 0)
        elif job.n_numbers <= FEW_NUMBERS:
            row[earlier.first] += tile_dot(weighed, z, round_up(tile.rows, GROUP))


cdef int coded_products(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Rows with no level are summed just after the column of ones, where nothing else lies."""
    cdef Py_ssize_t slots = job.tile_rows, width = job.width, k = job.n_targets, f, t, i, padded
    cdef double* squares = sums + width
    cdef double* triangle = sums + triangle_start(job)
    cdef double* rows = triangle + (job.d - job.first_row) * width
    cdef double* weight = scratch  # and after it, each target times that
    cdef double* weighed = weight + (k + 1) * slots
    cdef double* read = weighed + slots  # each field's shifted numbers, or its columns
    cdef double* z
    cdef const double* x
    cdef const Field* field
    cdef double shift
    cdef Tile tile = Tile(start, 0, 0)
    while next_run(job, stop, &tile):
        add_target_sums(job, tile, True, weight, squares, rows)
        padded = round_up(tile.rows, GROUP)
        for f in range(job.n_fields):
            field, z = job.fields + f, read + (0 if job.first_row else f * slots)
            if field.n_levels:
                columns_of(field, tile, job.d + 1, <uint32_t*>z)
                add_each_to_levels(<uint32_t*>z, tile.rows, k + 1, weight, slots, rows, width)
                for i in range(tile.rows if job.weight.values else 0):
                    sums[(<uint32_t*>z)[i]] += weight[i] > 0
            else:
                x, shift = numbers_of(field, tile, z), job.shift[field.first]
                for i in range(padded):
                    z[i] = x[i] - shift
                    weighed[i] = z[i] * weight[i]
                squares[field.first] += tile_dot(weighed, z, padded)
                for t in range(k + 1):
                    rows[t * width + field.first] += tile_dot(weight + t * slots, z, padded)
            if not job.first_row:
                add_field_pairs(job, tile, f, weight if field.n_levels else weighed, read, triangle)
    return 0
