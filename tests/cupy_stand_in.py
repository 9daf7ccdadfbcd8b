"""As much of CuPy as exchanging arrays takes, on the host's memory. It launches no kernel."""

import contextlib
from types import SimpleNamespace

import numpy as np

_ON_GPU_0 = (2, 0)


def _on_host(value):
    return value.host if isinstance(value, ndarray) else value


def _lifted(function):
    def call(*arguments, **keywords):
        result = function(*map(_on_host, arguments), **keywords)
        return ndarray(result) if isinstance(result, np.ndarray) else result

    return call


class ndarray:
    """Not a subclass of NumPy's, which fastgd would take for an array on the host."""

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        member = getattr(self.host, name)
        return _lifted(member) if callable(member) else member

    def __dlpack_device__(self):
        return _ON_GPU_0

    def get(self):
        return self.host.copy()

    @property
    def T(self):
        return ndarray(self.host.T)

    __len__ = _lifted(len)
    __getitem__ = _lifted(np.ndarray.__getitem__)
    __setitem__ = _lifted(np.ndarray.__setitem__)
    __isub__ = _lifted(np.ndarray.__isub__)
    __rmul__ = _lifted(np.ndarray.__rmul__)


class Foreign:
    """Another library's array. `export` is its __dlpack__, by default NumPy's."""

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
    """PyTorch's."""

    @property
    def dtype(self):
        return self.host.dtype

    def detach(self):
        return Tensor(self.host)

    def float(self):
        return Tensor(self.host.astype(np.float32))


def from_dlpack(value):
    """Writable whatever the export's flags say, as in CuPy."""
    view = value.host.view()
    view.flags.writeable = True
    return ndarray(view)


class _Device(contextlib.nullcontext):
    id = 0


ascontiguousarray = _lifted(np.ascontiguousarray)
cuda = SimpleNamespace(
    Device=_Device, cublas=None, memory=SimpleNamespace(OutOfMemoryError=MemoryError)
)
