# The passes over X, as Python calls them.


cdef sums_of(Plan* plan):
    """Run a sweep, and return its sums without their padding."""
    cdef Py_ssize_t k = plan.job.k, d = plan.job.d, row
    result = empty((1 + plan.has_low_parts, k, d + 2))
    cdef double* out = view(result).doubles()
    run(plan)
    for row in range((1 + plan.has_low_parts) * k):
        copy(out + row * (d + 2), plan.sums + row * plan.job.width, d)
        copy(out + row * (d + 2) + d, plan.sums + (row + 1) * plan.job.width - 2, 2)
    return result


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

    cdef Pass start_sweep(self, Kernel kernel, coef, intercept):
        """The intercept is a pair of high and low parts, or None for zero."""
        cdef Py_ssize_t t, k = len(coef), d = self.job.d
        if not k:
            raise TypeError("coef must have a row")
        cdef View rows = readable_doubles(coef, "coef", (k, d)), part
        cdef Pass sweep = Pass.__new__(Pass)
        cdef Plan* plan = &sweep.plan
        plan.job = self.job
        plan_sweep(plan, kernel, k, kernel == kernels.compensated_sweep)
        prepare(plan, self.n_threads, (k + 1) // 2 * (1 + plan.has_low_parts))
        for t in range(k):
            copy(plan.theta + t * plan.job.width, rows.doubles() + t * d, d)
        for t in range(0 if intercept is None else 2):
            part = readable_doubles(intercept[t], "intercept", (k,))
            copy(plan.theta + k * (plan.job.width + t), part.doubles(), k)
        return sweep

    def sweep(self, coef, intercept, bint less_y, bint compensated):
        """[Σ w r x, Σ w r, Σ w r²] for each row of coef, as (1 + compensated, k, d + 2)."""
        cdef Kernel kernel = kernels.compensated_sweep if compensated else kernels.sweep
        cdef Pass sweep = self.start_sweep(kernel, coef, intercept)
        sweep.plan.job.n_targets *= less_y
        return sums_of(&sweep.plan)

    def transposed_product(self):
        """(X.T @ y).T."""
        zeros = np.zeros((self.job.n_targets, self.job.d))
        cdef Pass sweep = self.start_sweep(kernels.sweep, zeros, None)
        sweep.plan.job.sums_only = True
        return -sums_of(&sweep.plan)[0, :, :self.job.d]

    def predict(self, coef, intercept, out):
        """Write X @ coef.T + intercept to out."""
        cdef View predictions = writable_doubles(out, "out", (self.job.n, len(coef)))
        cdef Pass sweep = self.start_sweep(kernels.predict, coef, intercept)
        sweep.plan.job.predictions = predictions.doubles()
        run(&sweep.plan)

    def products(self, shift, scale=1.0, *, bint gram, bint single=False):
        """Sums over Z = sqrt(w) · ([X, y, 1] − shift) · scale.

        Returns the diagonal of ZᵀZ for X's columns; each CSR column's count of entries; and the
        rows of ZᵀZ's lower triangle, all of them or those after X's.
        """
        cdef Pass products = Pass.__new__(Pass)
        cdef Plan* plan = &products.plan
        cdef Py_ssize_t d = self.job.d, columns = d + self.job.n_targets + 1, j
        if shift.shape != (columns - 1,) or getattr(scale, "shape", ()) not in ((), shift.shape):
            raise TypeError("shift needs a value for each column of [X, y]; scale those, or one")
        plan.job = self.job
        # The textbook solver's bits may not depend on the threads, but it never needs these two.
        threads = thread_count(self.n_threads) if gram and (single or d >= WIDE_COLUMNS) else 1
        plan_products(plan, kernels.single_products if single else kernels.products, gram, threads)
        cdef Py_ssize_t first = plan.job.first_row, width = plan.job.width
        padded = np.zeros((2, width))
        padded[0, :columns - 1], padded[1, :columns - 1], padded[1, columns - 1] = shift, scale, 1
        result = empty((2 + columns - first, width))
        cdef double* out = view(result).doubles()
        plan.job.shift = view(padded).doubles()
        plan.job.scale = plan.job.shift + width
        prepare(plan, self.n_threads, 1 + d // 32 * gram)
        run(plan)
        copy(out, plan.sums, len(result) * width)
        for j in range(first, d):
            out[j] = out[(2 + j - first) * width + j]
        return result[0, :d], result[1, :d], result[2:, :columns]

    def read(self):
        """The sum of a contiguous row-major float64 X, read as fast as the threads can."""
        if self.job.layout != ROW_MAJOR or self.job.single or self.job.stride != self.job.d:
            raise TypeError("X must be contiguous, row-major and float64")
        cdef Pass sweep = self.start_sweep(kernels.read, np.zeros((1, self.job.d)), None)
        run(&sweep.plan)
        return sweep.plan.sums[0]
