# ZᵀZ for a coded table, where Z = √w · ([X, 1, y] − shift) and w is the weights. It sums the whole
# lower triangle if job.first_row is 0, and otherwise only the diagonal and the rows for 1 and y.
# shared/job.pxd defines a coded table's fields, and gives the layout of the sums.
#
# The indicator column of a level is never shifted. So its sum of squares equals its sum, and is
# left out.

from fastgd._kernels.shared.job cimport FEW_NUMBERS


cdef inline void add_pairs(
    const uint32_t* later, const uint32_t* earlier, const double* weight, const Job* job, Tile tile,
    double* triangle,
) noexcept nogil:
    """Add each row's weight to the entry for its levels of two categories, if it has both."""
    cdef Py_ssize_t i
    for i in range(tile.rows):
        if later[i] < job.d and earlier[i] < job.d:
            triangle[later[i] * job.width + earlier[i]] += weight[i]


cdef void add_field_pairs(
    const Job* job, Tile tile, Py_ssize_t f, const double* weighed, const double* read,
    double* triangle,
) noexcept nogil:
    """Add a tile's products of field f with each earlier field to the triangle.

    `weighed` is the weights, times the field's shifted numbers if it is no category. `read` holds
    each field's shifted numbers, or the columns of its levels.
    """
    cdef Py_ssize_t slots = job.tile_rows, width = job.width, e, i
    cdef const Field* later = job.fields + f
    cdef const Field* earlier
    cdef const uint32_t* columns = <const uint32_t*>(read + f * slots)
    cdef const double* z
    cdef double* row = triangle + later.first * width
    for e in range(f):
        earlier = job.fields + e
        z = read + e * slots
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
    """Add these rows' share of ZᵀZ to `sums`.

    Rows with no level are summed just after the column of ones, where nothing else lies.
    """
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
            field = job.fields + f
            z = read + (0 if job.first_row else f * slots)
            if field.n_levels:
                columns_of(field, tile, job.d + 1, <uint32_t*>z)
                add_each_to_levels(<uint32_t*>z, tile.rows, k + 1, weight, slots, rows, width)
                if job.weight.values:
                    for i in range(tile.rows):
                        sums[(<uint32_t*>z)[i]] += weight[i] > 0
            else:
                x = numbers_of(field, tile, z)
                shift = job.shift[field.first]
                for i in range(padded):
                    z[i] = x[i] - shift
                    weighed[i] = z[i] * weight[i]
                squares[field.first] += tile_dot(weighed, z, padded)
                for t in range(k + 1):
                    rows[t * width + field.first] += tile_dot(weight + t * slots, z, padded)
            if not job.first_row:
                add_field_pairs(job, tile, f, weight if field.n_levels else weighed, read, triangle)
    return 0
