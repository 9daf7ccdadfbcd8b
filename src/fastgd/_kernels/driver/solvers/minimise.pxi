# Runs the active-set method for each target and each strength of the penalty.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs

from fastgd._kernels.shared.quadratic cimport BASIC, BATCH, BUSY, SOLVED, Quadratic

cdef enum:
    WORK_BETWEEN_SIGNALS = 1 << 22  # in entries of A
    N_STATE_VECTORS = 8             # each with an entry for each column


@cython.final
cdef class ActiveSet:
    """Minimises a quadratic plus a penalty, as quadratic.pxd states it.

    `lines` is A, or Mᵀ if it `is_root`. The factor is kept from one problem to the next.
    """

    cdef Quadratic q
    cdef list views
    cdef double* factored_l2
    cdef bint on_main_thread
    cdef Py_ssize_t work

    def __cinit__(
        self, lines, column_errors, *, bint is_root, double entry_error, double chance,
        Py_ssize_t max_rank,
    ):
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t d = len(lines), length = lines.shape[1] if is_root else d
        if not (d and length and max_rank >= 0):
            raise TypeError("the quadratic must have a column, and its root a row")
        self.views = []
        q.d, q.line_length, q.is_root, q.max_rank = d, length, is_root, max_rank
        q.entry_error, q.chance, q.capacity = entry_error, chance, min(d, max_rank + 8)
        q.width = round_up(q.capacity + 8, 8) | 8
        q.lines = self.held(lines, "lines", (d, length))
        q.column_errors = self.held(column_errors, "column_errors", (d,))
        diagonal = np.einsum("ij,ij->i", lines, lines) if is_root else lines.diagonal()
        q.diagonal = self.held(diagonal, "the diagonal", (d,))

        q.upper = self.reserved(empty(q.capacity * q.width + 8))
        cdef Py_ssize_t step = round_up(d, 8) + 8, tall = round_up(length, 8) + 8
        cdef double* free = self.reserved(
            zeros(8 + (N_STATE_VECTORS + 3) * step + (BATCH + 1) * q.width + 2 * tall)
        )
        q.l1, q.l2, q.u, q.gradient = free, free + step, free + 2 * step, free + 3 * step
        q.pending, q.factors, self.factored_l2 = free + 4 * step, free + 5 * step, free + 6 * step
        q.status, free = <char*>(free + 7 * step), free + N_STATE_VECTORS * step
        q.order, q.entrants = <Py_ssize_t*>free, <Py_ssize_t*>(free + step)
        q.listed, free = <Py_ssize_t*>(free + 2 * step), free + 3 * step
        q.residual, q.leftover, free = free, free + tall, free + 2 * tall
        q.mixture, q.vectors = free, free + q.width

    cdef const double* held(self, array, str name, tuple shape) except NULL:
        cdef View values = readable_doubles(array, name, shape)
        self.views.append(values)
        return values.doubles()

    cdef double* reserved(self, array) except NULL:
        return aligned(<void*>self.held(array, "memory", array.shape))

    cdef int keep_watch(self) except -1 nogil:
        self.work += self.q.line_length * (self.q.size + 8) + self.q.d
        if self.on_main_thread and self.work > WORK_BETWEEN_SIGNALS:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef int settle(self, const double* l1, const double* l2, double strength) except -1 nogil:
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t j
        cdef int outcome = BUSY
        q.has_ridge = False
        for j in range(q.d):
            q.l1[j], q.l2[j] = strength * l1[j], strength * l2[j]
            q.has_ridge |= q.l2[j] > 0
            if q.l2[j] != self.factored_l2[j]:
                q.size, self.factored_l2[j] = 0, q.l2[j]
        kernels.begin(q)
        for _ in range(1000 + 100 * q.d):  # Only rounding could make it cycle for so long.
            outcome = kernels.advance(q)
            if outcome != BUSY:
                break
            self.keep_watch()
        q.size *= outcome == SOLVED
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
            if q.u[j]:
                slope = fabs(q.gradient[j] + q.l2[j] * q.u[j] + copysign(q.l1[j], q.u[j]))
            else:
                slope = (-q.gradient[j] if q.positive else fabs(q.gradient[j])) - q.l1[j]
            steepest[0] = max(steepest[0], slope)
            n_ties[0] += q.status[j] != BASIC and slope >= -4 * q.noise

    def solve(self, starts, gradients, residuals, scalars, terms, strengths):
        """For each target, follow the strengths in turn.

        `scalars` has each target's first value and first noise, and `residuals` is for a root. It
        returns u, of shape (k, strengths, d), and five numbers for each of those fits: the value,
        the noise, ‖(A + l2)⁻¹‖, the number of ties and the steepest slope that is left. They are
        NaN for a fit that is unsolved.
        """
        cdef Quadratic* q = &self.q
        cdef Py_ssize_t k = len(starts), n_strengths = len(strengths), d = q.d, t, i
        cdef View first = readable_doubles(starts, "starts", (k, d))
        cdef View slopes = readable_doubles(gradients, "gradients", (k, d))
        cdef View errors = readable_doubles(residuals, "residuals", (k, q.line_length * q.is_root))
        cdef View numbers = readable_doubles(scalars, "scalars", (k, 2))
        cdef View l1 = readable_doubles(terms[0], "l1", (k, d))
        cdef View l2 = readable_doubles(terms[1], "l2", (d,))
        cdef View path = readable_doubles(strengths, "strengths", (n_strengths,))
        u, reports = zeros((k, n_strengths, d)), np.full((k, n_strengths, 5), np.nan)
        cdef double* out = view(u).doubles()
        cdef double* report = view(reports).doubles()
        cdef int outcome
        q.positive, self.on_main_thread = terms[2], on_main_thread()
        with nogil:
            for t in range(k):
                q.start, q.first_gradient = first.doubles() + t * d, slopes.doubles() + t * d
                q.first_value = numbers.doubles()[2 * t]
                q.first_noise = numbers.doubles()[2 * t + 1]
                copy(q.u, q.start, d)
                copy(q.gradient, q.first_gradient, d)
                clear(q.pending, d)
                if q.is_root:
                    copy(q.residual, errors.doubles() + t * q.line_length, q.line_length)
                outcome = SOLVED
                for i in range(n_strengths):
                    if outcome == SOLVED:
                        outcome = self.settle(l1.doubles() + t * d, l2.doubles(), path.doubles()[i])
                    copy(out, q.u, d)
                    if outcome == SOLVED:
                        report[0], report[1] = q.value, q.noise
                        report[2] = kernels.inverse_norm(q, 1 if n_strengths > 1 else 3)
                        self.report_slopes(report + 4, report + 3)
                    out, report = out + d, report + 5
        return u, reports
