"""Arrays to and from the caller's GPU library, through DLPack, in order with its stream."""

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

_READ_ONLY, _COPIED = 1, 2  # DLPack's flags


class _DLPackHeader(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


_header_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLPackHeader), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _is_tensor(value: Any) -> bool:
    return arrays.is_instance(value, "torch", "Tensor")


def _lends_writable_memory(value: Any) -> bool:
    """CuPy ignores DLPack's flags. An export too old to have any may be immutable, as JAX's is."""
    if isinstance(value, cupy.ndarray) or _is_tensor(value):
        return True
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
        header = _header_in(capsule, b"dltensor_versioned").contents
    except TypeError, ValueError:
        return False
    return not header.flags & (_READ_ONLY | _COPIED)


class Gpu(Device):
    """The one that holds X."""

    xp = cupy

    def __init__(self, X: Any) -> None:
        self._X, self._id = X, int(X.__dlpack_device__()[1])

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self._id):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(
                f"fastgd ran out of GPU memory for its work space ({error}). Free some, for "
                "instance with torch.cuda.empty_cache(), or fit on the host"
            ) from error

    def read(self, value: ArrayLike, argument: str) -> Columns:
        """Half-precision values are copied to float32, and keep their own rounding."""
        header = Header(argument)
        if argument == "sample_weight" and isinstance(value, numbers.Real):
            return Columns(cupy.asarray(float(value)), EPS, header)
        if not arrays.is_cuda(value):
            raise ValueError(f"{argument} is on the host but X is on a GPU; move them together")
        if value.__dlpack_device__()[1] != self._id:
            raise ValueError(f"{argument} and X are on different GPUs; move them together")
        if _is_tensor(value):
            value = value.detach()
            if value.dtype == sys.modules["torch"].bfloat16:  # CuPy imports it only with ml_dtypes.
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
