# Coordinate descent picks the columns that are not zero, and Newton's method settles their values.
#
# While no sign changes, the objective is a quadratic: that is a *face*. As in Lawson and Hanson's
# NNLS, a step stops where a coefficient reaches zero, so every round lowers the objective.

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign

from fastgd._kernels.shared.quadratic cimport BUSY, SOLVED, UNRESOLVED

cdef enum:
    # Heuristics.
    DROPS_IN_A_ROUND = 64  # between which Ctrl-C is noticed
    FEW_CHANGES = 12       # so few that Newton's steps make them as quickly
    MOST_SWEEPS = 16


cdef inline double face_slope(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    return q.gradient[j] + q.l2[j] * q.u[j] + copysign(q.l1[j], q.u[j])


cdef inline double violation(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    """How fast the objective would fall as this coefficient left zero."""
    return (-q.gradient[j] if q.positive else fabs(q.gradient[j])) - q.l1[j]


cdef void refresh(Quadratic* q) noexcept nogil:
    """Bring the gradient, the value and the bound on their rounding up to date."""
    cdef Py_ssize_t count = 0, j
    cdef double change = 0, distance = 0
    cdef Lines lines = one_group(q.line_length, q.line_length)
    for j in range(q.d):
        q.listed[count], q.factors[count], q.pending[j] = j, q.pending[j], 0
        count += q.factors[count] != 0
    add_lines(q, q.listed, count, q.factors, q.residual if q.is_root else q.gradient)
    if q.is_root:
        lines.count = q.d
        memcpy(q.gradient, q.first_gradient, q.d * sizeof(double))
        dots(q.lines, &lines, 1, q.residual, 0, q.gradient, 0)
        change = dot(q.residual, q.residual, q.line_length)
    for j in range(q.d):
        q.factors[j] = q.u[j] - q.start[j]
    change += dot(q.factors, q.first_gradient, q.d)
    change += dot(q.factors, q.first_gradient if q.is_root else q.gradient, q.d)
    if not q.is_root:
        distance = sqrt(dot(q.factors, q.factors, q.d))
    q.value = max(q.first_value + change, 0.0)
    q.expected_noise = q.first_noise + q.entry_error * distance
    # Columns that differ only by their last digits are tied, unless a ridge leaves one optimum.
    if q.is_root or not q.has_ridge:
        q.expected_noise += 32 * DBL_EPSILON * sqrt(q.value)
    q.noise = max(q.expected_noise, q.seen_noise)


cdef inline void move_coordinate(Quadratic* q, Py_ssize_t j, double value) noexcept nogil:
    if q.is_root:
        q.pending[j] += value - q.u[j]
    else:
        update(q.gradient, line_of(q, j), q.u[j] - value, q.d)
    q.u[j] = value


cdef void enter(Quadratic* q) noexcept nogil:
    """Steps on the idle coordinates that gain the most. Each leaves less for those like it."""
    cdef Py_ssize_t n_used = 0, count = 0, kept, best, i, j
    cdef double gain, most, excess
    cdef bint has_l1 = False
    for j in range(q.d):
        n_used += q.status[j] != IDLE
        has_l1 |= q.l1[j] > 0
        q.listed[count] = j
        count += (q.status[j] == IDLE) & (violation(q, j) > q.noise)
    # A lasso uses no more columns than X has rows. An exact non-negative fit has many optima, and
    # which one it reaches must not depend on whether a row is weighted or repeated.
    cdef Py_ssize_t limit = max(n_used, 16)
    if has_l1:
        limit = min(limit, max(q.max_rank - n_used, 0) + 2)
    q.n_entrants, q.best_violation = 0, 0
    while q.n_entrants < (1 if q.is_root else limit):
        kept, most, best = 0, 0, -1
        for i in range(count):
            j = q.listed[i]
            excess = violation(q, j)
            if q.status[j] == IDLE and excess > q.noise:
                q.listed[kept], kept = j, kept + 1
                gain = excess * excess / (q.diagonal[j] + q.l2[j])
                if gain > most:
                    best, most = j, gain
        if best < 0:
            return
        excess, count = violation(q, best), kept
        q.best_violation = max(q.best_violation, excess)
        move_coordinate(q, best, copysign(most / excess, -q.gradient[best]))
        q.status[best], q.entrants[q.n_entrants] = WAITING, best
        q.n_entrants += 1


cdef Py_ssize_t sweep_used(Quadratic* q, Py_ssize_t* n_used) noexcept nogil:
    """A step on each coordinate in use, which stops at zero. Returns how many did."""
    cdef Py_ssize_t n_zeros = 0, j
    cdef double value
    n_used[0] = 0
    for j in range(q.d):
        if q.status[j] == BASIC and not q.u[j] and violation(q, j) > q.noise:
            value = copysign(violation(q, j), -q.gradient[j]) / (q.diagonal[j] + q.l2[j])
            move_coordinate(q, j, value)
        elif q.u[j]:
            value = q.u[j] - face_slope(q, j) / (q.diagonal[j] + q.l2[j])
            if (value > 0) != (q.u[j] > 0) or not value:
                value, n_zeros = 0, n_zeros + 1
                q.status[j] = BASIC if q.status[j] == BASIC else IDLE
            move_coordinate(q, j, value)
            n_used[0] += 1
    return n_zeros


cdef int descend(Quadratic* q) noexcept nogil:
    """A round of coordinate descent. It goes on while it changes the face for less than Newton's
    method would, where each change costs a few solves. The rates are heuristics."""
    cdef Py_ssize_t j, n_used, n_changes = sweep_used(q, &n_used)
    enter(q)
    q.pace = (q.pace + n_changes + q.n_entrants) / 2
    cdef bint is_growing = 4 * q.n_entrants > n_used
    q.sweeps_left, q.n_entrants = q.sweeps_left - 1, 0
    if q.pace * n_used < q.d / 2.0 and not is_growing or not q.sweeps_left:
        q.sweeps_left = 0
        for j in range(q.d):
            q.status[j] = DEPENDENT if q.status[j] == PARKED else q.status[j]
        purge(q)
    return BUSY


cdef inline void start_descent(Quadratic* q, Py_ssize_t n_changes) noexcept nogil:
    q.pace = n_changes
    q.sweeps_left = 0 if q.is_root or n_changes < FEW_CHANGES else MOST_SWEEPS


cdef int newton(Quadratic* q) noexcept nogil:
    """To the least of the face, dropping each column that reaches zero on the way."""
    cdef double* step = q.vectors
    cdef double* descent = q.vectors + q.width
    cdef double gain = 0, length, move, worst = 0
    cdef Py_ssize_t blocker, kept, before, last = q.order[max(q.size - 1, 0)], i, j
    for i in range(q.size):
        descent[i] = -face_slope(q, q.order[i])
    for _ in range(DROPS_IN_A_ROUND):
        memcpy(step, descent, q.size * sizeof(double))
        forward(q, step, 1)
        gain = dot(step, step, q.size)
        backward(q, step)
        length, blocker, kept, before = 1, -1, 0, q.size
        for i in range(q.size):
            move = -step[i] if q.u[q.order[i]] > 0 else step[i]
            if length * move >= fabs(q.u[q.order[i]]):
                length, blocker = fabs(q.u[q.order[i]]) / move, i
        for i in range(q.size):
            j, move = q.order[i], length * step[i]
            if i == blocker or (q.u[j] + move > 0) != (q.u[j] > 0):
                move = -q.u[j]
            q.u[j] += move
            q.pending[j] += move
            descent[kept] = (1 - length) * descent[i]
            kept += q.u[j] != 0
        purge(q)
        if q.is_forced:
            q.is_forced = False
            if kept == before and not q.is_root:
                return UNRESOLVED
            if kept < before and q.size and q.order[q.size - 1] == last:  # It has a true pivot now.
                q.size, q.status[last] = q.size - 1, WAITING
        if kept == before or kept != q.size:
            break
    refresh(q)
    if kept != before:
        return BUSY
    for i in range(q.size):
        worst = max(worst, fabs(face_slope(q, q.order[i])))
    if not gain < 1e300:
        return UNRESOLVED
    if worst > q.noise and q.last_gain and gain > q.last_gain / 4:
        if not q.is_root:
            return UNRESOLVED
        q.noise = q.seen_noise = 2 * worst
    q.is_settled, q.last_gain = worst <= q.noise, gain
    return BUSY


cdef int judge_dependent(Quadratic* q) noexcept nogil:
    """Park those that have no slope, and append those that no longer depend on the rest.

    Failing that, one is appended anyway. The next step then follows its null vector to a zero.
    """
    cdef double rounding = q.entry_error if q.is_root else sqrt(q.entry_error), slope, by_chance
    cdef Py_ssize_t j
    for j in range(q.d):
        if q.status[j] != DEPENDENT:
            continue
        slope = fabs(face_slope(q, j))
        if slope <= q.noise:
            q.status[j] = PARKED
        elif q.size == q.capacity:
            return UNRESOLVED
        elif not admit(q, j):
            if not q.is_settled:
                break
            by_chance = q.chance * q.pivot * sqrt(q.value)
            if slope <= q.expected_noise * (3 + q.reach):  # Others like it then need not enter.
                q.noise = q.seen_noise = 2 * slope
            if slope <= q.noise + by_chance:
                q.status[j] = PARKED
                continue
            if not q.is_root:  # A copy has not been projected.
                project(q, &j, 1)
            append(q, j, q.vectors, max(q.pivot, rounding * q.reach))
            q.is_forced = True
            break
    return SOLVED if q.is_settled else BUSY


cdef int admit_waiting(Quadratic* q) noexcept nogil:
    """One batch of them. SOLVED if there are none."""
    cdef Py_ssize_t count = 0, j, i
    cdef Py_ssize_t room = min(q.capacity - q.size, <Py_ssize_t>BATCH)
    for j in range(q.d):
        if q.status[j] == WAITING and count <= room:
            if is_copy(q, j):
                q.status[j] = DEPENDENT
            else:
                q.listed[count], count = j, count + 1
    if not (count and room):
        return UNRESOLVED if count else SOLVED
    if not q.is_root:
        admit_batch(q, q.listed, min(count, room))
        return BUSY
    for i in range(min(count, room)):
        if not admit(q, q.listed[i]):
            q.status[q.listed[i]] = DEPENDENT
    return BUSY


cdef void begin(Quadratic* q) noexcept nogil:
    """After a change of u or of the penalty. The factor must suit l2."""
    cdef Py_ssize_t i, j
    for j in range(q.d):
        q.status[j] = WAITING if q.u[j] else IDLE
    for i in range(q.size):
        q.status[q.order[i]] = BASIC
    purge(q)
    q.is_settled, q.last_gain, q.seen_noise, q.n_entrants = False, 0, 0, 0
    q.is_forced = False
    refresh(q)
    # With no factor to keep, the face is found first.
    start_descent(q, 0 if q.size or q.d < 8 * FEW_CHANGES else FEW_CHANGES)


cdef int advance(Quadratic* q) noexcept nogil:
    """One round."""
    if q.sweeps_left:
        return descend(q)
    cdef int outcome = admit_waiting(q)
    cdef Py_ssize_t n_kept = 0, i
    if outcome == SOLVED:
        outcome = judge_dependent(q) if q.is_settled else newton(q)
    if outcome != SOLVED:
        return outcome
    for i in range(q.n_entrants):
        n_kept += q.u[q.entrants[i]] != 0
    if q.n_entrants and not n_kept:  # In exact arithmetic, one of them always stays.
        q.noise = q.seen_noise = 2 * q.best_violation
    enter(q)
    if not q.n_entrants:
        return SOLVED
    if q.is_root:
        refresh(q)
    start_descent(q, q.n_entrants)
    q.is_settled, q.last_gain = False, 0
    return BUSY
