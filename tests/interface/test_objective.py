"""`loss_gradient` and `step`: their values, writing in place, bad arguments and light imports."""

import numpy as np
import pandas as pd
import pytest
from helpers import lapack_coef, make_data, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from fastgd import loss_gradient, step

X, y = make_data(50, 3)


def test_drives_scipy_minimize():
    result = minimize(loss_gradient, np.zeros(3), args=(X, y), jac=True, tol=1e-10)
    assert_allclose(result.x, lapack_coef(X, y, fit_intercept=False), rtol=1e-7)


@pytest.mark.parametrize("weight", [None, np.ones(50)])
@pytest.mark.parametrize("out", [np.full(3, np.nan), np.full(6, np.nan)[::2]])
def test_out_receives_the_gradient(weight, out):
    assert loss_gradient(np.ones(3), X, y, sample_weight=weight, out=out)[1] is out
    assert_array_equal(out, loss_gradient(np.ones(3), X, y)[1])


def test_out_may_be_theta():
    theta = np.ones(3)
    loss_gradient(theta, X, y, out=theta)
    assert_array_equal(theta, loss_gradient(np.ones(3), X, y)[1])


def test_lists_frames_and_integers_are_converted():
    whole = (10 * X).astype(np.int16)
    right = loss_gradient(np.array([1.0, 2, 3]), whole.astype(float), y)
    for form in (whole, whole.tolist(), pd.DataFrame(whole), whole.astype(">f8")):
        loss, gradient = loss_gradient([1, 2, 3], form, pd.Series(y))
        assert_allclose([loss, *gradient], [right[0], *right[1]], rtol=1e-14)


@pytest.mark.parametrize("theta", [np.ones(3), np.ones(6)[::2], np.ones((3, 1))])
def test_step_updates_in_place_and_returns_the_loss_before(theta):
    loss, gradient = loss_gradient(theta, X, y)
    right = theta - 0.01 * gradient
    assert step(theta, X, y, 0.01) == loss
    assert_array_equal(theta, right)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "theta", [np.ones(3, np.float32), np.ones(3, int), [1.0, 1, 1], read_only(np.ones(3))]
)
def test_arrays_written_in_place_must_be_writable_float64(theta):
    with pytest.raises(ValueError, match="theta is written in place"):
        step(theta, X, y, 0.01)
    with pytest.raises(ValueError, match="out is written in place"):
        loss_gradient(np.ones(3), X, y, out=theta)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": np.ones(4)}, "theta must have shape"),
        ({"theta": np.ones((3, 2))}, "theta must have shape"),
        ({"y": y[1:]}, "y has 49"),
        ({"X": X[:, 0]}, "X must have two dimensions"),
        ({"X": X.astype("datetime64[s]")}, "X must hold numbers"),
        ({"out": np.ones(4)}, "out must have theta's shape"),
        ({"sample_weight": -np.ones(50)}, "sample_weight has negative"),
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        loss_gradient(**{"theta": np.ones(3), "X": X, "y": y, **change})


def test_import_is_light_and_leaves_the_process_alone():
    output = run_python("""
    import os, sys
    import numpy as np

    def threads():
        return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0

    before = threads()
    import fastgd, fastgd.cython_api
    assert threads() == before
    tiny = sys.float_info.min
    assert tiny / 4 > 0 and (tiny / 4) * 4 == tiny, "subnormals are flushed"
    assert 1 + float("1e-17") == 1 == 1 - float("1e-17"), "the rounding mode has changed"

    fastgd.step(np.ones(2), np.ones((3, 2)), np.ones(3), 0.1, sample_weight=[1, 2, 3])
    print(sorted({"scipy", "sklearn", "matplotlib", "joblib"} & set(sys.modules)))
    fastgd.solve(np.eye(3), np.ones(3))
    print(sorted({"sklearn", "matplotlib"} & set(sys.modules)))
    """)
    assert output.split() == ["[]", "[]"]
