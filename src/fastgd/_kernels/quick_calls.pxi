# The quick fit as Python calls it.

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
    constant_spread=_limits.CONSTANT_SPREAD,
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
    if has_face(quick):
        if job.n_targets > 1:
            return False
    elif job.n < job.d + model.fit_intercept and not (model.alpha or is_plain(quick, job)):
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


cdef void write_answer(const Quick* quick, Answers answers, Py_ssize_t problem) noexcept nogil:
    cdef Py_ssize_t d = quick.d, k = quick.k, t, j
    for t in range(k):
        answers.residuals[problem * k + t] = quick.value[t] * quick.weight
        for j in range(d):
            answers.solutions[(problem * d + j) * k + t] = quick.theta[t * (1 + d) + 1 + j]


cdef inline Model plain_model(double rounding) noexcept:
    return Model(0, SINGLE_TOL if rounding > EPS else DOUBLE_TOL, rounding, False, False, 0, False)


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
    if not describe_dense(&job, X) or y.element != REAL or y.buffer.ndim > 2 or y.rows != X.rows:
        return None
    job.y, job.n_targets = y.strided, y.columns
    cdef Means means = means_of(n_threads)
    cdef Model model = plain_model(2.0**-23 if job.single else EPS)
    if not (begin_quick(&quick, &job, model) and run_quick(&quick, means)):
        return None
    solution = empty(job.d) if y.buffer.ndim == 1 else empty((job.d, quick.k))
    residuals = empty(quick.k)
    write_answer(&quick, Answers(view(solution).doubles(), view(residuals).doubles()), 0)
    return solution, residuals, quick.rank, None
