"""The penalised optimum from exact sums, by an active set in 1000-bit floats."""

import mpmath
import numpy as np
from exact import _as_integers
from helpers import dense


def _normal_equations(X, y, weight, fit_intercept):
    """Return [X, y]ᵀW[X, y], centred if there is an intercept, and the variances of X."""
    columns = [_as_integers(column) for column in (*dense(X).T, np.asarray(y, float))]
    w, w_exponent = _as_integers(np.ones(len(y)) if weight is None else weight)
    total = mpmath.ldexp(w.sum(), w_exponent)
    sums = [mpmath.ldexp(w.dot(a), e + w_exponent) for a, e in columns]
    products = np.array(
        [[mpmath.ldexp((a * w).dot(b), e + f + w_exponent) for b, f in columns] for a, e in columns]
    )
    centred = products - np.outer(sums, sums) / total
    variances = [
        value / total if value > size * 2**-800 else 0
        for value, size in zip(centred.diagonal(), products.diagonal(), strict=True)
    ]
    return centred if fit_intercept else products, np.array(variances[:-1])


def _solved(matrix, vector):
    """Solve a positive definite system by Gaussian elimination, with no pivoting."""
    system = np.column_stack([matrix, vector])
    for i in range(len(vector)):
        system[i + 1 :, i:] -= np.outer(system[i + 1 :, i] / system[i, i], system[i, i:])
    for i in reversed(range(len(vector))):
        system[i, -1] /= system[i, i]
        system[:i, -1] -= system[:i, i] * system[i, -1]
    return system[:, -1]


@mpmath.workprec(1000)
def optimum(
    X,
    y,
    weight=None,
    *,
    guess,
    alpha=0,
    l1_ratio=0,
    positive=False,
    standardize=False,
    fit_intercept=True,
):
    """Return the optimal coefficients. A vanishing ridge picks those of least norm.

    Each round solves for the nonzero coefficients with their signs fixed. It then drops the first
    that would change sign, or else admits the worst violator of the KKT conditions. The guess only
    saves rounds.
    """
    products, variances = _normal_equations(X, y, weight, fit_intercept)
    cross, alpha = products[:-1, -1], mpmath.mpf(float(alpha))
    s = np.array([mpmath.sqrt(value) if standardize else 1 for value in variances])
    l1, l2 = s * alpha * l1_ratio, s * s * alpha * (1 - mpmath.mpf(l1_ratio))
    lengths = np.array([mpmath.sqrt(abs(square)) or 1 for square in products.diagonal()[:-1]])
    lengths[variances == 0] += 1
    hessian = products[:-1, :-1] + np.diag(l2 + mpmath.ldexp(min(lengths) ** 2, -350))
    coef = np.array(
        [mpmath.mpf(float(value)) for value in np.maximum(guess, 0 if positive else -np.inf)]
    )
    signs = np.sign(coef.astype(float)).astype(int)
    while True:
        used, goal = np.flatnonzero(signs), 0 * coef
        goal[used] = _solved(hessian[np.ix_(used, used)], (cross - l1 * signs)[used])
        if crossing := [j for j in used if goal[j] * signs[j] <= 0]:
            share, first = min((coef[j] / (coef[j] - goal[j]), j) for j in crossing)
            coef += (goal - coef) * share
            coef[first] = signs[first] = 0
            continue
        coef, gradient = goal, hessian @ goal - cross
        excess = np.where(signs, -1, (-gradient if positive else abs(gradient)) - l1) / lengths
        if excess.max() <= mpmath.ldexp(1, -700):
            return np.where(abs(coef * lengths) > mpmath.ldexp(1, -200), coef, 0).astype(float)
        worst = excess.argmax()
        signs[worst] = 1 if gradient[worst] < 0 else -1
