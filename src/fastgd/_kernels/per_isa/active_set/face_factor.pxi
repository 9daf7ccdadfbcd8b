# Keeps the Cholesky factor for the active-set method up to date, as columns come and go.
#
# The *basic* columns are the free ones that are independent of each other. Over them, UᵀU = A +
# diag(l2), where U is the upper triangle `q.factor`, A is the loss's Hessian and l2 the ridge. A
# column joins by being regressed on the basic ones, which gives U's new last column. It leaves by
# Givens rotations. Either costs O(size²).
#
# shared/quadratic.pxd describes the state `q`, and the two forms in which A may be given.
# The regression's coefficients are the column's *mixture*, and its *pivot* is its entry on U's
# diagonal. tiles/lines.pxi has the products `dots` and `axpys`, which read GROUP vectors at a time.

from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memcpy, memmove, memset

from fastgd._kernels.shared.penalty cimport is_pinned
from fastgd._kernels.shared.quadratic cimport (
    BASIC, BATCH, DEPENDENT, IDLE, PARKED, WAITING, Quadratic,
)

# A heuristic. A pivot that only a fainter ridge supports would magnify the gradient's rounding, so
# its column counts as dependent, and is followed only if its slope is more than rounding.
cdef double FAINT_RIDGE = 1e-13


cdef inline Lines one_group(Py_ssize_t length, Py_ssize_t step) noexcept nogil:
    """Describe GROUP vectors of this length, `step` apart, for `dots` and `axpys`."""
    return Lines(GROUP, length, GROUP * step, step, Fetch(0, False, False), False)


