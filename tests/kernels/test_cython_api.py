"""The compiled interface, called through its capsules. examples/ has real callers."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from helpers import make_data
from numpy.testing import assert_allclose, assert_array_equal

import fastgd
from fastgd import cython_api

POINTER, SIZE, DOUBLE = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double
# Cython refuses to import a function whose signature has changed, so these may never change.
SIGNATURES = {
    "loss_gradient_f64": b"double (double const *, double const *, double const *, "
    b"Py_ssize_t, Py_ssize_t, double *)",
    "loss_gradient_f32": b"double (double const *, float const *, float const *, "
    b"Py_ssize_t, Py_ssize_t, double *)",
    "update_theta": b"void (double *, double const *, double, Py_ssize_t)",
}


def function(name, *types):
    get_pointer = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(*types)(get_pointer(cython_api.__pyx_capi__[name], SIGNATURES[name]))


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("n", "d"), [(0, 2), (5, 1), (100, 3), (70_001, 13)])
def test_loss_gradient_overwrites_the_gradient(bits, n, d):
    call = function(
        f"loss_gradient_f{bits}", DOUBLE, POINTER, POINTER, POINTER, SIZE, SIZE, POINTER
    )
    X, y = (array.astype(f"float{bits}") for array in make_data(n, d))
    theta, gradient = np.ones(d), np.full(d, np.nan)
    loss = call(theta.ctypes.data, X.ctypes.data, y.ctypes.data, n, d, gradient.ctypes.data)
    residual = X @ theta - y
    assert_allclose([loss, *gradient], [residual @ residual / 2, *(residual @ X)], rtol=1e-11)


def test_update_theta():
    call = function("update_theta", None, POINTER, POINTER, DOUBLE, SIZE)
    theta, gradient = np.ones(11), np.arange(11.0)
    call(theta.ctypes.data, gradient.ctypes.data, 0.1, 11)
    assert_array_equal(theta, 1 - 0.1 * gradient)


def test_include_path_holds_the_declarations():
    assert "loss_gradient_f32" in Path(fastgd.get_include(), "fastgd", "cython_api.pxd").read_text(
        "utf-8"
    )
