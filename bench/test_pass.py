"""One pass over X: `loss_gradient` beside NumPy and SciPy."""

import numpy as np
import pytest
from cases import Case, Contestant, contestants, judged
from report import DRAWN, READ
from speed_map import between
from workloads import gaussian, random_csr

from fastgd import loss_gradient, solve
from fastgd._kernels.fastgd_driver import Table

PEER = "NumPy or SciPy"
ORDERS = {"row-major": "C", "column-major": "F"}

# On a shared machine the memory's speed drifts over seconds, so the contestants take turns.
in_turns = pytest.mark.parametrize("turn", range(5))


def numpy_pass(theta, X, y):
    """Return a call for the loss and its gradient, by two products in X's own precision."""
    theta, residual = theta.astype(X.dtype), np.empty_like(y)

    def run():
        np.subtract(np.dot(X, theta, out=residual), y, out=residual)
        return np.vdot(residual, residual) / 2, np.dot(X.T, residual)

    return run


def gradient_error(theta, X, y):
    """Return a function that gives the relative error of the gradient in (loss, gradient)."""
    X = X.astype(np.float64, copy=False)
    right = X.T @ (X @ theta - y)
    return lambda answer: abs(answer[1] - right).max() / abs(right).max()


def plain_read(X):
    """Return a call that only adds up X's bytes, on fastgd's threads. No public call does that."""
    same_bytes = X.ravel("K").view(np.float64).reshape(-1, 100)
    return Table(same_bytes, None, None, None).read


class Values:
    """10⁸ standard normal values in each precision, of which the cases take views."""

    def __init__(self):
        self.float64 = np.random.default_rng(0).standard_normal(10**8)
        self.float32 = self.float64.astype(np.float32)


@pytest.fixture(scope="module")
def values():
    return Values()


def large_case(values, layout, dtype, d):
    X = getattr(values, dtype).reshape((-1, d), order=ORDERS[layout])
    rng = np.random.default_rng(1)
    theta, y = rng.standard_normal(d), rng.standard_normal(len(X)).astype(dtype)
    error = gradient_error(theta, X, y)
    entrants = {
        "fastgd": Contestant(lambda: loss_gradient(theta, X, y), error, 1e-12),
        "NumPy": Contestant(numpy_pass(theta, X, y), error, 1e-2),
        READ: Contestant(plain_read(X)),
    }
    return Case("pass", f"{layout} {dtype}, d = {d:,}", entrants)


@contestants("fastgd", "NumPy", READ)
@in_turns
@pytest.mark.parametrize("d", [8, 32, 100, 1000, 10_000])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.benchmark(max_time=0.4)
def test_large(race, values, layout, dtype, d, turn, name):
    race(name, large_case, values, layout, dtype, d)


def drawn_case(values, seed, layout, turn):
    rng = np.random.default_rng([seed, layout == "row-major", turn])
    size = between(rng, 1e3, 1e7)
    d = between(rng, 1, min(size, 1e5))
    n = size // d
    X = values.float64[: n * d].reshape((n, d), order=ORDERS[layout])
    theta, y = rng.standard_normal(d), rng.standard_normal(n)
    calls = {"fastgd": lambda: loss_gradient(theta, X, y), "NumPy": numpy_pass(theta, X, y)}
    entrants = judged(calls, gradient_error(theta, X, y), 1e-11)
    return Case(f"pass{DRAWN}", f"{layout}: {n:,} × {d:,}", entrants, is_quick=size < 10**6)


@contestants("fastgd", "NumPy")
@pytest.mark.parametrize("turn", range(40))
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.benchmark(max_time=0.05)
def test_drawn(race, values, seed, layout, turn, name):
    race(name, drawn_case, values, seed, layout, turn)


def targets_case(n, d, k):
    X, y = gaussian(n, d)
    theta = np.ones(d)
    if k > 1:
        theta, y = np.ones((d, k)), np.tile(y[:, None], k)
    calls = {"fastgd": lambda: loss_gradient(theta, X, y), PEER: numpy_pass(theta, X, y)}
    label = f"{n:,} × {d}" + f", {k} targets" * (k > 1)
    return Case("other passes", label, judged(calls, gradient_error(theta, X, y)))


@contestants("fastgd", PEER)
@in_turns
@pytest.mark.parametrize(("n", "d", "k"), [(10_000, 100, 1), (10**6, 100, 1), (10**6, 100, 8)])
@pytest.mark.benchmark(max_time=0.5)
def test_cache_and_targets(race, n, d, k, turn, name):
    race(name, targets_case, n, d, k)


def csr_case(d):
    X, y = random_csr(10**6, d, 20)
    theta = np.ones(d)

    def scipy_pass():
        residual = X @ theta - y
        return np.einsum("i,i", residual, residual) / 2, X.T @ residual

    calls = {"fastgd": lambda: loss_gradient(theta, X, y), PEER: scipy_pass}
    label = f"CSR 1,000,000 × {d:,}, 20 a row"
    return Case("other passes", label, judged(calls, gradient_error(theta, X, y)))


@contestants("fastgd", PEER)
@in_turns
@pytest.mark.parametrize("d", [1000, 100_000])
@pytest.mark.benchmark(max_time=0.5)
def test_csr(race, d, turn, name):
    race(name, csr_case, d)


def tiny_case():
    X, y = gaussian(100, 3)
    theta, out = np.ones(3), np.empty(3)
    calls = {"fastgd": lambda: loss_gradient(theta, X, y, out=out), PEER: numpy_pass(theta, X, y)}
    entrants = judged(calls, gradient_error(theta, X, y))
    return Case("other passes", "100 × 3, with `out=`", entrants, is_quick=True)


@contestants("fastgd", PEER)
@pytest.mark.benchmark(max_time=0.1)
@pytest.mark.smoke
def test_tiny_call(race, name):
    race(name, tiny_case)


def textbook_case():
    X, y = gaussian(100, 3)
    design = np.column_stack([np.ones(100), X])

    def numpy_loop():
        theta = np.zeros(4)
        for _ in range(1500):
            theta -= 1e-4 * (design.T @ (design @ theta - y))
        return theta[1:]

    calls = {
        "fastgd": lambda: solve(X, y, learning_rate=1e-4, max_iter=1500, tol=0).coef,
        PEER: numpy_loop,
    }
    right = numpy_loop()
    entrants = judged(calls, lambda coef: abs(coef - right).max())
    return Case("other passes", "1,500 textbook steps, 100 × 3", entrants)


@contestants("fastgd", PEER)
def test_textbook_loop(race, name):
    race(name, textbook_case)
