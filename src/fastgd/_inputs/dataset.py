"""X, y and the weights together, checked against each other."""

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
    X: Any
    y: Any  # or None
    weight: Any  # or None
    rounding: Array  # of each column's dtype
    n_threads: int | None
    headers: Headers = UNNAMED
    device: Device = HOST
    coding: Coding | None = None  # if it is the caller's X, and has categories
    categories: tuple[slice, ...] = ()  # the columns of each

    def coded_as(self, coding: Coding | None) -> Dataset:
        if coding is None or not coding.categories:
            return self
        return self._replace(coding=coding, categories=tuple(coding.columns_of().values()))


def device_of(value: ArrayLike) -> Device:
    if not arrays.is_cuda(value):
        return HOST
    from fastgd._inputs.gpu import Gpu

    return Gpu(value)


def host_array(value: ArrayLike, argument: str) -> Array:
    """A small array of real numbers, copied from its GPU if it is on one."""
    device = device_of(value)
    with device.active():
        return device.to_host(device.read(value, argument).values)


def pair(
    X: Columns, y: Columns | None, weight: Columns | None, n_threads: int | None, device: Device
) -> Dataset:
    """Pair the rows by position, whatever their labels. One weight stands for every row's."""
    arrays.check_shapes(X.shape, y, weight)
    (n_rows, n_columns), headers = X.shape, Headers.of(X, y, weight)
    targets, weights = y.values if y else None, weight.values if weight else None
    if targets is not None:
        arrays.check_length(n_rows, "y", len(targets))
    if weights is not None:
        weights = weights if weights.ndim else device.xp.broadcast_to(weights, (n_rows,))
        arrays.check_length(n_rows, "sample_weight", len(weights))
        if weights.min() < 0:
            raise ValueError(
                f"sample_weight has negative values{headers.sample_weight.in_column(0)}; "
                "weights must be zero or more"
            )
    rounding = np.full(n_columns, X.rounding)
    return Dataset(X.values, targets, weights, rounding, n_threads, headers, device).coded_as(
        X.coding
    )


def _read_beside(value: ArrayLike, argument: str, device: Device) -> Columns:
    if type(value) is np.ndarray or device is not HOST or not arrays.is_dask(value):
        return device.read(value, argument)
    check_lineages(Lineage(), lineage_of(value), argument)
    return read(value.compute(), argument, "dask")


def read_dataset(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike,
    n_threads: int | None,
    coding: Coding | None = None,
) -> Dataset:
    """For an X in this process. Its values are left for the first pass to check."""
    device = device_of(X)
    with device.active():
        weights = None if weight is None else _read_beside(weight, "sample_weight", device)
        if device is HOST or (coding is not None and coding.categories):
            matrix = read(X, "X", coding=coding, weight=weights.values if weights else None)
        else:
            matrix = device.read(X, "X")
        targets = None if y is None else _read_beside(y, "y", device)
        dataset = pair(matrix, targets, weights, n_threads, device)
    row_labels.check(row_labels.compare([matrix, targets, weights]), dataset.headers)
    return dataset
