"""The names of all the methods. docs/methods.md shows the case that each one wins."""

import enum


class Route(enum.Enum):
    """A method of fitting, under the name that `verbose` shows."""

    COMPILED = "the compiled fit"

    CHOLESKY = "Cholesky on the normal equations"
    QR = "Householder QR"
    DUAL_CHOLESKY = "Cholesky on X·Xᵀ"
    FLOAT32_DUAL_CHOLESKY = "Cholesky on X·Xᵀ in float32"

    JACOBI_CG = "conjugate gradients on standardised columns"
    ROW_SPACE_CG = "conjugate gradients in X's own units"
    FLOAT32_FACTOR_CG = "conjugate gradients with a float32 Cholesky factor"
    SPARSE_FACTOR_CG = "conjugate gradients with a sparse Cholesky factor"
    FIXED_EFFECTS_CG = "conjugate gradients with the levels eliminated"
    BLOCK_ELIMINATION = "block elimination of a few columns"

    WHOLE_ACTIVE_SET = "the active-set method on all the columns"
    WORKING_SETS = "the active-set method on working sets"
    SPARSE_COORDINATE_DESCENT = "coordinate descent on X's sparse columns"
    PROJECTED_CG = "projected conjugate gradients"

    GRADIENT_DESCENT = "gradient descent"

    # These fit many alphas at once.
    RIDGE_SPECTRUM = "one eigendecomposition of XᵀX"
    DUAL_RIDGE_SPECTRUM = "one eigendecomposition of X·Xᵀ"
    SHIFTED_LANCZOS = "one Lanczos process"
    ACTIVE_SET_PATH = "the active-set method, from each alpha to the next"
