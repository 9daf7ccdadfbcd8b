"""One pass: loss_gradient beside NumPy and SciPy."""

import itertools

import numpy as np
import pytest
from report import DRAWN, READ
from speed_map import between
from workloads import gaussian, random_csr

from fastgd import loss_gradient, solve
from fastgd._kernels.fastgd_driver import Table

# On a shared machine the memory's speed drifts over seconds, so the contestants take turns.
TURNS = range(5)


def numpy_pass(theta, X, y):
    theta, residual = theta.astype(X.dtype), np.empty_like(y)

    def run():
        np.subtract(np.dot(X, theta, out=residual), y, out=residual)
        return np.vdot(residual, residual) / 2, np.dot(X.T, residual)

    return run


def gradient_error(theta, X, y):
    X = X.astype(np.float64, copy=False)
    right = X.T @ (X @ theta - y)
    return lambda answer: abs(answer[1] - right).max() / abs(right).max()


@pytest.fixture(scope="module")
def values():
    double = np.random.default_rng(0).standard_normal(10**8)
    return {"float64": double, "float32": double.astype(np.float32)}


@pytest.fixture(
    scope="module",
    params=list(itertools.product("CF", ["float64", "float32"], [8, 32, 100, 1000, 10_000])),
    ids=lambda case: "-".join(map(str, case)),
)
def large(request, values):
    order, dtype, d = request.param
    X, rng = values[dtype].reshape((-1, d), order=order), np.random.default_rng(1)
    arguments = rng.standard_normal(d), X, rng.standard_normal(len(X)).astype(dtype)
    layout = "row-major" if order == "C" else "column-major"
    return f"{layout} {dtype}, d = {d:,}", arguments, gradient_error(*arguments)


@pytest.mark.parametrize("name", ["fastgd", "NumPy", READ])
@pytest.mark.parametrize("turn", TURNS)
def test_large(race, large, turn, name):
    case, arguments, error = large
    if name == READ:
        same_bytes = arguments[1].ravel("K").view(np.float64).reshape(-1, 100)
        return race("pass", case, name, Table(same_bytes, None, None, None).read, seconds=0.4)
    run = numpy_pass(*arguments) if name == "NumPy" else lambda: loss_gradient(*arguments)
    race("pass", case, name, run, error, 1e-2 if name == "NumPy" else 1e-12, seconds=0.4)


@pytest.mark.parametrize("turn", range(40))
@pytest.mark.parametrize("layout", ["row-major", "column-major"])
def test_drawn(race, seed, values, layout, turn):
    rng = np.random.default_rng([seed, layout == "row-major", turn])
    size = between(rng, 1e3, 1e7)
    d = between(rng, 1, min(size, 1e5))
    X = values["float64"][: size // d * d].reshape((-1, d), order="C" if "row" in layout else "F")
    arguments = rng.standard_normal(d), X, rng.standard_normal(len(X))
    contestants = {"fastgd": lambda: loss_gradient(*arguments), "NumPy": numpy_pass(*arguments)}
    case, error = f"{layout}: {len(X):,} × {d:,}", gradient_error(*arguments)
    for name, run in contestants.items():
        race(f"pass{DRAWN}", case, name, run, error, 1e-11, seconds=0.05)


@pytest.mark.parametrize("name", ["fastgd", "NumPy or SciPy"])
@pytest.mark.parametrize(("n", "d", "k"), [(10_000, 100, 1), (10**6, 100, 1), (10**6, 100, 8)])
@pytest.mark.parametrize("turn", TURNS)
def test_cache_and_targets(race, turn, n, d, k, name):
    X, y = gaussian(n, d)
    arguments = (np.ones(d), X, y) if k == 1 else (np.ones((d, k)), X, np.tile(y[:, None], k))
    run = (lambda: loss_gradient(*arguments)) if name == "fastgd" else numpy_pass(*arguments)
    case = f"{n:,} × {d}" + f", {k} targets" * (k > 1)
    race("other passes", case, name, run, gradient_error(*arguments), seconds=0.5)


@pytest.mark.parametrize("name", ["fastgd", "NumPy or SciPy"])
@pytest.mark.parametrize("d", [1000, 100_000])
@pytest.mark.parametrize("turn", TURNS)
def test_csr(race, turn, d, name):
    (X, y), theta = random_csr(10**6, d, 20), np.ones(d)

    def scipy_pass():
        residual = X @ theta - y
        return np.einsum("i,i", residual, residual) / 2, X.T @ residual

    run = (lambda: loss_gradient(theta, X, y)) if name == "fastgd" else scipy_pass
    case = f"CSR 1,000,000 × {d:,}, 20 a row"
    race("other passes", case, name, run, gradient_error(theta, X, y), seconds=0.5)


@pytest.mark.parametrize("name", ["fastgd", "NumPy or SciPy"])
def test_tiny_call(race, name):
    (X, y), theta, out = gaussian(100, 3), np.ones(3), np.empty(3)
    run = (
        (lambda: loss_gradient(theta, X, y, out=out))
        if name == "fastgd"
        else numpy_pass(theta, X, y)
    )
    race("other passes", "100 × 3, with `out=`", name, run, gradient_error(theta, X, y))


@pytest.mark.parametrize("name", ["fastgd", "NumPy or SciPy"])
def test_textbook_loop(race, name):
    X, y = gaussian(100, 3)
    design = np.column_stack([np.ones(100), X])

    def numpy_loop():
        theta = np.zeros(4)
        for _ in range(1500):
            theta -= 1e-4 * (design.T @ (design @ theta - y))
        return theta[1:]

    def ours():
        return solve(X, y, learning_rate=1e-4, max_iter=1500, tol=0).coef

    run, right = ours if name == "fastgd" else numpy_loop, numpy_loop()
    race("other passes", "1,500 textbook steps, 100 × 3", name, run, lambda c: abs(c - right).max())
