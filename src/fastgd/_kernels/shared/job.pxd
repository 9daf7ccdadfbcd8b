# What the driver and the kernels agree on.

from fastgd._kernels.shared.quadratic cimport Quadratic

cdef enum Layout:
    ROW_MAJOR
    COLUMN_MAJOR
    CSR_32
    CSR_64
    CODED

cdef enum Kind:
    FLOAT_64
    FLOAT_32
    INT_64
    INT_32
    INT_16
    INT_8
    UINT_8

cdef enum:
    # A kernel returns 0 or one of these.
    BAD_INDEX = 1
    UNSORTED_INDICES = 2
    # Buffers are padded to this many values: the most that any Vec holds.
    PAD = 16
    SMALL_TILE_BYTES = 16384  # with the next one, it fits in any first-level cache
    CACHED_TILE_BYTES = 524288  # likewise in the second
    NARROW_COLUMNS = 8  # so few that a sum for each fits in the registers
    SHORT_ROW = 32      # A compensated sweep copies rows of no more into columns.
    # A tile of many targets, or of many columns, is multiplied this many at a time.
    PATCH_TARGETS = 192
    PATCH_COLUMNS = 256
    CODED_TILE_ROWS = 512  # at most
    FEW_NUMBERS = 24       # The products of a coded table's numbers, if it has more, are left out.

cdef struct Strided:
    const void* values       # NULL when absent
    bint single              # float32, not float64
    Py_ssize_t row_step      # in elements
    Py_ssize_t column_step

cdef struct Output:
    double* values           # NULL when absent
    Py_ssize_t row_step, column_step

cdef struct Field:
    # A column of a coded table: one column of X, or with levels, one for each.
    const void* values
    Py_ssize_t step, first, n_levels
    Kind kind

cdef struct Job:
    Layout layout
    bint single
    const void* values
    Py_ssize_t stride        # dense: elements from one row, or column, to the next
    const void* indices      # CSR
    bint is_csc              # They are those of Xᵀ. No kernel may be given such a job.
    const void* indptr
    const Field* fields      # CODED
    Py_ssize_t n_fields, n_numbers
    Py_ssize_t n_stored
    Py_ssize_t n, d
    Strided y, weight
    Py_ssize_t n_targets     # columns of y in use; later rows of theta have a target of zero

    Py_ssize_t tile_rows     # rows that are read from memory once and then reused from cache
    bint one_slice           # in each block
    bint amd                 # its cores want their prefetches otherwise; the bits are the same
    Py_ssize_t width         # padded length of a row of theta or of sums
    Py_ssize_t part, n_parts  # which of the sums to work on, for kernels that can share them out

    # Sweeps: h = X @ theta[t] + offset[t] + offset[k + t]
    Py_ssize_t k
    const double* theta
    const double* offset
    bint sums_only           # theta is zero, so skip X @ theta
    Output predictions       # (n, k): write h there, and add it all up in sums[0]

    # Products: Z = sqrt(weight) · ([X − row_shift, 1, y] − shift) · scale
    const double* shift
    const double* scale      # for gram and single_gram only
    Strided row_shift        # for the kernels named gram only
    Py_ssize_t first_row     # of ZᵀZ; earlier rows get their diagonal entry only

# Adds the share of rows [start, stop) to `sums`. `scratch` belongs to the calling thread, and
# is zero before its first use.
#
# A sweep: k rows of [Σ w r x, padding, Σ w r, Σ w r²]. A compensated one: then their low parts.
# Products: the count of entries in each column (CSR, and weighted levels), the diagonal of ZᵀZ,
# and then, from first_row on, its lower triangle as far as the column of ones.
ctypedef int (*Kernel)(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil

cdef struct Kernels:
    Kernel sweep, narrow_sweep, compensated_sweep, narrow_compensated_sweep, read
    Kernel interleaved_sweep  # Its theta and sums have each `lanes` rows interleaved.
    Kernel border, narrow_gram, gram, single_gram, sparse_products, coded_products
    void (*update)(double*, const double*, double, Py_ssize_t) noexcept nogil
    void (*mix)(double*, double, const double*, double, Py_ssize_t) noexcept nogil
    double (*largest)(const double*, const double*, Py_ssize_t) noexcept nogil
    bint (*is_within)(const void*, bint, Py_ssize_t, double) noexcept nogil
    void (*subtract_dot)(
        double*, double*, const double*, const double*, const double*, Py_ssize_t
    ) noexcept nogil
    bint (*invert_factor)(double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
    double (*column_squares)(const double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
    double (*substitute)(const double*, Py_ssize_t, Py_ssize_t, double*, double*) noexcept nogil
    void (*begin)(Quadratic*) noexcept nogil
    int (*advance)(Quadratic*) noexcept nogil
    double (*inverse_norm)(Quadratic*, int) noexcept nogil
    Py_ssize_t lanes


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return (size + unit - 1) // unit * unit


cdef inline bint is_dense(const Job* job) noexcept nogil:
    return job.layout == ROW_MAJOR or job.layout == COLUMN_MAJOR


cdef inline bint has_short_rows(const Job* job) noexcept nogil:
    return job.layout == ROW_MAJOR and job.d <= SHORT_ROW


cdef inline Strided strided_X(const Job* job) noexcept nogil:
    if job.layout == ROW_MAJOR:
        return Strided(job.values, job.single, job.stride, 1)
    return Strided(job.values, job.single, 1, job.stride)


cdef inline Py_ssize_t triangle_start(const Job* job) noexcept nogil:
    """Its place in the sums of products."""
    return job.width + round_up(job.d + 1 + job.n_targets, PAD) + PAD
