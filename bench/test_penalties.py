"""One penalised fit beside its peers, each at the loosest tolerance that makes it right."""

import contextlib
import functools
import importlib
import time

import numpy as np
import pytest
from report import DRAWN
from sklearn.linear_model import ElasticNet, LinearRegression
from workloads import autoregressive, documents, penalised_optimum

from fastgd import GDRegressor

pytestmark = pytest.mark.filterwarnings("ignore")
ALLOWED, PATIENCE = 1e-6, 15  # seconds, after which no tighter tolerance is tried


def peers(X, alpha, l1_ratio, positive):
    """Each is a function from a tolerance to an estimator."""
    (n, d), shared = X.shape, {"alpha": alpha / X.shape[0], "l1_ratio": l1_ratio}
    is_tall = n > d and isinstance(X, np.ndarray)
    with contextlib.suppress(ImportError):
        skglm = importlib.import_module("skglm")
        yield (
            "skglm",
            lambda tol: skglm.ElasticNet(**shared, positive=positive, tol=tol, max_iter=500),
        )
    if positive:
        yield "scikit-learn", lambda tol: LinearRegression(positive=True)
    else:
        yield (
            "scikit-learn",
            lambda tol: ElasticNet(**shared, precompute=is_tall, tol=tol, max_iter=10**4),
        )
        with contextlib.suppress(ImportError):
            celer = importlib.import_module("celer")
            yield "celer", lambda tol: celer.ElasticNet(**shared, tol=tol)
    with contextlib.suppress(ImportError):
        glum = importlib.import_module("glum")
        bounds = {"lower_bounds": np.zeros(d), "solver": "irls-cd"} if positive else {}
        if is_tall:  # It holds a d × d matrix.
            yield (
                "glum",
                lambda tol: glum.GeneralizedLinearRegressor(
                    **shared, **bounds, gradient_tol=n * tol
                ),
            )


def run(race, table, case, X, y, share, l1_ratio=1.0, positive=False, names=None, seconds=2.0):
    alpha = share * abs((y - y.mean()) @ X).max() / l1_ratio
    model = GDRegressor(alpha=alpha, l1_ratio=l1_ratio, positive=positive)
    signs, terms = np.sign(model.fit(X, y).coef_), (alpha * l1_ratio, alpha * (1 - l1_ratio))
    intercept, coef = penalised_optimum(X, y, signs, *terms, positive)
    right = X @ coef + intercept

    def error(fit):
        """In the fitted values, on which every optimum agrees."""
        return np.std(X @ fit.coef_ - right) / y.std()

    race(table, case, "fastgd", lambda: model.fit(X, y), error, 1e-11, seconds)
    for name, make in peers(X, alpha, l1_ratio, positive):
        if names is None or name in names:
            for tol in (1e-4, 1e-6, 1e-8, 1e-10, 1e-12):
                started = time.perf_counter()
                if (
                    error(make(tol).fit(X, y)) <= ALLOWED
                    or time.perf_counter() > started + PATIENCE
                ):
                    break
            race(table, case, name, functools.partial(make(tol).fit, X, y), error, ALLOWED, seconds)


@pytest.mark.parametrize("shape", [(500_000, 100), (50_000, 1000), (500, 20_000)], ids=str)
def test_lasso(race, shape):
    run(race, "one fit", "lasso, {:,} × {:,}".format(*shape), *autoregressive(*shape), 0.01)


def test_non_negative(race):
    run(
        race,
        "one fit",
        "non-negative, 500,000 × 100",
        *autoregressive(500_000, 100),
        0,
        positive=True,
    )


@pytest.mark.parametrize("share", [0.1, 0.01])
def test_text(race, share):
    case = f"20,000 × 100,000, {share:g} of the largest alpha"
    run(race, "lasso on text", case, *documents(20_000, 100_000), share)


@pytest.mark.parametrize("kind", ["lasso", "elastic net", "non-negative", "text"])
@pytest.mark.parametrize("draw", range(10))
def test_drawn(race, seed, kind, draw):
    rng = np.random.default_rng([seed, draw, len(kind)])
    n = int(10 ** rng.uniform(1.7, 5))
    d = int(10 ** rng.uniform(0.7, min(4.3, 7 - np.log10(n))))
    if kind == "text":
        n, d, length = (int(10 ** rng.uniform(*ends)) for ends in ((2.7, 4.3), (3.3, 5), (1, 2.3)))
        X, y = documents(n, d, length, rng)
    else:
        d = min(d, n, 1000) if kind == "non-negative" else d
        X, y = autoregressive(n, d, rng.choice([0, 0.7, 0.95]), rng)
    share = 10 ** rng.uniform(-3 if n > d else -2, -0.7) * (kind != "non-negative")
    l1_ratio = rng.choice([0.1, 0.5]) if kind == "elastic net" else 1
    # Where X is large and wide, scikit-learn is never the fastest, and takes minutes.
    names = ["skglm"] + ["scikit-learn"] * (n >= d or X.size < 1e6)
    table, case = f"penalised fit{DRAWN}", f"{kind}: {n:,} × {d:,}"
    run(race, table, case, X, y, share, l1_ratio, kind == "non-negative", names, seconds=0.3)
