# One pass with nothing set up beforehand, for loops in Python and in compiled code.

from libc.math cimport NAN


cdef inline bint is_coefficients(View array, Py_ssize_t d) noexcept:
    return array.is_vector(REAL) and array.rows == d and array.has_packed_doubles()


def plain_loss_gradient(theta, X, y, weight, out, n_threads, double rate=0):
    """loss_gradient for one target and arrays that need no conversion and are valid; else None.

    On a small problem the general route costs several times more than the pass itself. A rate
    also takes the step, in place.
    """
    if not (type(theta) is ndarray and type(X) is ndarray and type(y) is ndarray):
        return None
    if not (weight is None or type(weight) is ndarray):
        return None
    cdef Job job
    cdef View coef, features, target, weights, gradient
    memset(&job, 0, sizeof(Job))
    try:
        coef, features, target = view(theta), view(X), view(y)
        weights = target if weight is None else view(weight)
        result = empty(features.columns) if out is None else out
        gradient = view(result)
    except (TypeError, ValueError):
        return None
    cdef Py_ssize_t d = features.columns
    if not (
        describe_dense(&job, features) and features.rows
        and target.is_vector(REAL) and target.rows == features.rows
        and weights.is_vector(REAL) and weights.rows == features.rows
        and is_coefficients(coef, d) and is_coefficients(gradient, d) and type(result) is ndarray
        and not gradient.buffer.readonly and not (rate and coef.buffer.readonly)
        and not (weight is not None and weight.min() < 0)
    ):
        return None
    job.y, job.n_targets = target.strided, 1
    if weight is not None:
        job.weight = weights.strided
    cdef double totals[2]
    # The pass may write the gradient while it still reads X, which `out` might overlap.
    cdef View spare = view(empty(d)) if out is not None and is_cut_by_columns(&job) else gradient
    plain_sweep(
        &job, Operands(1, coef.doubles(), NULL), spare.doubles(), 0, totals, resources_for(n_threads)
    )
    if spare is not gradient:
        copy(gradient.doubles(), spare.doubles(), d)
    if rate:
        kernels.update(coef.doubles(), gradient.doubles(), rate, d)
    return totals[1] / 2, result


cpdef bint suits_blas(Py_ssize_t n, Py_ssize_t d, Py_ssize_t k) noexcept:
    """Whether a prediction is so large every way that only BLAS's blocking keeps it in cache."""
    return min(n, d, k) >= 3 * PATCH_COLUMNS


def plain_predict(X, coef, intercept, n_threads):
    """X @ coef.T + intercept, for arrays that need no conversion and a finite result; else None."""
    if not (type(X) is ndarray and type(coef) is ndarray):
        return None
    cdef Job job
    cdef View features, coefs, intercepts
    cdef double one_intercept
    cdef Operands theta = Operands(1, NULL, &one_intercept)
    memset(&job, 0, sizeof(Job))
    try:
        features, coefs = view(X), view(coef)
        if coefs.buffer.ndim == 1:
            one_intercept = intercept
        else:
            intercepts = checked(view(intercept), "intercept", (coefs.rows,))
            theta.k, theta.intercept = coefs.rows, intercepts.doubles()
    except (TypeError, ValueError):
        return None
    if not (
        describe_dense(&job, features) and job.n and theta.k and coefs.has_packed_doubles()
        and not suits_blas(job.n, job.d, theta.k)
        and coefs.buffer.ndim <= 2 and coefs.buffer.shape[coefs.buffer.ndim - 1] == job.d
    ):
        return None
    theta.coef = coefs.doubles()
    result = empty(job.n) if coefs.buffer.ndim == 1 else empty((job.n, theta.k))
    return result if predict(&job, theta, view(result).doubles(), resources_for(n_threads)) else None


cdef double serial_loss_gradient(
    const double* theta, const void* X, const void* y, bint single,
    Py_ssize_t n, Py_ssize_t d, double* gradient,
) noexcept nogil:
    cdef Plan plan
    cdef Py_ssize_t j
    cdef double loss = NAN
    cdef void* memory = NULL
    memset(&plan, 0, sizeof(Plan))
    if n >= 0 and d > 0:
        plan.job.layout, plan.job.stride = COLUMN_MAJOR if d == 1 else ROW_MAJOR, d
        plan.job.values, plan.job.single, plan.job.n, plan.job.d = X, single, n, d
        plan.job.y, plan.job.n_targets = Strided(y, single, 1, 1), 1
        plan_sweep(&plan, row_kernel(&plan.job), 1)
        memory = malloc(lay_out(&plan, NULL, NULL) * sizeof(double))
    if memory:
        lay_out(&plan, memory, NULL)
        copy(plan.theta, theta, d)
        execute(&plan)
        copy(gradient, plan.sums, d)
        loss = plan.sums[plan.job.width - 1] / 2
        free(memory)
    else:
        for j in range(d):
            gradient[j] = NAN
    return loss
