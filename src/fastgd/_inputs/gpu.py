"""Exchange arrays with the caller's GPU library.

fastgd computes with CuPy. Arrays from PyTorch, JAX and others reach it through the DLPack protocol,
which shares their memory and keeps the two libraries' CUDA streams in order.
"""

import contextlib
import ctypes
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.columns import Columns, Header
from fastgd._inputs.reading import Device
from fastgd._types import EPS, Array, ArrayLike

# DLPack's flag for memory that must not be written.
_READ_ONLY = 1
# DLPack's flag for an export that is a copy, so that writes would not reach the caller's array.
_COPIED = 2


class _DLPackHeader(ctypes.Structure):
    """The leading fields of DLPack's C struct DLManagedTensorVersioned, as far as its flags."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


# `_header_in(capsule, name)` returns a pointer to the header inside a DLPack capsule.
_header_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLPackHeader), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _is_tensor(value: Any) -> bool:
    return arrays.is_instance(value, "torch", "Tensor")


def _lends_writable_memory(value: Any) -> bool:
    """Say whether writing to CuPy's view of the value is allowed, and changes the value itself.

    CuPy ignores DLPack's flags, so they are read here. An export without flags is taken to be
    immutable, as JAX's arrays are.
    """
    if isinstance(value, cupy.ndarray) or _is_tensor(value):
        return True
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
        header = _header_in(capsule, b"dltensor_versioned").contents
    except TypeError, ValueError:
        return False
    return not header.flags & (_READ_ONLY | _COPIED)


class Gpu(Device):
    """The GPU that holds X. Every other array of the call must be on the same one."""

    xp = cupy

    def __init__(self, X: Any) -> None:
        self._X = X
        self._id = int(X.__dlpack_device__()[1])

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make this the current GPU, and turn CuPy's out-of-memory error into one with a remedy."""
        try:
            with cupy.cuda.Device(self._id):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(
                f"fastgd ran out of GPU memory for its work space ({error}). Free some, for "
                "instance with torch.cuda.empty_cache(), or fit on the host"
            ) from error

    def read(self, value: ArrayLike, argument: str) -> Columns:
        """Return the argument as a CuPy array, which shares the caller's memory where it can.

        Half-precision values are copied to float32, but keep the rounding of their own dtype.
        """
        header = Header(argument)
        if argument == "sample_weight" and isinstance(value, numbers.Real):
            return Columns(cupy.asarray(float(value)), EPS, header)
        if not arrays.is_cuda(value):
            raise ValueError(f"{argument} is on the host but X is on a GPU; move them together")
        if value.__dlpack_device__()[1] != self._id:
            raise ValueError(f"{argument} and X are on different GPUs; move them together")
        if _is_tensor(value):
            value = value.detach()
            # CuPy can take bfloat16 only if ml_dtypes is installed, so PyTorch converts it.
            if value.dtype == sys.modules["torch"].bfloat16:
                return Columns(cupy.from_dlpack(value.float()), arrays.BFLOAT16_ROUNDING, header)
        # The exchange makes CuPy's stream wait for the work queued on the caller's.
        array = value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
        arrays.check_real(array.dtype, argument)
        values = array.astype(np.float32) if "float16" in array.dtype.name else array
        return Columns(values, arrays.rounding_of_dtype(array.dtype), header)

    def can_write_float64(self, value: ArrayLike, array: Any) -> bool:
        axes = zip(array.shape, array.strides, strict=True)
        is_broadcast = any(size > 1 and not stride for size, stride in axes)
        return array.dtype == np.float64 and not is_broadcast and _lends_writable_memory(value)

    def to_host(self, array: Any) -> Array:
        return np.asarray(array.get())

    def to_callers_library(self, array: Any) -> Any:
        if isinstance(self._X, cupy.ndarray):
            return array
        library = sys.modules["torch"] if _is_tensor(self._X) else self._X.__array_namespace__()
        return library.from_dlpack(array)
