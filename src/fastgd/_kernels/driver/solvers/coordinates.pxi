# Coordinate descent on the columns of a sparse X itself, where a step costs only their entries.

from libc.math cimport copysign, fabs, pow, sqrt

cdef enum:
    SWEEPS_IN_A_ROUND = 6  # The first takes in the columns at zero, and the rest skip them.


cdef struct Columns:
    Py_ssize_t d
    const double* values
    const int64_t* rows
    const int64_t* starts
    const double* weight  # These add up to 1.
    const double* mean
    const double* scale
    const double* l1
    const double* l2
    bint positive
    double* u
    double* gradient  # at the start, and then with the ridge's change
    double* fitted    # w · X·Δcoef, not centred
    double mean_fitted


cdef double sweep_columns(Columns* c, bint takes_zeros, double relaxation) noexcept nogil:
    """Returns the steepest slope that it met. Each column's curvature is 1."""
    cdef double steepest = 0, slope, value, move
    cdef Py_ssize_t j, entry
    for j in range(c.d):
        if not (c.u[j] or takes_zeros):
            continue
        slope = -c.mean[j] * c.mean_fitted
        for entry in range(c.starts[j], c.starts[j + 1]):
            slope += c.values[entry] * c.fitted[c.rows[entry]]
        value = c.u[j] - (c.gradient[j] + slope / c.scale[j])
        value = copysign(max(fabs(value) - c.l1[j], 0.0), value)
        move = (0 if c.positive and value < 0 else value) - c.u[j]
        if not move:
            continue
        steepest = max(steepest, fabs(move))
        if value * c.u[j] > 0 and not (c.positive and value < 0):
            move = relaxation * move if (c.u[j] + relaxation * move) * value > 0 else -c.u[j]
        c.u[j] += move
        c.gradient[j] += c.l2[j] * move
        move /= c.scale[j]
        c.mean_fitted += c.mean[j] * move
        for entry in range(c.starts[j], c.starts[j + 1]):
            c.fitted[c.rows[entry]] += c.values[entry] * move * c.weight[c.rows[entry]]
    return steepest


def descend_columns(X, weight, mean, scale, u, gradient, terms, double goal, int max_sweeps):
    """Change u until no slope is above the goal, and return the number of sweeps.

    X is (data, indices, indptr) of a CSC matrix. Steps are over-relaxed by Young's rule, as far as
    the rate of the last round calls for.
    """
    cdef Py_ssize_t d = len(u), n = len(weight)
    cdef View rows = view(np.ascontiguousarray(X[1], np.int64))
    cdef View starts = view(np.ascontiguousarray(X[2], np.int64))
    if starts.rows != d + 1 or X[2][0] or X[2][d] != rows.rows or np.diff(X[2]).min() < 0 or (
        rows.rows and not 0 <= X[1].min() <= X[1].max() < n
    ):
        raise ValueError(DAMAGED_SPARSE)
    held = [readable_doubles(np.asarray(X[0], float), "X", (rows.rows,))]
    held += [readable_doubles(weight, "weight", (n,))]
    held += [readable_doubles(v, "a vector", (d,)) for v in (mean, scale, terms[0], terms[1])]
    held += [writable_doubles(v, "u", (d,)) for v in (u, np.array(gradient))] + [view(zeros(n))]
    cdef double* at[9]
    for i in range(9):
        at[i] = (<View>held[i]).doubles()
    cdef Columns c = Columns(
        d, at[0], <const int64_t*>rows.buffer.buf, <const int64_t*>starts.buffer.buf,
        at[1], at[2], at[3], at[4], at[5], terms[2], at[6], at[7], at[8], 0,
    )
    cdef double relaxation = 1, first = 0, last = 0, rate
    cdef int n_sweeps = 0, sweep
    while n_sweeps < max_sweeps:
        with nogil:
            first = last = sweep_columns(&c, True, relaxation)
            for sweep in range(SWEEPS_IN_A_ROUND - 1 if first > goal else 0):
                last = sweep_columns(&c, False, relaxation)
        n_sweeps += SWEEPS_IN_A_ROUND
        if not first > goal:
            break
        rate = min(pow(last / first, 1.0 / (SWEEPS_IN_A_ROUND - 1)), 0.99)
        if n_sweeps > SWEEPS_IN_A_ROUND and rate > relaxation - 1:
            rate = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)  # without relaxation
            relaxation = min((relaxation + 2 / (1 + sqrt(1 - rate))) / 2, 1.7)
        PyErr_CheckSignals()
    return n_sweeps
