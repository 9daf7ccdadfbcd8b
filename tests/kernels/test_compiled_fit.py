"""The compiled fit, mostly through lstsq. It is repeated under the sanitizers and emulators."""

import numpy as np
import pytest
from exact import solve_exactly
from helpers import assert_as_alone, assert_same, correlate, dense
from numpy.testing import assert_allclose

from fastgd import lstsq
from fastgd._data import wrap
from fastgd._kernels import threads
from fastgd._kernels.fastgd_driver import compiled_lstsq


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(1, 1), (50, 3), (3, 50), (9, 9), (70, 33), (33, 70), (140, 130), (130, 140)]
)
def test_agrees_with_numpy(rng, shape, order, targets):
    a = np.asarray(rng.standard_normal(shape), order=order)
    b = rng.standard_normal((shape[0], *targets))
    (solution, residuals, rank, singular_values), right = lstsq(a, b), np.linalg.lstsq(a, b)
    assert_allclose(solution, right[0], atol=1e-11, strict=True)
    assert_allclose(residuals, np.atleast_1d(((a @ solution - b) ** 2).sum(axis=0)), 1e-12, 1e-20)
    assert (residuals.shape, rank, singular_values) == (targets or (1,), right[2], None)


@pytest.mark.parametrize("seed", range(100))
def test_whatever_compiled_code_accepts_is_right_to_the_last_digit(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(1, 24, 2)
    condition = 10 ** rng.uniform(0, 7)
    a = correlate(rng.standard_normal((max(n, d), min(n, d))), condition)
    a = a * 10 ** rng.uniform(-9, 9, d) if n >= d else a.T * 10 ** rng.uniform(-1, 1, d)
    b = a @ rng.standard_normal(d) * rng.integers(2) + rng.standard_normal(n)
    if found := compiled_lstsq(a, b, None):
        right, lengths = (
            solve_exactly(a, b, None, False, min_norm=n < d)["coef"],
            np.hypot.reduce(a),
        )
        size = max(abs(right * lengths).max(), np.hypot.reduce(b))
        assert abs((found[0] - right) * lengths).max() <= 2**-51 * size
    assert found or condition > 1e4


@pytest.mark.parametrize(
    "shape",
    [
        (20, 2),
        (3, 11),
        (70, 9),
        (200, 40),
        (40_000, 8),
        pytest.param((600, 70), marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("targets", [(), (2,)])
def test_odd_problems_do_not_disturb_a_stack(rng, shape, targets):
    a, b = rng.standard_normal((2, 5, *shape)), rng.standard_normal((2, 5, shape[0], *targets))
    a[0, 1], a[0, 2, :, 0], a[0, 3, -1], a[1, 0, :, 1], b[1, 3] = 0, 0, 0, a[1, 0, :, 0], 0
    a[1, 1] *= 1e200
    a[1, 2] *= 1e-200
    found = assert_as_alone(a, b)
    for index in np.ndindex(2, 5):
        right = np.linalg.lstsq(a[index], b[index])
        assert_allclose(found.solution[index], right[0], atol=1e-11 * abs(right[0]).max())
        assert found.rank[index] == right[2]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.astype("f4"),
        lambda a: a.astype("f2"),
        lambda a: (9 * a).astype(">i4"),
        lambda a: a[::-1, :, ::-1],
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        np.asfortranarray,
        lambda a: a.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    ],
)
def test_stacks_in_any_dtype_and_layout(rng, monkeypatch, view):
    monkeypatch.setattr("fastgd._lstsq._CONVERTED_ELEMENTS", 250)
    a, b = view(rng.standard_normal((2, 3, 25, 3))), rng.standard_normal((2, 3, 25))
    assert_allclose(lstsq(a, b).solution, lstsq(np.ascontiguousarray(dense(a)), b)[0], rtol=1e-15)


def test_bits_do_not_depend_on_threads(rng, monkeypatch):
    monkeypatch.setattr(threads, "_core_count", lambda: 5)
    for shape in [(3001, 30, 4), (3, 30_000, 20), (40_000, 100), (100, 4000)]:
        a, b = rng.standard_normal(shape), rng.standard_normal(shape[:-1])
        for n_threads in (2, 5):
            assert_same(lstsq(a, b, n_threads=n_threads), lstsq(a, b, n_threads=1))


@pytest.mark.parametrize("seed", range(40))
def test_with_an_intercept_weights_and_a_ridge(seed):
    rng = np.random.default_rng(seed)
    d, k, alpha = rng.integers(1, 12), rng.integers(1, 4), rng.choice([0, 1e-3, 50])
    n = rng.integers(2 * d + 3, 90)
    X = correlate(rng.standard_normal((n, d)), 30) + 10 ** rng.uniform(-1, 6, d)
    X = np.asarray(np.c_[X * 10 ** rng.uniform(-3, 3, d), np.full(n, 0.1)], order="CF"[seed % 2])
    y, weight = rng.standard_normal((n, k)) + 100, rng.random(n) * (np.arange(n) != 1)
    steps = wrap(X, y, weight, None).compiled_fit((0, alpha, False), True, 1e-12)
    loss = 0
    for theta, target in zip(steps.thetas[-1], y.T, strict=True):
        right = solve_exactly(X[:, :d], target, weight, True, alpha)
        assert_allclose(theta, [right["intercept"], *right["coef"], 0], rtol=1e-15)
        loss += weight @ (right["prediction"] - target) ** 2 + alpha * (right["coef"] ** 2).sum()
    assert_allclose(steps.losses[[0, -1]], [(weight @ y**2).sum() / 2, loss / 2], rtol=1e-12)
