"""How arrays pass to and from the GPU's code, with stand-ins for CuPy and for the launches."""

from functools import partial

import cupy_stand_in as cupy
import numpy as np
import pytest
from cupy_stand_in import Foreign, Tensor
from helpers import make_data
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from fastgd import loss_gradient, solve, step
from fastgd._data import wrap


@pytest.fixture(scope="module", autouse=True)
def stand_ins():
    with cupy.installed():
        yield


@pytest.mark.parametrize("hold", [cupy.ndarray, Tensor, Foreign])
@pytest.mark.parametrize(
    ("dtype", "rounding"), [(bfloat16, 2.0**-7), (np.float16, 2.0**-10), (np.float32, 2.0**-23)]
)
def test_narrow_floats_are_read_as_float32_and_keep_their_rounding(hold, dtype, rounding):
    X, y = (array.astype(dtype) for array in make_data(30, 2))
    data = wrap(hold(X), hold(y), hold(abs(y)), None)
    assert_array_equal(data.rounding, [rounding] * 2)
    for ours, given in ((data.X, X), (data.y, y), (data.weight, abs(y))):
        assert_array_equal(ours.get(), given.astype(np.float32), strict=True)


@pytest.mark.parametrize("hold", [cupy.ndarray, Tensor, Foreign])
def test_a_writable_array_is_written_in_place(hold):
    X, y = make_data(30, 2)
    theta, out, right = np.ones(2), np.zeros(2), X.T @ (X.sum(axis=1) - y)
    loss_gradient(hold(theta), hold(X), hold(y), out=hold(out))
    step(hold(theta), hold(X), hold(y), 1e-3)
    assert_allclose([out, theta], [right, 1 - 1e-3 * right], rtol=1e-12)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return Foreign(view)


UNWRITABLE = {
    "read-only": read_only,
    "exported as a copy": lambda a: Foreign(a, partial(a.__dlpack__, copy=True)),
    "exported without flags": lambda a: Foreign(a, lambda **_: a.__dlpack__()),
    "older than DLPack 1.0": lambda a: Foreign(a, lambda stream=None: a.__dlpack__()),
    "broadcast": lambda a: Tensor(np.broadcast_to(a[:1], 2)),
    "bfloat16 tensor": lambda a: Tensor(a.astype(bfloat16)),
    "bfloat16 array": lambda a: cupy.ndarray(a.astype(bfloat16)),
}


@pytest.mark.parametrize("kind", UNWRITABLE)
def test_an_unwritable_array_is_read_but_never_written(kind):
    (X, y), memory = make_data(30, 2), np.ones(2)
    theta, right = UNWRITABLE[kind](memory), loss_gradient(memory, X, y)[0]
    X, y = cupy.ndarray(X), cupy.ndarray(y)
    assert_allclose(loss_gradient(theta, X, y)[0], right, rtol=1e-13)
    with pytest.raises(ValueError, match="theta is written in place"):
        step(theta, X, y, 0.1)
    with pytest.raises(ValueError, match="out is written in place"):
        loss_gradient(cupy.ndarray(np.zeros(2)), X, y, out=theta)
    assert_array_equal(theta.host.astype(float), 1)


def test_running_out_of_memory_is_a_clear_error(monkeypatch):
    def refuse(*_, **__):
        raise cupy.OutOfMemoryError("8 bytes")

    monkeypatch.setattr(cupy, "empty", refuse)
    with pytest.raises(MemoryError, match=r"GPU memory for its work space \(8 bytes\)"):
        solve(*map(cupy.ndarray, make_data(30, 2)))


def test_arrays_on_two_cards_are_refused():
    X, y = map(Foreign, make_data(30, 2))
    y.__dlpack_device__ = lambda: (2, 1)
    with pytest.raises(ValueError, match="y and X are on different GPUs"):
        solve(X, y)


def test_one_number_is_every_rows_weight():
    X, y = make_data(30, 2)
    ours = solve(cupy.ndarray(X), cupy.ndarray(y), sample_weight=3, alpha=5.0)
    assert_allclose(ours.coef, solve(X, y, alpha=5 / 3).coef, rtol=1e-13)
