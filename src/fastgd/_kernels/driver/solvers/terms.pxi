# Reads the penalty that Python passes to a solver: an object with the attributes `l1`, `l2`,
# `lower` and `upper`, such as `fastgd._model.penalty.Terms`. shared/penalty.pxd gives the formula.

from libc.math cimport INFINITY

from fastgd._kernels.shared.penalty cimport Term


cdef struct Terms:
    const double* l1  # (d,), or a row for each target
    const double* l2  # (d,), as are the bounds
    const double* lower
    const double* upper


cdef inline Term term_of(const Terms* terms, Py_ssize_t j) noexcept nogil:
    return Term(terms.l1[j], terms.l2[j], terms.lower[j], terms.upper[j])


cdef list read_terms(given, tuple l1_shape, Py_ssize_t d, Terms* terms):
    """Check the penalty on d columns, and point `terms` at its arrays.

    The pointers are valid for as long as the caller keeps the list that is returned.
    """
    cdef tuple shape = (d,)
    cdef View l1 = readable_doubles(given.l1, "l1", l1_shape)
    cdef View l2 = readable_doubles(given.l2, "l2", shape)
    cdef View lower = readable_doubles(given.lower, "lower", shape)
    cdef View upper = readable_doubles(given.upper, "upper", shape)
    cdef double low, high
    cdef Py_ssize_t j
    terms[0] = Terms(l1.doubles(), l2.doubles(), lower.doubles(), upper.doubles())
    for j in range(d):
        low, high = terms.lower[j], terms.upper[j]
        if not (low <= high and low < INFINITY and high > -INFINITY):
            raise ValueError(f"no number lies within column {j}'s bounds, {low} and {high}")
    return [l1, l2, lower, upper]
