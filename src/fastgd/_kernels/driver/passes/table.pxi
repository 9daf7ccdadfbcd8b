# The passes over X, as Python calls them.

from libc.string cimport memmove


@cython.final
cdef class Table:
    """X, y and weights in this process's memory, as float32 or float64.

    X is an array with contiguous rows or columns; `Fields`; or (data, indices, indptr, d) of a CSR
    matrix, which is Xᵀ if it `is_csc`. Its passes share memory, so only one thread may use it at a
    time.
    """

    cdef Job job
    cdef list views
    cdef Resources resources

    def __cinit__(self, X, y, weight, n_threads, *, bint is_csc=False):
        cdef Job* job = &self.job
        cdef View values
        self.views, self.resources = [], resources_for(n_threads)
        if isinstance(X, Fields):
            self.views.append(X)
            (<Fields>X).describe(job)
        elif not (
            describe_csr(job, self.held(X[0]), self.held(X[1]), self.held(X[2]), X[3])
            if isinstance(X, tuple) else describe_dense(job, self.held(X))
        ):
            raise TypeError("the kernels cannot read X as it is")
        if is_csc and isinstance(X, tuple):
            job[0] = transposed(job[0])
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

    cdef sums(self, Operands theta, const double* low, bint less_y, bint compensated):
        cdef Py_ssize_t k = theta.k, d = self.job.d
        if not k or less_y and self.job.n_targets not in (0, k):
            raise TypeError("coef must have a row for each target")
        result = empty((1 + compensated, k, d + 2))
        cdef double* out = view(result).doubles()
        cdef Plan plan
        cdef Job* job = &plan.job
        job[0] = self.job
        job.n_targets, job.sums_only = job.n_targets * less_y, not theta.coef
        if compensated:
            start_sweep(&plan, compensated_kernel(job), theta, self.resources)
            if low:
                copy(<double*>job.offset + k, low, k)
            finish_sweep(&plan, out, d + 2, out + d)
        else:
            plain_sweep(job, theta, out, d + 2, out + d, self.resources)
        return result

    def sweep(self, coef, intercept, bint less_y, bint compensated):
        """[Σ w r x, Σ w r, Σ w r²] for each row of coef, as (1 + compensated, k, d + 2).

        The intercept is a pair of high and low parts.
        """
        cdef Py_ssize_t k = len(coef)
        cdef View rows = readable_doubles(coef, "coef", (k, self.job.d))
        cdef View high = readable_doubles(intercept[0], "intercept", (k,))
        cdef View low = readable_doubles(intercept[1], "intercept", (k,))
        cdef Operands theta = Operands(k, rows.doubles(), high.doubles())
        return self.sums(theta, low.doubles(), less_y, compensated)

    def transposed_product(self, bint compensated, intercept=None):
        """What `sweep` would give with coef = 0, for X.T @ (intercept − y). It skips X @ coef."""
        cdef Operands theta = Operands(self.job.n_targets, NULL, NULL)
        cdef View offsets
        if intercept is not None:
            offsets = readable_doubles(intercept, "intercept", (theta.k,))
            theta.intercept = offsets.doubles()
        return self.sums(theta, NULL, True, compensated)

    def predict(self, coef, intercept):
        """X @ coef.T + intercept, and False if some of that may not be finite."""
        cdef Py_ssize_t k = len(coef)
        if not k:
            raise TypeError("coef must have a row")
        cdef View rows = readable_doubles(coef, "coef", (k, self.job.d))
        cdef View offsets = readable_doubles(intercept, "intercept", (k,))
        result = empty((self.job.n, k))
        cdef Operands theta = Operands(k, rows.doubles(), offsets.doubles())
        return result, predict(&self.job, theta, view(result).doubles(), self.resources)

    def products(self, shift, scale=None, *, bint gram, bint single=False):
        """The fields of `Products` for ([X, y] − shift) · scale, and each CSR column's entries.

        Only `single` products are scaled.
        """
        return products(self.job, shift, scale, gram, single, self.resources)

    def row_gram(self, mean, unit=None, metric=None):
        """The lower triangle of Z·Zᵀ, with Z = (X − mean) · √metric; or, in float32, Z / unit."""
        if not is_dense(&self.job):
            raise TypeError("X must be dense")
        cdef View centres = readable_doubles(mean, "mean", (self.job.d,))
        cdef Job job = transposed(self.job)
        job.n_targets, job.weight.values, job.row_shift = 0, NULL, centres.strided
        cdef View weights
        if metric is not None:
            weights = readable_doubles(metric, "metric", (self.job.d,))
            job.weight = weights.strided
        scales = None if unit is None else np.full(job.d, 1 / unit)
        return products(job, None, scales, True, unit is not None, self.resources)[0][4]

    def coded_gram(self, full_rows, scale):
        """[X, 1]ᵀ W [X, 1], scaled on both sides, as the arrays of a CSR matrix.

        It is given the rows of its numbers and of its ones, before they are scaled.
        """
        return coded_gram(&self.job, full_rows, scale, self.resources.n_threads)

    def take_columns(self, columns):
        """A copy of these columns of a dense X."""
        return take_dense_columns(&self.job, columns, self.resources)

    def shift(self):
        """A point near the mean of a dense [X, y], from a few rows."""
        if not (is_dense(&self.job) and self.job.n):
            raise TypeError("X must be dense, and have rows")
        cdef Py_ssize_t d = self.job.d, k = self.job.n_targets
        result = empty(d + 1 + k)
        cdef double* shift = view(result).doubles()
        find_shift(&self.job, shift)
        memmove(shift + d, shift + d + 1, k * sizeof(double))
        return result[:d + k]

    def quick_fit(self, terms, bint fit_intercept, double tol, double rounding):
        """(θ after each step, J before and after each, the rank), or None if it declines; and then
        perhaps (shift, the fields of `Products`), which it found on the way.

        `terms` is l1, l2 and `positive`, the same for every column.
        """
        cdef Model model = Model(terms[1], tol, rounding, fit_intercept, False, terms[0], terms[2])
        return compiled_fit(&self.job, model, self.resources)

    def read(self):
        """The sum of a contiguous row-major float64 X, read as fast as the threads can."""
        if self.job.layout != ROW_MAJOR or self.job.single or self.job.stride != self.job.d:
            raise TypeError("X must be contiguous, row-major and float64")
        cdef Plan plan
        plan.job = self.job
        start_sweep(&plan, kernels.read, Operands(1, NULL, NULL), self.resources)
        run(&plan)
        return plan.sums[0]
