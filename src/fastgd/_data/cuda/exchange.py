"""Arrays to and from the caller's GPU library, through DLPack, in order with its stream."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from fastgd._inputs import arrays
from fastgd._types import Array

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


def _device_of(value: Any) -> int:
    return int(value.__dlpack_device__()[1])


@contextlib.contextmanager
def working_beside(X: Any) -> Iterator[None]:
    """Make X's GPU the current one."""
    try:
        with cupy.cuda.Device(_device_of(X)):
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"fastgd ran out of GPU memory for its work space ({error}). Free some, for instance "
            "with torch.cuda.empty_cache(), or fit on the host"
        ) from error


def _imported(value: Any, name: str) -> tuple[Any, bool]:
    """The caller's array in CuPy, and whether it was bfloat16, which is copied to float32."""
    if not arrays.is_cuda(value):
        raise ValueError(f"{name} is on the host but X is on a GPU; move them to one device")
    if _device_of(value) != cupy.cuda.Device().id:
        raise ValueError(f"{name} and X are on different GPUs; move them to one device")
    if arrays.is_instance(value, "torch", "Tensor"):
        value = value.detach()
        if value.dtype == sys.modules["torch"].bfloat16:  # CuPy imports it only with ml_dtypes.
            return cupy.from_dlpack(value.float()), True
    # The exchange makes CuPy's stream wait for the work queued on the caller's.
    array = value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32), True
    arrays.check_real(array.dtype, name)
    return array, False


def as_cupy(value: Any, name: str) -> Any:
    """The values of the caller's array, which must be on the current GPU."""
    return _imported(value, name)[0]


def as_matrix(X: Any) -> tuple[Any, Array]:
    """X's values, and the rounding of each column in the dtype that the caller gave."""
    matrix, was_bfloat16 = _imported(X, "X")
    arrays.check_matrix_shape(matrix.shape)
    rounding = arrays.BFLOAT16_ROUNDING if was_bfloat16 else arrays.rounding_of_dtype(matrix.dtype)
    return matrix, np.full(matrix.shape[1], rounding)


def _lends_writable_memory(value: Any) -> bool:
    """CuPy ignores DLPack's flags. An export too old to have any may be immutable, as JAX's is."""
    if isinstance(value, cupy.ndarray) or arrays.is_instance(value, "torch", "Tensor"):
        return True
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
        header = _header_in(capsule, b"dltensor_versioned").contents
    except (TypeError, ValueError):
        return False
    return not header.flags & (_READ_ONLY | _COPIED)


def as_writable(value: Any, name: str) -> Any:
    """A view through which to write to the caller's own float64 array."""
    array = as_cupy(value, name)
    axes = zip(array.shape, array.strides, strict=True)
    is_broadcast = any(size > 1 and not stride for size, stride in axes)
    if array.dtype != np.float64 or is_broadcast or not _lends_writable_memory(value):
        raise ValueError(f"{name} is written in place, so it must be a writable float64 array")
    return array


def like(X: Any, array: Any) -> Any:
    """The array as X's library holds it."""
    if isinstance(X, cupy.ndarray):
        return array
    is_tensor = arrays.is_instance(X, "torch", "Tensor")
    return (sys.modules["torch"] if is_tensor else X.__array_namespace__()).from_dlpack(array)
