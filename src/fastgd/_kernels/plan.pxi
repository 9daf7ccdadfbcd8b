# How a pass is cut into blocks, slices and tiles, and run on a team of threads.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fastgd._kernels.job cimport (
    BAD_INDEX, CACHED_TILE_BYTES, COLUMN_MAJOR, PAD, ROW_MAJOR, SMALL_TILE_BYTES, Job, Kernel,
    round_up,
)

from fastgd._kernels.threads import on_main_thread, thread_count

cdef extern from "team.hpp" nogil:
    enum:
        MAX_BLOCKS

    ctypedef struct Cuts:
        Py_ssize_t n_rows, block_rows, slice_rows

    ctypedef int (*SliceWork)(void*, int, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
    int run_team(
        int n_members, bint on_main_thread, Cuts cuts, SliceWork work, void* context
    ) except -1

cdef enum:
    KIB = 1024
    SLICE_BYTES = 2048 * KIB
    BYTES_PER_THREAD = 1024 * KIB  # starting a thread takes about as long as reading this much

cdef struct Plan:
    Job job
    Kernel kernel
    Cuts cuts
    bint has_low_parts, on_main_thread
    int n_members
    Py_ssize_t n_blocks, n_sums, n_scratch
    void* allocation
    double* theta    # k padded rows, then the 2·k offsets
    double* sums     # n_sums for each block; the first block's end as the total
    double* scratch  # n_scratch for each member


cdef inline Py_ssize_t clamp(Py_ssize_t value, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return max(low, min(value, high))


cdef inline bint is_dense(const Job* job) noexcept nogil:
    return job.layout == ROW_MAJOR or job.layout == COLUMN_MAJOR


cdef inline Py_ssize_t row_bytes(const Job* job) noexcept nogil:
    cdef Py_ssize_t size = 4 if job.single else 8
    return job.d * size if is_dense(job) else (job.n_stored // max(job.n, 1) + 1) * (size + 4)


cdef void cut_rows(Plan* plan, Py_ssize_t slice_rows, Py_ssize_t n_blocks) noexcept nogil:
    cdef Py_ssize_t n = max(plan.job.n, 1)
    n_blocks = clamp(min(n_blocks, n * row_bytes(&plan.job) // (256 * KIB)), 1, MAX_BLOCKS)
    cdef Py_ssize_t block_rows = round_up((n + n_blocks - 1) // n_blocks, plan.job.tile_rows)
    plan.cuts = Cuts(plan.job.n, block_rows, slice_rows)
    plan.n_blocks = (n + block_rows - 1) // block_rows
    plan.n_members = 1


cdef void plan_sweep(Plan* plan, Kernel kernel, Py_ssize_t k, bint has_low_parts) noexcept nogil:
    cdef Job* job = &plan.job
    cdef Py_ssize_t bytes_in_row = row_bytes(job), tile_rows, run
    if job.layout != COLUMN_MAJOR:
        tile_rows = round_up(clamp(SMALL_TILE_BYTES // bytes_in_row, 8, 256), 8)
    else:
        # The processor follows few streams, so the more columns, the longer each one's run.
        run = KIB if job.d <= 16 else 2 * KIB if job.d * 2 * KIB <= CACHED_TILE_BYTES else 4 * KIB
        tile_rows = run // (4 if job.single else 8)
    job.tile_rows = min(tile_rows, round_up(max(job.n, 1), 8))
    job.k, job.width = k, round_up(job.d, 8) + 8
    plan.kernel, plan.has_low_parts = kernel, has_low_parts
    plan.n_sums = k * job.width * (2 if has_low_parts else 1)
    plan.n_scratch = k * job.width + (k + 2) * job.tile_rows
    # Clearing and adding a set of sums must stay cheap beside reading the rows that fill it.
    cdef Py_ssize_t least_rows = 128 * plan.n_sums // bytes_in_row + 1
    cdef Py_ssize_t slice_rows = max(min(4 * SLICE_BYTES // bytes_in_row, 16 * KIB), least_rows)
    # An odd number of tiles keeps the stripes of a slice out of each other's cache sets.
    # Each block's sums are fresh memory, which costs far more than reading as much of X.
    cdef Py_ssize_t sums_in_x = job.n * bytes_in_row // (8 * plan.n_sums)
    cut_rows(
        plan, (slice_rows // job.tile_rows | 1) * job.tile_rows,
        max(sums_in_x // 1024, min(8, sums_in_x // 16)),
    )


cdef void plan_products(Plan* plan, Kernel kernel, bint gram, int n_threads) noexcept nogil:
    cdef Job* job = &plan.job
    cdef Py_ssize_t columns = job.d + job.n_targets + 1, tile_rows
    job.k, job.width = 0, round_up(columns, PAD)
    job.first_row = 0 if gram else job.d
    if gram:
        # The upper limit keeps one tile's work short enough for Ctrl-C.
        tile_rows = min(128 if columns <= 32 else 256, (<Py_ssize_t>1 << 33) // (columns * columns))
    else:
        tile_rows = 512 if job.layout == COLUMN_MAJOR else clamp(32 * KIB // columns, 8, 128)
    # Panels that are a power of two apart would share cache sets.
    job.tile_rows = round_up(clamp(job.n, 1, max(tile_rows, 1)), 8) | 8
    plan.kernel, plan.has_low_parts = kernel, False
    plan.n_sums = (2 + (round_up(columns, 8) if gram else columns - job.d)) * job.width
    plan.n_scratch = job.tile_rows * (
        2 + job.width if gram and is_dense(job) else 2 * (job.n_targets + 1) + 9
    )
    # The blocks' sums together take a twentieth of X's size; or up to half, to busy `n_threads`.
    cdef Py_ssize_t sums_in_x = job.n * row_bytes(job) // (8 * plan.n_sums)
    cut_rows(
        plan, (SLICE_BYTES // (job.tile_rows * row_bytes(job)) | 1) * job.tile_rows,
        max(2, sums_in_x // 40 * 2, min(n_threads, sums_in_x // 2)),
    )


cdef bint allocate(Plan* plan) noexcept nogil:
    """One zeroed allocation, with every part on a cache line of its own."""
    cdef Job* job = &plan.job
    cdef Py_ssize_t n_theta = round_up(job.k * (job.width + 2), 8)
    plan.n_scratch = round_up(plan.n_scratch, 8) + 8
    plan.allocation = calloc(
        8 + n_theta + plan.n_blocks * plan.n_sums + plan.n_members * plan.n_scratch, 8
    )
    if not plan.allocation:
        return False
    job.amd = on_amd
    plan.theta = <double*>plan.allocation + (-<uintptr_t>plan.allocation % 64) // 8
    plan.sums = plan.theta + n_theta
    plan.scratch = plan.sums + plan.n_blocks * plan.n_sums
    job.theta, job.offset = plan.theta, plan.theta + job.k * job.width
    return True


cdef int run_slice(
    void* context, int member, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    return plan.kernel(
        &plan.job, start, stop,
        plan.sums + block * plan.n_sums, plan.scratch + member * plan.n_scratch,
    )


cdef void add_blocks(Plan* plan) noexcept nogil:
    """In a fixed order, so that the bits do not depend on which thread ran which block."""
    cdef Py_ssize_t block, i, half = plan.n_sums // 2
    cdef double* total = plan.sums
    cdef const double* part
    for block in range(1, plan.n_blocks):
        part = total + block * plan.n_sums
        if plan.has_low_parts:
            for i in range(half):
                two_sum(total + i, total + half + i, part[i], part[half + i])
        else:
            for i in range(plan.n_sums):
                total[i] += part[i]


cdef inline bint is_one_slice(const Plan* plan) noexcept nogil:
    return plan.n_blocks == 1 and plan.cuts.n_rows <= plan.cuts.slice_rows


cdef int execute(Plan* plan) except -1 nogil:
    """It touches the interpreter only `on_main_thread`, or to raise for a CSR matrix."""
    cdef int fault
    if is_one_slice(plan):
        fault = run_slice(plan, 0, 0, 0, plan.cuts.n_rows)
    else:
        fault = run_team(plan.n_members, plan.on_main_thread, plan.cuts, run_slice, plan)
        add_blocks(plan)
    if fault:
        with gil:
            raise ValueError(DAMAGED_SPARSE) if fault == BAD_INDEX else UnsortedIndices
    return 0


cdef inline void copy(double* out, const double* values, Py_ssize_t count) noexcept nogil:
    memcpy(out, values, count * sizeof(double))


DAMAGED_SPARSE = "X is a damaged sparse matrix: its indices or indptr are out of range"


class UnsortedIndices(Exception):
    """A row of a CSR matrix repeats a column, or has its columns out of order."""


cdef int prepare(Plan* plan, n_threads, Py_ssize_t work_per_byte) except -1:
    cdef Py_ssize_t useful = min(
        plan.n_blocks, plan.job.n * row_bytes(&plan.job) // BYTES_PER_THREAD * work_per_byte
    )
    if useful > 1:
        plan.n_members = min(useful, thread_count(n_threads))
    if not is_one_slice(plan):
        plan.on_main_thread = on_main_thread()
    if not allocate(plan):
        raise MemoryError("no memory for the sums of a pass over X")
    return 0


cdef int run(Plan* plan) except -1:
    with nogil:
        return execute(plan)


@cython.final
@cython.internal
cdef class Pass:
    """A plan, whose memory is freed with this."""

    cdef Plan plan

    def __dealloc__(self):
        free(self.plan.allocation)
