# Elementwise operations on large matrices, such as a Gram matrix or a block of search directions.
# Each reads its operands once, where NumPy would make temporary arrays and read them several times.

ctypedef fused stored:
    float
    double


cdef View writable_rows(matrix):
    """Return a View of a writable float64 matrix with contiguous rows, or raise TypeError."""
    cdef View rows = view(matrix)
    if (
        rows.element != REAL or rows.strided.single or rows.buffer.ndim != 2 or rows.buffer.readonly
        or (rows.strided.column_step != 1 and rows.columns > 1)
    ):
        raise TypeError("the matrix must be writable float64, with packed rows")
    return rows


def subtract_outer(matrix, left, right, *, bint lower=False):
    """Subtract outer(left, right) from the matrix in place; if `lower`, from that triangle only."""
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
    """Set matrix[places] = keep · matrix[places] + add · others, in place.

    `keep` and `add` have a factor for each row of `others`. `keep` may be None for 1, and `places`
    None for the first rows in order.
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
    """Do the work of `scaled_triangle`, for rows that are `step` apart."""
    cdef Py_ssize_t first = 0, i, j
    for j in range(d):
        memset(out + j * d, 0, j * sizeof(stored))
    while first < d:  # Strips of rows keep both the reading and the writing in cache.
        for j in range(min(first + 16, d)):
            for i in range(max(first, j), min(first + 16, d)):
                out[j * d + i] = <stored>(rows[i * step + j] * scale[i] * scale[j])
        first += 16


cdef View readable_square(matrix, Py_ssize_t d):
    """Return a View of a d × d float64 matrix, copied unless its rows are contiguous."""
    cdef View rows = view(matrix)
    cdef bint has_doubles = rows.element == REAL and not rows.strided.single
    if not (has_doubles and rows.shape() == (d, d) and rows.strided.column_step == 1):
        return readable_doubles(np.ascontiguousarray(matrix), "the matrix", (d, d))
    return rows


def scaled_symmetric(matrix, scale):
    """Return the whole of a symmetric matrix · outer(scale, scale), from its lower triangle."""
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
    """Return tril(matrix · outer(scale, scale)), as float32 if `single`.

    The result is column-major, which LAPACK factors fastest.
    """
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
    """Return max |rows · weights| along the last axis: 0 if that is empty, or NaN if any is."""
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
    """Return whether no entry of a contiguous vector is NaN, or beyond ±limit."""
    cdef View values = view(vector)
    if not (values.is_vector(REAL) and values.is_packed()):
        raise TypeError("the vector must be packed and real")
    return kernels.is_within(values.buffer.buf, values.strided.single, values.rows, limit)
