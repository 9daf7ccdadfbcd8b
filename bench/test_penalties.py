"""One penalised fit beside its peers, each at the loosest tolerance that makes it right."""

import contextlib
import importlib
import time

import numpy as np
import pytest
from cases import Case, Contestant, contestants, optional, smoke
from report import DRAWN
from sklearn.linear_model import ElasticNet, LinearRegression
from workloads import autoregressive, documents, penalised_optimum

from fastgd import GDRegressor

# The error that a peer may have, relative to y's deviation.
ALLOWED = 1e-6
# After a fit of this many seconds, no tighter tolerance is tried.
PATIENCE = 15

SKGLM = optional("skglm", "skglm")
everyone = contestants(
    "fastgd", SKGLM, "scikit-learn", optional("celer", "celer"), optional("glum", "glum")
)


def peers(X, alpha, l1_ratio, positive):
    """Return, by name, a function from a tolerance to an estimator for each peer that suits X."""
    n, d = X.shape
    is_tall = n > d and isinstance(X, np.ndarray)
    penalty = {"alpha": alpha / n, "l1_ratio": l1_ratio}

    def skglm(tol):
        estimator = importlib.import_module("skglm").ElasticNet
        return estimator(**penalty, positive=positive, tol=tol, max_iter=500)

    def scikit_learn(tol):
        if positive:
            return LinearRegression(positive=True)
        return ElasticNet(**penalty, precompute=is_tall, tol=tol, max_iter=10**4)

    def celer(tol):
        return importlib.import_module("celer").ElasticNet(**penalty, tol=tol)

    def glum(tol):
        estimator = importlib.import_module("glum").GeneralizedLinearRegressor
        bounds = {"lower_bounds": np.zeros(d), "solver": "irls-cd"} if positive else {}
        return estimator(**penalty, **bounds, gradient_tol=n * tol)

    found = {"skglm": skglm, "scikit-learn": scikit_learn}
    if not positive:
        found["celer"] = celer
    if is_tall:  # It holds a d × d matrix.
        found["glum"] = glum
    return found


def entrants(X, y, share, l1_ratio=1.0, positive=False):
    """Return the contestants for a fit at `share` of the alpha that zeroes every coefficient."""
    alpha = share * abs((y - y.mean()) @ X).max() / l1_ratio
    model = GDRegressor(alpha=alpha, l1_ratio=l1_ratio, positive=positive)
    signs = np.sign(model.fit(X, y).coef_)
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
    intercept, coef = penalised_optimum(X, y, signs, l1, l2, positive)
    right = X @ coef + intercept

    def error(fit):
        """Return the error in the fitted values, on which every optimum agrees."""
        return np.std(X @ fit.coef_ - right) / y.std()

    @contextlib.contextmanager
    def at_loosest_tolerance(make):
        for tol in (1e-4, 1e-6, 1e-8, 1e-10, 1e-12):
            deadline = time.monotonic() + PATIENCE
            if error(make(tol).fit(X, y)) <= ALLOWED or time.monotonic() > deadline:
                break
        estimator = make(tol)
        yield lambda: estimator.fit(X, y)

    found = {"fastgd": Contestant(lambda: model.fit(X, y), error, 1e-11)}
    for name, make in peers(X, alpha, l1_ratio, positive).items():
        found[name] = Contestant(at_loosest_tolerance(make), error, ALLOWED)
    return found


def dense_case(kind, n, d):
    share = 0.01 if kind == "lasso" else 0
    found = entrants(*autoregressive(n, d), share, positive=kind == "non-negative")
    return Case("one fit", f"{kind}, {n:,} × {d:,}", found)


@everyone
@pytest.mark.parametrize(
    ("kind", "n", "d"),
    [
        ("lasso", 500_000, 100),
        ("lasso", 50_000, 1000),
        ("lasso", 500, 20_000),
        ("non-negative", 500_000, 100),
    ],
)
def test_dense(race, kind, n, d, name):
    race(name, dense_case, kind, n, d)


def text_case(share):
    label = f"20,000 × 100,000, {share:g} of the largest alpha"
    return Case("lasso on text", label, entrants(*documents(20_000, 100_000), share))


@everyone
@pytest.mark.parametrize("share", [0.1, 0.01])
def test_text(race, share, name):
    race(name, text_case, share)


def drawn_case(seed, kind, turn):
    rng = np.random.default_rng([seed, turn, len(kind)])
    positive = kind == "non-negative"
    n = int(10 ** rng.uniform(1.7, 5))
    d = int(10 ** rng.uniform(0.7, min(4.3, 7 - np.log10(n))))
    if kind == "text":
        n, d, length = (int(10 ** rng.uniform(*ends)) for ends in ((2.7, 4.3), (3.3, 5), (1, 2.3)))
        X, y = documents(n, d, length, rng)
    else:
        d = min(d, n, 1000) if positive else d
        X, y = autoregressive(n, d, rng.choice([0, 0.7, 0.95]), rng)
    share = 10 ** rng.uniform(-3 if n > d else -2, -0.7)
    l1_ratio = rng.choice([0.1, 0.5]) if kind == "elastic net" else 1
    found = entrants(X, y, 0 if positive else share, l1_ratio, positive)
    if n < d and X.size >= 1e6:  # There it is never the fastest, and takes minutes.
        del found["scikit-learn"]
    return Case(f"penalised fit{DRAWN}", f"{kind}: {n:,} × {d:,}", found)


@contestants("fastgd", SKGLM, "scikit-learn")
@pytest.mark.parametrize("turn", [smoke(0), *range(1, 10)])
@pytest.mark.parametrize("kind", ["lasso", "elastic net", "non-negative", "text"])
@pytest.mark.benchmark(max_time=0.3)
def test_drawn(race, seed, kind, turn, name):
    race(name, drawn_case, seed, kind, turn)
