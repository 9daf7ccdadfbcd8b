"""`predict`, `score`, `partial_fit` and `summary`; and fits of X held in other ways.

Each has one peer, which is the bare NumPy or SciPy expression where there is one. The peers often
compute less than fastgd does, so these answers are not compared.
"""

import numpy as np
import pandas as pd
import pytest
from cases import Case, contestants, judged, smoke
from report import DRAWN
from scipy import sparse
from sklearn.linear_model import Ridge
from speed_map import between, normal_equations
from workloads import gaussian, random_csr

from fastgd import GDRegressor, loss_gradient

both = contestants("fastgd", "peer")


def duel(table, label, ours, peer, is_quick=False):
    """Return the case in which the call `ours` meets the call `peer`."""
    return Case(table, label, judged({"fastgd": ours, "peer": peer}), is_quick)


def predict_case(seed, kind, turn):
    rng = np.random.default_rng([seed, kind == "one target", turn])
    d = between(rng, 2, 2000)
    k = 1 if kind == "one target" else between(rng, 2, 5000)
    n = between(rng, 10, 2e7 / max(d, k))
    order = "CF"[turn % 2]
    X = np.asarray(rng.random((n, d)), order=order)
    model = GDRegressor(alpha=1.0).fit(X[:9], rng.random((9, k)).squeeze())
    coef, intercept = model.coef_, model.intercept_
    return duel(
        f"predict{DRAWN}",
        f"{kind}: {n:,} × {d:,}, {order}" + f", {k:,} targets" * (k > 1),
        lambda: model.predict(X),
        lambda: X @ coef.T + intercept,
        is_quick=n * d * k < 10**5,
    )


@both
@pytest.mark.parametrize("turn", range(15))
@pytest.mark.parametrize("kind", ["one target", "many targets"])
@pytest.mark.benchmark(max_time=0.1)
def test_predict(race, seed, kind, turn, name):
    race(name, predict_case, seed, kind, turn)


def stream_case(n, d, chunk, correlated):
    X, y = gaussian(n, d, correlated)

    def stream():
        model = GDRegressor(alpha=1.0)
        for start in range(0, n, chunk):
            model.partial_fit(X[start : start + chunk], y[start : start + chunk])
        return model.coef_

    label = f"{n:,} × {d:,} in chunks of {chunk:,}" + ", correlated" * correlated
    return duel("`partial_fit`, beside `Ridge.fit`", label, stream, lambda: Ridge().fit(X, y))


@both
@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "chunk"),
    [(50_000, 30, 15), (200_000, 30, 2000), (50_000, 120, 60), (20_000, 1000, 500)],
)
@pytest.mark.benchmark(max_time=1)
def test_stream(race, n, d, chunk, correlated, name):
    race(name, stream_case, n, d, chunk, correlated)


def summary_case(levels, dropped):
    rng, n = np.random.default_rng(0), 200_000
    worker = rng.integers(levels * 4 // 5, size=n)
    firm = (worker // 4 + (rng.random(n) < 0.05) * rng.integers(-1, 2, n)) % (levels // 5)
    dummies = (sparse.csr_array((np.ones(n), c, np.arange(n + 1))) for c in (worker, firm))
    X = sparse.hstack([rng.random((n, 2)), *(block[:, dropped:] for block in dummies)], "csr")
    y = rng.standard_normal(n)
    model = GDRegressor().fit(X, y)
    return duel(
        "`summary`, beside a Gram matrix and `eigh`",
        f"{n:,} × {X.shape[1]:,} dummies, {'independent' if dropped else 'dependent'}",
        lambda: model.summary(X, y),
        lambda: np.linalg.eigh((X.T @ X).toarray()),
    )


@both
@pytest.mark.parametrize(("levels", "dropped"), [(500, 0), (2500, 1), (4500, 0)])
def test_summary(race, levels, dropped, name):
    race(name, summary_case, levels, dropped)


def other_way_case(call, n, folder):
    X, y = random_csr(n, 200, 5) if "CSC" in call else gaussian(n, 20)
    match call:
        case "int8":
            X = (20 * X).astype(np.int8)
        case "mixed frame":
            X = pd.DataFrame(20 * X).astype({0: int, 1: "f4"})
        case "memory map":
            np.save(folder / f"{n}.npy", X)
            X = np.load(folder / f"{n}.npy", mmap_mode="r")
        case "CSC fit" | "CSC gradient":
            X = X.tocsc()
    model = GDRegressor(alpha=1.0).fit(X, y)
    coef = model.coef_
    textbook = GDRegressor(learning_rate=0.1 / n, max_iter=20, tol=0)

    def numpy_score():
        return 1 - np.mean((y - X @ coef - model.intercept_) ** 2) / y.var()

    def numpy_steps():
        theta = np.zeros(20)
        for _ in range(20):
            theta -= 0.1 / n * (X.T @ (X @ theta - y))

    match call:
        case "score":
            calls = lambda: model.score(X, y), numpy_score
        case "20 textbook steps":
            calls = lambda: textbook.fit(X, y), numpy_steps
        case "CSC fit":
            calls = lambda: model.fit(X, y), lambda: Ridge(solver="lsqr", tol=1e-8).fit(X, y)
        case "CSC gradient":
            calls = lambda: loss_gradient(coef, X, y), lambda: X.T @ (X @ coef - y)
        case _:
            calls = lambda: model.fit(X, y), lambda: normal_equations(np.asarray(X, float), y, 1.0)
    return duel("other ways", f"{call}, {n:,} × {X.shape[1]}", *calls)


@both
@pytest.mark.parametrize("n", [smoke(2000), 10**6])
@pytest.mark.parametrize(
    "call",
    ["score", "20 textbook steps", "int8", "mixed frame", "memory map", "CSC fit", "CSC gradient"],
)
@pytest.mark.benchmark(max_time=0.3)
def test_other_ways(race, tmp_path_factory, call, n, name):
    race(name, other_way_case, call, n, tmp_path_factory.getbasetemp())
