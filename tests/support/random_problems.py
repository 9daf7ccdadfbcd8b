"""Seeded problems of middling size, and their optima by means that share nothing with fastgd.

A tall problem is built with known dependences, so the oracle never has to judge a rank. It solves
by LAPACK's QR, refines in long double, and finds the least norm in mpmath.
"""

from dataclasses import dataclass

import mpmath
import numpy as np
from scipy import linalg

DTYPES = ["f8", "f8", "f8", "f4", "f4", "f4", "f2", "g", "i8", "i4", "i2", "u1", "i1", "?"]
EPS = np.finfo(float).eps


@dataclass
class Problem:
    X: np.ndarray
    y: np.ndarray  # (n, k)
    weight: np.ndarray | None
    alpha: float
    fit_intercept: bool
    coef: np.ndarray  # (k, d)
    condition: float  # of the standardised columns, on their range
    rounding: float  # how far dependences that hold only up to rounding leave coef open
    traits: list[str]

    def error(self, coef):
        """The error that `tol` bounds."""
        both = _centred(np.column_stack([self.X, self.y]), self.weight, self.fit_intercept)
        total = len(both) if self.weight is None else self.weight.sum()
        x, y = np.split(np.sqrt((both**2).sum(axis=0) / total), [self.X.shape[1]])
        size = np.maximum(abs(self.coef * x).max(axis=1), y)
        return float((abs((coef - self.coef) * x).max(axis=1) / size).max())


def _centred(values, weight, fit_intercept):
    """√w · (values − mean), in long double."""
    values = values.astype(np.longdouble)
    weight = np.ones(len(values)) if weight is None else weight
    if fit_intercept:
        values = values - values[weight.argmax()]
        values = values - weight @ values / weight.astype(np.longdouble).sum()
    return values * np.sqrt(weight.astype(np.longdouble))[:, None]


def _least_squares(A, Y):
    """The solution, and the condition number of A with unit columns."""
    scale = np.sqrt((A**2).sum(axis=0))
    A = A / scale
    R = linalg.qr(A.astype(float), mode="r")[0][: A.shape[1]]
    solution = np.zeros((A.shape[1], Y.shape[1]), np.longdouble)
    for _ in range(6):
        solution += linalg.cho_solve((R, False), (A.T @ (Y - A @ solution)).astype(float))
    return solution / scale[:, None], np.linalg.cond(R)


def _least_norm_basis(mixture):
    """With columns [B, B·mixture], the least-norm coefficients that equal each one of B's."""
    used = np.flatnonzero(mixture.any(axis=1))
    basis = np.eye(sum(mixture.shape), len(mixture), dtype=np.longdouble)
    if len(used):
        with mpmath.workprec(300):
            M = mpmath.matrix(mixture[used].tolist())
            free = mpmath.inverse(mpmath.eye(M.cols) + M.T * M) * M.T
            free = [
                [np.longdouble(mpmath.nstr(value, 25)) for value in row] for row in free.tolist()
            ]
        basis[len(mixture) :, used] = free
        basis[: len(mixture)] -= mixture @ basis[len(mixture) :]
    return basis


