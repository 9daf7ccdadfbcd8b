"""Problems drawn at random from the kinds that users bring, their right answers, and the peers.

Each of FAMILIES takes a random generator, and returns X and a number of targets.
"""

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import Ridge


def between(rng, low, high):
    """Draw a whole number from `low` up to `high`, evenly on a log scale."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _shape(rng, low, high):
    """Draw (n, d) with n / d between low and high, at a size that an SVD can check in seconds."""
    while True:
        size, aspect = between(rng, 3e5, 3e7), np.exp(rng.uniform(np.log(low), np.log(high)))
        n, d = int(np.sqrt(size * aspect)), int(np.sqrt(size / aspect))
        if min(n, d) >= 2 and n * d * min(n, d) <= 1e10:
            return n, d


def tall(rng):
    n, d = _shape(rng, 20, 1e6)
    return rng.standard_normal((n, d)) * rng.lognormal(0, 1, d) + rng.standard_normal(d), 1


def square(rng):
    return rng.standard_normal(_shape(rng, 1.2, 10)), 1


def wide(rng):
    n, d = _shape(rng, 1 / 300, 0.8)
    return rng.standard_normal((n, d)) * rng.lognormal(0, 1, d), 1


def embeddings(rng):
    """Draw a few strong factors over noise, as in spectra, genes and neural features."""
    n, d = _shape(rng, 0.05, 300)
    factors = rng.standard_normal((n, 30)) / np.arange(1, 31) @ rng.standard_normal((30, d))
    return factors + 0.05 * rng.standard_normal((n, d)), between(rng, 1, 30)


def many_targets(rng):
    k = between(rng, 30, 10_000)
    n = between(rng, 300, 2e7 / k)
    return rng.standard_normal((n, between(rng, 3, min(n / 2, 500, 1e7 / n)))), k


def ill_conditioned(rng):
    n, d = _shape(rng, 10, 1e4)
    Q = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return rng.standard_normal((n, d)) @ (Q * np.logspace(0, -rng.uniform(2, 7), d) @ Q.T), 1


def dependent(rng):
    """Draw an X that is half measurements and half a full set of dummies."""
    n, d = _shape(rng, 10, 1e4)
    return np.hstack(
        [rng.standard_normal((n, d // 2)), np.eye(d - d // 2)[rng.integers(d - d // 2, size=n)]]
    ), 1


def text(rng):
    """Draw a sparse X whose columns are as unevenly filled as words are used."""
    n, d, words = between(rng, 5e3, 5e4), between(rng, 5e3, 1e5), between(rng, 20, 80)
    chance = 1 / np.arange(1, d + 1)
    columns = rng.choice(d, n * words, p=chance / chance.sum())
    X = sparse.csr_array(
        (rng.uniform(0, 0.3, n * words), columns, np.arange(n + 1) * words), shape=(n, d)
    )
    X.sum_duplicates()
    return X, between(rng, 1, 8)


def levels(rng):
    """Draw one-hot categories, the second tied to the first as firms are to workers."""
    n = between(rng, 3e4, 3e5)
    first = rng.integers(between(rng, 30, n / 10), size=n)
    second = (first * 7 + rng.integers(3, size=n)) % between(rng, 20, 2000)
    blocks = [
        sparse.csr_array((np.ones(n), c, np.arange(n + 1)))
        for c in (first, second, np.arange(n) % 12)
    ]
    return sparse.hstack([sparse.csr_array(rng.standard_normal((n, 3))), *blocks], format="csr"), 1


FAMILIES = [tall, square, wide, embeddings, many_targets, ill_conditioned, dependent, text, levels]


def draw(family, rng):
    """Draw X from a family, with a dtype and a layout, and return it with y and a ridge's alpha."""
    X, k = family(rng)
    y = X @ rng.standard_normal((X.shape[1], k))
    y += 0.3 * y.std() * rng.standard_normal(y.shape) + 3
    alpha = 1.0 if sparse.issparse(X) or rng.random() < 0.5 else 0.0
    if not sparse.issparse(X):
        single = family is not ill_conditioned and rng.random() < 0.3
        X = np.asarray(X, "f4" if single else "f8", order=rng.choice(["C", "F"]))
    return X, (y if k > 1 else y[:, 0]).astype(X.dtype), alpha


def truth(X, y, alpha):
    """Return the right coef, from an SVD or, for sparse X, from a tight lsqr."""
    if sparse.issparse(X):
        return Ridge(alpha, solver="lsqr", tol=1e-14, max_iter=10**5).fit(X, y).coef_
    X, y = X.astype(float), y.astype(float)
    U, s, Vt = linalg.svd(X - X.mean(0), full_matrices=False, overwrite_a=True)
    keep = s > 1e-11 * s[0]
    return ((y - y.mean(0)).T @ U[:, keep] * (s[keep] / (s[keep] ** 2 + alpha))) @ Vt[keep]


def normal_equations(X, y, alpha):
    """Return coef by bare NumPy with no checks, working on the smaller side of X."""
    n, d = X.shape
    mean, y = np.ones(n, X.dtype) @ X / n, y - y.mean(0)
    if n > d:
        gram, right = X.T @ X - n * np.outer(mean, mean), X.T @ y
    else:
        X = X - mean
        gram, right = X @ X.T + 1, y  # The 1 fills the direction that centring removed.
    gram.flat[:: len(gram) + 1] += alpha
    found = linalg.cho_solve(linalg.cho_factor(gram, check_finite=False), right, check_finite=False)
    return found.T if n > d else found.T @ X


def peers(X, y, alpha):
    """Return, by name, a call that gives coef for each peer that suits the problem."""
    if sparse.issparse(X):
        return {
            f"lsqr {tol}": lambda tol=tol: Ridge(alpha, solver="lsqr", tol=tol).fit(X, y).coef_
            for tol in (1e-8, 1e-10)
        }
    found = {
        "normal equations": lambda: normal_equations(X, y, alpha),
        "Ridge": lambda: Ridge(alpha).fit(X, y).coef_,
    }
    if not alpha:
        found["lstsq"] = lambda: np.linalg.lstsq(X - X.mean(0), y - y.mean(0))[0].T
    return found


def error_measure(X, y, alpha):
    """Return a function from coef to the error that fastgd's tol bounds."""
    right = truth(X, y, alpha)
    spread = np.sqrt((X * X).mean(0)) if sparse.issparse(X) else X.std(0, dtype=float)
    size = max(abs(right * spread).max(), y.std())
    return lambda coef: abs((coef - right) * spread).max() / size
