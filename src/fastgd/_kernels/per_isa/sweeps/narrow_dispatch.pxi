# The kernels for a dense X of at most NARROW_COLUMNS columns. They walk over the tiles and the
# targets, and call narrow.pxi or narrow_compensated.pxi for each.
#
# The branches below turn the number of columns and the layout into constants. Each case is then
# compiled into a loop of its own, unrolled, with its sums in registers.


cdef inline void sweep_layout(const real* X, int d, const Job* job, NarrowTile tile) noexcept nogil:
    if tile.compensated and job.layout == ROW_MAJOR:
        compensated_tile(X, True, d, job, tile)
    elif tile.compensated:
        compensated_tile(X, False, d, job, tile)
    elif job.layout == ROW_MAJOR:
        sweep_tile(X, True, d, job, tile)
    else:
        sweep_tile(X, False, d, job, tile)


cdef void sweep_width(const real* X, const Job* job, const NarrowTile* tile) noexcept nogil:
    if job.d == 1:
        sweep_layout(X, 1, job, tile[0])
    elif job.d == 2:
        sweep_layout(X, 2, job, tile[0])
    elif job.d == 3:
        sweep_layout(X, 3, job, tile[0])
    elif job.d == 4:
        sweep_layout(X, 4, job, tile[0])
    elif job.d == 5:
        sweep_layout(X, 5, job, tile[0])
    elif job.d == 6:
        sweep_layout(X, 6, job, tile[0])
    elif job.d == 7:
        sweep_layout(X, 7, job, tile[0])
    else:
        sweep_layout(X, 8, job, tile[0])


cdef inline void sweep_narrow_tiles(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch,
    bint compensated,
) noexcept nogil:
    """Sweep rows [start, stop) for each target, or write their predictions."""
    cdef Py_ssize_t slots = job.tile_rows, t
    cdef Output output = job.predictions
    cdef Tile tile = Tile(start, 0, 0)
    cdef NarrowTile work = NarrowTile(compensated, 0, 0, NULL, NULL, NULL, sums)
    cdef bint in_place
    while next_run(job, stop, &tile):
        if job.weight.values:
            work.weight = doubles_of(&job.weight, 0, tile, scratch)
        in_place = output.row_step == 1 and tile.rows % LANES == 0
        for t in range(job.k):
            work.t, work.rows, work.y = t, tile.rows, scratch + 2 * slots  # zeros
            if not output.values:
                work.out = sums + t * job.width
                if t < job.n_targets:
                    work.y = doubles_of(&job.y, t, tile, scratch + slots)
            elif in_place:
                work.predictions = output.values + t * output.column_step + tile.start
            else:
                work.predictions = scratch + slots
            if job.single:
                sweep_width(<const float*>job.values + first_element(job, tile), job, &work)
            else:
                sweep_width(<const double*>job.values + first_element(job, tile), job, &work)
            if output.values and not in_place:
                scatter_predictions(job, t, tile, work.predictions)


cdef int narrow_sweep(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    sweep_narrow_tiles(job, start, stop, sums, scratch, False)
    return 0


cdef int narrow_compensated_sweep(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil:
    sweep_narrow_tiles(job, start, stop, sums, scratch, True)
    return 0
