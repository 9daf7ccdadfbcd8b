# Changes to large summaries, each in one reading where NumPy would take several.

ctypedef fused stored:
    float
    double


cdef View writable_rows(matrix):
    cdef View rows = view(matrix)
    if (
        rows.element != REAL or rows.strided.single or rows.buffer.ndim != 2 or rows.buffer.readonly
        or rows.strided.column_step != 1 and rows.columns > 1
    ):
        raise TypeError("the matrix must be writable float64, with packed rows")
    return rows


def subtract_outer(matrix, left, right, *, bint lower=False):
    """matrix −= outer(left, right), in place; perhaps in its lower triangle only."""
    cdef View rows = writable_rows(matrix)
    cdef View down = readable_doubles(left, "left", (rows.rows,))
    cdef View across = readable_doubles(right, "right", (rows.columns,))
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.rows):
            kernels.update(
                rows.doubles() + i * rows.strided.row_step, across.doubles(), down.doubles()[i],
                min(i + 1, rows.columns) if lower else rows.columns,
            )


def mix_rows(matrix, keep, others, add, places=None):
    """matrix[places] = keep · matrix[places] + add · others, in place, with a factor for each row.

    `keep` may be None for 1, and `places` for all the rows.
    """
    cdef View rows = writable_rows(matrix)
    cdef Py_ssize_t count = len(others), d = rows.columns, i, place
    cdef View given = readable_doubles(others, "others", (count, d))
    cdef View kept = readable_doubles(add if keep is None else keep, "keep", (count,))
    cdef View added = readable_doubles(add, "add", (count,))
    for i in range(count):
        place = i if places is None else places[i]
        if not 0 <= place < rows.rows:
            raise IndexError("there is no such row")
        kernels.mix(
            rows.doubles() + place * rows.strided.row_step,
            1 if keep is None else kept.doubles()[i],
            given.doubles() + i * d, added.doubles()[i], d,
        )


cdef void scale_triangle(
    const double* rows, Py_ssize_t step, const double* scale, Py_ssize_t d, stored* out
) noexcept nogil:
    cdef Py_ssize_t first = 0, i, j
    for j in range(d):
        memset(out + j * d, 0, j * sizeof(stored))
    while first < d:  # Strips of rows keep both the reading and the writing in cache.
        for j in range(min(first + 16, d)):
            for i in range(max(first, j), min(first + 16, d)):
                out[j * d + i] = <stored>(rows[i * step + j] * scale[i] * scale[j])
        first += 16


cdef View readable_square(matrix, Py_ssize_t d):
    cdef View rows = view(matrix)
    if rows.element != REAL or rows.strided.single or rows.shape() != (d, d) or (
        rows.strided.column_step != 1
    ):
        return readable_doubles(np.ascontiguousarray(matrix), "the matrix", (d, d))
    return rows


def scaled_symmetric(matrix, scale):
    """The whole of matrix · outer(scale, scale), from its lower triangle."""
    cdef Py_ssize_t d = len(scale), first = 0, end, i, j
    cdef View rows = readable_square(matrix, d), scales = readable_doubles(scale, "scale", (d,))
    result = empty((d, d))
    cdef double* out = view(result).doubles()
    cdef const double* factor = scales.doubles()
    cdef const double* row
    with nogil:
        while first < d:  # A strip of rows is mirrored while it is in cache.
            end = min(first + 32, d)
            for i in range(first, end):
                row = rows.doubles() + i * rows.strided.row_step
                for j in range(i + 1):
                    out[i * d + j] = row[j] * factor[i] * factor[j]
            for j in range(end):
                for i in range(max(first, j + 1), end):
                    out[j * d + i] = out[i * d + j]
            first = end
    return result


def scaled_triangle(matrix, scale, *, bint single=False):
    """tril(matrix · outer(scale, scale)), in the column-major order that LAPACK factors fastest."""
    cdef Py_ssize_t d = len(scale)
    cdef View rows = readable_square(matrix, d)
    cdef View scales = readable_doubles(scale, "scale", (d,))
    result = empty((d, d), np.float32 if single else np.float64, "F")
    cdef void* out = view(result).buffer.buf
    with nogil:
        if single:
            scale_triangle(rows.doubles(), rows.strided.row_step, scales.doubles(), d, <float*>out)
        else:
            scale_triangle(rows.doubles(), rows.strided.row_step, scales.doubles(), d, <double*>out)
    return result


def largest(rows, weights):
    """max |row · weights| along the last axis: 0 if that is empty, and NaN if an entry is."""
    cdef Py_ssize_t d = len(weights), i
    rows = np.ascontiguousarray(rows)
    cdef View values = readable_doubles(rows, "rows", (*rows.shape[:rows.ndim - 1], d))
    cdef View factors = readable_doubles(weights, "weights", (d,))
    result = zeros(rows.shape[:rows.ndim - 1])
    cdef View out = view(result)
    for i in range(out.buffer.len // 8):
        out.doubles()[i] = kernels.largest(values.doubles() + i * d, factors.doubles(), d)
    return result


def is_within(vector, double limit):
    """Whether no entry is NaN, or beyond ±limit."""
    cdef View values = view(vector)
    if not (values.is_vector(REAL) and values.is_packed()):
        raise TypeError("the vector must be packed and real")
    return kernels.is_within(values.buffer.buf, values.strided.single, values.rows, limit)
