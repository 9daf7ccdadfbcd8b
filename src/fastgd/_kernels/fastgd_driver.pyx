"""Chooses the instruction set, and runs the kernels on Python's arrays.

threadpoolctl finds a library by its file name, hence this module's.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN, fma

from fastgd._kernels.job cimport BAD_INDEX, UNSORTED_INDICES, Kernels

import importlib
import os
import sys

import numpy as np

from fastgd._kernels.threads import on_main_thread, thread_count

cdef extern from "cpu.hpp":
    bint has_avx2()
    bint has_avx512()
    bint is_amd()

cdef bint on_amd = is_amd()

include "buffers.pxi"
include "plan.pxi"


cdef bint corrupts_masks() except -1:
    """Before 12.2, which is Darwin 21.3, macOS can lose AVX-512's mask registers at a signal."""
    return sys.platform == "darwin" and list(map(int, os.uname().release.split("."))) < [21, 3]


SUPPORTED_ISAS = (
    ("baseline",) + ("avx2",) * has_avx2() + ("avx512",) * (has_avx512() and not corrupts_masks())
)
ISA = os.environ.get("FASTGD_ISA") or SUPPORTED_ISAS[len(SUPPORTED_ISAS) - 1]
if ISA not in SUPPORTED_ISAS:
    raise ImportError(
        f"FASTGD_ISA={ISA} is not an instruction set that fastgd can run on this machine; "
        f"unset it, or choose from {', '.join(SUPPORTED_ISAS)}"
    )
# Only now: even a variant's start-up code may use its instructions.
cdef const Kernels* kernels = <const Kernels*>PyCapsule_GetPointer(
    importlib.import_module(f"fastgd._kernels.{ISA}").table, "fastgd.kernels"
)
WIDE_COLUMNS = 2048  # From here on, a column-major tile with long runs outgrows any cache.
cdef object empty = np.empty, ndarray = np.ndarray


class UnsortedIndices(Exception):
    """A row of a CSR matrix repeats a column, or has its columns out of order."""


cdef int prepare(Plan* plan, n_threads, Py_ssize_t work_per_byte) except -1:
    cdef Py_ssize_t useful = min(
        plan.n_blocks, plan.job.n * row_bytes(&plan.job) // BYTES_PER_THREAD * work_per_byte
    )
    if useful > 1:
        plan.n_members = min(useful, thread_count(n_threads))
    if not is_one_slice(plan):
        plan.on_main_thread = on_main_thread()
    if not allocate(plan):
        raise MemoryError("no memory for the sums of a pass over X")
    return 0


cdef int run(Plan* plan) except -1:
    cdef int fault
    with nogil:
        fault = execute(plan)
    return raise_for(fault)


cdef int raise_for(int fault) except -1:
    if fault == BAD_INDEX:
        raise ValueError("X is a damaged sparse matrix: its indices or indptr are out of range")
    if fault == UNSORTED_INDICES:
        raise UnsortedIndices
    return 0


cdef int evaluate(
    Plan* plan, const double* theta, double alpha, bint fit_intercept, double* gradient,
    double* loss,
) except -1 nogil:
    """J and its gradient at theta, whose k rows are [intercept, coef]. Returns as `execute`."""
    cdef Py_ssize_t k = plan.job.k, d = plan.job.d, width = plan.job.width, t, j
    for t in range(k):
        plan.theta[k * width + t] = theta[t * (d + 1)]
        copy(plan.theta + t * width, theta + t * (d + 1) + 1, d)
    clear_sums(plan)
    cdef int fault = execute(plan)
    cdef const double* sums = plan.sums
    cdef double squares = 0
    for _ in range(k):
        squares += sums[width - 1]
        gradient[0] = sums[width - 2] if fit_intercept else 0
        for j in range(1, d + 1):
            gradient[j] = sums[j - 1] + alpha * theta[j]
            squares += alpha * theta[j] * theta[j]
        sums, theta, gradient = sums + width, theta + d + 1, gradient + d + 1
    loss[0] = squares / 2
    return fault


