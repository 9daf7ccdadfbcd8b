"""Small problems that trouble lasso solvers, drawn at random, and the KKT conditions."""

import numpy as np
from helpers import dense, one_hot
from scipy import sparse


def _gaussian(rng, n, d):
    return rng.standard_normal((n, d)) + rng.random() * rng.standard_normal((n, 1))


def _repeated(rng, n, d):
    X = rng.integers(-9, 10, (n, d)).astype(float)
    return X[:, rng.integers(d // 2 + 1, size=d)] * rng.choice([1, 1, 1, -1, 2, 0.25], d)


def _sums(rng, n, d):
    parts = rng.integers(-9, 10, (n, rank := d // 2 + 1)).astype(float)
    return np.c_[parts, parts @ rng.choice([0, 0, 0, 0.5, 1, -1], (rank, d - rank))]


def _dummies(rng, n, d):
    return np.c_[rng.standard_normal(n), one_hot(rng, n, rng.integers(2, 7, d // 5 + 1)).toarray()]


def _spectra(rng, n, d):
    peaks = np.exp(-(((np.linspace(0, 1, d) - rng.random((5, 1))) / 0.3) ** 2))
    return rng.random((n, 5)) @ peaks + 10 ** rng.uniform(-6, -2) * rng.standard_normal((n, d))


def _powers(rng, n, d):
    return rng.uniform(2, 7, (n, 1)) ** np.arange(1, min(d, 9) + 1)


def _rare(rng, n, d):
    return rng.integers(1, 3, (n, d)) * (rng.random((n, d)) < 2 / n) * 1.0


def _raw(rng, n, d):
    """Each column is in a unit of its own, and there may be many more of them than rows."""
    return rng.lognormal(size=(n, d := d + 12 * (n < 20))) * 10 ** rng.uniform(0, 6, d)


_MAKERS = (_gaussian, _repeated, _sums, _dummies, _spectra, _powers, _rare, _raw)
DESIGNS = {make.__name__[1:]: make for make in _MAKERS}


def draw(design, seed):
    """Return X of this design, y, the weights or None, and the settings of a penalised fit."""
    rng = np.random.default_rng([seed, list(DESIGNS).index(design)])
    n, d = int(rng.choice([6, 15, 60, 200])), int(rng.integers(2, 25))
    X = DESIGNS[design](rng, n, d)
    coef = rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.6)
    y = X @ (coef / (X.std(axis=0) + 0.1))
    y += 5 * rng.standard_normal() + rng.choice([1, 1, 1e-4]) * rng.standard_normal(n)
    if rng.random() < 0.3:
        X = X * 2.0 ** rng.integers(-12, 13, X.shape[1])
    weight = rng.integers(0, 4, n) + 1.0 * (np.arange(n) < 2) if rng.random() < 0.4 else None
    settings = {
        "l1_ratio": rng.choice([1, 1, 0.5, 0.02, 0]),
        "positive": bool(rng.random() < 0.4),
        "standardize": bool(rng.random() < 0.3),
        "fit_intercept": bool(rng.random() < 0.8),
    }
    pull = abs((y - y.mean()) @ X) / (X.std(axis=0) + 1e-9) ** settings["standardize"]
    depth = rng.choice([0.5, 1e-1, 1e-2, 1e-3, 1e-6, 0 if settings["positive"] else 1e-4])
    if design == "raw":  # The alpha was chosen with no regard for the units of X or y.
        return (
            X,
            y * 10 ** rng.uniform(0, 7),
            weight,
            settings | {"alpha": 10 ** rng.uniform(-3, 3)},
        )
    return X, y, weight, settings | {"alpha": float(pull.max() * depth)}


def spread(X, weight=None, about_mean=True):
    """Return each column's weighted standard deviation, or else its root mean square."""
    if sparse.issparse(X):
        shares = np.ones(X.shape[0]) / X.shape[0] if weight is None else weight / weight.sum()
        return np.sqrt(shares @ X.power(2) - (shares @ X * about_mean) ** 2)
    X = dense(X)
    X = X - X[0] if about_mean else X
    mean = np.average(X, axis=0, weights=weight) * about_mean
    return np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weight))


def fitted_values(coef, X, weight=None, fit_intercept=True):
    """Return X·coef in long double, less its weighted mean if there is an intercept."""
    X = dense(X).astype(np.longdouble)
    if fit_intercept:
        X = X - X[0]
        X = X - np.average(X, axis=0, weights=weight)
    return X @ coef


def objective(coef, X, y, weight=None, **settings):
    """Return J at the best intercept, and J's own rounding as docs/accuracy.md gives it."""
    alpha, l1_ratio = settings.get("alpha", 0), settings.get("l1_ratio", 0)
    w, centres = np.ones(len(y)) if weight is None else weight, settings.get("fit_intercept", True)
    residuals = fitted_values(np.append(coef, -1), np.c_[dense(X), y], weight, centres)
    scaled = coef * spread(X, weight) ** settings.get("standardize", False)
    penalty = alpha * (l1_ratio * abs(scaled).sum() + (1 - l1_ratio) * scaled @ scaled / 2)
    blur = 4 * np.finfo(float).eps * (abs(dense(X)) @ abs(coef) + abs(y))
    sizes = np.append(coef * spread(X, weight, centres), spread(y, weight, centres))
    rounding = w @ (blur * (abs(residuals) + blur)) + w.sum() * 1e-26 * sizes @ sizes
    return w @ residuals**2 / 2 + penalty, rounding


def violation(model, X, y, weight=None):
    """Return one target's largest violation of the KKT conditions, as a correlation with y."""
    coef, settings = model.coef_, model.get_params()
    alpha, l1_ratio = getattr(model, "alpha_", settings.get("alpha")), settings["l1_ratio"]
    w, centres = np.ones(len(y)) if weight is None else weight, settings["fit_intercept"]
    s = spread(X, weight) if settings["standardize"] else 1
    residual = X.astype(np.longdouble) @ coef + model.intercept_ - y
    offset = np.average(residual, weights=w) * centres
    gradient = (w * (residual - offset)) @ X + alpha * (1 - l1_ratio) * s * s * coef
    l1, pull = alpha * l1_ratio * s, -gradient if settings["positive"] else abs(gradient)
    breach = np.where(coef, abs(gradient + l1 * np.sign(coef)), np.maximum(pull - l1, 0))
    assert coef.min() >= 0 or not settings["positive"]
    x_std, y_std = spread(X, weight, centres), spread(y, weight, centres)
    return max((breach / np.where(x_std, x_std, np.inf)).max() / w.sum(), abs(offset)) / y_std
