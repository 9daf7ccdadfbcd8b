# An active-set method for the penalised quadratic of shared/quadratic.pxd, which defines the state.
#
# Each coefficient is either pinned at a breakpoint of its penalty or free on a piece between two
# (see shared/penalty.pxd). A choice of these for every column is a *face*, and on a face the
# objective is a quadratic. The method repeats two phases until the KKT conditions hold:
#
# 1. Free the pinned columns that violate their conditions most, each by a step of coordinate
#    descent. If that changes the face much, whole cycles of coordinate descent follow.
# 2. Minimise over the face by Newton's method, with the Cholesky factor of face_factor.pxi. A step
#    stops where a coefficient reaches a breakpoint and pins it there, so the objective never rises.
#
# The driver calls `begin`, and then `advance` until that returns something other than BUSY. Each
# call of `advance` is a *round*.
#
# A pinned column is *idle*. A free one is *basic* if it is in the factor. Otherwise it is *waiting*
# to join the factor, or *dependent* on the basic columns, or *parked*: dependent, with no slope.
# A *slope* is a derivative of the objective, and the *noise* is a bound on its rounding. The loss's
# Hessian A is given either as itself, in *Gram form*, or in *R form*, as an R with RᵀR = A.
#
# The second phase is that of NNLS (Lawson and Hanson, 1974, "Solving Least Squares Problems") and
# of BVLS (Stark and Parker, 1995, "Bounded-Variable Least-Squares: an Algorithm and Applications").
# For the first, see Friedman, Hastie and Tibshirani, 2010, "Regularization Paths for Generalized
# Linear Models via Coordinate Descent".

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, nextafter

from fastgd._kernels.shared.penalty cimport (
    Interval, clearance, clip, distance_outside, free_slope, kkt_violation, leaving_direction,
    piece_on, subdifferential,
)
from fastgd._kernels.shared.quadratic cimport BUSY, SOLVED, UNRESOLVED

cdef enum:
    # These are heuristics.
    DROPS_IN_A_ROUND = 64  # A round pins at most so many columns, so that Ctrl-C is noticed.
    FEW_CHANGES = 12       # Newton's steps make so few changes to the face as quickly as cycles do.
    MOST_CYCLES = 16       # of coordinate descent, before Newton's method takes over


