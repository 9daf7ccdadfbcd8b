"""predict, score, partial_fit and summary; and fits of X held in other ways."""

import numpy as np
import pandas as pd
import pytest
from report import DRAWN
from scipy import sparse
from sklearn.linear_model import Ridge
from speed_map import between, normal_equations
from workloads import gaussian, random_csr

from fastgd import GDRegressor, loss_gradient


@pytest.fixture
def duel(race):
    def run(table, case, ours, peer, seconds=0.3):
        race(table, case, "fastgd", ours, seconds=seconds)
        race(table, case, "peer", peer, seconds=seconds)

    return run


@pytest.mark.parametrize("turn", range(15))
@pytest.mark.parametrize("kind", ["one target", "many targets"])
def test_predict(duel, seed, kind, turn):
    rng = np.random.default_rng([seed, kind == "one target", turn])
    d, k = between(rng, 2, 2000), 1 if kind == "one target" else between(rng, 2, 5000)
    X = np.asarray(rng.random((between(rng, 10, 2e7 / max(d, k)), d)), order="CF"[turn % 2])
    model = GDRegressor(alpha=1.0).fit(X[:9], rng.random((9, k)).squeeze())
    case = f"{kind}: {len(X):,} × {d:,}, {'CF'[turn % 2]}" + f", {k:,} targets" * (k > 1)
    coef, intercept = model.coef_, model.intercept_
    duel(f"predict{DRAWN}", case, lambda: model.predict(X), lambda: X @ coef.T + intercept, 0.1)


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "chunk"),
    [(50_000, 30, 15), (200_000, 30, 2000), (50_000, 120, 60), (20_000, 1000, 500)],
)
def test_stream(duel, n, d, chunk, correlated):
    X, y = gaussian(n, d, correlated)

    def stream():
        model = GDRegressor(alpha=1.0)
        for start in range(0, n, chunk):
            model.partial_fit(X[start : start + chunk], y[start : start + chunk])
        return model.coef_

    case = f"{n:,} × {d:,} in chunks of {chunk:,}" + ", correlated" * correlated
    duel("`partial_fit`, beside `Ridge.fit`", case, stream, lambda: Ridge().fit(X, y), 1)


@pytest.mark.parametrize(("levels", "dropped"), [(500, 0), (2500, 1), (4500, 0)])
def test_summary(duel, levels, dropped):
    rng, n = np.random.default_rng(0), 200_000
    worker = rng.integers(levels * 4 // 5, size=n)
    firm = (worker // 4 + (rng.random(n) < 0.05) * rng.integers(-1, 2, n)) % (levels // 5)
    dummies = (sparse.csr_array((np.ones(n), c, np.arange(n + 1))) for c in (worker, firm))
    X = sparse.hstack([rng.random((n, 2)), *(block[:, dropped:] for block in dummies)], "csr")
    model = GDRegressor().fit(X, y := rng.standard_normal(n))
    duel(
        "`summary`, beside a Gram matrix and `eigh`",
        f"{n:,} × {X.shape[1]:,} dummies, {'independent' if dropped else 'dependent'}",
        lambda: model.summary(X, y),
        lambda: np.linalg.eigh((X.T @ X).toarray()),
        seconds=2,
    )


@pytest.mark.parametrize("n", [2000, 10**6])
@pytest.mark.parametrize(
    "call",
    ["score", "20 textbook steps", "int8", "mixed frame", "memory map", "CSC fit", "CSC gradient"],
)
def test_other_ways(duel, tmp_path, call, n):
    X, y = random_csr(n, 200, 5) if "CSC" in call else gaussian(n, 20)
    if call == "memory map":
        np.save(tmp_path / "X.npy", X)
    X = {
        "int8": lambda: (20 * X).astype(np.int8),
        "mixed frame": lambda: pd.DataFrame(20 * X).astype({0: int, 1: "f4"}),
        "memory map": lambda: np.load(tmp_path / "X.npy", mmap_mode="r"),
    }.get(call, lambda: X.tocsc() if "CSC" in call else X)()
    model = GDRegressor(alpha=1.0).fit(X, y)
    coef, textbook = model.coef_, GDRegressor(learning_rate=0.1 / n, max_iter=20, tol=0)

    def numpy_steps():
        theta = np.zeros(20)
        for _ in range(20):
            theta -= 0.1 / n * (X.T @ (X @ theta - y))

    fits = lambda: model.fit(X, y), lambda: normal_equations(np.asarray(X, float), y, 1.0)
    contestants = {
        "score": (
            lambda: model.score(X, y),
            lambda: 1 - np.mean((y - X @ coef - model.intercept_) ** 2) / y.var(),
        ),
        "20 textbook steps": (lambda: textbook.fit(X, y), numpy_steps),
        "CSC fit": (fits[0], lambda: Ridge(solver="lsqr", tol=1e-8).fit(X, y)),
        "CSC gradient": (lambda: loss_gradient(coef, X, y), lambda: X.T @ (X @ coef - y)),
    }.get(call, fits)
    duel("other ways", f"{call}, {n:,} × {X.shape[1]}", *contestants)
