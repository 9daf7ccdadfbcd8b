"""The vectorised kernels, which are compiled once for each instruction set.

This one source becomes the modules `baseline`, `avx2` and `avx512`. They hold no Python objects,
start no threads and allocate no memory. Each exports only `table`, a capsule around the `Kernels`
struct of shared/job.pxd, through which the driver calls them.

The included files share one namespace, and each may use those above it.
"""

from cpython.pycapsule cimport PyCapsule_New

from fastgd._kernels.shared.job cimport Kernels

# simd/ defines `Vec`, a register of float64 values. Nothing else differs between the modules.

# tiles/: reading a few rows of X in each layout, and multiplying them by vectors.
include "tiles/lines.pxi"
include "tiles/tiles.pxi"
include "tiles/csr.pxi"
include "tiles/coded.pxi"
include "tiles/patches.pxi"

# sweeps/: the residuals, the loss and the gradient in one pass. Start at sweep.pxi.
include "sweeps/sweep.pxi"
include "sweeps/narrow.pxi"
include "sweeps/interleaved.pxi"

# products/: the Gram matrix, or only the means, the variances and Xᵀy, in one pass.
include "products/gram.pxi"
include "products/narrow_gram.pxi"
include "products/border.pxi"
include "products/csr_products.pxi"
include "products/coded_products.pxi"

# The rest of sweeps/: compensated arithmetic, which borrows narrow_gram.pxi's copy of a tile.
include "sweeps/compensated.pxi"
include "sweeps/narrow_compensated.pxi"
include "sweeps/narrow_dispatch.pxi"

# algebra/: operations on vectors and small matrices, which never see X.
include "algebra/vectors.pxi"
include "algebra/cholesky.pxi"

# active_set/: the inner solver for an L1 term or bounds. Start at active_set.pxi.
include "active_set/face_factor.pxi"
include "active_set/active_set.pxi"

cdef Kernels kernels = Kernels(
    sweep=sweep,
    narrow_sweep=narrow_sweep,
    compensated_sweep=compensated_sweep,
    narrow_compensated_sweep=narrow_compensated_sweep,
    interleaved_sweep=interleaved_sweep,
    read=read,
    gram=gram,
    single_gram=single_gram,
    narrow_gram=narrow_gram,
    border=border,
    sparse_products=sparse_products,
    coded_products=coded_products,
    update=update,
    mix=mix,
    largest=largest,
    is_within=is_within,
    subtract_dot=subtract_dot,
    invert_factor=invert_factor,
    column_squares=column_squares,
    substitute=substitute,
    begin=begin,
    advance=advance,
    inverse_norm=inverse_norm,
    lanes=LANES,
)
table = PyCapsule_New(&kernels, "fastgd.kernels", NULL)
