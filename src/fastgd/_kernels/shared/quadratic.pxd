# The state of the active-set method, which the driver holds and the kernels advance. It minimises
#
#     gradientᵀ(u − start) + ½ (u − start)ᵀA(u − start) + Σ l1·|u| + ½ Σ l2·u²,  perhaps over u ≥ 0.

cdef enum:
    # What a column is. All but the first are not zero.
    IDLE
    BASIC      # in the factor
    WAITING    # to be put there
    DEPENDENT  # on the basic ones, or it was when last tried
    PARKED     # likewise, and it has no slope to follow

cdef enum:
    # What a round returns.
    BUSY
    SOLVED
    UNRESOLVED  # Rounding in A hides the answer.

cdef enum:
    BATCH = 32  # columns that share one reading of the factor

cdef struct Quadratic:
    Py_ssize_t d
    # Each column has a line: its row of A; or, in a root, its column of an M with MᵀM = A.
    const double* lines
    Py_ssize_t line_length
    bint is_root
    const double* diagonal       # of A
    const double* column_errors  # A combination of columns within these is dependent.
    double entry_error           # in A; or, in a root, of a column
    double chance                # the most that noise explains along a direction, over its rms
    Py_ssize_t max_rank

    bint positive, has_ridge
    double* l1
    double* l2
    const double* start
    const double* first_gradient
    double first_value, first_noise

    double* u
    double* gradient  # without the penalty
    double* pending   # moves that the gradient has yet to follow
    double* residual  # in a root: gradient = first_gradient + Mᵀ·residual
    double value      # the mean squared residual
    double noise      # A smaller slope may be rounding: the larger of the next two.
    double expected_noise, seen_noise, last_gain, best_violation
    bint is_settled   # No basic column has a slope.
    bint is_forced    # The last of them is dependent, and its pivot a stand-in.
    char* status

    # upperᵀ·upper = A + l2, over the basic columns in their `order`.
    double* upper
    Py_ssize_t size, capacity, width
    Py_ssize_t* order
    # The last column's regression on the basic ones; what is left, and the length of [1, mixture].
    double* mixture
    double pivot, reach

    Py_ssize_t* entrants
    Py_ssize_t n_entrants, sweeps_left
    double pace         # of changes to the face, in recent sweeps
    Py_ssize_t* listed  # scratch, as are the next three
    double* vectors     # BATCH, `width` apart
    double* factors
    double* leftover
