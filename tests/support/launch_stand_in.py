"""NumPy versions of the kernels in kernels.cu, and of the one cuBLAS call that fastgd makes.

Arrays are read through the pointers and steps that a launch passes, so wrong ones give wrong sums.
Each grid must cover its work. Nothing here shows that kernels.cu itself is right.

Each kernel takes the macros `m` of its source, the grid, the block, and then the arguments of the
kernel of that name. A double-double is an array whose first axis holds a high and a low part.
"""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

FUSED, PREDICT, GRADIENT, MOMENTS = range(4)
CUBLAS_OP_N, CUBLAS_OP_T = range(2)
_C_TYPES = {"bool": "?", "signed char": "b", "unsigned char": "B", "short": "h", "int": "i"}
_C_TYPES |= {"unsigned short": "H", "unsigned": "I", "long long": "q", "unsigned long long": "Q"}
_C_TYPES |= {"float": "f", "double": "d"}


def _at(pointer, shape, steps=None, kind="double"):
    """Return the array that a kernel would see at this argument, or None for a null pointer."""
    if not isinstance(pointer, np.ndarray):
        assert pointer == 0
        return None
    assert pointer.dtype == _C_TYPES[kind]
    if steps is None:
        assert pointer.flags.c_contiguous
        return pointer.reshape(shape)
    return as_strided(pointer, shape, [step * pointer.itemsize for step in steps])


def _add(a, b):
    """Add two double-doubles, by Knuth's TwoSum."""
    high = a[0] + b[0]
    taken = high - a[0]
    return np.array([high, (a[0] - (high - taken)) + (b[0] - taken) + (a[1] + b[1])])


def _halves(x):
    """Split x into two floats of half its precision, whose products are exact (Veltkamp)."""
    fraction, exponent = np.frexp(x)
    scaled = fraction * (2**27 + 1)
    high = np.ldexp(scaled - (scaled - fraction), exponent)
    return high, x - high


def _times(x, factor):
    """Multiply a float by a double-double, by Dekker's exact product."""
    a, b = _halves(x)
    c, d = _halves(factor[0])
    high = x * factor[0]
    return np.array([high, ((a * c - high) + a * d + b * c) + b * d + x * factor[1]])


def _total(terms):
    """Sum double-doubles of shape (2, terms, ...) over their terms, in pairs."""
    while terms.shape[1] > 1:
        half = terms.shape[1] // 2
        pairs = _add(terms[:, :half], terms[:, half : 2 * half])
        terms = np.concatenate([pairs, terms[:, 2 * half :]], axis=1)
    return terms[:, 0]


def _product(matrix, vector, compensated):
    """Return matrix @ vector, where the vector and the result are double-doubles."""
    if compensated:
        return _total(_times(matrix.T, vector[..., None]))
    return np.array([matrix @ vector[0], np.zeros(len(matrix))])


def _pair(high):
    """Return floats as double-doubles."""
    return np.array([high, np.zeros_like(high)])


