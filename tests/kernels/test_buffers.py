"""Which arrays the kernels read in place, and that they refuse every other."""

import ctypes
import io
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
from helpers import make_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd import GDRegressor, loss_gradient, solve, step
from fastgd._data import wrap
from fastgd._kernels.fastgd_driver import (
    ActiveSet,
    Table,
    compensated_intercepts,
    plain_loss_gradient,
    scaled_triangle,
    subtract_outer,
    textbook_steps,
)


def explicit(array):
    """A copy whose buffer's format names the native byte order, as h5py's and loadmat's do."""
    copy = array.copy("K").view(array.dtype.newbyteorder().newbyteorder())
    assert memoryview(copy).format[0] in "<>"
    return copy


def from_ctypes(array):
    return np.asarray(memoryview(np.ctypeslib.as_ctypes(array.copy())))


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    """Its first value is aligned, but its strides are not."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", "u1")])
    records["value"] = array
    return records["value"]


def arrange(X, layout, hold):
    if layout in "CF":
        return hold(X) if layout == "C" else hold(X.T.copy()).T
    X = sparse.csr_array(X)
    X.data, X.indices, X.indptr = map(
        hold, (X.data, X.indices.astype(layout), X.indptr.astype(layout))
    )
    return X


def every_result(hold, layout, dtype):
    X, y = (array.astype(dtype) for array in make_data(60, 4))
    X, y, weight = arrange(X, layout, hold), hold(y), hold(1 + y * y)
    start = hold(np.arange(4.0))
    model = GDRegressor().fit(X, y, weight)
    return [
        model.coef_,
        model.predict(X),
        model.summary(X, y, weight).stderr,
        GDRegressor().partial_fit(X, y, weight).coef_,
        solve(X, y, coef_init=start).coef,
        solve(X, y, coef_init=start, solver="gd", max_iter=9, tol=0).coef,
        loss_gradient(start, X, y)[1],
        loss_gradient(start, X, y, sample_weight=weight)[1],
    ]


LAYOUTS = ["C", "F", "int32", "int64"]  # The last two are CSR's indices.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("hold", [explicit, from_ctypes, swapped, unaligned, field_of_records])
def test_results_do_not_depend_on_how_values_are_held(hold, layout, dtype):
    right = every_result(np.copy, layout, dtype)
    for ours, expected in zip(every_result(hold, layout, dtype), right, strict=True):
        assert_allclose(ours, expected, rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_explicit_byte_order_is_read_in_place(layout):
    X, y = make_data(60, 4)
    X, y, weight = arrange(X, layout, explicit), explicit(y), explicit(y * y)
    data = wrap(X, y, weight, None)
    given = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    read = data.arrays[:3] if sparse.issparse(X) else (data.X,)
    assert all(
        map(np.shares_memory, (*given, y, weight), (*read, data.y, data.weight), strict=True)
    )


def test_an_explicit_byte_order_takes_the_short_route():
    X, y = make_data(60, 4)
    theta, out = explicit(np.ones(4)), explicit(np.zeros(4))
    assert plain_loss_gradient(theta, explicit(X), explicit(y), None, out, None)[1] is out
    assert_array_equal(out, loss_gradient(np.ones(4), X, y)[1])


@pytest.mark.parametrize("weight", [None, 1.0])
@pytest.mark.parametrize("hold", [explicit, from_ctypes, unaligned, field_of_records])
def test_theta_and_out_are_written_in_place(hold, weight):
    X, y = make_data(60, 4)
    theta, out, right = hold(np.ones(4)), hold(np.zeros(4)), X.T @ (X.sum(axis=1) - y)
    loss_gradient(theta, X, y, sample_weight=weight, out=out)
    step(theta, X, y, 1e-3, sample_weight=weight)
    assert_allclose([out, theta], [right, 1 - 1e-3 * right], rtol=1e-12)


@pytest.mark.filterwarnings("ignore:The default value for `spmatrix`")
def test_arrays_from_a_matlab_file():
    X, file = make_data(50, 3)[0], io.BytesIO()
    scipy.io.savemat(file, {"X": X, "S": sparse.csc_array(X.T), "y": X @ [[1], [2], [3]]})
    saved = scipy.io.loadmat(file)
    for matrix in (saved["X"], saved["S"].T, saved["S"].T.tocsc()):
        assert_allclose(solve(matrix, saved["y"]).coef, [[1, 2, 3]], rtol=1e-12)


def read_only(array):
    array.flags.writeable = False
    return array


def gapped(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def table(X=None, y=None, weight=None):
    return Table(np.ones((5, 3)) if X is None else X, y, weight, None)


def csr_table(data, indices, indptr):
    return Table((data, indices, indptr, 3), np.ones(5), None, None)


PLAIN = {"less_y": True, "compensated": False}


def terms(l1, l2, lower, upper):
    return SimpleNamespace(l1=l1, l2=l2, lower=lower, upper=upper)


PER_COLUMN = {"l2": (3,), "lower": (3,), "upper": (3,)}
# Each call of the driver, and arguments that it takes.
CALLS = {
    "dense": (table, {"X": (5, 3), "y": (5, 2), "weight": (5,)}),
    "csr": (csr_table, {"data": (5,), "indices": (5,), "indptr": (6,)}),
    "sweep": (
        lambda theta, offset: table().sweep(theta, offset, **PLAIN),
        {"theta": (2, 3), "offset": (2, 2)},
    ),
    "predict": (lambda *arrays: table().predict(*arrays), {"theta": (2, 3), "offset": (2,)}),
    "row_gram": (lambda x: table().row_gram(x), {"x": (3,)}),
    "subtract_outer": (subtract_outer, {"out": (2, 3), "offset": (2,), "x": (3,)}),
    "textbook_steps": (
        lambda l1, l2, lower, upper, *arrays: textbook_steps(
            table(), terms(l1, l2, lower, upper), *arrays, rate=0.1, fit_intercept=True, limit=9
        ),
        {"l1": (3,), **PER_COLUMN, "path": (4, 2, 4), "gradients": (3, 2, 4), "losses": (3,)},
    ),
    "active set": (
        lambda errors, slopes, scalars, *penalty: ActiveSet(
            np.eye(3), errors, is_r_form=False, entry_error=0, chance=0, max_rank=3
        ).solve(np.ones((2, 3)), slopes, np.ones((2, 0)), scalars, terms(*penalty), np.ones(1)),
        {"errors": (3,), "theta": (2, 3), "scalars": (2, 2), "l1": (2, 3), **PER_COLUMN},
    ),
    "intercepts": (compensated_intercepts, {"coef": (2, 3), "x": (2, 3), "y": (2, 2)}),
}
WRITTEN = {"out", "path", "gradients", "losses"}


def spoilers(call, name):
    yield swapped
    if call in ("dense", "csr") or name in WRITTEN:
        yield from (unaligned, field_of_records)
    if call == "csr" or name == "X" or name in WRITTEN:
        yield gapped
    yield from (lambda a, t=t: a.astype(t) for t in ("f2", "c8", "u8", "i2", "?", "O", "S8"))
    yield lambda a: a.astype("f8" if a.dtype.kind == "i" else "i8")
    yield lambda a: a[..., None]
    yield lambda a: np.array(a.flat[0])
    if name not in {"data", "indices", "losses"}:  # These set their own length.
        yield lambda a: a[:-1]
        yield lambda a: a[:0]
    if name not in {"X", "y", "weight", "data"}:
        yield lambda a: a.astype(f"{a.dtype.kind}4")
    if name in {"theta", "offset", "out", "path", "gradients", "x"}:
        yield lambda a: a[..., 1:].copy()
    if name in WRITTEN:
        yield read_only


@pytest.mark.parametrize(
    ("call", "name"), [(call, name) for call in CALLS for name in CALLS[call][1]]
)
def test_the_driver_refuses_a_buffer_that_it_cannot_use(call, name):
    function, shapes = CALLS[call]

    def run(spoil):
        arrays = {n: np.zeros(s, "i8" if n.startswith("ind") else "f8") for n, s in shapes.items()}
        function(*(spoil(array) if n == name else array for n, array in arrays.items()))

    run(explicit)
    for spoil in spoilers(call, name):
        with pytest.raises((TypeError, IndexError)):
            run(spoil)


@pytest.mark.parametrize(
    "call",
    [
        lambda: table().products(np.zeros(1), gram=True),
        lambda: table().products(np.zeros(3), np.ones(4), gram=True),
        lambda: table(y=np.ones((5, 2))).sweep(np.zeros((9, 3)), np.zeros((2, 9)), **PLAIN),
        lambda: table().transposed_product(False),
        lambda: scaled_triangle(np.ones((2, 3)), np.ones(3)),
        lambda: table().sweep(np.zeros((0, 3)), np.zeros((2, 0)), **PLAIN),
        lambda: table().sweep(np.zeros((1, 3)), (None, None), **PLAIN),
        lambda: table(np.ones((5, 0))),
        lambda: table((np.ones(0), np.zeros(0, int), np.zeros(6, int), -1)),
        lambda: table((ctypes.c_char * 8 * 5)()),
    ],
)
def test_the_driver_refuses_what_makes_no_pass(call):
    with pytest.raises(TypeError):
        call()


@pytest.mark.parametrize("hold", [unaligned, gapped, np.asfortranarray])
def test_small_operands_that_are_only_read_may_have_any_layout(rng, hold):
    (X, y), theta, offset = make_data(9, 3, k=2), rng.random((2, 3)), rng.random((2, 2))
    sweep = partial(table(X, y).sweep, less_y=True, compensated=True)
    assert_array_equal(sweep(hold(theta), hold(offset)), sweep(theta, offset))
    offsets = compensated_intercepts(hold(theta), hold(X[:2]), hold(y[:2]))
    assert_allclose(sum(offsets), y[:2].sum(axis=0) - theta @ X[:2].sum(axis=0), rtol=1e-13)


def test_entries_past_the_shorter_of_data_and_indices_are_not_read():
    for n_data, n_indices in ((4, 5), (5, 4)):
        short = csr_table(np.ones(n_data), np.zeros(n_indices, int), np.arange(6))
        with pytest.raises(ValueError, match="damaged"):
            short.predict(np.ones((1, 3)), np.zeros(1))
