# The state of the active-set method. driver/solvers/minimise.pxi owns it, and per_isa/active_set/
# advances it. For one target it minimises, over the d standardised coefficients u,
#
#     first_gradientᵀ(u − start) + ½ (u − start)ᵀA(u − start) + Σ p(uⱼ),
#
# where A is the Hessian of the loss and p is the penalty of penalty.pxd, with its bounds.
#
# A comes in one of two forms. In *Gram form* it is given itself. In *R form* an R factor is given,
# with RᵀR = A. That is slower, but never squares the condition number. R form also starts with
# a residual r₀, and its quadratic term is ½ ‖r₀ + R·(u − start)‖². What r₀ adds to the gradient and
# the value is then not a part of first_gradient and first_value.

from fastgd._kernels.shared.penalty cimport Interval, Term

cdef enum:
    # The status of a column. All but the first are free: together they are the active set.
    IDLE       # It is pinned at a breakpoint.
    BASIC      # It is in the Cholesky factor.
    WAITING    # It has yet to be put in the factor.
    DEPENDENT  # It was a combination of the basic columns when last tried.
    PARKED     # It is dependent, and has no slope to follow, so it keeps its value.

cdef enum:
    # What a round returns.
    BUSY
    SOLVED
    UNRESOLVED  # Rounding in A hides the answer.

cdef enum:
    BATCH = 32  # So many new columns share one reading of the factor.

cdef struct Quadratic:
    # The matrix. Each column has a *line*: its row of A, or in R form its column of R.
    Py_ssize_t d
    const double* lines          # (d, line_length)
    Py_ssize_t line_length
    bint is_r_form
    const double* diagonal       # (d,), of A
    const double* column_errors  # (d,). A combination of columns within these counts as zero.
    double entry_error           # the rounding in an entry of A; or, in R form, in a column of R
    double chance                # a correlation with the residuals that could be mere chance
    Py_ssize_t max_rank          # a bound on the rank of A + diag(l2)

    # The problem.
    Term* terms                   # (d,)
    bint has_ridge                # Some l2 is positive.
    const double* start           # (d,)
    const double* first_gradient  # (d,), of the loss at `start`
    double first_value            # the mean squared residual there
    double first_noise            # a bound on the rounding in first_gradient

    # The iterate.
    double* u         # (d,)
    char* status      # (d,)
    double* gradient  # (d,), of the loss alone
    double* pending   # (d,), the changes to u that the gradient has yet to follow
    double* residual  # (line_length,). In R form, gradient = first_gradient + Rᵀ·residual.
    double value      # the mean squared residual
    bint is_settled   # No basic column has a slope above the noise.

    # Telling slopes from rounding. "Noise" means the gradient's rounding, not the randomness in y.
    double noise           # A smaller slope may be rounding. It is the larger of the next two.
    double expected_noise  # from the errors that the caller stated
    double seen_noise      # from steps that should have gained, and did not
    double last_gain       # slopeᵀ(A + l2)⁻¹slope at the last Newton step on this face, or 0
    double best_violation  # the largest KKT violation among the entrants

    # The upper triangular Cholesky factor: factorᵀ·factor = A + diag(l2), over the basic columns.
    double* factor        # (capacity, width), of which size × size is in use
    Py_ssize_t size, capacity, width
    Py_ssize_t* order     # (size,), the basic columns
    bint is_forced        # The last of them is dependent, and its pivot is a stand-in.

    # The last regression of a column on the basic ones.
    double* mixture  # (size,), its coefficients
    double pivot     # the norm of its residual
    double reach     # the norm of [1, mixture]

    # The *entrants* are the columns that last left their breakpoints.
    Py_ssize_t n_entrants
    Py_ssize_t* entrants
    double* origins  # the breakpoint that each one left

    # Coordinate descent.
    Py_ssize_t cycles_left
    double pace  # a moving average of the number of columns that a cycle pins or frees

    # Scratch.
    Py_ssize_t* listed   # (d,)
    Interval* slopes     # (d,), the subdifferentials of the columns that may enter
    double* multipliers  # (d,)
    double* vectors      # (BATCH, width)
    double* leftover     # (line_length,)
