"""The passes over X. This source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New

from fastgd._kernels.job cimport Kernels

include "lines.pxi"
include "tiles.pxi"
include "csr.pxi"
include "coded.pxi"
include "sweep.pxi"
include "patches.pxi"
include "narrow.pxi"
include "gram.pxi"
include "interleaved.pxi"
include "narrow_gram.pxi"
include "compensated.pxi"
include "narrow_compensated.pxi"
include "narrow_sweep.pxi"
include "border.pxi"
include "csr_products.pxi"
include "coded_products.pxi"
include "vectors.pxi"
include "triangle.pxi"
include "face_factor.pxi"
include "active_set.pxi"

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
