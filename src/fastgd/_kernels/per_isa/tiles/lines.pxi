# The two inner loops of a dense pass. A *line* is a contiguous row or column of X.
#
#                    X @ theta       X.T @ r
#     row-major      dots            axpys
#     column-major   axpys           dots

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
    if fetch.ahead:
        j = opaque(j * sizeof(real) + fetch.ahead)
        prefetch_half(line + own_half * GROUP // 2, j, fetch.near)
        if not fetch.shared:
            prefetch_half(line + (1 - own_half) * GROUP // 2, j, fetch.near)


cdef inline void dots_of(
    const real** line, Py_ssize_t n_groups, Lines lines, int n_lines, int n_vectors,
    const double* vectors, Py_ssize_t vector_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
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
        vector, j = vectors, opaque(group * lines.group_step)
        while vector < last:
            prefetch_group(line, j, lines.fetch, 0)
            for i in range(n_lines):
                x = load(line[i] + j)
                for t in range(n_vectors):
                    sums[t][i] = mul_add(x, load(vector + t * vector_step), sums[t][i])
            vector, j = vector + LANES, opaque(j + LANES)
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
        place, j = out, opaque(group * lines.group_step)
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
    """out[t, i] += line[i] · vectors[t], for t < k."""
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
            vector, place = vectors + t * vector_step, out + t * out_step + first
            if k - t >= TARGETS_AT_ONCE:
                dots_of(
                    line, n_groups, lines, GROUP, TARGETS_AT_ONCE, vector, vector_step,
                    place, out_step,
                )
            elif lines.count - first <= GROUP // 2:
                dots_of(line, 1, lines, GROUP // 2, 1, vector, 0, place, 0)
            else:
                dots_of(line, n_groups, lines, GROUP, 1, vector, 0, place, 0)
            lines.fetch.ahead, t = 0, t + TARGETS_AT_ONCE
        first += n_groups * GROUP


cdef void axpys(
    const real* tile, const Lines* given, Py_ssize_t k,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """out[t] += Σᵢ factors[t, i] · line[i], for t < k."""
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
            factor, place = factors + t * factor_step + first, out + t * out_step
            if k - t >= TARGETS_AT_ONCE:
                axpys_of(
                    line, n_groups, lines, GROUP, TARGETS_AT_ONCE, factor, factor_step,
                    place, out_step,
                )
            elif lines.count - first <= GROUP // 2:
                axpys_of(line, 1, lines, GROUP // 2, 1, factor, 0, place, 0)
            else:
                axpys_of(line, n_groups, lines, GROUP, 1, factor, 0, place, 0)
            lines.fetch.ahead, t = 0, t + TARGETS_AT_ONCE
        first += n_groups * GROUP
