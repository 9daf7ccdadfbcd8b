"""Fixed effects, and the sparse elimination that solves for them.

A category with many levels adds as many columns to X, but no two of them share a row, so they can
be eliminated at little cost. There are two ways in:

- `demean.demean` takes the fixed effects out of other columns and out of y. It needs no fit.
- `schur.eliminate` makes the preconditioner with which conjugate gradients fit every level. It
  serves any other sparse X too, and `demean` uses the same one.

Beneath them, `elimination` solves with a sparse Gram matrix by Schur complements. It solves with
the last of those by conjugate gradients (`core_cg`) or by a factor (`sparse_factor`), and
multiplies through `sparse_rows`. `level_null_space` and `peeling` find the combinations of levels
that the data cannot determine.
"""
