"""`lstsq`: its agreement with `solve` and NumPy, its ranks, stacks of problems and bad input."""

import tracemalloc

import dask.array as da
import nist
import numpy as np
import pandas as pd
import pytest
from hard_cases import CASES
from helpers import assert_as_alone, assert_same, run_python
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd import lstsq, solve


@pytest.mark.parametrize("name", nist.NAMES)
def test_nist_ceilings_alone_and_in_a_stack(name, reference_data):
    problem = nist.load(name, reference_data / "nist")
    a = np.c_[np.ones(len(problem.y)), problem.X] if problem.fit_intercept else problem.X
    found = assert_as_alone(np.stack([a, a]), np.stack([problem.y, -problem.y]))
    assert nist.lre(found.solution[0], problem.coef) >= nist.CEILINGS[name] - 0.3
    assert found.rank[0] == a.shape[1]


@pytest.mark.parametrize("name", CASES)
def test_gives_the_answer_of_solve(name):
    case = CASES[name]()
    X, y = case["X"], case["y"]
    assert_array_equal(lstsq(X, y).solution, solve(X, y, fit_intercept=False).coef.T)


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        lambda a: a.astype("i2"),
        pd.DataFrame,
        sparse.csr_array,
        sparse.csc_matrix,
        lambda a: da.from_array(a, (7, -1)),
    ],
)
@pytest.mark.parametrize("shape", [(20, 5), (5, 20)])
def test_takes_what_solve_takes_and_finds_the_rank(rng, hold, shape):
    a = (rng.integers(-5, 6, (shape[0], 3)) @ rng.integers(-5, 6, (3, shape[1]))).astype(float)
    b = rng.standard_normal((shape[0], 2))
    (solution, residuals, rank, _), right = lstsq(hold(a), b), np.linalg.pinv(a, 1e-10) @ b
    assert_allclose(solution, right, atol=1e-13)
    assert_allclose(residuals, ((a @ right - b) ** 2).sum(axis=0))
    assert rank == 3


def test_the_rank_of_a_large_sparse_matrix(rng):
    a = sparse.random_array((20_000, 1500), density=0.004, format="csr", random_state=rng)
    b = rng.standard_normal(20_000)
    assert lstsq(a, b).rank == lstsq(sparse.hstack([a, a[:, :7]]), b).rank == 1500


def test_leading_axes_broadcast(rng):
    a, b = rng.standard_normal((4, 9, 2)), rng.standard_normal(9)
    assert_same(lstsq(a, b), lstsq(a, np.tile(b, (4, 1))))
    assert_same(lstsq(a[:1], a), lstsq(a[[0] * 4], a))


def test_a_rolling_fit_copies_nothing(rng):
    X, y = rng.standard_normal((5000, 4)), rng.standard_normal(5000)
    a, b = sliding_window_view(X, 200, axis=0).swapaxes(1, 2), sliding_window_view(y, 200)
    tracemalloc.start()
    found = lstsq(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 30
    assert_array_equal(found.solution[1234], lstsq(X[1234:1434], y[1234:1434]).solution)


@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (0, 5, 3), (2, 0, 3)])
def test_nothing_to_fit(shape):
    solution, residuals, rank, _ = lstsq(np.ones(shape), np.ones(shape[:-1]))
    assert_array_equal(solution, np.zeros(shape[:-2] + shape[-1:]), strict=True)
    assert_array_equal(residuals, np.full((*shape[:-2], 1), shape[-2]))
    assert not np.any(rank)


@pytest.mark.parametrize("shape", [(9, 3), (3, 9)])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["a", "b"])
def test_a_value_that_is_not_finite_is_named_with_its_problem(rng, shape, fault, name):
    arrays = {"a": rng.random((2, 4, *shape)), "b": rng.random((2, 4, shape[0]))}
    arrays[name][1, 2].flat[1] = fault
    message = f"{name} contains {'NaN' if np.isnan(fault) else 'infinity'}"
    for index, where in [((), r"problem \(1, 2\): "), (1, "problem 2: "), ((1, 2), "")]:
        with pytest.raises(ValueError, match=f"^{where}{message}"):
            lstsq(arrays["a"][index], arrays["b"][index])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((5, 2)), np.ones(5), 1e-8), "rcond must be None or -1.*units"),
        ((np.ones((5, 2)), np.ones(4)), "a has 5 rows, b has 4"),
        ((np.ones(5), np.ones(5)), "a must have two dimensions"),
        ((np.ones((5, 2), complex), np.ones(5)), "Complex"),
        ((np.ones((3, 5, 2)), np.ones((3, 4))), r"b must have shape \(3, 5\)"),
        ((np.ones((3, 5, 2)), np.ones((2, 5))), r"b must have shape \(3, 5\)"),
        ((np.ones((3, 5, 2)), 1.0), r"b must have shape \(3, 5\)"),
        ((da.ones((3, 5, 2)), np.ones((3, 5))), "one problem at a time"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        lstsq(*arguments)


def test_imports_no_scikit_learn_and_for_plain_problems_no_scipy():
    code = """
    import sys
    import numpy as np
    import fastgd

    fastgd.lstsq(np.eye(3), np.ones(3), -1), fastgd.lstsq(np.eye(3)[None], np.ones((1, 3)))
    print("scipy" in sys.modules)
    print(fastgd.lstsq(np.ones((3, 2)), np.ones(3)).rank, "sklearn" in sys.modules)
    """
    assert run_python(code).split() == ["False", "1", "False"]
