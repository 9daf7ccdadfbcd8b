# The passes over X, as Python calls them.


@cython.final
cdef class Table:
    """X, y and weights in this process's memory, as float32 or float64.

    X is an array with contiguous rows or columns, or (data, indices, indptr, d) of a CSR matrix.
    """

    cdef Job job
    cdef list views
    cdef object n_threads

    def __cinit__(self, X, y, weight, n_threads):
        cdef Job* job = &self.job
        cdef View values
        self.views, self.n_threads = [], n_threads
        if not (
            describe_csr(job, self.held(X[0]), self.held(X[1]), self.held(X[2]), X[3])
            if isinstance(X, tuple) else describe_dense(job, self.held(X))
        ):
            raise TypeError("the kernels cannot read X as it is")
        if y is not None:
            values = self.held(y)
            if values.element != REAL or values.buffer.ndim > 2 or values.rows != job.n:
                raise TypeError("the kernels need one real row of y for each of X")
            job.y, job.n_targets = values.strided, values.columns
        if weight is not None:
            values = self.held(weight)
            if not values.is_vector(REAL) or values.rows != job.n:
                raise TypeError("the kernels need one real weight for each row of X")
            job.weight = values.strided

    cdef View held(self, array):
        cdef View values = view(array)
        self.views.append(values)
        return values

    cdef int start_sweep(self, Plan* plan, Kernel kernel, theta, offset) except -1:
        cdef Py_ssize_t t, k = len(theta), d = self.job.d
        if not k:
            raise TypeError("theta must have a row")
        cdef View coef = readable_doubles(theta, "theta", (k, d))
        cdef View constants = readable_doubles(offset, "offset", (2, k))
        plan.job = self.job
        plan_sweep(plan, kernel, k, kernel == kernels.compensated_sweep)
        prepare(plan, self.n_threads, (k + 1) // 2 * (1 + plan.has_low_parts))
        for t in range(k):
            copy(plan.theta + t * plan.job.width, coef.doubles() + t * d, d)
        copy(plan.theta + k * plan.job.width, constants.doubles(), 2 * k)
        return 0

    def sweep(self, theta, offset, bint targets, bint exact):
        """[Σ w r x, Σ w r, Σ w r²] for each row of theta, in high and low parts: (2, k, d + 2)."""
        cdef Plan plan
        cdef Py_ssize_t k = len(theta), d = self.job.d, row
        result = np.zeros((2, k, d + 2))
        cdef double* out = view(result).doubles()
        cdef Kernel kernel = kernels.compensated_sweep if exact else kernels.sweep
        self.start_sweep(&plan, kernel, theta, offset)
        plan.job.n_targets *= targets
        try:
            run(&plan)
            for row in range(2 * k if exact else k):
                copy(out + row * (d + 2), plan.sums + row * plan.job.width, d)
                copy(out + row * (d + 2) + d, plan.sums + (row + 1) * plan.job.width - 2, 2)
        finally:
            release(&plan)
        return result

    def transposed_product(self):
        """(X.T @ y).T."""
        cdef Plan plan
        cdef Py_ssize_t k = self.job.n_targets, d = self.job.d, t, j
        result = empty((k, d))
        cdef double* out = view(result).doubles()
        self.start_sweep(&plan, kernels.sweep, np.zeros_like(result), np.zeros((2, k)))
        plan.job.sums_only = True
        try:
            run(&plan)
            for t in range(k):
                for j in range(d):
                    out[t * d + j] = -plan.sums[t * plan.job.width + j]
        finally:
            release(&plan)
        return result

    def predict(self, theta, offset, out):
        """Write X @ theta.T + offset[0] to out."""
        cdef Plan plan
        cdef View predictions = writable_doubles(out, "out", (self.job.n, len(theta)))
        self.start_sweep(&plan, kernels.predict, theta, offset)
        plan.job.predictions = predictions.doubles()
        try:
            run(&plan)
        finally:
            release(&plan)

    def products(self, shift, scale, bint gram, bint single):
        """Sums over Z = sqrt(w) · ([X, y, 1] − shift) · scale.

        Returns the diagonal of ZᵀZ for X's columns; each CSR column's count of entries; and the
        rows of ZᵀZ's lower triangle, all of them or those after X's.
        """
        cdef Plan plan
        cdef Py_ssize_t d = self.job.d, columns = d + self.job.n_targets + 1, j
        if np.shape(shift) != (columns - 1,) or np.shape(scale) not in ((), (columns - 1,)):
            raise TypeError("shift needs a value for each column of [X, y]; scale those, or one")
        plan.job = self.job
        # The textbook solver's bits may not depend on the threads, but it never needs these two.
        threads = thread_count(self.n_threads) if gram and (single or d >= WIDE_COLUMNS) else 1
        plan_products(&plan, kernels.single_products if single else kernels.products, gram, threads)
        cdef Py_ssize_t first = plan.job.first_row, width = plan.job.width
        padded = np.zeros((2, width))
        padded[0, :columns - 1], padded[1, :columns - 1], padded[1, columns - 1] = shift, scale, 1
        result = empty((2 + columns - first, width))
        cdef double* out = view(result).doubles()
        plan.job.shift = view(padded).doubles()
        plan.job.scale = plan.job.shift + width
        prepare(&plan, self.n_threads, 1 + d // 32 * gram)
        try:
            run(&plan)
            copy(out, plan.sums, len(result) * width)
        finally:
            release(&plan)
        for j in range(first, d):
            out[j] = out[(2 + j - first) * width + j]
        return result[0, :d], result[1, :d], result[2:, :columns]

    def descend(
        self, path, gradients, losses, double rate, double alpha, bint fit_intercept,
        double loss_limit,
    ):
        """Take textbook steps from path[0], whose rows are [intercept, coef].

        Fills gradients[i] and losses[i] at path[i], and path[i + 1], until losses is full or one
        passes the limit. Returns how many it filled.
        """
        cdef Plan plan
        cdef Py_ssize_t n_steps = len(losses), k = view(path).columns, d = self.job.d
        cdef Py_ssize_t size = k * (d + 1), step = 0
        cdef View thetas = writable_doubles(path[:n_steps + 1], "path", (n_steps + 1, k, d + 1))
        cdef View slopes = writable_doubles(gradients[:n_steps], "gradients", (n_steps, k, d + 1))
        cdef View values = writable_doubles(losses, "losses", (n_steps,))
        cdef double* theta = thetas.doubles()
        cdef double* gradient = slopes.doubles()
        cdef double* loss = values.doubles()
        cdef int fault = 0
        self.start_sweep(&plan, kernels.sweep, np.zeros((k, d)), np.zeros((2, k)))
        try:
            with nogil:
                while step < n_steps and not fault:
                    fault = evaluate(&plan, theta, alpha, fit_intercept, gradient, loss + step)
                    copy(theta + size, theta, size)
                    theta += size
                    kernels.update(theta, gradient, rate, size)
                    gradient += size
                    step += 1
                    if not loss[step - 1] <= loss_limit:
                        break
        finally:
            release(&plan)
        raise_for(fault)
        return step

    def read(self):
        """The sum of a contiguous row-major float64 X, read as fast as the threads can."""
        cdef Plan plan
        if self.job.layout != ROW_MAJOR or self.job.single or self.job.stride != self.job.d:
            raise TypeError("X must be contiguous, row-major and float64")
        self.start_sweep(&plan, kernels.read, np.zeros((1, self.job.d)), np.zeros((2, 1)))
        try:
            run(&plan)
            return plan.sums[0]
        finally:
            release(&plan)
