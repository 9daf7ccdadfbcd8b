"""Read X, y and the weights together, and check them against each other."""

from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs import arrays
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.columns import UNNAMED, Columns, Headers
from fastgd._inputs.frames import row_labels
from fastgd._inputs.frames.shuffles import Lineage, check_lineages, lineage_of
from fastgd._inputs.reading import HOST, Device, read
from fastgd._types import Array, ArrayLike


class Dataset(NamedTuple):
    """X, y and the weights, with n rows, d columns and k targets. A backend is made from one."""

    X: Any  # (n, d): an array, a sparse matrix, a `CodedTable` or a Dask collection
    y: Any  # (n,) or (n, k), or None when predicting
    weight: Any  # (n,), or None if every weight is 1
    rounding: Array  # (d,): the machine epsilon of each column's original dtype
    n_threads: int | None
    headers: Headers = UNNAMED
    device: Device = HOST
    coding: Coding | None = None  # set only if X has all the caller's columns, and any category
    categories: tuple[slice, ...] = ()  # for each category, the columns of X that are its levels

    def coded_as(self, coding: Coding | None) -> Dataset:
        """Return the dataset with the coding attached, if that has any categories."""
        if coding is None or not coding.categories:
            return self
        return self._replace(coding=coding, categories=tuple(coding.columns_of().values()))


def device_of(value: ArrayLike) -> Device:
    """Return the device that holds the value. CuPy is imported only if that is a GPU."""
    if not arrays.is_cuda(value):
        return HOST
    from fastgd._inputs.gpu import Gpu

    return Gpu(value)


def host_array(value: ArrayLike, argument: str) -> Array:
    """Return the value as a NumPy array of real numbers, copied from its GPU if it is on one."""
    device = device_of(value)
    with device.active():
        return device.to_host(device.read(value, argument).values)


def pair(
    X: Columns, y: Columns | None, weight: Columns | None, n_threads: int | None, device: Device
) -> Dataset:
    """Combine arguments that have been read, after checking their shapes and the weights' signs.

    Rows are paired by position, whatever their labels. A scalar weight applies to every row.
    """
    arrays.check_shapes(X.shape, y, weight)
    n_rows, n_columns = X.shape
    headers = Headers.of(X, y, weight)
    targets = weights = None
    if y is not None:
        targets = y.values
        arrays.check_length(n_rows, "y", len(targets))
    if weight is not None:
        weights = weight.values
        if weights.ndim == 0:
            weights = device.xp.broadcast_to(weights, (n_rows,))
        arrays.check_length(n_rows, "sample_weight", len(weights))
        if weights.min() < 0:
            raise ValueError(
                f"sample_weight has negative values{headers.sample_weight.in_column(0)}; "
                "weights must be zero or more"
            )
    rounding = np.full(n_columns, X.rounding)
    dataset = Dataset(X.values, targets, weights, rounding, n_threads, headers, device)
    return dataset.coded_as(X.coding)


def _read_beside(value: ArrayLike, argument: str, device: Device) -> Columns:
    """Read y or the weights for an X in memory. A Dask collection is computed first."""
    if type(value) is np.ndarray or device is not HOST or not arrays.is_dask(value):
        return device.read(value, argument)
    lineage_of_x = Lineage()  # An X in memory has been through no shuffle.
    check_lineages(lineage_of_x, lineage_of(value), argument)
    return read(value.compute(), argument, "dask")


def read_dataset(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike,
    n_threads: int | None,
    coding: Coding | None = None,
) -> Dataset:
    """Return the dataset for an X that is in this process's memory or on its GPU.

    X may have categories only if a `coding` is given. The weights are read first, because a level
    counts as occurring only if it has weight. NaN and infinity are left for the first pass to find.
    """
    device = device_of(X)
    with device.active():
        weights = None if weight is None else _read_beside(weight, "sample_weight", device)
        # `read` also gives the error for a GPU array where the fit had categories.
        if device is HOST or (coding is not None and coding.categories):
            matrix = read(X, "X", coding=coding, weight=weights.values if weights else None)
        else:
            matrix = device.read(X, "X")
        targets = None if y is None else _read_beside(y, "y", device)
        dataset = pair(matrix, targets, weights, n_threads, device)
    row_labels.check(row_labels.compare([matrix, targets, weights]), dataset.headers)
    return dataset
