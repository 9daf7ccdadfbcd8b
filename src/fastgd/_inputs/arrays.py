"""Recognise the kinds of array, convert them to NumPy, and check their dtypes and shapes.

The *rounding* of a column is the machine epsilon of the dtype that it came in. It outlives any
conversion to float64, since the solvers use it to decide which columns are linearly dependent.
In the functions here, `name` is what error messages call the argument.
"""

import datetime
import sys
from typing import Any

import numpy as np

from fastgd._types import EPS, Array, ArrayLike

# DLPack's codes for a GPU's own memory and for managed memory.
_DLPACK_CUDA_DEVICES = (2, 13)
# The machine epsilon of bfloat16.
BFLOAT16_ROUNDING = 2.0**-7
# The machine epsilons of float16 and float32, by their size in bytes.
_ROUNDING_BY_SIZE = {2: 2.0**-10, 4: 2.0**-23}
# The types that are refused, under their names in messages. NumPy would silently turn most of them
# into floats.
_NON_NUMBERS: dict[str, tuple[type, ...]] = {
    "text": (str, bytes, bytearray),
    "dates or times": (
        datetime.date,
        datetime.time,
        datetime.timedelta,
        np.datetime64,
        np.timedelta64,
    ),
    "nested values": (np.ndarray,),
    "complex numbers": (complex, np.complexfloating),
}


def is_instance(value: object, module: str, *names: str) -> bool:
    """Say whether the value is of one of the module's named classes, without importing it.

    If the caller has not imported the module, the value cannot have come from it.
    """
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, n) for n in names))


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_dask_table(value: object) -> bool:
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


def is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array") or is_dask_table(value)


def is_cuda(value: Any) -> bool:
    """Say whether the value is an array on a CUDA device, from any library that speaks DLPack."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def _is_bfloat16(dtype: Any) -> bool:
    return bool(dtype.itemsize == 2 and dtype.name == "bfloat16")


def check_real(dtype: np.dtype[Any], name: str) -> None:
    """Refuse a dtype other than floats, integers and booleans."""
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")
    if dtype.kind not in "fiub" and not _is_bfloat16(dtype):
        raise ValueError(f"{name} must hold numbers, but has dtype {dtype}")


def non_numbers(array: Array) -> str | None:
    """Return a description such as "text" if the array holds a refused type, or else None."""
    kinds = set(map(type, array.flat)) if array.dtype.kind == "O" else {array.dtype.type}
    for holds, suspects in _NON_NUMBERS.items():
        if any(issubclass(kind, suspects) for kind in kinds):
            return holds
    return None


def check_unmasked(value: ArrayLike, name: str) -> None:
    """Refuse a masked array with masked entries, whose mask a conversion would drop."""
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them, or drop their rows")


def as_array(value: ArrayLike, name: str) -> Array:
    """Return the value as a NumPy array of real numbers, in any dtype and layout.

    An array that is one already is not copied. Python objects become float64.
    """
    if type(value) is not np.ndarray:
        check_unmasked(value, name)
        if is_cuda(value):
            raise ValueError(f"{name} is on a GPU but X is on the host; move them together")
        if is_sparse(value):
            value = value.toarray()
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            holds = non_numbers(array)
            if holds:
                raise ValueError(f"it has {holds}")
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a rectangular array of numbers: {error}") from error
    check_real(array.dtype, name)
    return array


def has_native_values(values: Array | None) -> bool:
    """Say whether the kernels can read the array in place. None counts as readable.

    They read aligned float32 and float64 in the machine's byte order.
    """
    return values is None or (
        values.dtype.char in "fd" and values.dtype.isnative and values.flags.aligned
    )


def with_native_values(values: Any) -> Any:
    """Return the array itself if the kernels can read it, or else a float64 copy. None passes."""
    return values if has_native_values(values) else values.astype(np.float64)


def rounding_of_dtype(dtype: Any) -> float:
    """Return the machine epsilon of a dtype, or float64's if the dtype is more exact than that."""
    if _is_bfloat16(dtype):
        return BFLOAT16_ROUNDING
    if dtype.kind == "f":
        return _ROUNDING_BY_SIZE.get(dtype.itemsize, EPS)
    return EPS


def rounding_of_pandas(dtype: Any) -> float | None:
    """Return the rounding of a pandas dtype, or None unless it holds floats, integers or booleans.

    The dtype may be NumPy's, Arrow's, a nullable one or a sparse one.
    """
    if dtype.kind not in "fiub":
        return None
    return rounding_of_dtype(getattr(dtype, "subtype", dtype))  # A sparse dtype has a subtype.


def check_shapes(X_shape: tuple[Any, ...], y: Any, weight: Any) -> None:
    """Check that X is (n, d) and not empty, y is (n,) or (n, k), and the weights are () or (n,).

    The numbers of rows are not compared, since Dask may not know them yet. y and the weights may be
    None. Some of the words are those that scikit-learn's estimator checks look for.
    """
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
    """Refuse an argument whose length is not the number of rows of X."""
    if length != n_rows:
        raise ValueError(
            f"inconsistent numbers of samples: X has {n_rows} rows, {argument} has {length}"
        )
