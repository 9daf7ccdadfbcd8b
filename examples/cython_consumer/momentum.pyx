# cython: freethreading_compatible=True
"""Gradient descent with momentum, on fastgd's kernels and without the GIL."""

from cython cimport floating

from fastgd.cython_api cimport loss_gradient_f32, loss_gradient_f64, update_theta

import numpy as np


def descend(
    const floating[:, ::1] X, const floating[::1] y, double rate, double momentum, int steps
):
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], j
    if y.shape[0] != n:
        raise ValueError("X and y differ in length")
    result = np.zeros(d)
    cdef double[::1] theta = result, gradient = np.empty(d), velocity = np.zeros(d)
    with nogil:
        for _ in range(steps):
            if floating is float:
                loss_gradient_f32(&theta[0], &X[0, 0], &y[0], n, d, &gradient[0])
            else:
                loss_gradient_f64(&theta[0], &X[0, 0], &y[0], n, d, &gradient[0])
            for j in range(d):
                velocity[j] = momentum * velocity[j] + gradient[j]
            update_theta(&theta[0], &velocity[0], rate, d)
    return result
