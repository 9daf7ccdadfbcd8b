"""Least squares in exact integer arithmetic and 1400-bit floats. No LAPACK routine takes part."""

import mpmath
import numpy as np
from scipy import sparse


def _as_integers(values):
    """Python integers k and an exponent e such that values == k * 2**e exactly."""
    if values.dtype.kind in "iub" or (np.abs(values).max() < 2**53 and (values % 1 == 0).all()):
        return values.astype(np.int64).astype(object), 0
    mantissa, exponent = np.frexp(values.astype(np.float64))
    lowest = int(exponent[mantissa != 0].min())
    shift = np.where(mantissa != 0, exponent - lowest, 0).astype(object)
    return np.ldexp(mantissa, 53).astype(np.int64).astype(object) << shift, lowest - 53


def solve_exactly(X, y, sample_weight=None, fit_intercept=True, l2=0.0, min_norm=False):
    """Return prediction, coef and intercept, rounded to float64 only at the end."""
    X = X.toarray() if sparse.issparse(X) else X
    n, p = X.shape
    columns = [_as_integers(X[:, j]) for j in range(p)]
    if fit_intercept:
        columns.append(_as_integers(np.ones(n)))
    m = len(columns)
    both_sides = [*columns, _as_integers(y.ravel())]
    w, w_exponent = (1, 0) if sample_weight is None else _as_integers(sample_weight)

    with mpmath.workprec(1400):
        # Upper triangle of [A'WA | A'Wy].
        system = [[None] * (m + 1) for _ in range(m)]
        for i, (a, a_exponent) in enumerate(columns):
            weighted = a if sample_weight is None else a * w
            for j in range(i, m + 1):
                b, b_exponent = both_sides[j]
                system[i][j] = mpmath.ldexp(weighted.dot(b), a_exponent + b_exponent + w_exponent)
        # The minimum-norm optimum is the limit of ridge as the penalty vanishes.
        penalty = mpmath.ldexp(1, -400) if min_norm else mpmath.mpf(l2)
        for i in range(p):
            system[i][i] += penalty
        for k in range(m):
            for i in range(k + 1, m):
                factor = system[k][i] / system[k][k]
                for j in range(i, m + 1):
                    system[i][j] -= factor * system[k][j]
        beta = [None] * m
        for i in reversed(range(m)):
            known = mpmath.fsum(system[i][j] * beta[j] for j in range(i + 1, m))
            beta[i] = (system[i][m] - known) / system[i][i]
        # Fitted values in fixed point with 400 fractional bits.
        total = sum(
            a * int(mpmath.ldexp(b, e + 400)) for (a, e), b in zip(columns, beta, strict=True)
        )
        rounded = [float(b) for b in beta]

    return {
        "prediction": (total / 2**400).astype(np.float64),
        "coef": np.array(rounded[:p]),
        "intercept": rounded[p] if fit_intercept else 0.0,
    }
