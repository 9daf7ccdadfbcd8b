# The loop of gradient descent, for every backend: θ ← θ − rate · ∇J, where θ is the intercept and
# the coefficients in the caller's units, and J = ½ Σ w r² plus the penalty of shared/penalty.pxd.
#
# With an L1 term or a bound, a proximal step follows each update: the proximal gradient method.

from libc.math cimport INFINITY, copysign, fabs, isfinite

from fastgd._kernels.shared.penalty cimport is_pinned, proximal_step


cdef int table_gradient(
    Plan* plan, const double* theta, double* gradient, double* loss
) except -1 nogil:
    """Write ½ Σ w r² and its gradient at θ, by one sweep. θ and the gradient are (k, 1 + d)."""
    cdef Py_ssize_t k = plan.job.k, d = plan.job.d, width = plan.job.width, t
    for t in range(k):
        plan.theta[k * width + t] = theta[t * (d + 1)]
        copy(plan.theta + t * width, theta + t * (d + 1) + 1, d)
    execute(plan)
    loss[0] = 0
    for t in range(k):
        loss[0] += plan.sums[(t + 1) * width - 1] / 2
        gradient[t * (d + 1)] = plan.sums[(t + 1) * width - 2]
        copy(gradient + t * (d + 1) + 1, plan.sums + t * width, d)
    return 0


cdef void take_proximal_steps(
    const Terms* terms, const double* before, double* coef, double* gradient, double rate,
    Py_ssize_t d,
) noexcept nogil:
    """Apply the proximal step to one target's `coef`, which a gradient step took from `before`.

    The gradient becomes (before − coef) / rate, which is zero at an optimum. For a free coefficient
    that is found by adding ±l1, which loses no digits to cancellation.
    """
    cdef Py_ssize_t j
    cdef Term term
    for j in range(d):
        term = term_of(terms, j)
        coef[j] = proximal_step(term, coef[j], rate)
        if is_pinned(term, coef[j]) and isfinite(coef[j]):
            gradient[j] = (before[j] - coef[j]) / rate
        else:
            gradient[j] += copysign(term.l1, coef[j])


def textbook_steps(
    source, terms, path, gradients, losses, *, double rate, bint fit_intercept, double limit
):
    """Take steps from the θ in path[0], and return how many were taken.

    θ is (k, 1 + d): each target's intercept and coefficients. Step i writes J and its gradient at
    path[i] to losses[i] and gradients[i], and the next θ to path[i + 1]. It stops when `losses` is
    full, or after a step whose J is NaN or above the limit.

    `source` is a Table, or a function from θ to ½ Σ w r² and its gradient. `terms` has l1, l2,
    lower and upper, each of shape (d,).
    """
    cdef Table table = source if isinstance(source, Table) else None
    cdef Py_ssize_t n_steps = len(losses), k = view(path).columns, step = 0, t, j
    cdef Py_ssize_t p = table.job.d + 1 if table is not None else path.shape[2], size = k * p
    cdef View thetas = writable_doubles(path[:n_steps + 1], "path", (n_steps + 1, k, p))
    cdef View slopes = writable_doubles(gradients[:n_steps], "gradients", (n_steps, k, p))
    cdef View values = writable_doubles(losses, "losses", (n_steps,))
    cdef double* theta = thetas.doubles()
    cdef double* gradient = slopes.doubles()
    cdef double* loss = values.doubles()
    cdef Terms columns
    _held = read_terms(terms, (p - 1,), p - 1, &columns)
    cdef const double* l1 = columns.l1
    cdef const double* l2 = columns.l2
    cdef bint has_prox = False, has_ridge = False
    for j in range(p - 1):
        has_prox |= l1[j] != 0 or columns.lower[j] > -INFINITY or columns.upper[j] < INFINITY
        has_ridge |= l2[j] != 0
    cdef bint is_penalised = has_prox or has_ridge
    cdef Plan plan
    if table is not None:
        plan.job = table.job
        start_sweep(&plan, row_kernel(&table.job), Operands(k, NULL, NULL), table.resources)
    cdef double penalty, coef
    with nogil:
        while step < n_steps and (not step or loss[step - 1] <= limit):
            if table is not None:
                table_gradient(&plan, theta, gradient, loss + step)
            else:
                with gil:
                    losses[step], gradients[step] = source(path[step])
            penalty = 0
            for t in range(k):
                if not fit_intercept:
                    gradient[t * p] = 0
                if is_penalised:
                    for j in range(p - 1):
                        coef = theta[t * p + 1 + j]
                        gradient[t * p + 1 + j] += l2[j] * coef
                        penalty += l2[j] * coef * coef + 2 * l1[j] * fabs(coef)
            loss[step] += penalty / 2
            copy(theta + size, theta, size)
            kernels.update(theta + size, gradient, rate, size)
            if has_prox:
                for t in range(k):
                    j = t * p + 1
                    take_proximal_steps(
                        &columns, theta + j, theta + size + j, gradient + j, rate, p - 1
                    )
            theta += size
            gradient += size
            step += 1
    return step
