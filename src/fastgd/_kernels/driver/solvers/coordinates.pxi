# Cyclic coordinate descent on the columns of a sparse X itself, for one target. A step costs only
# the stored entries of its column, so no Gram matrix is needed. It gives a rough start for the
# active-set method, and proves nothing.
#
# It works on the standardised coefficients u = coef · scale, in which the loss and the ridge have a
# curvature of 1 along each coordinate. shared/penalty.pxd defines the penalty and its terms.
#
# Steps are over-relaxed, as in SOR (Young, 1971, "Iterative Solution of Large Linear Systems").

from libc.math cimport fabs, pow, sqrt

from fastgd._kernels.shared.penalty cimport (
    Interval, clearance, clip, is_pinned, piece_on, proximal_step,
)

cdef enum:
    CYCLES_IN_A_ROUND = 6  # A heuristic. The first visits every column, and the rest the free ones.


cdef struct Columns:
    # X, as a CSC matrix of d columns.
    Py_ssize_t d
    const double* values
    const int64_t* rows
    const int64_t* starts
    const double* weight  # (n,). These add up to 1.
    const double* mean    # (d,)
    const double* scale   # (d,)
    Terms terms
    double* u             # (d,)
    double* gradient      # (d,), of the loss at the start, plus that of the ridge at u
    double* fitted        # (n,), weight · X·Δcoef, where Δcoef is the change since the start
    double mean_fitted    # the sum of those
    Py_ssize_t* free      # (n_free,), the columns that the last cycle left free
    Py_ssize_t n_free


cdef double cycle_columns(Columns* c, bint visits_pinned, double relaxation) noexcept nogil:
    """Take a step on each coordinate in turn, and return the longest, before over-relaxation."""
    cdef double steepest = 0, slope, u, best, value, move
    cdef Py_ssize_t n_visits = c.d if visits_pinned else c.n_free, i, j, entry
    cdef Term term
    cdef Interval piece
    c.n_free = 0
    for i in range(n_visits):
        j = i if visits_pinned else c.free[i]
        term = term_of(&c.terms, j)
        u = c.u[j]
        c.free[c.n_free] = j
        slope = -c.mean[j] * c.mean_fitted
        for entry in range(c.starts[j], c.starts[j + 1]):
            slope += c.values[entry] * c.fitted[c.rows[entry]]
        best = proximal_step(term, u - (c.gradient[j] + slope / c.scale[j]), 1)
        move = best - u
        if not move:
            c.n_free += not is_pinned(term, u)
            continue
        steepest = max(steepest, fabs(move))
        if relaxation * fabs(move) < clearance(term, u):
            move *= relaxation
            value = u + move
        elif is_pinned(term, best):
            value = best
        else:
            # Only a step within one piece of the penalty is over-relaxed, and it stops at the end.
            piece = piece_on(term, best)
            if piece.low < u < piece.high:
                move *= relaxation
            value = clip(u + move, piece.low, piece.high)
            if is_pinned(term, value):
                move = value - u
        c.u[j] = value
        c.n_free += not is_pinned(term, value)
        c.gradient[j] += term.l2 * move
        move /= c.scale[j]
        c.mean_fitted += c.mean[j] * move
        for entry in range(c.starts[j], c.starts[j + 1]):
            c.fitted[c.rows[entry]] += c.values[entry] * move * c.weight[c.rows[entry]]
    return steepest


def coordinate_descent(X, weight, mean, scale, u, gradient, terms, double goal, int max_cycles):
    """Change u in place until no step is longer than `goal`, and return the number of cycles.

    X is (data, indices, indptr) of a CSC matrix, and `gradient` is that of the loss and the ridge
    at u. `terms` has l1, l2, lower and upper, each of shape (d,). `Columns` describes the rest.
    """
    cdef Py_ssize_t d = len(u), n = len(weight)
    data = X[0]
    indices = X[1]
    indptr = X[2]
    cdef View rows = view(np.ascontiguousarray(indices, np.int64))
    cdef View starts = view(np.ascontiguousarray(indptr, np.int64))
    if starts.rows != d + 1 or indptr[0] or indptr[d] != rows.rows or np.diff(indptr).min() < 0:
        raise ValueError(DAMAGED_SPARSE)
    if rows.rows and not 0 <= indices.min() <= indices.max() < n:
        raise ValueError(DAMAGED_SPARSE)
    cdef View values = readable_doubles(np.asarray(data, float), "X", (rows.rows,))
    cdef View weights = readable_doubles(weight, "weight", (n,))
    cdef View means = readable_doubles(mean, "mean", (d,))
    cdef View scales = readable_doubles(scale, "scale", (d,))
    cdef View coefficients = writable_doubles(u, "u", (d,))
    cdef View slopes = writable_doubles(np.array(gradient), "gradient", (d,))
    cdef View fitted = view(zeros(n))
    cdef View free_columns = view(empty(d, np.intp))
    cdef Terms penalty
    _held = read_terms(terms, (d,), d, &penalty)
    cdef Columns c = Columns(
        d, values.doubles(), <const int64_t*>rows.buffer.buf, <const int64_t*>starts.buffer.buf,
        weights.doubles(), means.doubles(), scales.doubles(), penalty,
        coefficients.doubles(), slopes.doubles(), fitted.doubles(), 0,
        <Py_ssize_t*>free_columns.address(), 0,
    )
    cdef double relaxation = 1, first = 0, last = 0, rate
    cdef int n_cycles = 0, _cycle
    while n_cycles < max_cycles:
        n_cycles += CYCLES_IN_A_ROUND
        with nogil:
            first = cycle_columns(&c, True, relaxation)
            if not first > goal:
                break
            for _cycle in range(CYCLES_IN_A_ROUND - 1):
                last = cycle_columns(&c, False, relaxation)
        # Young's relation turns the rate λ that is seen with the factor ω into the rate without
        # over-relaxation, ρ = (λ + ω − 1)² / (λ·ω²). The best factor is then 2 / (1 + √(1 − ρ)).
        # Going half way to it, and the limits of 0.99 and 1.7, are heuristics.
        rate = min(pow(last / first, 1.0 / (CYCLES_IN_A_ROUND - 1)), 0.99)
        if n_cycles > CYCLES_IN_A_ROUND and rate > relaxation - 1:
            rate = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
            relaxation = min((relaxation + 2 / (1 + sqrt(1 - rate))) / 2, 1.7)
        PyErr_CheckSignals()
    return n_cycles
