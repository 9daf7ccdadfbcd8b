# What the driver and the kernels agree on.

cdef enum Layout:
    ROW_MAJOR
    COLUMN_MAJOR
    CSR_32
    CSR_64

cdef enum:
    # A kernel returns 0 or one of these.
    BAD_INDEX = 1
    UNSORTED_INDICES = 2
    # Buffers are padded to this many values: the most that any Vec holds.
    PAD = 16
    SMALL_TILE_BYTES = 16384  # with the next one, it fits in any first-level cache
    CACHED_TILE_BYTES = 524288  # likewise in the second

cdef struct Strided:
    const void* values       # NULL when absent
    bint single              # float32, not float64
    Py_ssize_t row_step      # in elements
    Py_ssize_t column_step

cdef struct Job:
    Layout layout
    bint single
    const void* values
    Py_ssize_t stride        # dense: elements from one row, or column, to the next
    const void* indices      # CSR
    const void* indptr
    Py_ssize_t n_stored
    Py_ssize_t n, d
    Strided y, weight
    Py_ssize_t n_targets     # columns of y in use; later rows of theta have a target of zero

    Py_ssize_t tile_rows     # rows that are read from memory once and then reused from cache
    bint amd                 # its cores want their prefetches otherwise; the bits are the same
    Py_ssize_t width         # padded length of a row of theta or of sums

    # sweep, compensated_sweep and predict: h = X @ theta[t] + offset[t] + offset[k + t]
    Py_ssize_t k
    const double* theta
    const double* offset
    bint sums_only           # sweep: theta is zero, so skip X @ theta
    double* predictions      # (n, k)

    # products: Z = sqrt(weight) · ([X, y, 1] − shift) · scale
    const double* shift
    const double* scale      # for a dense Gram matrix only
    Py_ssize_t first_row     # of ZᵀZ, 0 or d; earlier rows get their diagonal entry only

# Adds the share of rows [start, stop) to `sums`. `scratch` belongs to the calling thread, and
# is zero before its first use.
#
# sweep: k rows of [Σ w r x, padding, Σ w r, Σ w r²].
# compensated_sweep: those, then their low parts.
# products: the diagonal of ZᵀZ, the count of entries in each column (CSR only), and then the
# lower triangle from first_row on.
ctypedef int (*Kernel)(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, double* scratch
) noexcept nogil

cdef struct Kernels:
    Kernel sweep, compensated_sweep, predict, products, single_products, read
    void (*update)(double*, const double*, double, Py_ssize_t) noexcept nogil


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return (size + unit - 1) // unit * unit
