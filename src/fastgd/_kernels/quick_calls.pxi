# The quick fit as Python calls it: of one problem, or of a stack of them.

from fastgd import _limits

cdef enum:
    QUICK_SIDE = 128
    QUICK_TARGET_FLOPS = 2000000  # Beyond it, many targets are better solved by matrix products.

cdef Py_ssize_t SMALL_ELEMENTS = _limits.SMALL_ELEMENTS
cdef Limits limits = Limits(
    summing_error=_limits.SUMMING_ERROR, residual_error=_limits.RESIDUAL_ERROR, gram_error=0,
    factorisation_error=_limits.FACTORISATION_ERROR, last_digit=_limits.LAST_DIGIT,
    safe_magnitude=_limits.SAFE_MAGNITUDE, max_shift=_limits.MAX_SHIFT,
    max_cancellation=_limits.MAX_CANCELLATION, max_contraction=_limits.MAX_CONTRACTION,
)
cdef double DOUBLE_TOL = _limits.DOUBLE_TOL, SINGLE_TOL = _limits.SINGLE_TOL


cpdef double dense_gram_error(Py_ssize_t n_terms) noexcept:
    """A heuristic. A term passes through a tile's sum, a block's and the total: some hundreds of
    additions, and about n / 2¹⁶ more. Each may err by eps / 2, but their signs differ."""
    return EPS * (64 + n_terms / 2.0**18)


cdef bint begin_quick(Quick* quick, const Job* job, Model model) noexcept:
    """False if the problem is not of a shape for it."""
    model.is_small = <double>job.n * (job.d + job.n_targets - 1) <= SMALL_ELEMENTS
    quick.model, quick.limits = model, limits
    quick.path = NULL
    quick.limits.gram_error = dense_gram_error(max(job.n, job.d))
    if not (is_dense(job) and job.n and job.n_targets):
        return False
    if job.n < job.d + model.fit_intercept and not (model.alpha or is_plain(quick, job)):
        return False
    cdef Py_ssize_t size = min(job.n, job.d) if is_plain(quick, job) else job.d
    if size > QUICK_SIDE or <double>size * size * job.n_targets > QUICK_TARGET_FLOPS:
        return False
    if job.n < job.d and not model.is_small and job.n_targets > 2:  # All its passes are exact.
        return False
    plan_quick(quick, job)
    return True


cdef bint run_quick(Quick* quick, Means means) except -1:
    choose_threads(&quick.products, means)
    choose_threads(&quick.exact, means)
    if has_other(quick):
        choose_threads(&quick.other, means)
    lay_out_quick(quick, means.reserve(lay_out_quick(quick, NULL)))
    with nogil:
        return solve_quickly(quick)


cdef quick_fit(const Job* job, Model model, Means means):
    cdef Quick quick
    if not begin_quick(&quick, job, model):
        return None, None
    path = empty((MAX_STEPS, quick.k, 1 + quick.d))
    quick.path = view(path).doubles()
    if run_quick(&quick, means):
        losses = empty(quick.n_steps + 1)
        copy(view(losses).doubles(), quick.losses, quick.n_steps + 1)
        return (path[:quick.n_steps], losses, quick.rank), None
    if quick.is_wide or not model.fit_intercept or model.is_small:
        return None, None
    shift, memory = empty(quick.d + quick.k), empty(quick.products.n_sums)
    copy(view(shift).doubles(), quick.shift, quick.d)
    copy(view(shift).doubles() + quick.d, quick.shift + quick.d + 1, quick.k)
    copy(view(memory).doubles(), quick.products.sums, quick.products.n_sums)
    return None, (shift, products_in(memory, &quick.products.job, True)[0])


cdef struct Answers:
    double* solutions  # (problems, d, k)
    double* residuals  # (problems, k)
    int64_t* ranks     # −1 for a problem that is declined

cdef struct Stack:
    const Py_buffer* a
    const Py_buffer* b
    int n_axes         # that lead
    bint is_copied     # since neither rows nor columns are contiguous
    Strided X
    Quick* members
    double* copies
    Answers answers


cdef void write_answer(const Quick* quick, Answers answers, Py_ssize_t problem) noexcept nogil:
    cdef Py_ssize_t d = quick.d, k = quick.k, t, j
    for t in range(k):
        answers.residuals[problem * k + t] = quick.value[t] * quick.weight
        for j in range(d):
            answers.solutions[(problem * d + j) * k + t] = quick.theta[t * (1 + d) + 1 + j]


cdef inline const void* problem_in(
    const Py_buffer* buffer, int n_axes, Py_ssize_t problem
) noexcept nogil:
    cdef const char* place = <const char*>buffer.buf
    cdef int axis
    for axis in range(n_axes - 1, 0, -1):
        place += problem % buffer.shape[axis] * buffer.strides[axis]
        problem //= buffer.shape[axis]
    return place + problem * buffer.strides[0]


