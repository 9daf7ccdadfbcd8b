# The two inner loops of a pass over a dense X. A *line* is a contiguous row or column of X, and
# lines are read eight at a time, as a *group*. `dots` takes the dot product of each line with a
# vector, and `axpys` adds a multiple of each line to a vector. Between them they give both products
# in both layouts:
#
#                    X @ coef      X.T @ residuals
#     row-major      dots          axpys
#     column-major   axpys         dots
#
# X may be float32 or float64, and all sums are float64. X is never read past the end of a line. The
# vectors are, so they must be padded to a whole group.

from libc.stdint cimport int32_t, int64_t

from fastgd._kernels.per_isa.simd.simd cimport (
    LANES, TARGETS_AT_ONCE, Mask, Vec, first_lanes, load, load_some, mul_add, opaque, prefetch,
    prefetch_near, splat, store, totals,
)

ctypedef fused real:
    float
    double

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    GROUP = 8  # lines read side by side; a core fetches eight streams far faster than one

# How to prefetch while reading a group.
cdef struct Fetch:
    Py_ssize_t ahead  # bytes from an element to the one to prefetch, or 0
    bint shared       # dots prefetches only the first half of a group, and axpys the second
    bint near         # into the first-level cache, not the second

cdef struct Lines:
    # Line i of group g starts g·group_step + i·line_step elements into the tile.
    Py_ssize_t count, length, group_step, line_step
    Fetch fetch
    bint backwards  # dots only: start from the last group


cdef inline void find_group(
    const real* tile, const Lines* lines, Py_ssize_t first, const real** line
) noexcept nogil:
    """Point at a group's lines. A short group repeats its last; callers weigh those by zero."""
    cdef Py_ssize_t i
    tile += <size_t>first // GROUP * lines.group_step
    if first + GROUP <= lines.count:
        for i in range(GROUP):
            line[i] = tile + i * lines.line_step
    else:
        for i in range(GROUP):
            line[i] = tile + min(i, lines.count - first - 1) * lines.line_step


