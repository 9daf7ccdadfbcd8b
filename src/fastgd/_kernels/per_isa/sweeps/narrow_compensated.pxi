# The compensated sweep over a dense X of at most NARROW_COLUMNS columns. It sums Σ w r x, Σ w r and
# Σ w r², for weights w and residuals r = X·coef + intercept − y.
#
# It loads X as narrow.pxi does, with LANES rows of one column in a Vec. Its arithmetic is that of
# compensated.pxi, in which each value is an unevaluated sum, high + low.


cdef inline void compensated_rows(
    const real* values, bint row_major, Py_ssize_t stride, Py_ssize_t rows, int d,
    const double* theta, Vec offset, Vec offset_low, const double* y, const double* weight,
    Vec* high, Vec* low,
) noexcept nogil:
    """Add up to LANES rows to the sums high + low: d of Σ w r x, and then Σ w r and Σ w r²."""
    cdef Vec x[NARROW_COLUMNS]
    cdef Vec zero = splat(0), plain, plain_low = zero, weighed, weighed_low, factor
    cdef int j
    load_narrow(values, row_major, stride, rows, d, x)
    prefetch_near(y, AHEAD_BYTES // 2)
    two_sum(&offset, &offset_low, zero - load_rows(y, rows), zero)
    for j in range(d):
        two_product_add(&offset, &offset_low, x[j], splat(theta[j]), zero, False)
    plain = offset
    two_sum(&plain, &plain_low, offset_low, zero)  # After cancellation the low part may be larger.
    weighed, weighed_low = plain, plain_low
    if weight:
        factor = load_rows(weight, rows)
        plain = unless_zero(factor, plain, zero)
        plain_low = unless_zero(factor, plain_low, zero)
        weighed = factor * plain
        weighed_low = mul_add(factor, plain_low, product_error(factor, plain, weighed))
    for j in range(d):
        two_product_add(high + j, low + j, x[j], weighed, weighed_low, True)
    two_sum(high + d, low + d, weighed, weighed_low)
    high[d + 1] = mul_add(weighed, plain, high[d + 1])


cdef inline void compensated_tile(
    const real* values, bint row_major, int d, const Job* job, NarrowTile tile
) noexcept nogil:
    """Add one target's share of a tile to tile.out, and the low parts job.k rows further on."""
    cdef const double* y = tile.y
    cdef const double* weight = tile.weight
    cdef double* out = tile.out
    cdef Py_ssize_t t = tile.t, rows = tile.rows
    cdef Vec high[NARROW_COLUMNS + 2]
    cdef Vec low[NARROW_COLUMNS + 2]
    cdef Vec offset = splat(job.offset[t]), offset_low = splat(job.offset[job.k + t])
    cdef const double* theta = job.theta + t * job.width
    cdef double* out_low = out + job.k * job.width
    cdef double ones[LANES]
    cdef Py_ssize_t stride = job.stride, step = stride if row_major else 1, i = 0, j
    for j in range(d + 2):
        high[j] = low[j] = splat(0)
    while i + LANES <= rows:
        compensated_rows(
            values + i * step, row_major, stride, LANES, d, theta, offset, offset_low, y + i,
            weight + i if weight else NULL, high, low,
        )
        i += LANES
    if i < rows:
        store(ones, splat(1))
        compensated_rows(
            values + i * step, row_major, stride, rows - i, d, theta, offset, offset_low, y + i,
            weight + i if weight else ones, high, low,
        )
    for j in range(d):
        add_lanes(out + j, out_low + j, high[j], low[j])
    j = job.width - 2
    add_lanes(out + j, out_low + j, high[d], low[d])
    add_one_product(out + j + 1, out_low + j + 1, 1, total(high[d + 1]), 0)
