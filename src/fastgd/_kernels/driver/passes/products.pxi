# Plans and runs the pass for ZᵀZ, where Z = √w · ([X, 1, y] − shift) · scale and w is the weights.
#
# With `gram` it sums the whole lower triangle. Without, it sums only the *border*: the diagonal,
# and the rows for 1 and y, which give the means, the variances and Xᵀy. With `single`, a dense X is
# multiplied in float32. plan.pxi defines blocks, slices, tiles and parts. The sizes and thresholds
# in this file are heuristics.

from fastgd._kernels.shared.job cimport PAD, triangle_start

cdef enum:
    NARROW_GRAM_COLUMNS = 56  # With no more columns in Z, dot products are faster than panels.
    BORDER_TARGETS = 4        # With more targets, the border too is faster by panels.
    FREE_GRAM_COLUMNS = 12    # The whole of so narrow a ZᵀZ costs no more than its border.


cdef Kernel products_kernel(const Job* job, bint gram, bint single) noexcept nogil:
    """Return the fastest kernel for this shape and layout of the data."""
    cdef Py_ssize_t columns = job.d + 1 + job.n_targets
    if not is_dense(job):
        return kernels.coded_products if job.layout == CODED else kernels.sparse_products
    if single:
        return kernels.single_gram
    if columns <= FREE_GRAM_COLUMNS:
        return kernels.narrow_gram
    if not gram:
        return kernels.border if job.n_targets <= BORDER_TARGETS else kernels.gram
    if columns <= NARROW_GRAM_COLUMNS and job.n_targets <= max(job.d // 2, 4):
        return kernels.narrow_gram
    return kernels.gram


cdef void plan_products(Plan* plan, bint gram, bint single) noexcept nogil:
    """Plan the products of plan.job: the kernel, its tiles, slices and blocks, and its memory."""
    cdef Job* job = &plan.job
    cdef Kernel kernel = products_kernel(job, gram, single)
    cdef Py_ssize_t d = job.d, k = job.n_targets, columns = d + 1 + k, tile_rows, per_row
    cdef Py_ssize_t bytes_in_row = row_bytes(job), entries = bytes_in_row // 12
    cdef Py_ssize_t row_unit = 1
    cdef double work = bytes_in_row
    job.k = 0
    job.width = round_up(d + 1, PAD)
    job.first_row = 0 if gram else d
    plan.kernel = kernel
    plan.has_low_parts = False
    plan.interleaved = 1
    plan.most_parts = 1
    if kernel == kernels.narrow_gram:
        job.first_row = 0
        tile_rows = clamp(3 * KIB // columns, 128, 512)
        per_row = columns + 4
        work += columns * columns
    elif kernel == kernels.sparse_products:
        tile_rows = clamp(32 * KIB // (k + 1), 8, 128)
        per_row = k + 1
        work += 32.0 * entries * (k + 3 + gram * entries // 2)
    elif kernel == kernels.coded_products:
        job.width = round_up(d + 2, PAD)
        per_row = k + 2 + (job.n_fields if gram else 1)
        tile_rows = clamp(32 * KIB // per_row, 64, CODED_TILE_ROWS - 8)
        work += 16.0 * entries * (k + 1 + gram * entries // 2)
    elif kernel == kernels.border:
        tile_rows = 512 if job.layout == COLUMN_MAJOR else 128
        per_row = k + 9
        work += 4 * d * k
        plan.most_parts = d // 512 + 1
    else:
        job.first_row = job.first_row // 8 * 8
        row_unit = 8
        work += (1 if single else 2) * (<double>d * d * gram + 2.0 * d * k) / 2
        # The limits keep one tile's work short enough for Ctrl-C, and its panels in memory.
        tile_rows = <Py_ssize_t>min(256.0, 2.0**33 / work, 2.0**19 / d if not gram else 256)
        per_row = 2 + job.width + min(round_up(k, PAD), PATCH_TARGETS)
        plan.most_parts = (columns - job.first_row) // 32 + 1
    # Panels that are a power of two apart would share cache sets.
    job.tile_rows = round_up(clamp(job.n, 1, max(tile_rows, 1)), 8) | 8
    plan.n_sums = triangle_start(job) + round_up(columns - job.first_row, row_unit) * job.width
    plan.n_scratch = job.tile_rows * per_row
    if kernel == kernels.narrow_gram:
        plan.n_scratch += (columns + 8) * (columns + 8) * 4
    # The blocks' sums together take a twentieth of the data's size. Parts each pack all of X, so
    # two blocks are better unless their sums are nearly as large as that.
    cdef Py_ssize_t sums_in_x = job.n * bytes_in_row // (8 * plan.n_sums)
    cdef bint repays_a_thread = plan.most_parts == 1 and job.n * work > 256 * plan.n_sums
    cdef bint has_two = sums_in_x >= 6 or repays_a_thread
    cdef Py_ssize_t n_blocks = min(sums_in_x // 20, job.n * bytes_in_row // (SLICE_BYTES // 2))
    n_blocks = max(n_blocks, 1 + has_two)
    if kernel == kernels.border and plan.most_parts > 1:  # Its parts repeat next to nothing.
        n_blocks = min(n_blocks, job.n // 1024)
    cut_rows(plan, SLICE_BYTES // bytes_in_row, n_blocks, work)


cdef products_in(memory, const Job* job, bint gram):
    """Unpack the sums of a pass, which are in the array `memory`, mostly as views of it.

    Return ((Σ w, sums, squares, cross, lower), counts). For z = [X, y] − shift, `sums` is Σ w z and
    `squares` is Σ w z², each of shape (d + k,). `cross`, (k, d), has the products of y with X.
    `lower`, (d, d), has those of X in its lower triangle, or is None without `gram`. `counts`,
    (d,), has the entries in each column of a CSR matrix, or the rows of each weighted level.
    """
    cdef Py_ssize_t d = job.d, k = job.n_targets, first = job.first_row, width = job.width, j
    cdef double* squares = view(memory).doubles() + width
    cdef double* rows = squares - width + triangle_start(job)
    for j in range(first, d):
        rows[(j - first) * width + j] = squares[j]
    columns = empty((2, d + k))
    cdef double* out = view(columns).doubles()
    copy(out, rows + (d - first) * width, d)
    copy(out + d + k, squares, d)
    for j in range(k):
        out[d + j] = rows[(d + 1 + j - first) * width + d]
        out[d + k + d + j] = squares[d + 1 + j]
    padded_rows = memory[triangle_start(job):][:(d + 1 + k - first) * width]
    triangle = padded_rows.reshape(-1, width)[:, :d]
    cross = triangle[d + 1 - first:]
    lower = triangle[:d] if gram else None
    return (squares[d], columns[0], columns[1], cross, lower), memory[:d]


cdef products(Job job, shift, scale, bint gram, bint single, Resources resources):
    """Run the pass, and return what `products_in` does. shift and scale are (d + k,) or None."""
    cdef Plan plan
    cdef Py_ssize_t d = job.d, k = job.n_targets, padded = d + 1 + k + PAD
    plan.job = job
    plan_products(&plan, gram, single)
    memory = empty(8 + plan.n_sums + 2 * padded)
    cdef double* start = view(memory).doubles()
    cdef double* total = aligned(start)
    cdef double* shifts = total + plan.n_sums
    put_columns(shifts, shift, "shift", d, k, 0)
    put_columns(shifts + padded, scale, "scale", d, k, 1)
    plan.job.shift = shifts
    plan.job.scale = shifts + padded
    prepare(&plan, resources, total)
    run(&plan)
    return products_in(memory[total - start:], &plan.job, gram)


cdef int put_columns(
    double* out, values, str name, Py_ssize_t d, Py_ssize_t k, double default
) except -1:
    """Copy a value for each column of [X, y] to its place in the padded [X, 1, y].

    The other places get `default`, as all do if `values` is None.
    """
    cdef View given
    cdef Py_ssize_t j
    for j in range(d + 1 + k + PAD):
        out[j] = default
    if values is not None:
        given = readable_doubles(values, name, (d + k,))
        copy(out, given.doubles(), d)
        copy(out + d + 1, given.doubles() + d, k)
    return 0