cdef inline void prefetch_half(const real** line, Py_ssize_t offset, bint near) noexcept nogil:
    cdef int i
    if near:
        for i in range(GROUP // 2):
            prefetch_near(line[i], offset)
    else:
        for i in range(GROUP // 2):
            prefetch(line[i], offset)


cdef inline void prefetch_group(
    const real** line, Py_ssize_t j, Fetch fetch, int own_half
) noexcept nogil:
    """Prefetch `fetch.ahead` bytes past element j of each line, or of the caller's own half."""
    if fetch.ahead:
        j = opaque(j * sizeof(real) + fetch.ahead)
        prefetch_half(line + own_half * GROUP // 2, j, fetch.near)
        if not fetch.shared:
            prefetch_half(line + (1 - own_half) * GROUP // 2, j, fetch.near)


cdef inline void dots_of(
    const real** line, Py_ssize_t n_groups, Lines lines, int n_lines, int n_vectors,
    const double* vectors, Py_ssize_t vector_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """Do the work of `dots` for n_groups groups, and for n_vectors vectors at once.

    Callers pass constants for n_lines and n_vectors, so that the loops over them unroll.
    """
    cdef Vec sums[TARGETS_AT_ONCE][GROUP]
    cdef Vec x
    cdef const double* vector
    cdef const double* last = vectors + <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - (last - vectors))
    cdef double* place
    cdef Py_ssize_t count, group, i, j, t
    for count in range(n_groups):
        group = n_groups - 1 - count if lines.backwards else count
        for i in range(GROUP):
            for t in range(n_vectors):
                sums[t][i] = splat(0)
        vector = vectors
        j = opaque(group * lines.group_step)
        while vector < last:
            prefetch_group(line, j, lines.fetch, 0)
            for i in range(n_lines):
                x = load(line[i] + j)
                for t in range(n_vectors):
                    sums[t][i] = mul_add(x, load(vector + t * vector_step), sums[t][i])
            vector += LANES
            j = opaque(j + LANES)
        prefetch_group(line, j, lines.fetch, 0)
        for i in range(n_lines):
            x = load_some(line[i] + j, mask)
            for t in range(n_vectors):
                sums[t][i] = mul_add(x, load(last + t * vector_step), sums[t][i])
        for t in range(n_vectors):
            for i in range(GROUP // LANES):
                place = out + t * out_step + group * GROUP + i * LANES
                store(place, load(place) + totals(&sums[t][i * LANES]))


cdef inline void add_combination(
    const Vec* x, const Vec* factor, int n_lines, double* out
) noexcept nogil:
    """Add Σᵢ factor[i]·x[i] to one Vec of `out`. Two chains of additions hide their latency."""
    cdef Vec even = x[0] * factor[0], odd = x[1] * factor[1]
    cdef int i
    for i in range(2, n_lines, 2):
        even = mul_add(x[i], factor[i], even)
        odd = mul_add(x[i + 1], factor[i + 1], odd)
    store(out, load(out) + (even + odd))


cdef inline void axpys_of(
    const real** line, Py_ssize_t n_groups, Lines lines, int n_lines, int n_vectors,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """Do the work of `axpys` for n_groups groups, and for n_vectors vectors at once.

    Callers pass constants for n_lines and n_vectors, so that the loops over them unroll.
    """
    cdef Vec factor[TARGETS_AT_ONCE][GROUP]
    cdef Vec x[GROUP]
    cdef double* place
    cdef double* last = out + <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - (last - out))
    cdef Py_ssize_t group, i, j, t
    for group in range(n_groups):
        for i in range(GROUP):
            for t in range(n_vectors):
                factor[t][i] = splat(factors[t * factor_step + group * GROUP + i])
        place = out
        j = opaque(group * lines.group_step)
        while place < last:
            prefetch_group(line, j, lines.fetch, 1)
            for i in range(n_lines):
                x[i] = load(line[i] + j)
            for t in range(n_vectors):
                add_combination(x, factor[t], n_lines, place + t * out_step)
            place, j = place + LANES, opaque(j + LANES)
        prefetch_group(line, j, lines.fetch, 1)
        for i in range(n_lines):
            x[i] = load_some(line[i] + j, mask)
        for t in range(n_vectors):
            add_combination(x, factor[t], n_lines, last + t * out_step)


cdef void dots(
    const real* tile, const Lines* given, Py_ssize_t k,
    const double* vectors, Py_ssize_t vector_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """Add line[i] · vectors[t] to out[t, i], for each line of the tile and each t < k."""
    cdef const real* line[GROUP]
    cdef Lines lines = given[0]
    cdef Py_ssize_t first = 0, n_groups, t
    cdef const double* vector
    cdef double* place
    while first < lines.count:  # the whole groups, then a short one
        find_group(tile, &lines, first, line)
        n_groups = max(<size_t>(lines.count - first) // GROUP, 1)
        lines.fetch.ahead, t = given.fetch.ahead, 0  # Only the first targets prefetch.
        while t < k:
            vector = vectors + t * vector_step
            place = out + t * out_step + first
            if k - t >= TARGETS_AT_ONCE:
                dots_of(
                    line, n_groups, lines, GROUP, TARGETS_AT_ONCE, vector, vector_step,
                    place, out_step,
                )
            elif lines.count - first <= GROUP // 2:
                dots_of(line, 1, lines, GROUP // 2, 1, vector, 0, place, 0)
            else:
                dots_of(line, n_groups, lines, GROUP, 1, vector, 0, place, 0)
            lines.fetch.ahead = 0
            t += TARGETS_AT_ONCE
        first += n_groups * GROUP


cdef void axpys(
    const real* tile, const Lines* given, Py_ssize_t k,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """Add Σᵢ factors[t, i] · line[i] to out[t], for each t < k."""
    cdef const real* line[GROUP]
    cdef Lines lines = given[0]
    cdef Py_ssize_t first = 0, n_groups, t
    cdef const double* factor
    cdef double* place
    while first < lines.count:
        find_group(tile, &lines, first, line)
        n_groups = max(<size_t>(lines.count - first) // GROUP, 1)
        lines.fetch.ahead, t = given.fetch.ahead, 0  # Only the first targets prefetch.
        while t < k:
            factor = factors + t * factor_step + first
            place = out + t * out_step
            if k - t >= TARGETS_AT_ONCE:
                axpys_of(
                    line, n_groups, lines, GROUP, TARGETS_AT_ONCE, factor, factor_step,
                    place, out_step,
                )
            elif lines.count - first <= GROUP // 2:
                axpys_of(line, 1, lines, GROUP // 2, 1, factor, 0, place, 0)
            else:
                axpys_of(line, n_groups, lines, GROUP, 1, factor, 0, place, 0)
            lines.fetch.ahead = 0
            t += TARGETS_AT_ONCE
        first += n_groups * GROUP
