# ZᵀZ for a CSR matrix X, where Z = √w · ([X, 1, y] − shift) and w is the weights. It sums the whole
# lower triangle if job.first_row is 0, and otherwise only the diagonal and the rows for 1 and y.
# shared/job.pxd gives the layout of the sums.
#
# Only stored entries are shifted, so a column that is not stored in full needs a shift of zero.

from fastgd._kernels.shared.job cimport UNSORTED_INDICES


cdef inline int add_sparse_rows(
    const real* values, const index* indices, const Job* job, Tile tile, double* sums,
    const double* weight, const double* targets,
) noexcept nogil:
    """Add a tile's products with X to `sums`. `targets` holds y − shift, a column at a time.

    Return UNSORTED_INDICES unless each row's columns rise, since a repeated entry would be squared
    in pieces.
    """
    cdef const index* indptr = <const index*>job.indptr + tile.start
    cdef Py_ssize_t d = job.d, width = job.width, slots = job.tile_rows, i, j, t, entry, other, last
    cdef const double* shift = job.shift
    cdef double* squares = sums + width
    cdef double* triangle = sums + triangle_start(job)
    cdef double* ones_row = triangle + (d - job.first_row) * width
    cdef double centred, weighed
    for i in range(tile.rows):
        last = -1
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if j <= last:
                return UNSORTED_INDICES
            last, centred = j, values[entry] - shift[j]
            weighed = weight[i] * centred
            sums[j] += weight[i] > 0
            squares[j] += weighed * centred
            ones_row[j] += weighed
            for t in range(job.n_targets):
                ones_row[(t + 1) * width + j] += weighed * targets[t * slots + i]
            if not job.first_row:
                for other in range(indptr[i], entry):
                    triangle[j * width + indices[other]] += weighed * (
                        values[other] - shift[indices[other]]
                    )
    return 0


cdef inline int sparse_rows_of(
    const real* values, const Job* job, Tile tile, double* sums,
    const double* weight, const double* targets,
) noexcept nogil:
    if job.layout == CSR_32:
        return add_sparse_rows(
            values, <const int32_t*>job.indices, job, tile, sums, weight, targets
        )
    return add_sparse_rows(values, <const int64_t*>job.indices, job, tile, sums, weight, targets)


cdef int sparse_products(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    """Add these rows' share of ZᵀZ to `sums`, and return 0 or a fault."""
    cdef Py_ssize_t slots = job.tile_rows
    cdef double* rows = sums + triangle_start(job) + (job.d - job.first_row) * job.width
    cdef Tile tile = Tile(start, 0, 0)
    cdef int fault = 0
    while not fault and next_run(job, stop, &tile):
        if check_indices(job, tile):
            return BAD_INDEX
        add_target_sums(job, tile, False, scratch, sums + job.width, rows)
        if job.single:
            fault = sparse_rows_of(
                <const float*>job.values, job, tile, sums, scratch, scratch + slots
            )
        else:
            fault = sparse_rows_of(
                <const double*>job.values, job, tile, sums, scratch, scratch + slots
            )
    return fault
