"""The passes over X. This source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New

from fastgd._kernels.shared.job cimport Kernels

include "tiles/lines.pxi"
include "tiles/tiles.pxi"
include "tiles/csr.pxi"
include "tiles/coded.pxi"
include "sweeps/sweep.pxi"
include "tiles/patches.pxi"
include "sweeps/narrow.pxi"
include "products/gram.pxi"
include "sweeps/interleaved.pxi"
include "products/narrow_gram.pxi"
include "sweeps/compensated.pxi"
include "sweeps/narrow_compensated.pxi"
include "sweeps/narrow_dispatch.pxi"
include "products/border.pxi"
include "products/csr_products.pxi"
include "products/coded_products.pxi"
include "algebra/vectors.pxi"
include "algebra/cholesky.pxi"
include "active_set/face_factor.pxi"
include "active_set/active_set.pxi"

cdef Kernels kernels = Kernels(
    sweep=sweep, narrow_sweep=narrow_sweep, compensated_sweep=compensated_sweep, read=read,
    narrow_compensated_sweep=narrow_compensated_sweep,
    interleaved_sweep=interleaved_sweep, border=border, narrow_gram=narrow_gram, gram=gram,
    single_gram=single_gram, sparse_products=sparse_products, update=update, mix=mix,
    largest=largest, is_within=is_within, subtract_dot=subtract_dot, invert_factor=invert_factor,
    column_squares=column_squares, substitute=substitute, begin=begin, advance=advance,
    inverse_norm=inverse_norm, coded_products=coded_products, lanes=LANES,
)
table = PyCapsule_New(&kernels, "fastgd.kernels", NULL)
