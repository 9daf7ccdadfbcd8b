# Cuts up a pass over X, and runs it on a team of threads. The rows are cut three times:
#
#     A *block* has sums of its own, and one thread takes it at a time.
#     A *slice* of a block is one call of a kernel. Ctrl-C is noticed between slices.
#     A *tile* of a slice is small enough to stay in cache while the kernel works on it.
#
# The cuts depend only on the shape and layout of the data, and the blocks' sums are added in order,
# so the result has the same bits on any number of threads. With more threads than blocks, some
# kernels also split a block's sums into *parts*, which changes no bit. A *share* is one part of one
# block, and a *member* is one thread of the team.
#
# sweeps.pxi or products.pxi fills in a `Plan`, `prepare` gives it threads and memory, and `run`
# runs it. shared/job.pxd describes the kernels. The sizes in this file are heuristics.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastgd._kernels.shared.job cimport BAD_INDEX, Job, Kernel, is_dense, round_up

from fastgd._kernels.threads import on_main_thread, thread_count

cdef extern from "driver/passes/team.hpp" nogil:
    enum:
        MAX_SHARES

    ctypedef struct Cuts:
        Py_ssize_t n_rows, block_rows, slice_rows, n_parts

    ctypedef int (*SliceWork)(void*, int, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
    int run_team(
        int n_members, bint brief, bint on_main_thread, Cuts cuts, SliceWork work, void* context
    ) except -1

cdef enum:
    KIB = 1024
    SLICE_BYTES = 2048 * KIB    # A slice reads about this much of X.
    # Work is measured in the bytes that could be read in the same time.
    WAKING_WORK = 320 * KIB     # This much repays a call on a helper thread that is waiting.
    STARTING_WORK = 2048 * KIB  # This much repays starting one.

cdef struct Plan:
    Job job
    Kernel kernel
    Cuts cuts
    bint has_low_parts          # The sums are compensated: their second half is the low parts.
    bint on_main_thread         # The pass should look for signals.
    int n_members
    double work                 # of the whole pass
    Py_ssize_t most_parts       # that the kernel could use for one block
    Py_ssize_t n_blocks
    Py_ssize_t n_sums           # doubles in one block's sums
    Py_ssize_t n_scratch        # doubles in one member's scratch
    Py_ssize_t interleaved      # how many rows of theta, and of the sums, are interleaved
    bint has_begun[MAX_SHARES]  # whether each member has cleared its scratch
    double* theta               # k padded rows, then the 2·k offsets
    double* sums                # n_sums for the first block, which end as the total
    double* later_sums          # n_sums for each other block
    double* scratch             # n_scratch for each member


cdef inline Py_ssize_t clamp(Py_ssize_t value, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return max(low, min(value, high))


cdef inline Py_ssize_t row_bytes(const Job* job) noexcept nogil:
    """Return the bytes in a row of X and y together: on average, unless X is dense."""
    cdef Py_ssize_t size = 4 if job.single else 8
    cdef Py_ssize_t beside = job.n_targets * (4 if job.y.single else 8)
    if is_dense(job):
        return job.d * size + beside
    return (job.n_stored // max(job.n, 1) + 1) * (size + 4) + beside


cdef void cut_rows(
    Plan* plan, Py_ssize_t slice_rows, Py_ssize_t n_blocks, double work_per_row
) noexcept nogil:
    """Cut the rows into n_blocks blocks, or fewer if they would be short, and those into slices."""
    cdef Py_ssize_t n = max(plan.job.n, 1), tile_rows = plan.job.tile_rows
    plan.work = n * work_per_row
    cdef double most = max(plan.work / STARTING_WORK * 2, min(plan.work / WAKING_WORK, 2.0))
    n_blocks = clamp(<Py_ssize_t>min(<double>n_blocks, most), 1, MAX_SHARES)
    n_blocks -= n_blocks % 2 if n_blocks > 1 else 0
    cdef Py_ssize_t block_rows = (n + n_blocks - 1) // n_blocks
    block_rows = round_up(block_rows, tile_rows if block_rows > 8 * tile_rows else 8)
    # A kernel reads a row-major slice as eight runs of rows at once, its *stripes*. An odd number
    # of tiles keeps those out of each other's cache sets.
    plan.cuts = Cuts(plan.job.n, block_rows, (slice_rows // tile_rows | 1) * tile_rows, 1)
    plan.n_blocks = (n + block_rows - 1) // block_rows
    plan.job.one_slice = block_rows <= plan.cuts.slice_rows
    plan.n_members = 1
    plan.job.part = 0
    plan.job.n_parts = 1
    plan.on_main_thread = False


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline double* aligned(void* memory) noexcept nogil:
    """Return the first address in `memory` that begins a cache line."""
    return <double*>memory + (-<uintptr_t>memory % 64) // 8


cdef Py_ssize_t lay_out(Plan* plan, void* memory, double* total) noexcept nogil:
    """Place the plan's arrays in `memory`, on separate cache lines, and return the doubles needed.

    With NULL for `memory` it only counts. The first block's sums go to `total`, unless that is
    NULL.
    """
    cdef Job* job = &plan.job
    cdef Py_ssize_t n_rows = round_up(job.k, plan.interleaved)
    cdef Py_ssize_t n_theta = round_up(n_rows * (job.width + 2), 8) + 8
    cdef Py_ssize_t n_sums = (plan.n_blocks - (total != NULL)) * plan.n_sums
    plan.n_scratch = round_up(plan.n_scratch, 8)
    if memory:
        job.amd = on_amd
        plan.theta = aligned(memory)
        job.theta = plan.theta
        job.offset = plan.theta + n_rows * job.width
        plan.sums = total if total else plan.theta + n_theta
        plan.scratch = plan.theta + n_theta + n_sums
        plan.later_sums = plan.scratch - (plan.n_blocks - 1) * plan.n_sums
        clear(plan.theta, n_theta)
        memset(plan.has_begun, 0, plan.n_members * sizeof(bint))
    return 16 + n_theta + n_sums + plan.n_members * plan.n_scratch


cdef inline double* sums_of(const Plan* plan, Py_ssize_t block) noexcept nogil:
    return plan.later_sums + (block - 1) * plan.n_sums if block else plan.sums


cdef int run_slice(
    void* context, int member, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Run the kernel on one slice of one share. `context` is the Plan."""
    cdef Plan* plan = <Plan*>context
    cdef double* scratch = plan.scratch + member * plan.n_scratch
    cdef Job job
    # Memory is cleared by the thread that uses it, so that it is in that thread's cache.
    if not plan.has_begun[member]:
        plan.has_begun[member] = True
        clear(scratch, plan.n_scratch)
    if plan.job.n_parts > 1:
        job = plan.job
        job.part = share % job.n_parts
        return plan.kernel(&job, start, stop, sums_of(plan, share // job.n_parts), scratch)
    if start == share * plan.cuts.block_rows:
        clear(sums_of(plan, share), plan.n_sums)
    return plan.kernel(&plan.job, start, stop, sums_of(plan, share), scratch)


cdef void add_blocks(Plan* plan) noexcept nogil:
    """Add each later block's sums to the first's, in an order that does not depend on threads."""
    cdef Py_ssize_t block, i, half = plan.n_sums // 2
    cdef double* total = plan.sums
    cdef const double* other
    for block in range(plan.n_blocks - 1):
        other = plan.later_sums + block * plan.n_sums
        if plan.has_low_parts:
            for i in range(half):
                two_sum(total + i, total + half + i, other[i], other[half + i])
        else:
            for i in range(plan.n_sums):
                total[i] += other[i]


cdef inline bint is_one_slice(const Plan* plan) noexcept nogil:
    return plan.n_blocks == 1 and plan.job.n_parts == 1 and plan.job.one_slice


cdef int execute(Plan* plan) except -1 nogil:
    """Run a prepared plan, without the GIL, and leave the total in plan.sums.

    It takes the GIL only to look for signals on the main thread, or to raise for a CSR matrix.
    """
    cdef int fault
    cdef Py_ssize_t block
    if plan.job.n_parts > 1:
        for block in range(plan.n_blocks):
            clear(sums_of(plan, block), plan.n_sums)
    if is_one_slice(plan):
        fault = run_slice(plan, 0, 0, 0, plan.cuts.n_rows)
    else:
        fault = run_team(
            plan.n_members, plan.work < STARTING_WORK, plan.on_main_thread, plan.cuts,
            run_slice, plan,
        )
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


@cython.final
@cython.internal
cdef class Resources:
    """The limit on threads, and the scratch memory, for a series of passes.

    The memory is kept from one pass to the next, because fresh pages are slow.
    """

    cdef object n_threads
    cdef void* small
    cdef View large
    cdef Py_ssize_t size

    def __dealloc__(self):
        free(self.small)

    cdef void* reserve(self, Py_ssize_t size) except NULL:
        """Return room for `size` doubles, which is valid until the next call."""
        if size > self.size:
            free(self.small)
            self.small = NULL
            self.large = None
            self.size = 0
            if size > SLICE_BYTES // 4:  # NumPy asks for large pages.
                self.large = view(empty(size))
            else:
                self.small = malloc(size * sizeof(double))
                if not self.small:
                    raise MemoryError("no memory for the sums of a pass over X")
            self.size = size
        return self.small if self.small else self.large.buffer.buf


cdef Resources resources_for(n_threads):
    cdef Resources resources = Resources.__new__(Resources)
    resources.n_threads = n_threads
    return resources


cdef int choose_threads(Plan* plan, Resources resources) except -1:
    """Give the plan as many threads as its work repays and the limit allows, and parts for them."""
    if plan.job.is_csc:
        raise TypeError("a CSC matrix takes only plain sweeps and predictions")
    cdef Py_ssize_t n_parts, n_shares = min(plan.n_blocks * plan.most_parts, MAX_SHARES)
    cdef Py_ssize_t useful = <Py_ssize_t>min(<double>n_shares, plan.work / WAKING_WORK)
    if useful > 1:
        plan.n_members = min(useful, thread_count(resources.n_threads))
        n_parts = (plan.n_members + plan.n_blocks - 1) // plan.n_blocks
        plan.cuts.n_parts = plan.job.n_parts = min(n_parts, n_shares // plan.n_blocks)
    # A brief pass is over before Ctrl-C could be noticed.
    plan.on_main_thread = plan.work >= STARTING_WORK and on_main_thread()
    return 0


cdef int prepare(Plan* plan, Resources resources, double* total=NULL) except -1:
    """Choose the plan's threads and lay out its memory. The sums go to `total`, if given."""
    choose_threads(plan, resources)
    lay_out(plan, resources.reserve(lay_out(plan, NULL, total)), total)
    return 0


cdef int run(Plan* plan) except -1:
    """Release the GIL, and run a prepared plan."""
    with nogil:
        return execute(plan)
