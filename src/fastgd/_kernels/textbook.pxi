# The loop of the textbook solver, for every kind of data.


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


def textbook_steps(
    source, path, gradients, losses, *, double rate, double alpha, bint fit_intercept, double limit
):
    """Step from path[0], whose rows are [intercept, coef], and return the number of steps.

    Fills gradients[i] and losses[i] at path[i], and path[i + 1], until losses is full or one passes
    the limit. `source` is a Table, or a function from θ to the squared loss and its gradient.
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
    cdef Plan plan
    if table is not None:
        plan.job = table.job
        start_sweep(&plan, row_kernel(&table.job), Operands(k, NULL, NULL), table.means)
    cdef double penalty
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
                for j in range(t * p + 1, (t + 1) * p if alpha else 0):
                    gradient[j] += alpha * theta[j]
                    penalty += alpha * theta[j] * theta[j]
            loss[step] += penalty / 2
            copy(theta + size, theta, size)
            kernels.update(theta + size, gradient, rate, size)
            theta, gradient, step = theta + size, gradient + size, step + 1
    return step