cdef inline const double* line_of(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    """Return column j's row of A; or, in R form, its column of R."""
    return q.lines + j * q.line_length


cdef inline bint is_free(const Quadratic* q, Py_ssize_t j) noexcept nogil:
    return not is_pinned(q.terms[j], q.u[j])


cdef double dot(const double* a, const double* b, Py_ssize_t length) noexcept nogil:
    cdef Vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t i = 0
    cdef Mask mask
    while i + 2 * LANES <= length:
        even = mul_add(load(a + i), load(b + i), even)
        odd = mul_add(load(a + i + LANES), load(b + i + LANES), odd)
        i += 2 * LANES
    while i < length:
        mask = first_lanes(min(length - i, <Py_ssize_t>LANES))
        even = mul_add(load_some(a + i, mask), load_some(b + i, mask), even)
        i += LANES
    return total(even + odd)


cdef void add_lines(
    const Quadratic* q, const Py_ssize_t* columns, Py_ssize_t count, const double* factors,
    double* out,
) noexcept nogil:
    """Add Σᵢ factors[i] · line_of(columns[i]) to `out`."""
    cdef const double* line[GROUP]
    cdef double factor[GROUP]
    cdef Py_ssize_t first = 0, i
    while first < count:
        for i in range(GROUP):
            line[i] = line_of(q, columns[min(first + i, count - 1)])
            factor[i] = factors[first + i] if first + i < count else 0
        axpys_of(line, 1, one_group(q.line_length, 0), GROUP, 1, factor, 0, out, 0)
        first += GROUP


cdef void forward(const Quadratic* q, double* vectors, Py_ssize_t count) noexcept nogil:
    """Replace each of `count` vectors v, which are q.width apart, with U⁻ᵀv."""
    cdef double factors[BATCH * GROUP]
    cdef Py_ssize_t first = 0, width = q.width, rows, t, i, j
    cdef const double* block
    cdef double* vector
    cdef Lines lines
    while first < q.size:
        block = q.factor + first * (width + 1)
        rows = min(q.size - first, <Py_ssize_t>GROUP)
        for i in range(rows):
            for t in range(count):
                vector = vectors + t * width + first
                vector[i] /= block[i * width + i]
                factors[t * GROUP + i] = -vector[i]
                for j in range(i + 1, rows):
                    vector[j] -= vector[i] * block[i * width + j]
        first += GROUP
        if first < q.size:
            lines = one_group(q.size - first, width)
            axpys(block + GROUP, &lines, count, factors, GROUP, vectors + first, width)


cdef void backward(const Quadratic* q, double* vector) noexcept nogil:
    """Replace the vector v with U⁻¹v."""
    cdef double known[GROUP]
    cdef Py_ssize_t first = round_up(q.size, GROUP) - GROUP, width = q.width, i, j
    cdef const double* block
    cdef Lines lines
    while first >= 0:
        block = q.factor + first * (width + 1)
        memset(known, 0, sizeof(known))
        if first + GROUP < q.size:
            lines = one_group(q.size - first - GROUP, width)
            dots(block + GROUP, &lines, 1, vector + first + GROUP, 0, known, 0)
        for i in reversed(range(min(q.size - first, <Py_ssize_t>GROUP))):
            vector[first + i] = (vector[first + i] - known[i]) / block[i * width + i]
            for j in range(i):
                known[j] += vector[first + i] * block[j * width + i]
        first -= GROUP


cdef void project(Quadratic* q, const Py_ssize_t* columns, Py_ssize_t count) noexcept nogil:
    """Write U⁻ᵀA[basic, j] to q.vectors for each of these columns j, in Gram form.

    That is what would stand above the column's pivot, if it joined the factor.
    """
    cdef Py_ssize_t t, i
    for t in range(count):
        for i in range(q.size):
            q.vectors[t * q.width + i] = line_of(q, columns[t])[q.order[i]]
    forward(q, q.vectors, count)


cdef double project_in_r_form(Quadratic* q, Py_ssize_t j, double* ridge) noexcept nogil:
    """Regress column j on the basic ones, and write what would stand above its pivot to q.vectors.

    Return the squared residual. The squared pivot is that plus the ridge's part, put in `ridge`.

    The regression is refined against R itself. These are the corrected seminormal equations, which
    keep QR's accuracy without its Q (Björck, 1987, "Stability Analysis of the Method of Seminormal
    Equations for Linear Least Squares Problems"). Early coefficients may be far too large, so the
    residual is computed afresh at each step.
    """
    cdef double* step = q.vectors + q.width
    cdef double square = 0, gain, rounding
    cdef Py_ssize_t i
    memcpy(q.leftover, line_of(q, j), q.line_length * sizeof(double))
    memset(q.mixture, 0, q.size * sizeof(double))
    for _ in range(8):
        for i in range(q.size):
            step[i] = dot(line_of(q, q.order[i]), q.leftover, q.line_length)
            step[i] -= q.terms[q.order[i]].l2 * q.mixture[i]
        forward(q, step, 1)
        gain = dot(step, step, q.size)
        backward(q, step)
        ridge[0] = q.terms[j].l2
        for i in range(q.size):
            q.mixture[i] += step[i]
            ridge[0] += q.terms[q.order[i]].l2 * q.mixture[i] * q.mixture[i]
            step[i] = -q.mixture[i]
        memcpy(q.leftover, line_of(q, j), q.line_length * sizeof(double))
        add_lines(q, q.order, q.size, step, q.leftover)
        square = dot(q.leftover, q.leftover, q.line_length)
        # The factor's error passes to the new column in proportion to the last correction. So that
        # must be small beside the pivot, or the error would grow with every column.
        rounding = q.entry_error * q.entry_error * (1 + dot(q.mixture, q.mixture, q.size))
        if gain <= 1e-2 * (square + ridge[0]) + rounding:
            break
    for i in range(q.size):
        q.vectors[i] = dot(q.factor + i * (q.width + 1), q.mixture + i, q.size - i)
    return square


cdef bint is_dependent(
    Quadratic* q, Py_ssize_t j, const double* above, double square
) noexcept nogil:
    """Return whether column j's squared pivot, `square`, is within the columns' errors.

    `above` is the column's projection. It sets q.pivot, and for a dependent column also q.mixture
    and q.reach.
    """
    cdef double floor = q.column_errors[j] ** 2
    cdef Py_ssize_t i
    q.pivot = sqrt(max(square, 0.0))
    if not q.is_r_form:
        if square > 1e7 * floor:  # A heuristic, which spares most columns their mixture.
            return False
        memcpy(q.mixture, above, q.size * sizeof(double))
        backward(q, q.mixture)
    for i in range(q.size):
        floor += (q.mixture[i] * q.column_errors[q.order[i]]) ** 2
    q.reach = sqrt(1 + dot(q.mixture, q.mixture, q.size))
    return not square > floor


cdef bint is_copy(Quadratic* q, Py_ssize_t j) noexcept nogil:
    """Return whether A shows column j to be a multiple of one basic column, which needs no solve.

    If it does, the regression is recorded. In R form the answer is always False.
    """
    cdef const double* line = line_of(q, j)
    cdef double floor = q.diagonal[j] + q.terms[j].l2 - q.column_errors[j] ** 2
    cdef Py_ssize_t i, other
    if not q.is_r_form:
        for i in range(q.size):
            other = q.order[i]
            if line[other] * line[other] >= floor * (q.diagonal[other] + q.terms[other].l2):
                memset(q.mixture, 0, q.size * sizeof(double))
                q.mixture[i] = line[other] / q.diagonal[other]
                q.pivot, q.reach = 0, hypot(1, q.mixture[i])
                return True
    return False


cdef bint regress(Quadratic* q, Py_ssize_t j) noexcept nogil:
    """Project column j into q.vectors, set q.pivot, and return whether the column is dependent."""
    cdef double square, ridge
    cdef bint verdict
    if q.is_r_form:
        square = project_in_r_form(q, j, &ridge)
        verdict = is_dependent(q, j, q.vectors, square + ridge * (ridge > FAINT_RIDGE))
        q.pivot = sqrt(square + ridge)
        return verdict
    if is_copy(q, j):
        return True
    project(q, &j, 1)
    square = q.diagonal[j] + q.terms[j].l2 - dot(q.vectors, q.vectors, q.size)
    return is_dependent(q, j, q.vectors, square)


cdef void append(Quadratic* q, Py_ssize_t j, const double* above, double pivot) noexcept nogil:
    """Make column j the last basic one, with `above` and then `pivot` as its column of U."""
    cdef Py_ssize_t i
    for i in range(q.size):
        q.factor[i * q.width + q.size] = above[i]
    q.factor[q.size * (q.width + 1)] = pivot
    q.order[q.size] = j
    q.status[j] = BASIC
    q.is_settled = False
    q.last_gain = 0
    q.size += 1


cdef bint admit(Quadratic* q, Py_ssize_t j) noexcept nogil:
    """Append column j unless it is dependent, and return whether it was appended.

    The factor must have room for it.
    """
    if regress(q, j):
        return False
    append(q, j, q.vectors, q.pivot)
    return True


cdef void admit_batch(Quadratic* q, const Py_ssize_t* columns, Py_ssize_t count) noexcept nogil:
    """Append each of these columns, or mark it as dependent, in Gram form.

    They share one forward substitution with the factor as it was. It must have room for them all.
    """
    cdef const double* appended[BATCH]
    cdef Py_ssize_t before = q.size, t, i, j
    cdef double* above
    project(q, columns, count)
    for t in range(count):
        j = columns[t]
        above = q.vectors + t * q.width
        for i in range(before, q.size):
            above[i] = line_of(q, j)[q.order[i]] - dot(appended[i - before], above, i)
            above[i] /= q.factor[i * (q.width + 1)]
        if is_dependent(q, j, above, q.diagonal[j] + q.terms[j].l2 - dot(above, above, q.size)):
            q.status[j] = DEPENDENT
        else:
            appended[q.size - before] = above
            append(q, j, above, q.pivot)


cdef void remove(Quadratic* q, Py_ssize_t place) noexcept nogil:
    """Delete the column at this place in U, and restore the triangle by Givens rotations."""
    cdef Py_ssize_t i, j
    cdef double* a
    cdef double* b
    cdef double length
    cdef Vec cosine, sine, x, y
    cdef Mask mask
    q.status[q.order[place]] = IDLE
    q.size -= 1
    memmove(q.order + place, q.order + place + 1, (q.size - place) * sizeof(Py_ssize_t))
    for i in range(place):
        a = q.factor + i * q.width + place
        memmove(a, a + 1, (q.size - place) * sizeof(double))
    for i in range(place, q.size):
        a, j = q.factor + i * q.width + 1, i
        b = a + q.width
        length = hypot(a[i], b[i])
        cosine = splat(a[i] / length)
        sine = splat(b[i] / length)
        while j < q.size:
            mask = first_lanes(min(q.size - j, <Py_ssize_t>LANES))
            x = load_some(a + j, mask)
            y = load_some(b + j, mask)
            store(a + j - 1, mul_add(cosine, x, sine * y))
            store(b + j, cosine * y - sine * x)
            j += LANES


cdef void purge(Quadratic* q) noexcept nogil:
    """Take the columns that have been pinned out of the factor.

    If rotations would cost more, the factor is cut off at the first of them, and the free columns
    after it wait to be admitted again.
    """
    cdef Py_ssize_t first = q.size, i, j
    cdef double size = q.size, rotations = 0
    for i in reversed(range(q.size)):
        if not is_free(q, q.order[i]):
            first = i
            rotations += size * (size - i)
    if first == q.size:
        return
    # The 40 is a heuristic: building reuses what it reads, and rotating does not.
    if not q.is_r_form and 40 * rotations > size**3 - (<double>first) ** 3 and size > 40:
        for i in range(first, q.size):
            q.status[q.order[i]] = WAITING if is_free(q, q.order[i]) else IDLE
        q.size = first
    for i in reversed(range(first, q.size)):
        if not is_free(q, q.order[i]):
            remove(q, i)
    for j in range(q.d):
        if q.status[j] == PARKED:
            q.status[j] = DEPENDENT
    q.is_settled, q.last_gain = False, 0


cdef double inverse_norm(Quadratic* q, int n_steps) noexcept nogil:
    """Estimate ‖(A + l2)⁻¹‖ over the basic columns by the power method, from a fixed start.

    The method gives a lower bound, so its result is doubled. That margin is a heuristic.
    """
    cdef double estimate = 1, whitened, length
    cdef Py_ssize_t i
    for i in range(q.size):
        # The start is pseudo-random, in [−1, 1]. Each 1 / pivot² is itself a lower bound.
        q.vectors[i] = (<size_t>(i + 1) * (i + 7) * 40503u + 12345u) % 65521u / 32760.0 - 1
        estimate = max(estimate, q.factor[i * (q.width + 1)] ** -2)
    if q.size:
        for _ in range(n_steps):
            forward(q, q.vectors, 1)
            whitened = dot(q.vectors, q.vectors, q.size)
            backward(q, q.vectors)
            length = dot(q.vectors, q.vectors, q.size)
            if not length > 0:
                break
            estimate = max(estimate, 2 * length / whitened)
            mix(q.vectors, 1 / sqrt(length), q.vectors, 0, q.size)
    return estimate
