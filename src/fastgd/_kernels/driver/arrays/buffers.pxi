# Python's arrays as the kernels see them. The kernels trust their pointers, so the type, the
# alignment, the shape and the strides of every array are checked first, with the functions here.
#
# An array is *packed* if it is C-contiguous.

from cpython.buffer cimport (
    PyBUF_RECORDS_RO, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer,
)

from fastgd._kernels.shared.job cimport COLUMN_MAJOR, CSR_32, CSR_64, ROW_MAJOR, Job, Strided

cdef extern from "Python.h":
    const bint PY_LITTLE_ENDIAN

cdef enum Element:
    UNREADABLE
    REAL     # float32 or float64
    INTEGER  # int32 or int64


cdef Element element_of(const Py_buffer* buffer) noexcept:
    """Return the kind of a buffer's values: UNREADABLE if they are unaligned or byte-swapped."""
    cdef const char* code = buffer.format
    if not (code and buffer.ndim and buffer.strides):
        return UNREADABLE
    if code[0] in b"@=" or code[0] == (c"<" if PY_LITTLE_ENDIAN else c">"):
        code += 1
    cdef size_t offsets = <size_t>buffer.buf
    cdef int axis
    for axis in range(buffer.ndim):
        if buffer.shape[axis] > 1:
            offsets |= buffer.strides[axis]
    if buffer.itemsize not in (4, 8) or (buffer.len and offsets & (buffer.itemsize - 1)):
        return UNREADABLE
    if code[0] == (c"f" if buffer.itemsize == 4 else c"d") and not code[1]:
        return REAL
    return INTEGER if code[0] in b"ilq" and not code[1] else UNREADABLE


@cython.final
@cython.internal
cdef class View:
    """Holds an array's memory while it lives. It is far quicker to make than a memoryview."""

    cdef Py_buffer buffer
    cdef Element element
    # Of the first two axes, and all zero if the array is unreadable.
    cdef Py_ssize_t rows, columns
    cdef Strided strided

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    cdef inline bint is_vector(self, Element element) noexcept:
        return self.element == element and self.buffer.ndim == 1

    cdef inline bint is_packed(self) noexcept:
        return PyBuffer_IsContiguous(&self.buffer, c"C")

    cdef inline bint has_packed_doubles(self) noexcept:
        return self.element == REAL and not self.strided.single and self.is_packed()

    cdef inline double* doubles(self) noexcept nogil:
        return <double*>self.buffer.buf

    cdef inline void* address(self) noexcept nogil:
        return self.buffer.buf

    cdef tuple shape(self):
        return tuple([self.buffer.shape[axis] for axis in range(self.buffer.ndim)])


cdef View view(array):
    """Return a View of any buffer. The caller must check its `element` and shape before use."""
    cdef View self = View.__new__(View)
    cdef Py_buffer* buffer = &self.buffer
    PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO)
    self.element = element_of(buffer)
    if self.element != UNREADABLE:
        self.rows = buffer.shape[0]
        self.columns = buffer.shape[1] if buffer.ndim > 1 else 1
        self.strided = Strided(
            buffer.buf, buffer.itemsize == 4, buffer.strides[0] // buffer.itemsize,
            buffer.strides[1] // buffer.itemsize if buffer.ndim > 1 else 1,
        )
    return self


cdef View checked(View values, str name, tuple shape):
    """Return `values`, or raise TypeError unless they are packed float64 of this shape."""
    if not values.has_packed_doubles() or values.shape() != shape:
        raise TypeError(f"{name} must be packed, native float64 of shape {shape}")
    return values


cdef View readable_doubles(array, str name, tuple shape):
    """Return a View of a small float64 operand of this shape, or raise TypeError.

    It is copied if it has gaps or is unaligned, as Dask's arrays may be on a worker.
    """
    cdef View values = view(array)
    if not values.has_packed_doubles():
        values = view(np.array(array, order="C"))
    return checked(values, name, shape)


cdef View writable_doubles(array, str name, tuple shape):
    """Return a View of a packed, writable float64 array of this shape, or raise TypeError."""
    cdef View values = checked(view(array), name, shape)
    if values.buffer.readonly:
        raise TypeError(f"{name} must be writable")
    return values


cdef bint describe_matrix(Job* job, Strided X, Py_ssize_t n, Py_ssize_t d) noexcept:
    """Make an n × d matrix the job's X. Return False unless its rows or columns are contiguous."""
    job.values = X.values
    job.single = X.single
    job.n = n
    job.d = d
    if X.row_step == 1 and (X.column_step != 1 or d == 1):
        job.layout = COLUMN_MAJOR
        job.stride = X.column_step
    elif X.column_step == 1 or d == 1:
        job.layout = ROW_MAJOR
        job.stride = X.row_step
    elif n == 1:
        job.layout = COLUMN_MAJOR
        job.stride = X.column_step
    else:
        return False
    return True


cdef bint describe_dense(Job* job, View X) noexcept:
    """Make an array the job's X. Return False unless the kernels can read it as it is."""
    return (
        X.element == REAL and X.buffer.ndim == 2 and X.columns > 0
        and describe_matrix(job, X.strided, X.rows, X.columns)
    )


cdef bint describe_csr(Job* job, View values, View indices, View indptr, Py_ssize_t d) noexcept:
    """Make a CSR matrix the job's X. Return False unless the kernels can read it as it is.

    The kernels check the range of each index as they come to it.
    """
    job.layout = CSR_32 if indices.buffer.itemsize == 4 else CSR_64
    job.values = values.strided.values
    job.single = values.strided.single
    job.indices = indices.buffer.buf
    job.indptr = indptr.buffer.buf
    job.n = indptr.rows - 1
    job.d = d
    job.n_stored = min(values.rows, indices.rows)
    return (
        values.is_vector(REAL) and indices.is_vector(INTEGER) and indptr.is_vector(INTEGER)
        and values.is_packed() and indices.is_packed() and indptr.is_packed()
        and indices.buffer.itemsize == indptr.buffer.itemsize and job.n >= 0 and d > 0
    )
