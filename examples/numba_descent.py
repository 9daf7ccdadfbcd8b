"""Call fastgd's kernels from a numba function."""

import ctypes

import numba
import numpy as np
from numba.extending import get_cython_function_address

POINTER, SIZE, DOUBLE = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double

loss_gradient = ctypes.CFUNCTYPE(DOUBLE, POINTER, POINTER, POINTER, SIZE, SIZE, POINTER)(
    get_cython_function_address("fastgd.cython_api", "loss_gradient_f64")
)
update_theta = ctypes.CFUNCTYPE(None, POINTER, POINTER, DOUBLE, SIZE)(
    get_cython_function_address("fastgd.cython_api", "update_theta")
)


# The signature makes numba refuse any X that is not row-major float64.
@numba.njit("float64[::1](float64[:, ::1], float64[::1], float64, int64)", nogil=True)
def descend(X: np.ndarray, y: np.ndarray, learning_rate: float, steps: int) -> np.ndarray:
    n, d = X.shape
    if len(y) != n:
        raise ValueError("X and y differ in length")
    theta, gradient = np.zeros(d), np.empty(d)
    for _ in range(steps):
        loss_gradient(theta.ctypes, X.ctypes, y.ctypes, n, d, gradient.ctypes)
        update_theta(theta.ctypes, gradient.ctypes, learning_rate, d)
    return theta


if __name__ == "__main__":
    X = np.random.default_rng(0).standard_normal((1000, 3))
    theta = descend(X, X @ [1.0, 2.0, 3.0], 5e-4, 100)
    np.testing.assert_allclose(theta, [1, 2, 3], rtol=1e-12)
    print(theta)