def _measurements(rng, n, d, dtype, traits):
    values = rng.standard_normal((n, d))
    if dtype.kind == "b":
        return values > rng.uniform(0, 1, d)
    if dtype.kind != "f":
        top = min(np.iinfo(dtype).max // 8, 2**40)
        return rng.integers(0, np.round(top ** rng.uniform(0.5, 1, d)).astype(int), (n, d))
    digits = np.finfo(dtype).precision if dtype.itemsize < 8 else 15
    if rng.random() < 0.4:
        traits.append("gaps")
        values *= rng.random((n, d)) < rng.uniform(0.2, 0.6)
    elif rng.random() < 0.6 and digits > 3:
        traits.append("correlated")
        rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
        values = values @ (rotation * np.logspace(0, -rng.uniform(0, digits / 3), d)) @ rotation.T
    if rng.random() < 0.4 and digits > 3:
        traits.append("offset")
        values[:, :3] += values[:, :3].std(axis=0) * 10 ** rng.uniform(0, digits / 3, min(d, 3))
    reach = rng.choice([0, 0.5, 2, 6]) if digits > 3 else 0.5
    return values * 10 ** (reach * rng.uniform(-1, 1, d))


def _tall(rng, size, dtype, fit_intercept, penalised, traits):
    """Independent columns, the dependent ones' mixture of them, those columns, and a signal."""
    d = int(2 * (size / 3) ** rng.random())
    n = int((3 * d + 150) * (2 + 1000 / size) ** rng.random())
    basic = _measurements(rng, n, d, dtype, traits).astype(dtype)
    signal = (basic / basic.std(axis=0, dtype=float)) @ rng.standard_normal(d) / np.sqrt(d)
    signal -= signal.mean()
    dependent = []  # (column, {independent column: amount})
    is_rounded = dtype.kind == "f" and dtype.itemsize <= 8
    eps = np.finfo(dtype).eps if is_rounded else 0

    def add(columns):
        nonlocal basic
        first, basic = basic.shape[1], np.column_stack([basic, columns.astype(dtype)])
        return range(first, basic.shape[1])

    if rng.random() < 0.4:
        traits.append("repeats")
        for j in rng.integers(d, size=rng.integers(1, 4)):
            amount = {"b": 1, "f": 2.0 ** rng.integers(5 if eps > 1e-4 else 14)}.get(dtype.kind, 3)
            dependent.append((basic[:, j] * amount, {j: amount}))
    if rng.random() < 0.5:
        traits.append("dummies")
        n_groups = rng.integers(2, 6)
        n_levels = n_groups * rng.integers(2, min(n // 40, size // 5) + 3)
        chance = np.arange(1, n_levels + 1) ** -rng.random()
        levels = rng.choice(n_levels, n, p=chance / chance.sum())
        levels[: 2 * n_levels] = np.arange(2 * n_levels) // 2
        dummies, first = levels[:, None] == np.arange(n_levels), int(fit_intercept)
        places = dict(zip(range(first, n_levels), add(dummies[:, first:]), strict=True))
        signal += rng.standard_normal(n_levels)[levels]
        if fit_intercept:
            dependent.append((dummies[:, 0], dict.fromkeys(places.values(), -1)))
        for group in range(1, n_groups if rng.random() < 0.5 else 0):
            inside = {places[level]: 1 for level in range(group, n_levels, n_groups)}
            dependent.append((levels % n_groups == group, inside))
    rounding = 0.0
    if is_rounded and not penalised and rng.random() < 0.35:
        traits.append("rounded total")
        # The rounding tilts the null vector towards the dummies, whose units are up to 100 times
        # smaller. That moves the least norm by the square, unless a factor clears the tilt.
        parts, rounding = rng.uniform(1, 9, (n, 2)), 30 * eps + 1e4 * EPS
        dependent.append((parts.sum(axis=1), dict.fromkeys(add(parts), 1)))
        signal += parts @ [0.1, -0.2]
    if 1e-10 < eps < 1e-4 and rng.random() < 0.35:
        traits.append("gap within rounding")
        start = rng.uniform(1.1e9, 2.1e9, n).astype(dtype)
        steps = rng.integers(0, 3, n)
        add(np.column_stack([start, start + 128.0 * steps]))
        signal += steps
    if eps > 1e-10 and fit_intercept and rng.random() < 0.2:
        traits.append("nearly constant")
        steps = rng.integers(0, 2, n)
        add(1 + eps * steps[:, None])
        signal += 2 * steps
    mixture = np.zeros((basic.shape[1], len(dependent)))
    for j, (_, amounts) in enumerate(dependent):
        mixture[list(amounts), j] = list(amounts.values())
    X = np.column_stack([basic, *(column.astype(dtype) for column, _ in dependent)])
    return X, mixture, signal, rounding


def _wide(rng, size, dtype, traits):
    """Independent rows. A few columns may be in far larger units than the rest."""
    n = int(10 * (size / 30) ** rng.random())
    plain = np.dtype({"f": "f2", "b": "?"}.get(dtype.kind, "u1"))  # which is well conditioned
    X = _measurements(rng, n, n * rng.integers(2, 6), plain, traits)
    if dtype.kind == "f" and dtype.itemsize > 2:
        X[:, :2] *= 10 ** rng.uniform(0, 5)
    return X.astype(dtype)


def _wide_optimum(X, Y, alpha):
    """The least-norm solution of [X, √alpha · I] z = Y, whose rows are independent."""
    A = np.hstack([X, np.sqrt(np.longdouble(alpha)) * np.eye(len(X))])
    scale = np.sqrt((A**2).sum(axis=1))[:, None]
    A, Y = A / scale, Y / scale
    R = linalg.qr(A.T.astype(float), mode="r")[0][: len(A)]
    dual = np.zeros(Y.shape, np.longdouble)
    for _ in range(6):
        dual += linalg.cho_solve((R, False), (Y - A @ (A.T @ dual)).astype(float))
    return (A.T @ dual)[: X.shape[1]], np.linalg.cond(R)


def _without_constant(values, root):
    """The rows of a centred matrix, reflected so that the first is zero and can go."""
    normal = root / np.sqrt(root @ root)
    normal[0] += 1
    return (values - np.outer(normal, normal @ values) / normal[0])[1:]


def draw(seed, size=400):
    """A problem with up to about `size` columns."""
    rng = np.random.default_rng(seed)
    dtype, fit_intercept = np.dtype(rng.choice(DTYPES)), rng.random() < 0.8
    alpha = 10 ** rng.uniform(-11, 3) if rng.random() < 0.35 else 0.0
    traits, is_wide = [dtype.name], rng.random() < 0.25
    if is_wide:
        traits.append("wide")
        X = _wide(rng, size, dtype, traits)
        signal, rounding = np.zeros(len(X)), 0.0
    else:
        X, mixture, signal, rounding = _tall(rng, size, dtype, fit_intercept, alpha > 0, traits)
    n, k = len(X), rng.choice([1, 1, 3])
    y = signal[:, None] * rng.uniform(1, 2, k) + 0.3 * rng.standard_normal((n, k))
    y = (y + 5 * fit_intercept) * 10 ** rng.uniform(-3, 3, k)
    weight = None
    if rng.random() < 0.4:
        traits.append("weights")
        weight = 10 ** rng.uniform(-0.3, 0.3, n) * 10 ** rng.uniform(-2, 2)
        if rng.random() < 0.3 and not is_wide and not rounding:
            traits.append("heavy row")
            weight[rng.integers(n)] *= 10 ** rng.uniform(3, 9)

    stored = X if dtype.kind != "f" else X.astype(float)
    centred, targets = (_centred(values, weight, fit_intercept) for values in (stored, y))
    if is_wide:
        if fit_intercept:
            root = np.sqrt(np.ones(n) if weight is None else weight).astype(np.longdouble)
            centred, targets = _without_constant(centred, root), _without_constant(targets, root)
        coef, condition = _wide_optimum(centred, targets, alpha)
    else:
        basis, design = _least_norm_basis(mixture), centred[:, : len(mixture)]
        if alpha:
            design = np.vstack([design, np.sqrt(np.longdouble(alpha)) * basis])
            targets = np.vstack([targets, np.zeros((len(basis), k))])
        coef, condition = _least_squares(design, targets)
        coef = basis @ coef
    order = rng.permutation(X.shape[1])
    coef = coef.T[:, order].astype(float)
    return Problem(X[:, order], y, weight, alpha, fit_intercept, coef, condition, rounding, traits)
