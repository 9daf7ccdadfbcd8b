"""Chooses the instruction set, and runs the kernels on Python's arrays.

threadpoolctl finds a library by its file name, hence this module's.
"""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN, fma

from fastgd._kernels.job cimport BAD_INDEX, CSR_32, CSR_64, UNSORTED_INDICES, Kernels, Strided

import importlib
import os

import numpy as np

from fastgd._kernels.threads import thread_count

cdef extern from "cpu.hpp":
    bint has_avx2()
    bint has_avx512()
    bint is_amd()

cdef bint on_amd = is_amd()

include "plan.pxi"

SUPPORTED_ISAS = ("baseline",) + ("avx2",) * has_avx2() + ("avx512",) * has_avx512()
ISA = os.environ.get("FASTGD_ISA") or SUPPORTED_ISAS[len(SUPPORTED_ISAS) - 1]
if ISA not in SUPPORTED_ISAS:
    raise ImportError(
        f"FASTGD_ISA={ISA} is not an instruction set that fastgd can run on this processor; "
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


@cython.final
@cython.internal
cdef class View:
    """An array's memory. Much quicker to acquire than a typed memoryview."""

    cdef Py_buffer buffer
    cdef Py_ssize_t rows, columns
    cdef Strided strided
    cdef bint is_real  # aligned native float32 or float64, of one or two dimensions

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)


cdef View view(array):
    cdef View self = View.__new__(View)
    cdef Py_buffer* buffer = &self.buffer
    PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO)
    if not 1 <= buffer.ndim <= 2:
        return self
    self.rows = buffer.shape[0]
    self.columns = buffer.shape[1] if buffer.ndim == 2 else 1
    # NumPy prefixes the format of unaligned or byte-swapped arrays.
    self.is_real = buffer.format[0] in b"fd" and buffer.format[1] == 0
    if self.is_real:
        self.strided = Strided(
            buffer.buf, buffer.itemsize == 4, buffer.strides[0] // buffer.itemsize,
            buffer.strides[1] // buffer.itemsize if buffer.ndim == 2 else 1,
        )
    return self


cdef bint describe_dense(Job* job, View X) noexcept:
    """False unless the kernels can read X as it is."""
    cdef Strided x = X.strided
    job.values, job.single, job.n, job.d = x.values, x.single, X.rows, X.columns
    if x.row_step == 1 and (x.column_step != 1 or X.columns == 1):
        job.layout, job.stride = COLUMN_MAJOR, x.column_step
    elif x.column_step == 1 or X.columns == 1:
        job.layout, job.stride = ROW_MAJOR, x.row_step
    elif X.rows == 1:
        job.layout, job.stride = COLUMN_MAJOR, x.column_step
    else:
        return False
    return X.is_real and X.buffer.ndim == 2 and X.columns > 0


cdef int prepare(Plan* plan, n_threads, Py_ssize_t work_per_byte) except -1:
    cdef Py_ssize_t useful = min(
        plan.n_blocks, plan.job.n * row_bytes(&plan.job) // BYTES_PER_THREAD * work_per_byte
    )
    if useful > 1:
        plan.n_members = min(useful, thread_count(n_threads))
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


