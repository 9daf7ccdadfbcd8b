# The loop of the textbook solver, for every kind of data.

from libc.math cimport fabs


cdef int table_gradient(
    Plan* plan, const double* theta, double* gradient, double* loss
) except -1 nogil:
    """The squared loss and its gradient."""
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


cdef void proximal_step(
    const double* before, double* coef, double* gradient, const double* l1, bint positive,
    double rate, Py_ssize_t d,
) noexcept nogil:
    """The soft threshold, or the clip at zero. The gradient becomes the whole step's, over rate."""
    cdef Py_ssize_t j
    for j in range(d):
        if coef[j] > rate * l1[j]:
            coef[j], gradient[j] = coef[j] - rate * l1[j], gradient[j] + l1[j]
        elif coef[j] < -rate * l1[j] and not positive:
            coef[j], gradient[j] = coef[j] + rate * l1[j], gradient[j] - l1[j]
        elif coef[j] == coef[j]:
            coef[j], gradient[j] = 0, before[j] / rate


def textbook_steps(
    source, terms, path, gradients, losses, *, double rate, bint fit_intercept, double limit
):
    """Step from path[0], whose rows are [intercept, coef], and return the number of steps.

    Fills gradients[i] and losses[i] at path[i], and path[i + 1], until losses is full or one passes
    the limit. `source` is a Table, or a function from θ to the squared loss and its gradient.
    `terms` is the penalty: each column's l1 and l2, and whether coef is kept positive.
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
    cdef View l1_view = readable_doubles(terms[0], "l1", (p - 1,))
    cdef View l2_view = readable_doubles(terms[1], "l2", (p - 1,))
    cdef const double* l1 = l1_view.doubles()
    cdef const double* l2 = l2_view.doubles()
    cdef bint positive = terms[2], has_prox = positive or np.count_nonzero(terms[0])
    cdef bint is_penalised = has_prox or np.count_nonzero(terms[1])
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
                for j in range(p - 1 if is_penalised else 0):
                    coef = theta[t * p + 1 + j]
                    gradient[t * p + 1 + j] += l2[j] * coef
                    penalty += l2[j] * coef * coef + 2 * l1[j] * fabs(coef)
            loss[step] += penalty / 2
            copy(theta + size, theta, size)
            kernels.update(theta + size, gradient, rate, size)
            for t in range(k if has_prox else 0):
                j = t * p + 1
                proximal_step(theta + j, theta + size + j, gradient + j, l1, positive, rate, p - 1)
            theta, gradient, step = theta + size, gradient + size, step + 1
    return step