cdef int solve_slice(
    void* context, int member, Py_ssize_t _share, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Stack* stack = <Stack*>context
    cdef Quick* quick = stack.members + member
    cdef Py_ssize_t n = quick.exact.job.n, d = quick.d, problem, i, j
    cdef Strided X = stack.X
    cdef double* rows
    for problem in range(start, stop):
        X.values = problem_in(stack.a, stack.n_axes, problem)
        if stack.is_copied:
            rows = stack.copies + member * n * d
            for i in range(n):
                for j in range(d):
                    rows[i * d + j] = value_at(&X, i, j)
        point_at(quick, rows if stack.is_copied else X.values, problem_in(stack.b, stack.n_axes, problem))
        stack.answers.ranks[problem] = -1
        if solve_quickly(quick):
            write_answer(quick, stack.answers, problem)
            stack.answers.ranks[problem] = quick.rank
    return 0


cdef inline Model plain_model(bint single) noexcept:
    return Model(0, SINGLE_TOL if single else DOUBLE_TOL, 2.0**-23 if single else EPS, False, False)


def quick_lstsq(a, b, n_threads):
    """(solution, residuals, rank, None) for arrays that need no conversion, or else None."""
    if not (type(a) is ndarray and type(b) is ndarray):
        return None
    cdef Job job
    cdef Quick quick
    cdef View X, y
    memset(&job, 0, sizeof(Job))
    try:
        X, y = view(a), view(b)
    except (TypeError, ValueError):
        return None
    if not (describe_dense(&job, X) and y.element == REAL and y.buffer.ndim <= 2 and y.rows == X.rows):
        return None
    job.y, job.n_targets = y.strided, y.columns
    cdef Means means = means_of(n_threads)
    if not (begin_quick(&quick, &job, plain_model(job.single)) and run_quick(&quick, means)):
        return None
    solution = empty(job.d) if y.buffer.ndim == 1 else empty((job.d, quick.k))
    residuals = empty(quick.k)
    write_answer(&quick, Answers(view(solution).doubles(), view(residuals).doubles(), NULL), 0)
    return solution, residuals, quick.rank, None


cdef inline Strided last_axes(View array) noexcept:
    cdef Py_buffer* buffer = &array.buffer
    return Strided(
        buffer.buf, buffer.itemsize == 4, buffer.strides[buffer.ndim - 2] // buffer.itemsize,
        buffer.strides[buffer.ndim - 1] // buffer.itemsize,
    )


def quick_stack(a, b, double rounding, n_threads):
    """(solutions, residuals, ranks) along one leading axis, for a (..., n, d) and b (..., n, k).

    A problem that is declined has a rank of −1. So have all, if each is worth threads of its own.
    """
    cdef View matrices = view(a), targets = view(b)
    cdef tuple shape = matrices.shape()
    cdef int n_axes = len(shape) - 2, member
    if (
        matrices.element != REAL or targets.element != REAL or n_axes < 1 or not a.size or not b.size
        or targets.shape()[:targets.buffer.ndim - 1] != shape[:n_axes + 1]
    ):
        raise TypeError("the stacks must be real, native, not empty, and of shapes that match")
    cdef Py_ssize_t n = shape[n_axes], d = shape[n_axes + 1], k = targets.buffer.shape[n_axes + 1]
    cdef Py_ssize_t count = a.size // (n * d)
    solutions, residuals, ranks = empty((count, d, k)), empty((count, k)), np.full(count, -1, np.int64)
    cdef Stack stack
    cdef Job job
    memset(&job, 0, sizeof(Job))
    stack.a, stack.b, stack.n_axes, stack.X = &matrices.buffer, &targets.buffer, n_axes, last_axes(matrices)
    stack.is_copied = not describe_matrix(&job, stack.X, n, d)
    if stack.is_copied:
        describe_matrix(&job, Strided(NULL, False, d, 1), n, d)
    job.y, job.n_targets = last_axes(targets), k
    stack.answers = Answers(
        view(solutions).doubles(), view(residuals).doubles(), <int64_t*>view(ranks).buffer.buf
    )
    cdef Quick first
    cdef Model model = plain_model(rounding > EPS)
    model.rounding = rounding
    if not begin_quick(&first, &job, model) or first.products.work > 8 * STARTING_WORK:
        return solutions, residuals, ranks

    cdef double work = first.products.work + first.exact.work + 8 * KIB
    cdef Py_ssize_t n_blocks = min(count, MAX_SHARES), size = round_up(lay_out_quick(&first, NULL), 16)
    cdef int n_members = <int>min(n_blocks, thread_count(n_threads), count * work / WAKING_WORK + 1)
    cdef Cuts cuts = Cuts(count, (count + n_blocks - 1) // n_blocks, <Py_ssize_t>(STARTING_WORK / work) + 1, 1)
    cdef View members = view(empty(n_members * (sizeof(Quick) // 8 + 1)))
    cdef View memory = view(empty(n_members * (size + n * d * stack.is_copied)))
    stack.members, stack.copies = <Quick*>members.buffer.buf, memory.doubles() + n_members * size
    for member in range(n_members):
        stack.members[member] = first
        lay_out_quick(stack.members + member, memory.doubles() + member * size)
    cdef bint is_main = on_main_thread()
    with nogil:
        run_team(n_members, count * work < STARTING_WORK, is_main, cuts, solve_slice, &stack)
    return solutions, residuals, ranks