@cython.final
cdef class Table:
    """X, y and weights in this process's memory, as float32 or float64.

    X is an array with contiguous rows or columns, or (data, indices, indptr, d) of a CSR matrix.
    """

    cdef Job job
    cdef list views
    cdef object n_threads

    def __cinit__(self, X, y, weight, n_threads):
        cdef View values, indices, indptr
        cdef Job* job = &self.job
        self.views, self.n_threads = [], n_threads
        if isinstance(X, tuple):
            values, indices, indptr = view(X[0]), view(X[1]), view(X[2])
            self.views += [values, indices, indptr]
            job.layout = CSR_32 if indices.buffer.itemsize == 4 else CSR_64
            job.values, job.single = values.strided.values, values.strided.single
            job.indices, job.indptr = indices.buffer.buf, indptr.buffer.buf
            job.n, job.d, job.n_stored = indptr.rows - 1, X[3], min(values.rows, indices.rows)
        else:
            values = view(X)
            self.views.append(values)
            if not describe_dense(job, values):
                raise TypeError("the kernels cannot read X as it is")
        if y is not None:
            values = self.beside_rows(y)
            job.y, job.n_targets = values.strided, values.columns
        if weight is not None:
            job.weight = self.beside_rows(weight).strided

    cdef View beside_rows(self, array):
        cdef View values = view(array)
        if not values.is_real or values.rows != self.job.n:
            raise TypeError("the kernels need one real row of y, and one weight, for each of X")
        self.views.append(values)
        return values

    cdef int start_sweep(
        self, Plan* plan, Kernel kernel, const double[:, ::1] theta, const double[:, ::1] offset
    ) except -1:
        cdef Py_ssize_t t, k = theta.shape[0]
        if theta.shape[1] != self.job.d or offset.shape[0] != 2 or offset.shape[1] != k:
            raise TypeError("theta must be (k, d) and offset (2, k)")
        plan.job = self.job
        plan_sweep(plan, kernel, k, kernel == kernels.exact_sweep)
        prepare(plan, self.n_threads, (k + 1) // 2 * (1 + plan.has_low_parts))
        for t in range(k):
            copy(plan.theta + t * plan.job.width, &theta[t, 0], self.job.d)
        copy(plan.theta + k * plan.job.width, &offset[0, 0], 2 * k)
        return 0

    def sweep(self, theta, offset, bint targets, bint exact):
        """[Σ w r x, Σ w r, Σ w r²] for each row of theta, in high and low parts: (2, k, d + 2)."""
        cdef Plan plan
        cdef Py_ssize_t k = len(theta), d = self.job.d, row
        result = np.zeros((2 * k, d + 2))
        cdef double[:, ::1] out = result
        self.start_sweep(&plan, kernels.exact_sweep if exact else kernels.sweep, theta, offset)
        plan.job.n_targets *= targets
        try:
            run(&plan)
            for row in range(2 * k if exact else k):
                copy(&out[row, 0], plan.sums + row * plan.job.width, d)
                copy(&out[row, d], plan.sums + (row + 1) * plan.job.width - 2, 2)
        finally:
            release(&plan)
        return result.reshape(2, k, d + 2)

    def transposed_product(self):
        """(X.T @ y).T."""
        cdef Plan plan
        cdef Py_ssize_t k = self.job.n_targets, t, j
        result = empty((k, self.job.d))
        cdef double[:, ::1] out = result
        self.start_sweep(&plan, kernels.sweep, np.zeros_like(result), np.zeros((2, k)))
        plan.job.sums_only = True
        try:
            run(&plan)
            for t in range(k):
                for j in range(self.job.d):
                    out[t, j] = -plan.sums[t * plan.job.width + j]
        finally:
            release(&plan)
        return result

    def predict(self, theta, offset, double[:, ::1] out):
        """Write X @ theta.T + offset[0] to out."""
        cdef Plan plan
        if out.shape[0] != self.job.n or out.shape[1] != len(theta):
            raise TypeError("out must be (n, k)")
        self.start_sweep(&plan, kernels.predict, theta, offset)
        plan.job.predictions = &out[0, 0]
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
        cdef Py_ssize_t d = self.job.d, columns = d + self.job.n_targets + 1
        plan.job = self.job
        # The textbook solver's bits may not depend on the threads, but it never needs these two.
        threads = thread_count(self.n_threads) if gram and (single or d >= WIDE_COLUMNS) else 1
        plan_products(&plan, kernels.single_products if single else kernels.products, gram, threads)
        cdef Py_ssize_t first = plan.job.first_row, width = plan.job.width
        padded = np.zeros((2, width))
        padded[0, :columns - 1], padded[1, :columns - 1], padded[1, columns - 1] = shift, scale, 1
        result = empty((2 + columns - first, width))
        cdef double[:, ::1] transform = padded, out = result
        plan.job.shift, plan.job.scale = &transform[0, 0], &transform[1, 0]
        prepare(&plan, self.n_threads, 1 + d // 32 * gram)
        try:
            run(&plan)
            copy(&out[0, 0], plan.sums, out.shape[0] * width)
        finally:
            release(&plan)
        for j in range(first, d):
            out[0, j] = out[2 + j - first, j]
        return result[0, :d], result[1, :d], result[2:, :columns]

    def descend(
        self, double[:, :, ::1] path, double[:, :, ::1] gradients, double[::1] losses,
        double rate, double alpha, bint fit_intercept, double loss_limit,
    ):
        """Take textbook steps from path[0], whose rows are [intercept, coef].

        Fills gradients[i] and losses[i] at path[i], and path[i + 1], until losses is full or one
        passes the limit. Returns how many it filled.
        """
        cdef Plan plan
        cdef Py_ssize_t k = path.shape[1], d = self.job.d, step = 0, t, j, width
        cdef const double* sums
        cdef double squares
        cdef int fault = 0
        self.start_sweep(&plan, kernels.sweep, np.zeros((k, d)), np.zeros((2, k)))
        width = plan.job.width
        try:
            with nogil:
                while step < losses.shape[0] and not fault:
                    for t in range(k):
                        plan.theta[k * width + t] = path[step, t, 0]
                        copy(plan.theta + t * width, &path[step, t, 1], d)
                    clear_sums(&plan)
                    fault = execute(&plan)
                    squares = 0
                    for t in range(k):
                        sums = plan.sums + t * width
                        squares += sums[width - 1]
                        gradients[step, t, 0] = sums[width - 2] if fit_intercept else 0
                        for j in range(1, d + 1):
                            gradients[step, t, j] = sums[j - 1] + alpha * path[step, t, j]
                            squares += alpha * path[step, t, j] * path[step, t, j]
                    losses[step] = squares / 2
                    copy(&path[step + 1, 0, 0], &path[step, 0, 0], k * (d + 1))
                    kernels.update(
                        &path[step + 1, 0, 0], &gradients[step, 0, 0], rate, k * (d + 1)
                    )
                    step += 1
                    if not squares / 2 <= loss_limit:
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


cdef inline bint is_vector(View array, Py_ssize_t length) noexcept:
    return array.is_real and array.buffer.ndim == 1 and array.rows == length


cdef inline bint is_contiguous_double(View array) noexcept:
    return not array.strided.single and array.strided.row_step == 1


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
        describe_dense(&plan.job, features) and features.rows and is_vector(target, features.rows)
        and not (plan.job.layout == COLUMN_MAJOR and d >= WIDE_COLUMNS)
        and is_vector(coef, d) and is_contiguous_double(coef) and type(result) is ndarray
        and is_vector(gradient, d) and is_contiguous_double(gradient)
        and not gradient.buffer.readonly and not (rate and coef.buffer.readonly)
    ):
        return None
    plan.job.y, plan.job.n_targets = target.strided, 1
    plan_sweep(&plan, kernels.sweep, 1, False)
    prepare(&plan, n_threads, 1)
    try:
        copy(plan.theta, <const double*>coef.buffer.buf, d)
        run(&plan)
        copy(<double*>gradient.buffer.buf, plan.sums, d)
        if rate:
            kernels.update(<double*>coef.buffer.buf, plan.sums, rate, d)
        return plan.sums[plan.job.width - 1] / 2, result
    finally:
        release(&plan)


def update(double[::1] theta, const double[::1] gradient, double rate):
    """theta -= rate · gradient."""
    if theta.shape[0] != gradient.shape[0]:
        raise TypeError("theta and gradient differ in length")
    with nogil:
        kernels.update(&theta[0], &gradient[0], rate, theta.shape[0])


def exact_offsets(const double[:, ::1] theta, const double[:, :] x, const double[:, :] y):
    """y − theta @ x to about 32 digits. x, y and the result hold high parts, then low parts."""
    result = empty((2, theta.shape[0]))
    cdef double[:, ::1] out = result
    cdef double high, low, product
    cdef Py_ssize_t t, j
    for t in range(theta.shape[0]):
        high, low = y[0, t], y[1, t]
        for j in range(theta.shape[1]):
            product = theta[t, j] * x[0, j]
            two_sum(
                &high, &low, -product, -fma(theta[t, j], x[0, j], -product) - theta[t, j] * x[1, j]
            )
        out[0, t], out[1, t] = high, 0
        two_sum(&out[0, t], &out[1, t], low, 0)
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
