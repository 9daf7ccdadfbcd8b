"""Turns what users hold into NumPy arrays, or says what is wrong with it."""

import datetime
import sys
from typing import Any

import numpy as np

from fastgd._types import EPS, Array, ArrayLike

_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory
BFLOAT16_ROUNDING = 2.0**-7
_ROUNDING_BY_SIZE = {2: 2.0**-10, 4: 2.0**-23}
# NumPy would turn most of these into floats without a word.
_NON_NUMBERS: dict[str, tuple[type, ...]] = {
    "text": (str, bytes, bytearray),
    "dates or times": (
        *(datetime.date, datetime.time, datetime.timedelta),
        *(np.datetime64, np.timedelta64),
    ),
    "nested values": (np.ndarray,),
    "complex numbers": (complex, np.complexfloating),
}


def is_instance(value: object, module: str, *names: str) -> bool:
    """isinstance, without importing a library that the caller has not imported."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, n) for n in names))


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_dask_table(value: object) -> bool:
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


def is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array") or is_dask_table(value)


def is_cuda(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def _is_bfloat16(dtype: Any) -> bool:
    return bool(dtype.itemsize == 2 and dtype.name == "bfloat16")


def check_real(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")
    if dtype.kind not in "fiub" and not _is_bfloat16(dtype):
        raise ValueError(f"{name} must hold numbers, but has dtype {dtype}")


def non_numbers(array: Array) -> str | None:
    """What the array holds, if that is one of the things that pass for real numbers."""
    kinds = set(map(type, array.flat)) if array.dtype.kind == "O" else {array.dtype.type}
    for holds, suspects in _NON_NUMBERS.items():
        if any(issubclass(kind, suspects) for kind in kinds):
            return holds
    return None


def check_unmasked(value: ArrayLike, name: str) -> None:
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them, or drop their rows")


def as_array(value: ArrayLike, name: str) -> Array:
    """A NumPy array of real numbers, of any dtype and layout. Never copies one that is already."""
    if type(value) is not np.ndarray:
        check_unmasked(value, name)
        if is_cuda(value):
            raise ValueError(f"{name} is on a GPU but X is on the host; move them together")
        if is_sparse(value):
            value = value.toarray()
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            if holds := non_numbers(array):
                raise ValueError(f"it has {holds}")
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a rectangular array of numbers: {error}") from error
    check_real(array.dtype, name)
    return array


def has_native_values(values: Array | None) -> bool:
    return values is None or (
        values.dtype.char in "fd" and values.dtype.isnative and values.flags.aligned
    )


def with_native_values(values: Any) -> Any:
    """An array, or None, as the kernels read it."""
    return values if has_native_values(values) else values.astype(np.float64)


def rounding_of_dtype(dtype: Any) -> float:
    """The relative rounding of values stored in this dtype, once they are read as float64."""
    if _is_bfloat16(dtype):
        return BFLOAT16_ROUNDING
    return _ROUNDING_BY_SIZE.get(dtype.itemsize, EPS) if dtype.kind == "f" else EPS


def rounding_of_pandas(dtype: Any) -> float | None:
    """None, unless it is a dtype of plain numbers: NumPy's, nullable, Arrow's or sparse."""
    return rounding_of_dtype(getattr(dtype, "subtype", dtype)) if dtype.kind in "fiub" else None


def check_shapes(X_shape: tuple[Any, ...], y: Any, weight: Any) -> None:
    """All but the numbers of rows, which Dask may not know yet. y and the weights may be None."""
    if len(X_shape) != 2:
        raise ValueError(
            f"X must have two dimensions, but has shape {X_shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample"
        )
    for size, unit in zip(X_shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X is empty: 0 {unit}(s) (shape={X_shape}) while a minimum of 1 is required."
            )
    if y is not None and (y.ndim not in (1, 2) or y.shape[1:] == (0,)):
        raise ValueError(f"y must have shape (n,) or (n, k), but has shape {y.shape}")
    if weight is not None and weight.ndim > 1:
        raise ValueError(f"sample_weight must have shape (n,), but has shape {weight.shape}")


def check_length(n_rows: float, argument: str, length: float) -> None:
    if length != n_rows:
        raise ValueError(
            f"inconsistent numbers of samples: X has {n_rows} rows, {argument} has {length}"
        )
