"""Arrays to and from the caller's GPU library, through DLPack, in order with its stream."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import cupy

from fastgd._inputs import arrays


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


def as_cupy(value: Any, name: str) -> Any:
    """A view of the caller's array, which must be on the current GPU."""
    if not arrays.is_cuda(value):
        raise ValueError(f"{name} is on the host but X is on a GPU; move them to one device")
    if _device_of(value) != cupy.cuda.Device().id:
        raise ValueError(f"{name} and X are on different GPUs; move them to one device")
    if arrays.is_instance(value, "torch", "Tensor"):
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
        value = value.detach()
    # The exchange makes CuPy's stream wait for the work queued on the caller's.
    array = value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
    arrays.check_real(array.dtype, name)
    return array


def like(X: Any, array: Any) -> Any:
    """The array as X's library holds it."""
    if isinstance(X, cupy.ndarray):
        return array
    is_tensor = arrays.is_instance(X, "torch", "Tensor")
    return (sys.modules["torch"] if is_tensor else X.__array_namespace__()).from_dlpack(array)
