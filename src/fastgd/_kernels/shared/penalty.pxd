# The penalty on one coefficient u, for every compiled solver:
#
#     p(u) = l1·|u| + ½ l2·u²   if lower ≤ u ≤ upper, and infinite otherwise.
#
# l1 and l2 may be zero. The bounds may be infinite or equal, and need not contain zero.
#
# The *breakpoints* of p are the bounds, and zero if l1 > 0. Between two neighbouring breakpoints
# lies a *piece*, on which p is a quadratic. A coefficient is *pinned* if it equals a breakpoint
# exactly, and *free* otherwise. One that is exactly zero counts as pinned even if l1 = 0, so that
# a solver which starts from zero takes in only the columns that it needs.

from libc.math cimport INFINITY, copysign, fabs

cdef struct Term:
    double l1, l2, lower, upper

cdef struct Interval:
    double low, high


cdef inline double clip(double value, double low, double high) noexcept nogil:
    """Return the nearest point to `value` in [low, high]. NaN stays NaN."""
    return min(max(value, low), high)


cdef inline double proximal_step(Term term, double value, double rate) noexcept nogil:
    """Return the u within the bounds that minimises ½ (u − value)² + rate·l1·|u|.

    That is the soft threshold, and then a clip. The ridge is smooth, so callers count it in the
    gradient instead.
    """
    cdef double shrunk = copysign(max(fabs(value) - rate * term.l1, 0.0), value)
    if shrunk and term.lower <= shrunk <= term.upper:  # The next step need not wait for a clip.
        return shrunk
    return clip(shrunk + 0.0, term.lower, term.upper)  # Adding zero turns −0 into 0.


cdef inline bint is_pinned(Term term, double u) noexcept nogil:
    return u == 0 or u == term.lower or u == term.upper


cdef inline double clearance(Term term, double u) noexcept nogil:
    """Return a distance that u can move either way and stay free. It is 0 if u is pinned.

    Most steps are shorter than this. Testing it first spares them `piece_on`, whose branch on a
    sign the processor cannot predict.
    """
    return min(fabs(u), u - term.lower, term.upper - u)


cdef inline Interval piece_on(Term term, double side) noexcept nogil:
    """Return the piece on the side of zero that the sign of `side` gives."""
    if not term.l1:
        return Interval(term.lower, term.upper)
    if side > 0:
        return Interval(max(term.lower, 0.0), term.upper)
    return Interval(term.lower, min(term.upper, 0.0))


cdef inline double free_slope(Term term, double u, double gradient) noexcept nogil:
    """Return the objective's derivative at a u that is not zero. `gradient` is the loss's alone."""
    return gradient + term.l2 * u + copysign(term.l1, u)


cdef inline Interval subdifferential(Term term, double u) noexcept nogil:
    """Return the penalty's derivatives to the left and to the right of u.

    At a bound, the one that points out of the box is infinite.
    """
    cdef double left = -term.l1, right = term.l1
    if u:
        left = right = free_slope(term, u, 0)
    return Interval(left if u > term.lower else -INFINITY, right if u < term.upper else INFINITY)


cdef inline double distance_outside(Interval slopes, double gradient) noexcept nogil:
    """Return how far −gradient lies outside a subdifferential. Inside, the result is negative."""
    return max(-gradient - slopes.high, gradient + slopes.low)


cdef inline double kkt_violation(Term term, double u, double gradient) noexcept nogil:
    """Return how fast the objective would fall as u moved the better way that its bounds allow.

    `gradient` is the loss's alone. The KKT condition for u is that the result is not positive. A
    negative result is the margin by which a pinned u meets it, and is −∞ if u cannot move at all.
    """
    if is_pinned(term, u):
        return distance_outside(subdifferential(term, u), gradient)
    return fabs(free_slope(term, u, gradient))


cdef inline double leaving_direction(Term term, double u, double gradient) noexcept nogil:
    """Return 1 or −1: the way that a pinned u should move, given that it violates its condition."""
    if u == term.lower:
        return 1
    if u == term.upper:
        return -1
    return copysign(1, -gradient)
