"""Rows are paired by position, which is ambiguous if they have the same labels in another order."""

import itertools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs.columns import Columns, Headers

ONE_FRAME = (
    "Take X, y and the weights as columns of one Dask frame, as in frame[features] and "
    "frame[target], without .values. If you persist, persist that frame and not its columns."
)


class Mismatch(NamedTuple):
    """How two arguments' labels differ, in a form that adds up over blocks of rows."""

    checksum: int  # the first's sum of hashes less the second's: 0 mod 2⁶⁴ for a permutation
    repeats: bool  # whether a label was seen twice


Mismatches = dict[tuple[str, str], Mismatch]


def _hashes(labels: Any) -> Any:
    """The same in every process, as Python's own are not."""
    util = sys.modules["pandas"].util
    if labels.nlevels > 1 or labels.dtype != object:
        return util.hash_pandas_object(labels).to_numpy()
    # Of objects, pandas is sure to hash only text.
    codes, distinct = labels.factorize(use_na_sentinel=False)
    return util.hash_array(np.array(list(map(str, distinct)), object), categorize=False)[codes]


def _mismatch(first: Any, second: Any) -> Mismatch | None:
    if first.nlevels != second.nlevels or first.equals(second):
        return None
    # Joined, they share a dtype, so that 10 and 10.0 hash alike.
    ours, theirs = _hashes(first.append(second)).reshape(2, -1)
    if (ours == theirs).all():
        return None
    return Mismatch(int(ours.sum()) - int(theirs.sum()), not second.is_unique)


def compare(arguments: Iterable[Columns | None]) -> Mismatches:
    """For each pair of arguments, all of one length, whose labels differ."""
    labelled = [each for each in arguments if each is not None and each.row_labels is not None]
    return {
        (first.header.argument, second.header.argument): mismatch
        for first, second in itertools.combinations(labelled, 2)
        if (mismatch := _mismatch(first.row_labels, second.row_labels))
    }


def merge(a: Mismatches, b: Mismatches) -> Mismatches:
    shared = {
        pair: Mismatch(a[pair].checksum + b[pair].checksum, a[pair].repeats or b[pair].repeats)
        for pair in a.keys() & b.keys()
    }
    return a | b | shared


def check(mismatches: Mismatches, headers: Headers) -> None:
    """Given the mismatches over all the rows."""
    for (first, second), mismatch in mismatches.items():
        if mismatch.checksum % 2**64:
            continue
        if any(each.library == "dask" for each in headers if each.argument in (first, second)):
            advice = ONE_FRAME
        elif mismatch.repeats:
            advice = (
                "Labels repeat, so take both from one frame. If the rows do correspond as they "
                f"lie, drop the labels: `{second}.to_numpy()`."
            )
        else:
            advice = (
                f"Pair them by label: `{second}.reindex({first}.index)`. "
                f"Or by position: `{second}.to_numpy()`."
            )
        raise ValueError(
            f"{first} and {second} have the same row labels in different orders. {advice}"
        )