def sweep(m, grid, block, X, n, d, row_step, column_step, theta, offsets, *rest):
    """Write the sums of w·r·x, w·r and w·r² to `sums`, or X @ theta in the PREDICT stage."""
    y, n_targets, y_step, y_column_step, w, w_step, predictions, sums = rest
    parts, width = 1 + m.EXACT, m.GROUP * m.VECTOR * m.CHUNKS
    assert block == (m.BLOCK,)
    assert grid[1] == -(-d // width)
    assert grid[1] == 1 or m.STAGE != FUSED
    if m.VECTOR > 1:
        assert column_step == 1
        assert (X.ctypes.data // X.itemsize | d | row_step) % m.VECTOR == 0
    X = _at(X, (n, d), (row_step, column_step), m.X_T).astype(float)
    y = _at(y, (n, n_targets), (y_step, y_column_step), m.Y_T)
    w = _at(w, (n,), (w_step,), m.W_T)
    w = np.ones(n) if w is None else w.astype(float)
    theta = _at(theta, (1 if m.STAGE == MOMENTS else m.SETS, d))
    offsets = _at(offsets, (-1, m.SETS))
    if m.STAGE == PREDICT:
        sums = _at(sums, (grid[1], parts, m.SETS, n))
        for i, t in np.ndindex(grid[1], m.SETS):
            columns = slice(i * width, (i + 1) * width)
            sums[i, :, t] = _product(X[:, columns], _pair(theta[t, columns]), m.EXACT)[:parts]
        return

    rows = m.BLOCK // m.GROUP
    rows_in_warp = 32 // min(m.GROUP, 32) if m.ROW_MAJOR else min(rows, 32)
    sums = _at(sums, (grid[0] * rows // rows_in_warp, parts, m.SETS, d + 2))
    sums[...] = 0
    for t in range(m.SETS):
        r, entries = np.zeros((2, n)), X
        target = y[:, t].astype(float) if t < n_targets else np.zeros(n)
        if m.STAGE == FUSED:
            r = _product(X, _pair(theta[t]), m.EXACT)
        elif m.STAGE == GRADIENT:
            r[:parts] = _at(predictions, (parts, m.SETS, n))[:, t]
        else:
            entries = (X - theta) ** (2 if t == m.SETS - 1 else 1)
        offset = (0, 0) if offsets is None else (offsets[0, t], offsets[1, t] if m.EXACT else 0)
        r = _add(r, _add(_pair(-target), offset))
        r = _add(_pair(r[0]), _pair(r[1])) if m.EXACT else _pair(r[0])
        r = np.where(w == 0, _pair(0 * target), r)
        columns = np.column_stack([entries, np.ones(n), r[0]])
        # Everything goes in the last slot, so a caller that skips any slots gets a wrong total.
        sums[-1, :, t] = _product(columns.T, _times(w, r), m.EXACT)[:parts]


def add_slots(m, grid, block, sums, n_slots, width, total):
    """Write the sum of all the slots to `total`."""
    assert grid[0] * block[0] >= width
    assert block[0] * block[1] <= 1024
    parts = 1 + m.EXACT
    slots = _at(sums, (n_slots, parts, width)).swapaxes(0, 1)
    _at(total, (parts, width))[...] = _total(slots) if m.EXACT else slots.sum(axis=1)


def centre(m, grid, block, X, n, d, row_step, column_step, y, k, *rest):
    """Write √w · [[X, y] − shift, 1] to Z, with rows of zeros after it."""
    y_step, y_column_step, w, w_step, shift, Z, height = rest
    assert 4 * grid[0] * block[0] >= height * (d + k + 1)
    X = _at(X, (n, d), (row_step, column_step), m.X_T)
    y = _at(y, (n, k), (y_step, y_column_step), m.Y_T)
    w = _at(w, (n, 1), (w_step, 0), m.W_T)
    rows = np.column_stack([np.hstack([X, y], dtype=float) - _at(shift, d + k), np.ones(n)])
    Z = _at(Z, (height, d + k + 1), (d + k + 1, 1) if m.ROW_MAJOR else (1, int(height)))
    Z[:n] = rows if w is None else rows * np.sqrt(w.astype(float))
    Z[n:] = 0


@np.errstate(all="ignore")
def launch(source, name, grid, block, arguments):
    """Run the kernel of this name, with the macros that are defined in `source`."""
    macros = re.findall(r"^#define (\w+) (.+)$", source, re.MULTILINE)
    macros = SimpleNamespace(**{key: int(v) if v.isdigit() else v for key, v in macros})
    assert f" {name}(" in source
    globals()[name](macros, grid, block, *arguments)


def _doubles(address, shape, steps):
    """Return a view of the float64 values at a raw address."""
    first = np.ctypeslib.as_array((ctypes.c_double * 1).from_address(address))
    return as_strided(first, shape, [8 * step for step in steps])


def dgemmStridedBatched(handle, a_op, b_op, m, n, k, alpha, *rest):
    """Set C to alpha · op(A) · op(B) + beta · C, for each of a batch of column-major matrices."""

    def matrices(shape, op, address, lead, between):
        steps = (1, lead) if op == CUBLAS_OP_N else (lead, 1)
        return _doubles(address, (rest[-1], *shape), (between, *steps))

    A, B = matrices((m, k), a_op, *rest[:3]), matrices((k, n), b_op, *rest[3:6])
    C = matrices((m, n), CUBLAS_OP_N, *rest[7:10])
    with np.errstate(all="ignore"):
        C[...] = _doubles(alpha, (), ()) * (A @ B) + _doubles(rest[6], (), ()) * C
