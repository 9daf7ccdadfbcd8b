"""A stand-in for as much of CuPy and PyTorch as fastgd uses, so that tests need no GPU.

Its arrays wrap NumPy's, but refuse to mix with them, as arrays on a GPU would. So a missing
transfer fails here too. `launch_stand_in.py` runs the kernels, and `installed` puts this module in
CuPy's place.
"""

import contextlib
import operator
import sys
from types import SimpleNamespace

import launch_stand_in
import numpy as np
import pytest
from ml_dtypes import bfloat16

# DLPack's name for the first CUDA device: a device type and an index.
_ON_GPU_0 = (2, 0)


def _on_host(value):
    """Unwrap the stand-in arrays in an argument, and refuse any NumPy array."""
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    if isinstance(value, np.ndarray):  # CuPy refuses these too.
        raise TypeError("an array on the host was mixed with arrays on the GPU")
    return value.host if isinstance(value, ndarray) else value


def _lifted(function):
    """Turn a function of NumPy arrays into one of stand-in arrays."""

    def call(*arguments, **keywords):
        result = function(*map(_on_host, arguments), **keywords)
        is_array = isinstance(result, np.ndarray | np.generic)
        return ndarray(np.asarray(result)) if is_array else result

    return call


class _Device(contextlib.nullcontext):
    """A GPU with two multiprocessors, which is enough to give a launch several blocks."""

    id = 0
    attributes = {"MultiProcessorCount": 2}  # noqa: RUF012


class ndarray:
    """CuPy's array. It does not derive from NumPy's, which fastgd would take to be on the host."""

    __array_ufunc__ = None
    device = _Device()

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self.host, name)
        return _lifted(member) if callable(member) else member

    def __array__(self, *_, **__):
        raise TypeError("an array on the GPU reaches the host only through get()")

    def __dlpack_device__(self):
        return _ON_GPU_0

    def get(self):
        return self.host.copy()

    @property
    def T(self):
        return ndarray(self.host.T)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    __len__, __bool__, __int__, __float__ = map(_lifted, (len, bool, int, float))


for _name in "getitem setitem abs neg eq lt gt add sub mul truediv matmul isub imul".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _lifted(getattr(operator, _name)))
ndarray.__rmul__ = ndarray.__mul__


class Foreign:
    """Another library's array on the GPU. `export` is its `__dlpack__`, by default NumPy's."""

    def __init__(self, host, export=None):
        self.host, self.export = host, export or host.__dlpack__

    def __dlpack_device__(self):
        return _ON_GPU_0

    def __dlpack__(self, **options):
        return self.export(**options)

    def __array_namespace__(self):
        return type(self)

    @classmethod
    def from_dlpack(cls, array):
        return cls(array.host)


class Tensor(Foreign):
    """PyTorch's tensor, on the GPU."""

    @property
    def dtype(self):
        return self.host.dtype

    def detach(self):
        return Tensor(self.host)

    def float(self):
        return Tensor(self.host.astype(np.float32))


def from_dlpack(value):
    """Return a view that is writable whatever the export's flags say, as CuPy does."""
    view = value.host.view()
    view.flags.writeable = True
    return ndarray(view)


def asarray(value, order="K"):
    return ndarray(np.array(value.host if isinstance(value, ndarray) else value, order=order))


def empty(shape, order="C"):
    """Return an array of NaN, which shows up any entry that is read before it is written."""
    return ndarray(np.full(shape, np.nan, order=order))


def __getattr__(name):
    """Take any other function of CuPy's from NumPy."""
    return _lifted(getattr(np, name))


class RawModule:
    """CUDA source, whose kernels are run by `launch_stand_in` and are never compiled."""

    def __init__(self, code, options):
        self.code = code

    def get_function(self, name):
        def launch(grid, block, arguments):
            launch_stand_in.launch(self.code, name, grid, block, _on_host(arguments))

        launch.num_regs = 64
        return launch


class OutOfMemoryError(MemoryError):
    pass


linalg = SimpleNamespace(qr=_lifted(np.linalg.qr))
cuda = SimpleNamespace(
    Device=_Device,
    cublas=launch_stand_in,
    get_cublas_handle=lambda: 0,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
)
torch = SimpleNamespace(Tensor=Tensor, bfloat16=bfloat16, from_dlpack=Tensor.from_dlpack)

_IMPORTERS_OF_CUPY = [
    "fastgd._inputs.gpu",
    *(f"fastgd._data.backends.cuda.{name}" for name in ("data", "gram", "launch")),
]


@contextlib.contextmanager
def installed():
    """Take the place of CuPy and PyTorch within a `with` block.

    The modules of fastgd that import CuPy are imported afresh inside it, and forgotten after it.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in _IMPORTERS_OF_CUPY:
            patch.setattr(name, None, raising=False)
            patch.setitem(sys.modules, name, None)
            del sys.modules[name]
        for name, module in {"cupy": sys.modules[__name__], "cupy.cuda": cuda}.items():
            patch.setitem(sys.modules, name, module)
        patch.setitem(sys.modules, "torch", torch)
        yield sys.modules[__name__]
