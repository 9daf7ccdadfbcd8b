# Copies some columns of a dense or CSR matrix, such as an L1 solver's working set. It runs at the
# speed of a pass over X, where indexing in NumPy or SciPy takes several times as long.

ctypedef fused position:
    int32_t
    int64_t


cdef struct Gathering:
    const Job* job
    const Py_ssize_t* columns
    Py_ssize_t count
    void* out  # in X's own layout


cdef void gather_rows(
    const Gathering* task, const stored* values, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Copy rows [start, stop) of the wanted columns of a dense X."""
    cdef Py_ssize_t stride = task.job.stride, i, j
    cdef stored* out = <stored*>task.out
    if task.job.layout == ROW_MAJOR:
        for i in range(start, stop):
            for j in range(task.count):
                out[i * task.count + j] = values[i * stride + task.columns[j]]
        return
    for j in range(task.count):
        memcpy(
            out + j * task.job.n + start, values + task.columns[j] * stride + start,
            (stop - start) * sizeof(stored),
        )


cdef int gather_slice(
    void* context, int member, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef const Gathering* task = <Gathering*>context
    if task.job.single:
        gather_rows(task, <const float*>task.job.values, start, stop)
    else:
        gather_rows(task, <const double*>task.job.values, start, stop)
    return 0


cdef take_dense_columns(const Job* job, columns, Resources resources):
    """Return a copy of these columns of the job's dense X, made on threads."""
    columns = np.ascontiguousarray(columns, np.intp)
    cdef View wanted = view(columns)
    if not (is_dense(job) and wanted.is_vector(INTEGER) and wanted.rows):
        raise TypeError("X must be dense, and some of its columns must be named")
    if columns.min() < 0 or columns.max() >= job.d:
        raise IndexError("there is no such column")
    result = empty(
        (job.n, wanted.rows), np.float32 if job.single else np.float64,
        "C" if job.layout == ROW_MAJOR else "F",
    )
    cdef Gathering task = Gathering(
        job, <const Py_ssize_t*>wanted.buffer.buf, wanted.rows, view(result).buffer.buf
    )
    cdef Plan plan
    plan.job, plan.most_parts = job[0], 1
    plan.job.tile_rows = 8
    cut_rows(&plan, SLICE_BYTES // wanted.rows, 16, 32.0 * wanted.rows)
    choose_threads(&plan, resources)
    with nogil:
        run_team(
            plan.n_members, plan.work < STARTING_WORK, plan.on_main_thread, plan.cuts,
            gather_slice, &task,
        )
    return result


cdef bint take_entries(
    const Job* job, const stored* values, const position* indices, const position* places,
    stored* new_values, position* new_indices, position* new_indptr,
) noexcept nogil:
    """Copy the entries of the columns that have a place. Return False if the matrix is damaged.

    Every entry is written, and one that is not wanted is then overwritten, which saves a branch.
    """
    cdef const position* indptr = <const position*>job.indptr
    cdef Py_ssize_t count = 0, entry = 0, i
    new_indptr[0] = 0
    for i in range(job.n):
        if not entry <= indptr[i + 1] <= job.n_stored:
            return False
        while entry < indptr[i + 1]:
            if <size_t>indices[entry] >= <size_t>job.d:
                return False
            new_values[count] = values[entry]
            new_indices[count] = places[indices[entry]]
            count += (places[indices[entry]] >= 0)
            entry += 1
        new_indptr[i + 1] = <position>count
    return True


cdef bint take_values(
    const Job* job, const stored* values, void* places, void** out
) noexcept nogil:
    """Call `take_entries` for the job's type of index. `out` points at the three new arrays."""
    if job.layout == CSR_32:
        return take_entries(
            job, values, <const int32_t*>job.indices, <const int32_t*>places,
            <stored*>out[0], <int32_t*>out[1], <int32_t*>out[2],
        )
    return take_entries(
        job, values, <const int64_t*>job.indices, <const int64_t*>places,
        <stored*>out[0], <int64_t*>out[1], <int64_t*>out[2],
    )


def take_sparse_columns(arrays, places):
    """Return a CSR matrix's arrays with column j moved to places[j], or left out if that is −1.

    `arrays` is (data, indices, indptr, d), and the result is (data, indices, indptr).
    """
    cdef Table table = Table(tuple(arrays), None, None, 1)
    cdef const Job* job = &table.job
    cdef View wanted = view(np.ascontiguousarray(places, arrays[1].dtype))
    if wanted.shape() != (job.d,):
        raise TypeError("places must have an entry for each column")
    # Pages that are never written take no memory.
    values, indices, indptr = [np.empty_like(array) for array in arrays[:3]]
    cdef void* out[3]
    for i, array in enumerate((values, indices, indptr)):
        out[i] = view(array).buffer.buf
    cdef bint is_sound
    with nogil:
        if job.single:
            is_sound = take_values(job, <const float*>job.values, wanted.buffer.buf, out)
        else:
            is_sound = take_values(job, <const double*>job.values, wanted.buffer.buf, out)
    if not is_sound:
        raise ValueError(DAMAGED_SPARSE)
    return values[:indptr[job.n]], indices[:indptr[job.n]], indptr
