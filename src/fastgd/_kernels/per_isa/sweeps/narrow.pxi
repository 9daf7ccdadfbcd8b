# The sweep over a dense X of at most NARROW_COLUMNS columns. It sums Σ w r x, Σ w r and Σ w r², for
# weights w and residuals r = X·coef + intercept − y.
#
# A row would leave most of a Vec empty, so here a Vec holds LANES rows of one column, and a
# row-major X is transposed as it is loaded. The coefficients and the sums stay in registers.
# narrow_dispatch.pxi calls these functions with constants for d and the layout.

from fastgd._kernels.shared.job cimport NARROW_COLUMNS
from fastgd._kernels.per_isa.simd.simd cimport unless_zero

cdef enum:
    AHEAD_BYTES = 2048  # A heuristic: the prefetches are multiples of this distance ahead.

cdef struct NarrowTile:
    # One target's share of a tile.
    bint compensated
    Py_ssize_t t, rows
    const double* y
    const double* weight  # or NULL
    double* predictions   # or NULL
    double* out           # the target's row of the sums


cdef inline Vec load_rows(const real* column, Py_ssize_t rows) noexcept nogil:
    return load(column) if rows == LANES else load_some(column, first_lanes(rows))


cdef inline void load_columns(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
    Vec* x,
) noexcept nogil:
    """Load a block of up to LANES rows and columns, with column j in x[j] and zeros below it."""
    cdef Py_ssize_t i
    if row_major:
        for i in range(LANES):
            x[i] = load_some(values + i * stride, first_lanes(columns)) if i < rows else splat(0)
        transpose(x)
    else:
        for i in range(LANES):
            if i < columns:
                prefetch_near(values + i * stride, AHEAD_BYTES // 4)
                x[i] = load_rows(values + i * stride, rows)


cdef inline void prefetch_rows(const real* values, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>(columns * LANES * sizeof(real) + 63) // 64):
        prefetch_near(values, 2 * AHEAD_BYTES + 64 * i)


cdef inline void load_narrow(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, int d, Vec* x
) noexcept nogil:
    """Load all d columns of up to LANES rows, with column j in x[j]."""
    cdef int j, first
    if row_major:
        prefetch_rows(values, d)
    for j in range((d + LANES - 1) // LANES):
        first = j * LANES
        load_columns(
            values + first * (1 if row_major else stride), row_major, stride, rows,
            min(d - first, <int>LANES), x + first,
        )


cdef inline void sweep_rows(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, int d,
    const Vec* theta, const double* y, const double* weight, double* predictions, Vec* sums,
) noexcept nogil:
    """Add up to LANES rows to `sums`, or write their predictions.

    `theta` is the d coefficients and then the intercept. `sums` is Σ w r x, Σ w r and Σ w r².
    """
    cdef Vec x[NARROW_COLUMNS]
    cdef Vec target = splat(0), residual, weighed
    cdef int j
    load_narrow(values, row_major, stride, rows, d, x)
    if not predictions:
        prefetch_near(y, AHEAD_BYTES // 2)
        target = load_rows(y, rows)
    residual = theta[d] - target
    for j in range(d):
        residual = mul_add(x[j], theta[j], residual)
    if predictions:
        store(predictions, residual)
        sums[d] = sums[d] + residual
        return
    weighed = residual
    if weight:
        # A row of weight 0 may hold values whose residual overflows. Only NaN in y survives.
        weighed = load_rows(weight, rows)
        residual = unless_zero(weighed, residual, target * splat(0))
        weighed = weighed * residual
    for j in range(d):
        sums[j] = mul_add(x[j], weighed, sums[j])
    sums[d] = sums[d] + weighed
    sums[d + 1] = mul_add(weighed, residual, sums[d + 1])


cdef inline void sweep_tile(
    const real* values, bint row_major, int d, const Job* job, NarrowTile tile
) noexcept nogil:
    """Add one target's share of a tile to tile.out, or write its predictions."""
    cdef const double* y = tile.y
    cdef const double* weight = tile.weight
    cdef double* predictions = tile.predictions
    cdef double* out = tile.out
    cdef Py_ssize_t t = tile.t, rows = tile.rows
    cdef Vec theta[NARROW_COLUMNS + 1]
    cdef Vec sums[NARROW_COLUMNS + 2]
    cdef double ones[LANES]
    cdef Py_ssize_t stride = job.stride, step = stride if row_major else 1, i, j
    cdef Py_ssize_t whole = <size_t>rows // LANES * LANES
    for j in range(d):
        theta[j] = splat(job.theta[t * job.width + j])
        sums[j] = splat(0)
    theta[d] = splat(job.offset[t])
    sums[d] = splat(0)
    sums[d + 1] = splat(0)
    if predictions:
        for j in range(whole // LANES):
            i = j * LANES
            sweep_rows(
                values + i * step, row_major, stride, LANES, d, theta, NULL, NULL, predictions + i,
                sums,
            )
    else:
        for j in range(whole // LANES):
            i = j * LANES
            sweep_rows(
                values + i * step, row_major, stride, LANES, d, theta, y + i,
                weight + i if weight else NULL, NULL, sums,
            )
    if whole < rows:
        store(ones, splat(1))
        sweep_rows(
            values + whole * step, row_major, stride, rows - whole, d, theta, y + whole,
            weight + whole if weight else ones, predictions + whole if predictions else NULL, sums,
        )
    if predictions:
        out[0] += total(sums[d])
        return
    for j in range(d):
        out[j] += total(sums[j])
    out[job.width - 2] += total(sums[d])
    out[job.width - 1] += total(sums[d + 1])