cdef inline double face_slope(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    """Return the objective's derivative in a free coefficient."""
    return free_slope(q.terms[j], q.u[j], q.gradient[j])


cdef inline double violation(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    return kkt_violation(q.terms[j], q.u[j], q.gradient[j])


cdef inline double curvature(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    return q.diagonal[j] + q.terms[j].l2


cdef void refresh(Quadratic* q) noexcept nogil:
    """Bring the gradient, the value and the bound on their rounding up to date."""
    cdef Py_ssize_t count = 0, j
    cdef double change = 0, distance = 0
    cdef Lines lines = one_group(q.line_length, q.line_length)
    for j in range(q.d):
        q.listed[count] = j
        q.multipliers[count] = q.pending[j]
        q.pending[j] = 0
        count += q.multipliers[count] != 0
    add_lines(q, q.listed, count, q.multipliers, q.residual if q.is_r_form else q.gradient)
    if q.is_r_form:
        lines.count = q.d
        memcpy(q.gradient, q.first_gradient, q.d * sizeof(double))
        dots(q.lines, &lines, 1, q.residual, 0, q.gradient, 0)
        change = dot(q.residual, q.residual, q.line_length)
    # With Δ = u − start, the value is first_value + Δᵀ(first_gradient + gradient) in Gram form, and
    # first_value + 2·Δᵀfirst_gradient + ‖residual‖² in R form.
    for j in range(q.d):
        q.multipliers[j] = q.u[j] - q.start[j]
    change += dot(q.multipliers, q.first_gradient, q.d)
    change += dot(q.multipliers, q.first_gradient if q.is_r_form else q.gradient, q.d)
    if not q.is_r_form:
        distance = sqrt(dot(q.multipliers, q.multipliers, q.d))
    q.value = max(q.first_value + change, 0.0)
    q.expected_noise = q.first_noise + q.entry_error * distance
    # Columns that differ only by their last digits are tied, unless a ridge leaves one optimum.
    if q.is_r_form or not q.has_ridge:
        q.expected_noise += 32 * DBL_EPSILON * sqrt(q.value)
    q.noise = max(q.expected_noise, q.seen_noise)


cdef inline void move_coordinate(Quadratic* q, Py_ssize_t j, double value) noexcept nogil:
    """Set u[j]. In Gram form the gradient follows at once, and in R form at the next `refresh`."""
    if q.is_r_form:
        q.pending[j] += value - q.u[j]
    else:
        update(q.gradient, line_of(q, j), q.u[j] - value, q.d)
    q.u[j] = value


cdef inline void leave_breakpoint(Quadratic* q, Py_ssize_t j, double distance) noexcept nogil:
    """Move a pinned coefficient downhill by this distance, or to the next breakpoint if nearer."""
    cdef double origin = q.u[j]
    cdef double direction = leaving_direction(q.terms[j], origin, q.gradient[j])
    cdef Interval piece = piece_on(q.terms[j], origin if origin else direction)
    cdef double value = origin + direction * distance
    if value == origin:  # The move is below the bound's last digit, but it must free the column.
        value = nextafter(origin, direction * INFINITY)
    move_coordinate(q, j, clip(value, piece.low, piece.high))


cdef void enter(Quadratic* q) noexcept nogil:
    """Take steps of coordinate descent on the idle columns that gain most, and list them.

    The choice is greedy. Each step updates the gradient, and so leaves less to gain for the columns
    that resemble the one that moved. R form cannot update it cheaply, and takes only one step.
    """
    cdef Py_ssize_t n_idle = 0, count = 0, best = -1, previous, kept, i, j
    cdef double gain, most, excess
    cdef bint has_l1 = False
    # Both lists are made without a branch, which the processor could not predict.
    for j in range(q.d):
        has_l1 |= q.terms[j].l1 > 0
        q.listed[n_idle] = j
        n_idle += q.status[j] == IDLE
    cdef Py_ssize_t n_active = q.d - n_idle
    for i in range(n_idle):
        j = q.listed[i]
        q.slopes[j] = subdifferential(q.terms[j], q.u[j])
        q.listed[count] = j
        count += distance_outside(q.slopes[j], q.gradient[j]) > q.noise
    # A lasso uses no more columns than X has rows. An exact non-negative fit has many optima, and
    # which one it reaches must not depend on whether a row is weighted or repeated.
    cdef Py_ssize_t limit = max(n_active, 16)
    if has_l1:
        limit = min(limit, max(q.max_rank - n_active, 0) + 2)
    if q.is_r_form:
        limit = 1
    q.n_entrants = 0
    q.best_violation = 0
    while q.n_entrants < limit:
        previous = best
        best = -1
        most = 0
        kept = 0
        for i in range(count):
            j = q.listed[i]
            excess = distance_outside(q.slopes[j], q.gradient[j])
            if j != previous and excess > q.noise:
                q.listed[kept] = j
                kept += 1
                gain = excess * excess / curvature(q, j)
                if gain > most:
                    best, most = j, gain
        if best < 0:
            return
        count = kept
        excess = violation(q, best)
        q.best_violation = max(q.best_violation, excess)
        q.entrants[q.n_entrants] = best
        q.origins[q.n_entrants] = q.u[best]
        q.n_entrants += 1
        leave_breakpoint(q, best, most / excess)  # That distance is excess / curvature.
        q.status[best] = WAITING if is_free(q, best) else IDLE


cdef Py_ssize_t cycle_active(Quadratic* q, Py_ssize_t* n_free) noexcept nogil:
    """Take a step of coordinate descent on each active column, and return how many it pinned.

    A basic column that is pinned stays in the factor for now, since a later cycle may free it.
    `n_free` receives the number of columns that were free when their turn came.
    """
    cdef Py_ssize_t n_pinned = 0, j
    cdef double move, value
    cdef Interval piece
    n_free[0] = 0
    for j in range(q.d):
        if q.status[j] == IDLE:
            continue
        if is_free(q, j):
            n_free[0] += 1
            move = -face_slope(q, j) / curvature(q, j)
            value = q.u[j] + move
            if fabs(move) >= clearance(q.terms[j], q.u[j]):
                piece = piece_on(q.terms[j], q.u[j])
                value = clip(value, piece.low, piece.high)
            move_coordinate(q, j, value)
            if not is_free(q, j):
                n_pinned += 1
                q.status[j] = BASIC if q.status[j] == BASIC else IDLE
        elif violation(q, j) > q.noise:
            leave_breakpoint(q, j, violation(q, j) / curvature(q, j))
    return n_pinned


cdef int coordinate_descent(Quadratic* q) noexcept nogil:
    """Run one cycle of coordinate descent, and decide whether another should follow.

    Cycles go on while they change the face more cheaply than Newton's method would, for which each
    change costs a few triangular solves. The thresholds are heuristics.
    """
    cdef Py_ssize_t n_free, j
    cdef Py_ssize_t n_pinned = cycle_active(q, &n_free)
    enter(q)
    q.pace = (q.pace + n_pinned + q.n_entrants) / 2
    cdef bint is_growing = 4 * q.n_entrants > n_free
    cdef bint is_slow = q.pace * n_free < q.d / 2.0
    q.cycles_left -= 1
    q.n_entrants = 0
    if (is_slow and not is_growing) or not q.cycles_left:
        q.cycles_left = 0
        for j in range(q.d):
            if q.status[j] == PARKED:
                q.status[j] = DEPENDENT
        purge(q)
    return BUSY


cdef inline void plan_coordinate_descent(Quadratic* q, Py_ssize_t n_changes) noexcept nogil:
    """Let cycles of coordinate descent come next, if the face has just had many changes."""
    q.pace = n_changes
    q.cycles_left = 0 if q.is_r_form or n_changes < FEW_CHANGES else MOST_CYCLES


cdef inline double breakpoint_ahead(const Quadratic* q, Py_ssize_t j, double move) noexcept nogil:
    """Return the end of a free coefficient's piece that this move heads for. It may be infinite."""
    cdef Interval piece = piece_on(q.terms[j], q.u[j])
    return piece.high if move > 0 else piece.low


cdef inline double step_within_face(Quadratic* q, const double* step) noexcept nogil:
    """Add as much of `step` to the basic coefficients as their pieces allow. Return that fraction.

    A coefficient that reaches a breakpoint is given exactly its value.
    """
    cdef double length = 1, room, move, end, value
    cdef Py_ssize_t blocker = -1, i, j
    for i in range(q.size):
        j = q.order[i]
        if length * fabs(step[i]) < clearance(q.terms[j], q.u[j]):
            continue
        room = fabs(breakpoint_ahead(q, j, step[i]) - q.u[j])
        if length * fabs(step[i]) >= room:
            length = room / fabs(step[i])
            blocker = i
    for i in range(q.size):
        j = q.order[i]
        move = length * step[i]
        value = q.u[j] + move
        if i == blocker or fabs(move) >= clearance(q.terms[j], q.u[j]):
            end = breakpoint_ahead(q, j, step[i])
            if i == blocker or (value >= end if step[i] > 0 else value <= end):
                value = end
                move = end - q.u[j]
        q.u[j] = value
        q.pending[j] += move
    return length


cdef int newton(Quadratic* q) noexcept nogil:
    """Step to the minimum over the face, dropping each column that is pinned on the way.

    A full step that leaves a slope above the noise is repeated in the next round, as iterative
    refinement. If that stalls, Gram form gives up, and R form counts the slope as rounding.
    """
    cdef double* step = q.vectors
    cdef double* downhill = q.vectors + q.width
    cdef double gain = 0, length, worst = 0
    cdef Py_ssize_t kept, before, last = q.order[max(q.size - 1, 0)], i
    for i in range(q.size):
        downhill[i] = -face_slope(q, q.order[i])
    for _ in range(DROPS_IN_A_ROUND):
        memcpy(step, downhill, q.size * sizeof(double))
        forward(q, step, 1)
        gain = dot(step, step, q.size)
        if not gain < INFINITY:
            return UNRESOLVED
        backward(q, step)
        length = step_within_face(q, step)
        # A fraction of Newton's step removes the same fraction of every slope.
        before = q.size
        kept = 0
        for i in range(q.size):
            downhill[kept] = (1 - length) * downhill[i]
            kept += is_free(q, q.order[i])
        purge(q)
        if q.is_forced:  # The step followed a null vector, and so should have met a breakpoint.
            q.is_forced = False
            if kept == before and not q.is_r_form:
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
    if worst > q.noise and q.last_gain and gain > q.last_gain / 4:  # Refinement has stalled.
        if not q.is_r_form:
            return UNRESOLVED
        q.noise = q.seen_noise = 2 * worst
    q.is_settled = worst <= q.noise
    q.last_gain = gain
    return BUSY


cdef int judge_dependent(Quadratic* q) noexcept nogil:
    """Deal with the dependent columns, once the basic ones have no slope.

    Those that have no slope either are parked, and those that have ceased to depend on the rest are
    appended. Failing both, one is appended anyway, with a tiny pivot. The next Newton step then
    follows its null vector until some coefficient reaches a breakpoint.

    Return SOLVED if the face is at its minimum.
    """
    cdef double rounding = q.entry_error if q.is_r_form else sqrt(q.entry_error), slope, by_chance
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
            # The column is still dependent. Its slope counts only if it is more than rounding and
            # the noise in y could give along so short a direction.
            by_chance = q.chance * q.pivot * sqrt(q.value)
            if slope <= q.expected_noise * (3 + q.reach):  # Others like it then need not enter.
                q.noise = q.seen_noise = 2 * slope
            if slope <= q.noise + by_chance:
                q.status[j] = PARKED
                continue
            if not q.is_r_form:  # A copy has not been projected.
                project(q, &j, 1)
            append(q, j, q.vectors, max(q.pivot, rounding * q.reach))
            q.is_forced = True
            break
    return SOLVED if q.is_settled else BUSY


cdef int admit_waiting(Quadratic* q) noexcept nogil:
    """Put one batch of the waiting columns in the factor. Return SOLVED if none was waiting."""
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
    if not q.is_r_form:
        admit_batch(q, q.listed, min(count, room))
        return BUSY
    for i in range(min(count, room)):
        if not admit(q, q.listed[i]):
            q.status[q.listed[i]] = DEPENDENT
    return BUSY


cdef void begin(Quadratic* q) noexcept nogil:
    """Prepare for `advance`, after a change of u or of the penalty. It clips u to its bounds.

    The factor is kept, so the caller must have emptied it if l2 has changed.
    """
    cdef double feasible
    cdef Py_ssize_t i, j
    for j in range(q.d):
        feasible = clip(q.u[j], q.terms[j].lower, q.terms[j].upper)
        if feasible != q.u[j]:
            move_coordinate(q, j, feasible)
        q.status[j] = WAITING if is_free(q, j) else IDLE
    for i in range(q.size):
        q.status[q.order[i]] = BASIC
    purge(q)
    q.is_settled = False
    q.last_gain = 0
    q.seen_noise = 0
    q.n_entrants = 0
    q.is_forced = False
    refresh(q)
    # With no factor to keep, the face is found first.
    plan_coordinate_descent(q, 0 if q.size or q.d < 8 * FEW_CHANGES else FEW_CHANGES)


cdef int advance(Quadratic* q) noexcept nogil:
    """Run one round of the method, and return BUSY, SOLVED or UNRESOLVED."""
    if q.cycles_left:
        return coordinate_descent(q)
    cdef int outcome = admit_waiting(q)
    cdef Py_ssize_t n_kept = 0, i
    if outcome == SOLVED:
        outcome = judge_dependent(q) if q.is_settled else newton(q)
    if outcome != SOLVED:
        return outcome
    # The face is at its minimum, so look for columns to free.
    for i in range(q.n_entrants):
        n_kept += q.u[q.entrants[i]] != q.origins[i]
    # In exact arithmetic the entrants cannot all go back, so their violations were rounding.
    if q.n_entrants and not n_kept:
        q.noise = q.seen_noise = 2 * q.best_violation
    enter(q)
    if not q.n_entrants:
        return SOLVED
    if q.is_r_form:
        refresh(q)
    plan_coordinate_descent(q, q.n_entrants)
    q.is_settled, q.last_gain = False, 0
    return BUSY
