"""The compiled passes against NumPy. test_instruction_sets.py repeats these on each variant."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd import GDRegressor, loss_gradient, solve, step
from fastgd._data import wrap
from fastgd._kernels import threads
from fastgd._kernels.fastgd_driver import Table
from fastgd._types import DoubleDouble

SHAPES = [(1, 1), (1, 9), (7, 1), (8, 8), (9, 17), (65, 3), (257, 31), (1031, 70), (20, 2100)]
SHAPES += [(1100, 2), (33, 4), (12, 5), (2, 6), (41, 7), (300, 15), (300, 450)]
# Between them, every kernel with whole and broken Vecs, tiles and patches.
TARGETS = [1, 2, 3, 4, 5, 8, 13, 33, 205]
# Each turn pairs every shape with another count of targets.
TURNS = [[(shape, TARGETS[(i + turn) % 9]) for i, shape in enumerate(SHAPES)] for turn in (0, 4, 7)]
LAYOUTS = ["C", "F", "rows", "columns", "reversed", "strided", "unaligned", "csr32", "csr64", "csc"]


def arrange(X, layout):
    """The same values, held in another way. NaN surrounds views, to expose stray reads."""
    n, d = X.shape
    if layout == "csc":
        return sparse.csc_array(X)
    if layout.startswith("csr"):
        X = sparse.csr_array(X)
        X.indices, X.indptr = (v.astype(f"int{layout[3:]}") for v in (X.indices, X.indptr))
        return X
    padded = np.full((2 * n + 1, 2 * d + 1), np.nan, X.dtype, "F" if layout == "columns" else "C")
    view = {
        "C": np.empty_like(X, order="C"),
        "F": np.empty_like(X, order="F"),
        "rows": padded[1::2, 1 : d + 1],
        "columns": padded[1 : n + 1, 1::2],
        "reversed": padded[n:0:-1, :d],
        "strided": padded[1::2, 1::2],
        "unaligned": np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(n, d),
    }[layout]
    view[...] = X
    view.flags.writeable = False
    return view


def problem(rng, shape, dtype, k):
    X = (rng.standard_normal(shape) * (rng.random(shape) < 0.8)).astype(dtype)
    y = rng.standard_normal((shape[0], k)).astype(dtype)
    y = arrange(y, rng.choice(["C", "F", "strided"]))
    weight = rng.random(shape[0]) * (rng.random(shape[0]) < 0.8)
    weight[0] = 1
    return X, y, weight, rng.standard_normal((shape[1], k))


def layouts_and_turns():
    """Give each layout and type one turn in the default suite, and the other two in `-m long`."""
    for i, (layout, dtype) in enumerate(itertools.product(LAYOUTS, ["float32", "float64"])):
        for turn, cases in enumerate(TURNS):
            marks = () if turn == i % len(TURNS) else pytest.mark.long
            yield pytest.param(layout, dtype, cases, marks=marks, id=f"{layout}-{dtype}-{turn}")


@pytest.mark.parametrize(("layout", "dtype", "cases"), list(layouts_and_turns()))
class TestEveryShape:
    def test_gradient_matches_numpy(self, rng, layout, dtype, cases):
        for i, (shape, k) in enumerate(cases + [(shape, 1) for shape in SHAPES]):
            X, y, weight, theta = problem(rng, shape, dtype, k)
            if k == 1:
                y, theta = y[:, 0], theta[:, 0]
            given = weight if i % 3 else None
            residual = X.astype(float) @ theta - y
            weighed = (residual.T * (weight if i % 3 else 1)).T
            loss, gradient = loss_gradient(theta, arrange(X, layout), y, sample_weight=given)
            assert_allclose(loss, (weighed * residual).sum() / 2, rtol=1e-13)
            assert_allclose(gradient, X.T @ weighed, rtol=1e-12, atol=1e-11, strict=True)

    def test_sums_and_predictions_match_numpy(self, rng, layout, dtype, cases):
        for shape, k in cases:
            X, y, weight, theta = problem(rng, shape, dtype, k)
            data, rows = wrap(arrange(X, layout), y, weight, None), theta.T.copy()
            intercept = rng.standard_normal(k)
            fitted = X @ theta + intercept
            weighed = (fitted - y).T * weight
            assert_allclose(data.predict(rows, intercept, (k,)), fitted, 1e-12, 1e-12)
            for compensated in (False, True):
                sums = data.gradient(rows, DoubleDouble.of(intercept), compensated=compensated)
                assert_allclose(sums.gradient, weighed @ X, 1e-12, 1e-11)
                assert_allclose(sums.residuals, weighed.sum(1), 1e-12, 1e-12)
                assert_allclose(sums.squares, (weighed * (fitted - y).T).sum(1), 1e-12, 1e-12)
            sums = data.normal_product(rows, DoubleDouble.of(intercept))
            assert_allclose(sums.gradient, (fitted.T * weight) @ X, 1e-12, 1e-11)

    @pytest.mark.parametrize("gram", [False, True])
    def test_moments_match_numpy(self, rng, layout, dtype, cases, gram):
        for shape, k in (case for case in cases if case[0][1] < 1000):
            X, y, weight, _ = problem(rng, shape, dtype, k)
            data, d = wrap(arrange(X, layout), y, weight, None), shape[1]
            both = np.hstack([X, y], dtype=float)
            mean = weight @ both / weight.sum()
            scatter = ((both - mean).T * weight) @ (both - mean)
            moments = data.moments(gram=gram)
            assert_allclose(moments.mean.high, mean, atol=1e-13)
            assert_allclose(moments.squares, scatter.diagonal(), atol=1e-10)
            assert_allclose(moments.cross, scatter[d:, :d], atol=1e-10)
            if gram:
                assert_allclose(np.tril(moments.gram), np.tril(scatter[:d, :d]), atol=1e-10)
            else:
                if layout.startswith("cs"):
                    rough = data.sparse_gram(mean[:d], np.full(d, 2.0), weight.sum()).toarray()
                    rough = rough[:d, :d] - np.outer(rough[d, :d], rough[d, :d])
                else:
                    rough = data.single_precision_gram(
                        mean[:d], np.full(d, 2 / weight.sum() ** 0.5)
                    )
                assert_allclose(
                    np.tril(rough), np.tril(scatter[:d, :d]) * 4 / weight.sum(), atol=1e-5
                )


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
def test_compensated_gradient_survives_cancellation(rng, layout):
    X = 1e8 + rng.standard_normal((45, 11))
    theta, weight = rng.standard_normal(11), rng.random(45)
    y = X @ theta  # so that every residual is pure rounding
    exact = np.vectorize(Fraction, otypes=[object])
    right = (exact(weight) * (exact(X) @ exact(theta) - exact(y))) @ exact(X)
    data = wrap(arrange(X, layout), y, weight, None)
    sums = data.gradient(theta[None], DoubleDouble.of(np.zeros(1)), compensated=True)
    assert_allclose(sums.gradient[0], right.astype(float), rtol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    X, y, weight, theta = problem(rng, tuple(rng.integers(1, 60, 2)), float, k=2)
    X, change = arrange(X, LAYOUTS[seed % len(LAYOUTS)]), rng.standard_normal(theta.shape)
    up, here, down = (
        loss_gradient(theta + h * change, X, y, sample_weight=weight) for h in (1e-3, 0, -1e-3)
    )
    assert_allclose((up[0] - down[0]) / 2e-3, (here[1] * change).sum(), rtol=1e-8)


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        *itertools.product(["C", "F", "csr32"], [(130_003, 5), (9001, 77), (403, 2003)]),
        ("F", (16_500, 2050)),  # Only this layout is cut into slabs of rows at this size.
        pytest.param("C", (16_500, 2050), marks=pytest.mark.long),
        pytest.param("csr32", (16_500, 2050), marks=pytest.mark.long),
    ],
)
def test_bits_do_not_depend_on_threads(rng, monkeypatch, layout, shape):
    monkeypatch.setattr(threads, "_core_count", lambda: 7)
    values, y, _, theta = problem(rng, shape, float, k=1)
    X, y, theta = arrange(values, layout), y[:, 0], theta[:, 0]
    loss, gradient = loss_gradient(theta, X, y, n_threads=1)
    assert_allclose(gradient, values.T @ (values @ theta - y), rtol=1e-9)
    for n_threads in (2, 3, 7):
        other = loss_gradient(theta, X, y, n_threads=n_threads)
        assert other[0] == loss
        assert_array_equal(other[1], gradient)


@pytest.mark.parametrize("layout", ["C", "F", "csr64"])
def test_native_loop_matches_steps(rng, layout):
    X, y, weight, _ = problem(rng, (101, 5), float, k=2)
    X, theta = arrange(X, layout), np.zeros((5, 2))
    losses = [step(theta, X, y, 1e-3, sample_weight=weight) for _ in range(20)]
    settings = {"learning_rate": 1e-3, "max_iter": 20, "tol": 0, "fit_intercept": False}
    solution = solve(X, y, sample_weight=weight, **settings)
    assert_allclose(solution.coef, theta.T, rtol=1e-13)
    assert_allclose(solution.loss_curve[:-1], losses, rtol=1e-13)


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("where", ["X", "y", "theta", "weight"])
def test_nan_in_gives_nan_out_even_at_weight_zero(layout, where):
    arrays = {"X": np.ones((30, 3)), "y": np.ones(30), "theta": np.ones(3), "weight": np.ones(30)}
    arrays["weight"][2] = 0
    arrays[where][2] = np.nan
    X, y, theta, weight = arrays.values()
    assert np.isnan(loss_gradient(theta, arrange(X, layout), y, sample_weight=weight)[1]).all()


@pytest.mark.parametrize("layout", ["csr32", "csr64"])
@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("indices", 7, 3),
        ("indices", 0, -1),
        ("indptr", 2, 10**6),
        ("indptr", 9, 28),
        ("indptr", 3, -4),
    ],
)
def test_damaged_csr_is_refused(layout, array, place, value):
    X, y = arrange(np.ones((9, 3)), layout), np.ones(9)
    getattr(X, array)[place] = value
    data = wrap(X, y, None, None)
    for use in (
        lambda: loss_gradient(np.ones(3), X, y),
        lambda: solve(X, y),
        lambda: data.predict(np.ones((1, 3)), np.zeros(1), ()),
        lambda: data.gradient(np.ones((1, 3)), DoubleDouble.of(np.zeros(1)), compensated=True),
        data.magnitudes,
    ):
        with pytest.raises(ValueError, match="X is a damaged sparse matrix"):
            use()


def test_reference_read_visits_every_element(rng):
    X = rng.integers(0, 9, (40_003, 13)).astype(float)
    assert Table(X, None, None, None).read() == X.sum()


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("indptr", [[0, 3, 6], [1, 3, 6, 9], [0, 6, 3, 9], [0, 3, 6, 10], []])
def test_a_damaged_indptr_is_refused(form, indptr):
    X = form(np.ones((3, 3)))
    X.indptr = np.array(indptr, X.indices.dtype)
    with pytest.raises(ValueError, match="X is a damaged sparse matrix"):
        solve(X, np.ones(3))


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize(("shape", "k"), [((700, 300), 1), ((90, 5000), 2), ((400, 20), 900)])
def test_sums_that_are_shared_out_keep_their_bits(rng, monkeypatch, layout, shape, k):
    monkeypatch.setattr(threads, "_core_count", lambda: 7)
    X, y, weight, theta = problem(rng, shape, float, k)

    def results(n_threads):
        data, zero = wrap(arrange(X, layout), y, weight, n_threads), DoubleDouble.of(np.zeros(k))
        moments = data.moments(gram=shape[1] < 1000)
        gram = 0 if moments.gram is None else np.tril(moments.gram)
        sums, fitted = data.gradient(theta.T, zero), data.predict(theta.T, zero.high, (k,))
        return gram, moments.cross, moments.squares, sums.gradient, sums.squares, fitted

    for n_threads in (2, 7):
        for found, right in zip(results(n_threads), results(1), strict=True):
            assert_array_equal(found, right)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(5, 1, 1), (5, 30, 1), (9, 3000, 1), (2, 9, 40), (40, 9, 40), (770, 770, 770)]
)
def test_predict_refuses_what_is_not_finite(rng, n, d, k):
    model = GDRegressor(alpha=1.0).fit(rng.random((3, d)), rng.random((3, k)))
    X = rng.random((n, d))
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, rtol=1e-12)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        model.predict(X)
