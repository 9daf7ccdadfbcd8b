# Checks a coded table, and describes it to the kernels.
#
# A coded table holds X as separate arrays, called fields. A field of numbers is one column of X. A
# category is held as integer codes, and stands for one indicator column for each level.

from libc.stdint cimport UINT32_MAX, int32_t, int64_t
from libc.stdlib cimport calloc

from fastgd._kernels.shared.job cimport (
    CODED, FEW_NUMBERS, FLOAT_32, FLOAT_64, INT_8, INT_16, INT_32, INT_64, UINT_8, Field,
)

cdef dict FIELD_KINDS = {
    np.dtype(name): kind for name, kind in dict(
        float64=FLOAT_64, float32=FLOAT_32, int64=INT_64, int32=INT_32, int16=INT_16, int8=INT_8,
        uint8=UINT_8, bool=UINT_8,
    ).items()
}
FIELD_DTYPES, FEW_CODED_NUMBERS = frozenset(FIELD_KINDS), FEW_NUMBERS


@cython.final
cdef class Fields:
    """The arrays of a coded table, all of one length.

    Each holds numbers if its count of levels is 0, and otherwise codes. Codes are contiguous int8,
    int16 or int32. One that is out of range means that the row has no level.
    """

    cdef Field* fields
    cdef Py_ssize_t count, n_numbers, n, d
    cdef list views

    def __cinit__(self, arrays, level_counts):
        cdef View values
        self.views = []
        self.fields = <Field*>calloc(len(arrays) + 1, sizeof(Field))
        if not self.fields:
            raise MemoryError
        for array, n_levels in zip(arrays, level_counts, strict=True):
            values = view(array)
            self.views.append(values)
            self.n = len(arrays[0])
            kind = FIELD_KINDS.get(array.dtype)
            if kind is None or array.shape != (self.n,) or not array.flags.aligned or n_levels < 0:
                raise TypeError("the kernels cannot read a column of X as it is")
            if n_levels and not (kind in (INT_8, INT_16, INT_32) and values.is_packed()):
                raise TypeError("codes must be packed int8, int16 or int32")
            self.fields[self.count] = Field(
                values.buffer.buf, array.strides[0] // array.itemsize, self.d, n_levels, kind
            )
            self.count += 1
            self.n_numbers += not n_levels
            self.d += max(n_levels, 1)
        if not 0 < self.d < UINT32_MAX // 2:
            raise TypeError("X must have columns, and fewer than 2³¹")

    def __dealloc__(self):
        free(self.fields)

    cdef void describe(self, Job* job) noexcept:
        """Make this table the job's X."""
        job.layout = CODED
        job.n = self.n
        job.d = self.d
        job.n_stored = self.n * self.count
        job.fields = self.fields
        job.n_fields = self.count
        job.n_numbers = self.n_numbers


cdef inline size_t code_at(const Field* field, Py_ssize_t row) noexcept nogil:
    """Return a row's level of this category, or the count of levels if the row has none."""
    cdef size_t code
    if field.kind == INT_8:
        code = (<const unsigned char*>field.values)[row]
    elif field.kind == INT_16:
        code = (<const unsigned short*>field.values)[row]
    else:
        code = (<const unsigned int*>field.values)[row]
    return min(code, <size_t>field.n_levels)


def count_levels(codes, Py_ssize_t n_levels):
    """Return the number of rows that have each level, and last the number that have none."""
    if not n_levels:
        return np.array([len(codes)])
    cdef Fields table = Fields([codes], [n_levels])
    counts = zeros(n_levels + 1, np.int64)
    cdef int64_t* out = <int64_t*>view(counts).address()
    cdef Field field = table.fields[0]
    cdef Py_ssize_t half = table.n // 2, i
    with nogil:
        # The two halves take turns, so that sorted rows do not all wait on one count.
        for i in range(half):
            out[code_at(&field, i)] += 1
            out[code_at(&field, half + i)] += 1
        if table.n % 2:
            out[code_at(&field, table.n - 1)] += 1
    return counts