@cython.final
cdef class Table:
    """X, y and weights in this process's memory, as float32 or float64.

    X is an array with contiguous rows or columns, or (data, indices, indptr, d) of a CSR matrix.
    """

    cdef Job job
    cdef list views
    cdef object n_threads

    def __cinit__(self, X, y, weight, n_threads):
        cdef Job* job = &self.job
        cdef View values
        self.views, self.n_threads = [], n_threads
        if not (
            describe_csr(job, self.held(X[0]), self.held(X[1]), self.held(X[2]), X[3])
            if isinstance(X, tuple) else describe_dense(job, self.held(X))
        ):
            raise TypeError("the kernels cannot read X as it is")
        if y is not None:
            values = self.held(y)
            if values.element != REAL or values.buffer.ndim > 2 or values.rows != job.n:
                raise TypeError("the kernels need one real row of y for each of X")
            job.y, job.n_targets = values.strided, values.columns
        if weight is not None:
            values = self.held(weight)
            if not values.is_vector(REAL) or values.rows != job.n:
                raise TypeError("the kernels need one real weight for each row of X")
            job.weight = values.strided

    cdef View held(self, array):
        cdef View values = view(array)
        self.views.append(values)
        return values

    cdef int start_sweep(self, Plan* plan, Kernel kernel, theta, offset) except -1:
        cdef Py_ssize_t t, k = len(theta), d = self.job.d
        if not k:
            raise TypeError("theta must have a row")
        cdef View coef = readable_doubles(theta, "theta", (k, d))
        cdef View constants = readable_doubles(offset, "offset", (2, k))
        plan.job = self.job
        plan_sweep(plan, kernel, k, kernel == kernels.exact_sweep)
        prepare(plan, self.n_threads, (k + 1) // 2 * (1 + plan.has_low_parts))
        for t in range(k):
            copy(plan.theta + t * plan.job.width, coef.doubles() + t * d, d)
        copy(plan.theta + k * plan.job.width, constants.doubles(), 2 * k)
        return 0

    def sweep(self, theta, offset, bint targets, bint exact):
        """[Σ w r x, Σ w r, Σ w r²] for each row of theta, in high and low parts: (2, k, d + 2)."""
        cdef Plan plan
        cdef Py_ssize_t k = len(theta), d = self.job.d, row
        result = np.zeros((2, k, d + 2))
        cdef double* out = view(result).doubles()
        self.start_sweep(&plan, kernels.exact_sweep if exact else kernels.sweep, theta, offset)
        plan.job.n_targets *= targets
        try:
            run(&plan)
            for row in range(2 * k if exact else k):
                copy(out + row * (d + 2), plan.sums + row * plan.job.width, d)
                copy(out + row * (d + 2) + d, plan.sums + (row + 1) * plan.job.width - 2, 2)
        finally:
            release(&plan)
        return result

    def transposed_product(self):
        """(X.T @ y).T."""
        cdef Plan plan
        cdef Py_ssize_t k = self.job.n_targets, d = self.job.d, t, j
        result = empty((k, d))
        cdef double* out = view(result).doubles()
        self.start_sweep(&plan, kernels.sweep, np.zeros_like(result), np.zeros((2, k)))
        plan.job.sums_only = True
        try:
            run(&plan)
            for t in range(k):
                for j in range(d):
                    out[t * d + j] = -plan.sums[t * plan.job.width + j]
        finally:
            release(&plan)
        return result

    def predict(self, theta, offset, out):
        """Write X @ theta.T + offset[0] to out."""
        cdef Plan plan
        cdef View predictions = writable_doubles(out, "out", (self.job.n, len(theta)))
        self.start_sweep(&plan, kernels.predict, theta, offset)
        plan.job.predictions = predictions.doubles()
        try:
            run(&plan)
        finally:
            release(&plan)

    def products(self, shift, scale, bint gram, bint single):
        """Sums over Z = sqrt(w) · ([X, y, 1] − shift) · scale.

        Returns the diagonal of ZᵀZ for X's columns; each CSR column's count of entries; and the
        rows of ZᵀZ's lower triangle, all of them or those after X's.
        """
        cdef Plan plan
        cdef Py_ssize_t d = self.job.d, columns = d + self.job.n_targets + 1, j
        if np.shape(shift) != (columns - 1,) or np.shape(scale) not in ((), (columns - 1,)):
            raise TypeError("shift needs a value for each column of [X, y]; scale those, or one")
        plan.job = self.job
        # The textbook solver's bits may not depend on the threads, but it never needs these two.
        threads = thread_count(self.n_threads) if gram and (single or d >= WIDE_COLUMNS) else 1
        plan_products(&plan, kernels.single_products if single else kernels.products, gram, threads)
        cdef Py_ssize_t first = plan.job.first_row, width = plan.job.width
        padded = np.zeros((2, width))
        padded[0, :columns - 1], padded[1, :columns - 1], padded[1, columns - 1] = shift, scale, 1
        result = empty((2 + columns - first, width))
        cdef double* out = view(result).doubles()
        plan.job.shift = view(padded).doubles()
        plan.job.scale = plan.job.shift + width
        prepare(&plan, self.n_threads, 1 + d // 32 * gram)
        try:
            run(&plan)
            copy(out, plan.sums, len(result) * width)
        finally:
            release(&plan)
        for j in range(first, d):
            out[j] = out[(2 + j - first) * width + j]
        return result[0, :d], result[1, :d], result[2:, :columns]

    def descend(
        self, path, gradients, losses, double rate, double alpha, bint fit_intercept,
        double loss_limit,
    ):
        """Take textbook steps from path[0], whose rows are [intercept, coef].

        Fills gradients[i] and losses[i] at path[i], and path[i + 1], until losses is full or one
        passes the limit. Returns how many it filled.
        """
        cdef Plan plan
        cdef Py_ssize_t n_steps = len(losses), k = view(path).columns, d = self.job.d
        cdef Py_ssize_t size = k * (d + 1), step = 0
        cdef View thetas = writable_doubles(path[:n_steps + 1], "path", (n_steps + 1, k, d + 1))
        cdef View slopes = writable_doubles(gradients[:n_steps], "gradients", (n_steps, k, d + 1))
        cdef View values = writable_doubles(losses, "losses", (n_steps,))
        cdef double* theta = thetas.doubles()
        cdef double* gradient = slopes.doubles()
        cdef double* loss = values.doubles()
        cdef int fault = 0
        self.start_sweep(&plan, kernels.sweep, np.zeros((k, d)), np.zeros((2, k)))
        try:
            with nogil:
                while step < n_steps and not fault:
                    fault = evaluate(&plan, theta, alpha, fit_intercept, gradient, loss + step)
                    copy(theta + size, theta, size)
                    theta += size
                    kernels.update(theta, gradient, rate, size)
                    gradient += size
                    step += 1
                    if not loss[step - 1] <= loss_limit:
                        break
        finally:
            release(&plan)
        raise_for(fault)
        return step

    def read(self):
        """The sum of a contiguous row-major float64 X, read as fast as the threads can."""
        cdef Plan plan
        if self.job.layout != ROW_MAJOR or self.job.single or self.job.stride != self.job.d:
            raise TypeError("X must be contiguous, row-major and float64")
        self.start_sweep(&plan, kernels.read, np.zeros((1, self.job.d)), np.zeros((2, 1)))
        try:
            run(&plan)
            return plan.sums[0]
        finally:
            release(&plan)


cdef inline bint is_coefficients(View array, Py_ssize_t d) noexcept:
    return array.is_vector(REAL) and array.rows == d and array.has_packed_doubles()


def plain_loss_gradient(theta, X, y, out, n_threads, double rate=0):
    """loss_gradient for one unweighted target and arrays that need no conversion; else None.

    On a small problem the general route costs several times more than the pass itself. A rate
    also takes the step, in place.
    """
    if not (type(theta) is ndarray and type(X) is ndarray and type(y) is ndarray):
        return None
    cdef Plan plan
    cdef View coef, features, target, gradient
    memset(&plan.job, 0, sizeof(Job))
    try:
        coef, features, target = view(theta), view(X), view(y)
        result = empty(features.columns) if out is None else out
        gradient = view(result)
    except (TypeError, ValueError):
        return None
    cdef Py_ssize_t d = features.columns
    if not (
        describe_dense(&plan.job, features) and features.rows
        and not (plan.job.layout == COLUMN_MAJOR and d >= WIDE_COLUMNS)
        and target.is_vector(REAL) and target.rows == features.rows
        and is_coefficients(coef, d) and is_coefficients(gradient, d) and type(result) is ndarray
        and not gradient.buffer.readonly and not (rate and coef.buffer.readonly)
    ):
        return None
    plan.job.y, plan.job.n_targets = target.strided, 1
    plan_sweep(&plan, kernels.sweep, 1, False)
    prepare(&plan, n_threads, 1)
    try:
        copy(plan.theta, coef.doubles(), d)
        run(&plan)
        copy(gradient.doubles(), plan.sums, d)
        if rate:
            kernels.update(coef.doubles(), plan.sums, rate, d)
        return plan.sums[plan.job.width - 1] / 2, result
    finally:
        release(&plan)


def update(theta, gradient, double rate):
    """theta -= rate · gradient."""
    cdef Py_ssize_t d = len(theta)
    cdef View coef = writable_doubles(theta, "theta", (d,))
    cdef View slope = readable_doubles(gradient, "gradient", (d,))
    with nogil:
        kernels.update(coef.doubles(), slope.doubles(), rate, d)


def exact_offsets(theta, x, y):
    """y − theta @ x to about 32 digits. x, y and the result hold high parts, then low parts."""
    cdef Py_ssize_t k = len(theta), d = theta.shape[1], t, j
    cdef View coefs = readable_doubles(theta, "theta", (k, d))
    cdef View xs = readable_doubles(x, "x", (2, d)), ys = readable_doubles(y, "y", (2, k))
    result = empty((2, k))
    cdef double* out = view(result).doubles()
    cdef double high, low, coef, x_high, x_low, product
    for t in range(k):
        high, low = ys.doubles()[t], ys.doubles()[k + t]
        for j in range(d):
            coef, x_high, x_low = coefs.doubles()[t * d + j], xs.doubles()[j], xs.doubles()[d + j]
            product = coef * x_high
            two_sum(&high, &low, -product, -fma(coef, x_high, -product) - coef * x_low)
        out[t], out[k + t] = high, 0
        two_sum(out + t, out + k + t, low, 0)
    return result


cdef const Kernels* chosen_kernels() noexcept nogil:
    return kernels


cdef double serial_loss_gradient(
    const double* theta, const void* X, const void* y, bint single,
    Py_ssize_t n, Py_ssize_t d, double* gradient,
) noexcept nogil:
    cdef Plan plan
    cdef Py_ssize_t j
    cdef double loss = NAN
    memset(&plan, 0, sizeof(Plan))
    if n >= 0 and d > 0:
        plan.job.layout, plan.job.stride = COLUMN_MAJOR if d == 1 else ROW_MAJOR, d
        plan.job.values, plan.job.single, plan.job.n, plan.job.d = X, single, n, d
        plan.job.y, plan.job.n_targets = Strided(y, single, 1, 1), 1
        plan_sweep(&plan, kernels.sweep, 1, False)
        allocate(&plan)
    if plan.allocation:
        copy(plan.theta, theta, d)
        execute_alone(&plan)
        copy(gradient, plan.sums, d)
        loss = plan.sums[plan.job.width - 1] / 2
        release(&plan)
    else:
        for j in range(d):
            gradient[j] = NAN
    return loss
