"""The GPU's backend, run on a card if there is one, and otherwise on the stand-ins.

On a card, add `-m "not slow"`, so that every tiling of the kernels is run.
"""

import pickle

import numpy as np
import pytest
from hard_cases import CASES, assert_right, dense, settings_of
from helpers import correlate, fit_error, make_data
from numpy.testing import assert_allclose, assert_array_equal

from fastgd import GDRegressor, loss_gradient, solve, step
from fastgd._data import wrap
from fastgd._types import DoubleDouble


@pytest.fixture
def needs_card(card):
    if not card:
        pytest.skip("no GPU")


@pytest.fixture
def torch(needs_card):
    return pytest.importorskip("torch")


@pytest.fixture(params=["cupy", "torch"])
def to_gpu(request, cupy, card):
    if request.param == "cupy":
        return cupy.asarray
    if not card:
        return lambda array: cupy.Tensor(array.copy())
    torch = pytest.importorskip("torch")
    return lambda array: torch.as_tensor(array).cuda()


@pytest.fixture
def to_host(cupy):
    return lambda array: cupy.from_dlpack(array).get()


@pytest.mark.parametrize(
    ("order", "dtype"),
    [
        ("C", "float32"),
        ("F", "float64"),
        pytest.param("C", "float64", marks=pytest.mark.long),
        pytest.param("F", "float32", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize(
    "shape", [(1, 1), (70_001, 8), (3001, 37), (2999, 100), (1003, 1000), (67, 5001), (35, 13_000)]
)
def test_passes_match_the_host(cupy, rng, shape, order, dtype):
    X, y = make_data(*shape, k=2)
    X, weight = np.asarray(X, dtype, order=order), rng.random(len(y)) * (np.arange(len(y)) != 5)
    coef, intercept = rng.standard_normal((2, shape[1])), DoubleDouble.of(np.array([1.0, 2]))
    host, gpu = wrap(X, y, weight, None), wrap(*map(cupy.asarray, (X, y, weight)), None)

    def sums_of(data, compensated):
        sums = data.gradient(coef, intercept, compensated=compensated)
        return np.c_[sums.gradient, sums.residuals, sums.squares]

    right, plain = sums_of(host, True), sums_of(gpu, False)
    assert_allclose(plain, right, rtol=1e-11, atol=1e-12 * abs(right[:, :-1]).max())
    assert_array_equal(sums_of(gpu, False), plain)
    assert_allclose(sums_of(gpu, True), right, rtol=1e-15)
    predictions = gpu.predict(coef, intercept.high, (2,)).get()
    assert_allclose(predictions, X @ coef.T + intercept.high, atol=1e-10)
    for gram in {False, shape[1] <= 1000}:
        ours, right = gpu.moments(gram=gram), host.moments(gram=gram)
        assert_allclose(ours.cross, right.cross, rtol=1e-9, atol=1e-9)
        assert_allclose(ours.squares, right.squares, rtol=1e-11, atol=1e-20)
        assert_allclose(ours.mean.high, right.mean.high, atol=1e-12)
        if gram:
            assert_allclose(np.tril(ours.gram), np.tril(right.gram), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("view", [np.s_[::-2, 1::2], np.s_[3:, 1:9], np.s_[:, :8]])
def test_views(cupy, view):
    X, y = make_data(500, 16)
    ours = solve(cupy.asarray(X)[view], cupy.asarray(y)[view[0]])
    assert_allclose(ours.coef, solve(X[view], y[view[0]]).coef, rtol=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(cupy, name, route):
    case = CASES[name]()
    X = cupy.asarray(case["X"] if isinstance(case["X"], np.ndarray) else dense(case["X"]))
    weight = cupy.asarray(case["sample_weight"]) if "sample_weight" in case else None
    model = GDRegressor(**settings_of(case)).fit(X, cupy.asarray(case["y"]), weight)
    assert_right(case, model.predict(X).get(), model.coef_)


@pytest.mark.parametrize(
    ("shape", "condition"),
    [
        ((1_500_000, 30), 1e3),
        ((1_500_000, 30), 1e8),
        ((40_000, 900), 1),
        pytest.param((1_500_000, 30), 1, marks=pytest.mark.long),
        pytest.param((40_000, 900), 1e3, marks=pytest.mark.long),
        pytest.param((40_000, 900), 1e8, marks=pytest.mark.long),
    ],
)
def test_large_fits_match_the_host(cupy, card, shape, condition):
    X, y = make_data(shape[0] if card else shape[0] // 20, shape[1])
    X = correlate(X, condition)
    assert fit_error(solve(cupy.asarray(X), cupy.asarray(y)).coef, solve(X, y).coef, X, y) < 2e-12


@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_estimator_holds_numpy_and_predicts_in_the_callers_library(rng, to_gpu, to_host, solver):
    (X, y), weight = make_data(300, 4), rng.random(300)
    arrays = [to_gpu(array) for array in (X, y, weight)]
    model = GDRegressor(solver=solver, alpha=2.0).fit(*arrays)
    right = GDRegressor(solver=solver, alpha=2.0).fit(X, y, weight)
    stored = pickle.dumps(model)
    assert b"cupy" not in stored
    assert b"torch" not in stored
    assert_allclose(pickle.loads(stored).predict(X), right.predict(X), rtol=1e-10)
    assert type(model.predict(arrays[0])) is type(arrays[0])
    assert_allclose(to_host(model.predict(arrays[0])), right.predict(X), rtol=1e-10)
    assert_allclose(model.score(*arrays), right.score(X, y, weight), rtol=1e-10)


def test_residuals_reach_the_host(to_gpu):
    X, y = make_data(300, 4)
    residuals = wrap(to_gpu(X), to_gpu(y), None, None).residuals(np.ones((1, 4)), np.ones(1))
    assert_allclose(residuals, y - X.sum(axis=1) - 1, atol=1e-13)


def test_summary_and_partial_fit(rng, to_gpu):
    (X, y), weight = make_data(300, 4), rng.random(300)
    arrays = [to_gpu(array) for array in (X, y, weight)]
    ours = GDRegressor().partial_fit(*arrays).summary(*arrays)
    right = GDRegressor().fit(X, y, weight).summary(X, y, weight)
    assert_allclose([*ours.stderr, ours.aic], [*right.stderr, right.aic], rtol=1e-10)


@pytest.mark.parametrize("k", [None, 3])
def test_loss_gradient_and_step(to_gpu, to_host, k):
    X, y = make_data(300, 4, k=k)
    start = np.ones((4, *y.shape[1:]))
    loss, gradient = loss_gradient(start, X, y)
    theta, out, X, y = map(to_gpu, (start, 0 * start, X, y))
    ours = loss_gradient(theta, X, y)
    assert type(ours[1]) is type(X)
    assert loss_gradient(theta, X, y, out=out)[1] is out
    assert_allclose([to_host(ours[1]), to_host(out)], [gradient] * 2, rtol=1e-12)
    assert_allclose([ours[0], step(theta, X, y, 1e-3)], loss, rtol=1e-13)
    assert_allclose(to_host(theta), start - 1e-3 * gradient, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32", "uint8", "bool"])
def test_tensor_dtypes(torch, rng, dtype):
    X, y = rng.integers(0, 2, (300, 4)), rng.standard_normal(300)
    tensors = torch.tensor(X).to("cuda", getattr(torch, dtype)), torch.tensor(y).cuda()
    assert_allclose(solve(*tensors).coef, solve(X, y).coef, rtol=1e-12)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_bfloat16_keeps_its_rounding(request, cupy, rng, library):
    X, y = rng.integers(-99, 99, (300, 4)) / 8, rng.standard_normal(300)  # exact in bfloat16
    if library == "cupy":
        ours = cupy.asarray(X.astype(pytest.importorskip("ml_dtypes").bfloat16))
    else:
        ours = request.getfixturevalue("torch").tensor(X).cuda().bfloat16()
    assert_array_equal(wrap(ours, None, None, None).rounding, [2.0**-7] * 4)
    assert_allclose(solve(ours, cupy.asarray(y), tol=1e-12).coef, solve(X, y).coef, rtol=1e-10)


@pytest.mark.usefixtures("needs_card")
def test_an_array_that_is_not_known_to_be_writable_is_only_read(cupy):
    class Immutable:
        """An array that exports itself as JAX does, with none of DLPack's flags."""

        def __dlpack_device__(self):
            return theta.__dlpack_device__()

        def __dlpack__(self, stream=None, **_):
            return theta.__dlpack__(stream=stream)

    (X, y), theta = map(cupy.asarray, make_data(30, 2)), cupy.ones(2)
    assert loss_gradient(Immutable(), X, y)[0] == loss_gradient(theta, X, y)[0]
    with pytest.raises(ValueError, match="theta is written in place"):
        step(Immutable(), X, y, 0.1)
    with pytest.raises(ValueError, match="out is written in place"):
        loss_gradient(cupy.zeros(2), X, y, out=Immutable())
    assert_array_equal(theta.get(), 1)


def test_waits_for_the_callers_stream(torch):
    X, y, theta = (torch.zeros(s, dtype=torch.float64, device="cuda") for s in ((999, 8), 999, 8))
    loss_gradient(theta, X, y)  # Compiling would hide a race.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        y += 2
        assert loss_gradient(theta, X, y)[0] == 2 * 999


def test_bad_input_is_named(to_gpu):
    X, y = make_data(30, 2)
    for call, message in [
        (lambda: solve(to_gpu(X), y), "y is on the host but X is on a GPU"),
        (lambda: solve(X, to_gpu(y)), "y is on a GPU but X is on the host"),
        (lambda: solve(to_gpu(X), to_gpu(y), sample_weight=y**2), "sample_weight is on the host"),
        (lambda: loss_gradient(np.ones(2), to_gpu(X), to_gpu(y)), "theta is on the host"),
        (lambda: loss_gradient(to_gpu(np.ones(2)), X, y), "theta is on a GPU"),
        (lambda: solve(to_gpu(X * np.nan), to_gpu(y)), "X contains NaN"),
        (lambda: solve(to_gpu(X + 1j), to_gpu(y)), "Complex data"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.usefixtures("needs_card")
def test_running_out_of_memory_is_a_clear_error(cupy):
    X, y = map(cupy.asarray, make_data(200_000, 50))
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(2**20)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="GPU memory"):
        solve(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_targets_are_taken_a_few_at_a_time(cupy, monkeypatch, method):
    X, y = make_data(60, 3, k=7)
    GDRegressor().fit(cupy.asarray(X), cupy.asarray(y))  # so that the module is imported
    monkeypatch.setattr("fastgd._data.backends.cuda.data._TARGETS_AT_A_TIME", 3)
    model = getattr(GDRegressor(), method)(cupy.asarray(X), cupy.asarray(y))
    assert_allclose(model.coef_, GDRegressor().fit(X, y).coef_, rtol=1e-12)
