"""What the small-sample correction needs to know of the clusters."""

import functools

import numpy as np

from fastgd._data import Data
from fastgd._inference.scores import add_each
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._types import Array

_NOWHERE, _GLANCE = -1, 4096


def _weighed_clusters(ways: list[Clusters], block: Data, start: int) -> tuple[Array, ...]:
    weight = host_array(block.weight, "sample_weight")
    return tuple(
        np.bincount(codes[start : start + len(weight)], weight > 0, size) for codes, size in ways
    )


def count_clusters(data: Data, ways: list[Clusters]) -> list[int]:
    """Those that have a row of positive weight."""
    if data.weight is None:
        return [clusters.size for clusters in ways]
    ask = functools.partial(_weighed_clusters, ways)
    return [int(np.count_nonzero(n)) for n in data.in_blocks(ask, add_each, data.count_rows())]


def _owners_in(
    spans: list[slice], clusters: list[Clusters], block: Data, start: int
) -> list[Array | None]:
    """For each category and way to cluster, each level's cluster; None if one is in two."""
    rows = slice(None) if block.weight is None else block.weight > 0
    found: list[Array | None] = []
    for span in spans:
        levels = block.codes_of(span)[rows]
        for codes, _ in clusters:
            codes = codes[start : start + block.count_rows()][rows]
            owners = np.full(span.stop - span.start, _NOWHERE, codes.dtype)
            for part in (slice(_GLANCE), slice(None)):  # Most are ruled out at a glance.
                owners[places := levels[part].astype(np.intp)] = codes[part]
                if not (is_nested := np.array_equal(owners[places], codes[part])):
                    break
            found.append(owners if is_nested else None)
    return found


def _merge_owners(first: list[Array | None], second: list[Array | None]) -> list[Array | None]:
    return [
        None
        if a is None or b is None or ((a != b) & (np.minimum(a, b) != _NOWHERE)).any()
        else np.maximum(a, b)
        for a, b in zip(first, second, strict=True)
    ]


def nested(data: Data, spans: list[slice], clusters: list[Clusters]) -> Array:
    """Which of these categories have each of their levels within one cluster."""
    ask = functools.partial(_owners_in, spans, clusters)
    owners = data.in_blocks(ask, _merge_owners, data.count_rows())
    is_nested = np.reshape([each is not None for each in owners], (len(spans), -1))
    return np.asarray(is_nested.any(axis=1))
