# Runs the active-set method for each target and each strength of the penalty. This file holds the
# memory, checks the arguments and watches for Ctrl-C. shared/quadratic.pxd states the problem, and
# per_isa/active_set/active_set.pxi is the method itself.

from cpython.exc cimport PyErr_CheckSignals

from fastgd._kernels.shared.penalty cimport Interval, kkt_violation
from fastgd._kernels.shared.quadratic cimport BASIC, BATCH, BUSY, SOLVED, Quadratic

cdef enum:
    WORK_BETWEEN_SIGNALS = 1 << 22  # entries of A that are read between checks for Ctrl-C
    N_STATE_VECTORS = 16            # the doubles of working memory for each column
    N_REPORTED = 5                  # numbers that `solve` gives for each fit


cdef inline double* carve(double** memory, Py_ssize_t count) noexcept:
    """Return the next `count` doubles of `memory`, and move it past them."""
    memory[0] += count
    return memory[0] - count


@cython.final
cdef class ActiveSet:
    """Minimises a quadratic with the Hessian A, plus a penalty on each of its d columns.

    `lines` is A; or, if `is_r_form`, it is Rᵀ for an R factor with RᵀR = A. shared/quadratic.pxd
    describes the other arguments. The Cholesky factor of the free columns is kept from one problem
    to the next, which makes a path of similar problems cheap.
    """

    cdef Quadratic q
    cdef list views
    cdef double* factored_l2  # the ridge that the factor includes
    cdef bint on_main_thread
    cdef Py_ssize_t work      # since the last check for signals

    def __cinit__(
        self, lines, column_errors, *, bint is_r_form, double entry_error, double chance,
        Py_ssize_t max_rank,
    ):
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t d = len(lines), length = lines.shape[1] if is_r_form else d
        if not (d and length and max_rank >= 0):
            raise TypeError("the quadratic must have a column, and its R factor a row")
        self.views = []
        q.d = d
        q.line_length = length
        q.is_r_form = is_r_form
        q.max_rank = max_rank
        q.entry_error = entry_error
        q.chance = chance
        q.capacity = min(d, max_rank + 8)
        q.width = round_up(q.capacity + 8, 8) | 8
        q.lines = self.held(lines, "lines", (d, length))
        q.column_errors = self.held(column_errors, "column_errors", (d,))
        diagonal = np.einsum("ij,ij->i", lines, lines) if is_r_form else lines.diagonal()
        q.diagonal = self.held(diagonal, "the diagonal", (d,))

        q.factor = self.reserved(empty(q.capacity * q.width + 8))
        cdef Py_ssize_t step = round_up(d, 8) + 8, tall = round_up(length, 8) + 8
        cdef double* memory = self.reserved(
            zeros(8 + N_STATE_VECTORS * step + (BATCH + 1) * q.width + 2 * tall)
        )
        q.terms = <Term*>carve(&memory, 4 * step)
        q.slopes = <Interval*>carve(&memory, 2 * step)
        q.u = carve(&memory, step)
        q.gradient = carve(&memory, step)
        q.pending = carve(&memory, step)
        q.multipliers = carve(&memory, step)
        q.origins = carve(&memory, step)
        self.factored_l2 = carve(&memory, step)
        q.status = <char*>carve(&memory, step)
        q.order = <Py_ssize_t*>carve(&memory, step)
        q.entrants = <Py_ssize_t*>carve(&memory, step)
        q.listed = <Py_ssize_t*>carve(&memory, step)
        q.residual = carve(&memory, tall)
        q.leftover = carve(&memory, tall)
        q.mixture = carve(&memory, q.width)
        q.vectors = carve(&memory, BATCH * q.width)

    cdef const double* held(self, array, str name, tuple shape) except NULL:
        """Return the values of a float64 array of this shape, which live as long as this object."""
        cdef View values = readable_doubles(array, name, shape)
        self.views.append(values)
        return values.doubles()

    cdef double* reserved(self, array) except NULL:
        """Keep an array as working memory, and return the start of its first whole cache line."""
        return aligned(<void*>self.held(array, "memory", array.shape))

    cdef int keep_watch(self) except -1 nogil:
        """Count one round's work, and look for signals each time that enough has been done."""
        self.work += self.q.line_length * (self.q.size + 8) + self.q.d
        if self.on_main_thread and self.work > WORK_BETWEEN_SIGNALS:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef int settle(self, const Terms* terms, double strength) except -1 nogil:
        """Minimise from the present u, with l1 and l2 times `strength`, and return the outcome."""
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t j
        cdef int outcome = BUSY
        q.has_ridge = False
        for j in range(q.d):
            q.terms[j] = term_of(terms, j)
            q.terms[j].l1 *= strength
            q.terms[j].l2 *= strength
            q.has_ridge |= q.terms[j].l2 > 0
            if q.terms[j].l2 != self.factored_l2[j]:
                q.size = 0  # The factor includes the ridge, so it must be built again.
                self.factored_l2[j] = q.terms[j].l2
        kernels.begin(q)
        for _ in range(1000 + 100 * q.d):  # Only rounding could make it cycle for so long.
            outcome = kernels.advance(q)
            if outcome != BUSY:
                break
            self.keep_watch()
        if outcome != SOLVED:
            q.size = 0
        return outcome

    cdef void report_slopes(self, double* steepest, double* n_ties) noexcept nogil:
        """Give the largest violation of the KKT conditions, and the number of ties.

        A tie is a column outside the factor that is within rounding of its condition.
        """
        cdef Quadratic* q = &self.q
        cdef double slope
        cdef Py_ssize_t j
        steepest[0] = n_ties[0] = 0
        for j in range(q.d):
            slope = kkt_violation(q.terms[j], q.u[j], q.gradient[j])
            steepest[0] = max(steepest[0], slope)
            n_ties[0] += q.status[j] != BASIC and slope >= -4 * q.noise

    def solve(self, starts, gradients, residuals, scalars, terms, strengths):
        """Minimise for each of k targets, with l1 and l2 multiplied by each strength in turn.

        The loss is given about `starts`, (k, d), which need not be within the bounds: `gradients`
        is (k, d), and `scalars`, (k, 2), holds the mean squared residual and a bound on the
        gradient's rounding. `residuals` is (k, line_length) in R form, and (k, 0) in Gram form.
        `terms` has l1 of shape (k, d), and l2, lower and upper of shape (d,).

        Return u, of shape (k, strengths, d), and five numbers for each of those fits: the mean
        squared residual, the noise, ‖(A + l2)⁻¹‖ over the basic columns, the number of ties and
        the largest KKT violation. They are NaN for a fit that is unsolved, and for those after it.
        """
        cdef Terms penalty
        _held = read_terms(terms, (len(starts), self.q.d), self.q.d, &penalty)
        return self.follow(starts, gradients, residuals, scalars, penalty, strengths)

    cdef tuple follow(self, starts, gradients, residuals, scalars, Terms terms, strengths):
        """Do the work of `solve`, for a penalty that has been checked."""
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t k = len(starts), n_strengths = len(strengths), d = q.d, t, i
        cdef View first = readable_doubles(starts, "starts", (k, d))
        cdef View slopes = readable_doubles(gradients, "gradients", (k, d))
        cdef Py_ssize_t n_residuals = q.line_length if q.is_r_form else 0
        cdef View errors = readable_doubles(residuals, "residuals", (k, n_residuals))
        cdef View numbers = readable_doubles(scalars, "scalars", (k, 2))
        cdef View path = readable_doubles(strengths, "strengths", (n_strengths,))
        u = zeros((k, n_strengths, d))
        reports = np.full((k, n_strengths, N_REPORTED), np.nan)
        cdef double* out = view(u).doubles()
        cdef double* report = view(reports).doubles()
        cdef int outcome
        self.on_main_thread = on_main_thread()
        with nogil:
            for t in range(k):
                q.start = first.doubles() + t * d
                q.first_gradient = slopes.doubles() + t * d
                q.first_value = numbers.doubles()[2 * t]
                q.first_noise = numbers.doubles()[2 * t + 1]
                copy(q.u, q.start, d)
                copy(q.gradient, q.first_gradient, d)
                clear(q.pending, d)
                if q.is_r_form:
                    copy(q.residual, errors.doubles() + t * q.line_length, q.line_length)
                outcome = SOLVED
                for i in range(n_strengths):
                    if outcome == SOLVED:
                        outcome = self.settle(&terms, path.doubles()[i])
                    copy(out, q.u, d)
                    if outcome == SOLVED:
                        report[0], report[1] = q.value, q.noise
                        report[2] = kernels.inverse_norm(q, 1 if n_strengths > 1 else 3)
                        self.report_slopes(report + 4, report + 3)
                    out, report = out + d, report + N_REPORTED
                terms.l1 += d
        return u, reports
