# The two inner loops of a dense pass. A *line* is a contiguous row or column of X.
#
#                    X @ theta       X.T @ r
#     row-major      dots            axpys
#     column-major   axpys           dots

from libc.stdint cimport int32_t, int64_t

from fastgd._kernels.simd cimport (
    LANES, TARGETS_AT_ONCE, Mask, Vec, first_lanes, load, load_some, mul_add, prefetch, splat,
    store, totals,
)

ctypedef fused real:
    float
    double

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    GROUP = 8  # lines read side by side; a core fetches eight streams far faster than one

cdef struct Lines:
    # Line i of group g starts g·group_step + i·line_step elements into the tile.
    Py_ssize_t count, length, group_step, line_step
    Py_ssize_t ahead  # bytes from an element to the one to prefetch, or 0
    bint backwards    # dots only: start from the last group


cdef inline void find_group(
    const real* tile, Lines lines, Py_ssize_t first, const real** line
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


cdef inline void prefetch_group(const real** line, Py_ssize_t j, Py_ssize_t ahead) noexcept nogil:
    cdef int i
    if ahead:
        for i in range(GROUP):
            prefetch(line[i], j * sizeof(real) + ahead)


cdef inline void dots_of(
    const real* tile, Lines lines, int n_lines, int n_vectors,
    const double* vectors, Py_ssize_t vector_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    cdef const real* line[GROUP]
    cdef Vec sums[TARGETS_AT_ONCE][GROUP]
    cdef Vec x
    cdef double* place
    cdef Py_ssize_t first, i, j, t, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    cdef Py_ssize_t group, n_groups = <size_t>(lines.count + GROUP - 1) // GROUP
    for group in range(n_groups):
        first = (n_groups - 1 - group if lines.backwards else group) * GROUP
        find_group(tile, lines, first, line)
        for i in range(GROUP):
            for t in range(n_vectors):
                sums[t][i] = splat(0)
        j = 0
        while j < last:
            prefetch_group(line, j, lines.ahead)
            for i in range(n_lines):
                x = load(line[i] + j)
                for t in range(n_vectors):
                    sums[t][i] = mul_add(x, load(vectors + t * vector_step + j), sums[t][i])
            j += LANES
        prefetch_group(line, j, lines.ahead)
        for i in range(n_lines):
            x = load_some(line[i] + j, mask)
            for t in range(n_vectors):
                sums[t][i] = mul_add(x, load(vectors + t * vector_step + j), sums[t][i])
        for t in range(n_vectors):
            for i in range(GROUP // LANES):
                place = out + t * out_step + first + i * LANES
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
    const real* tile, Lines lines, int n_lines, int n_vectors,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    cdef const real* line[GROUP]
    cdef Vec factor[TARGETS_AT_ONCE][GROUP]
    cdef Vec x[GROUP]
    cdef Py_ssize_t first = 0, i, j, t, last = <size_t>(lines.length - 1) // LANES * LANES
    cdef Mask mask = first_lanes(lines.length - last)
    while first < lines.count:
        find_group(tile, lines, first, line)
        for i in range(GROUP):
            for t in range(n_vectors):
                factor[t][i] = splat(factors[t * factor_step + first + i])
        j = 0
        while j < last:
            prefetch_group(line, j, lines.ahead)
            for i in range(n_lines):
                x[i] = load(line[i] + j)
            for t in range(n_vectors):
                add_combination(x, factor[t], n_lines, out + t * out_step + j)
            j += LANES
        prefetch_group(line, j, lines.ahead)
        for i in range(n_lines):
            x[i] = load_some(line[i] + j, mask)
        for t in range(n_vectors):
            add_combination(x, factor[t], n_lines, out + t * out_step + j)
        first += GROUP


cdef void dots(
    const real* tile, Lines lines, Py_ssize_t k,
    const double* vectors, Py_ssize_t vector_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """out[t, i] += line[i] · vectors[t], for t < k."""
    while k >= TARGETS_AT_ONCE:
        dots_of(tile, lines, GROUP, TARGETS_AT_ONCE, vectors, vector_step, out, out_step)
        lines.ahead = 0
        k -= TARGETS_AT_ONCE
        vectors += TARGETS_AT_ONCE * vector_step
        out += TARGETS_AT_ONCE * out_step
    if k and lines.count <= GROUP // 2:
        dots_of(tile, lines, GROUP // 2, 1, vectors, vector_step, out, out_step)
    elif k:
        dots_of(tile, lines, GROUP, 1, vectors, vector_step, out, out_step)


cdef void axpys(
    const real* tile, Lines lines, Py_ssize_t k,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step,
) noexcept nogil:
    """out[t] += Σᵢ factors[t, i] · line[i], for t < k."""
    while k >= TARGETS_AT_ONCE:
        axpys_of(tile, lines, GROUP, TARGETS_AT_ONCE, factors, factor_step, out, out_step)
        lines.ahead = 0
        k -= TARGETS_AT_ONCE
        factors += TARGETS_AT_ONCE * factor_step
        out += TARGETS_AT_ONCE * out_step
    if k and lines.count <= GROUP // 2:
        axpys_of(tile, lines, GROUP // 2, 1, factors, factor_step, out, out_step)
    elif k:
        axpys_of(tile, lines, GROUP, 1, factors, factor_step, out, out_step)
