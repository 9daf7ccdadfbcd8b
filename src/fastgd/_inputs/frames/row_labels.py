"""Refuse pandas arguments that have the same row labels in different orders.

fastgd pairs rows by position, while pandas pairs them by label. If one index is a permutation of
another, the two rules disagree and the caller's intent is unclear. Unrelated labels are allowed.

A permutation is found by a checksum: the sums of the two sides' 64-bit hashes then agree modulo
2⁶⁴. Sums add up over blocks of rows, so this also finds rows that moved between Dask partitions.
Call `compare` on each block, `merge` the results, and `check` the total.
"""

import itertools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastgd._inputs.columns import Columns, Headers

# The remedy for any Dask arguments whose rows may not correspond.
ONE_FRAME = (
    "Take X, y and the weights as columns of one Dask frame, as in frame[features] and "
    "frame[target], without .values. If you persist, persist that frame and not its columns."
)


class Mismatch(NamedTuple):
    """How two arguments' labels differ, in a form that adds up over blocks of rows."""

    checksum: int  # the sum of the first's hashes minus the sum of the second's
    repeats: bool  # whether the second has a label twice


# The mismatch for each pair of arguments' names, such as ("X", "y").
type Mismatches = dict[tuple[str, str], Mismatch]


def _hashes(labels: Any) -> Any:
    """Return a uint64 hash of each label. Unlike `hash`, it is the same in every process."""
    util = sys.modules["pandas"].util
    if labels.nlevels > 1 or labels.dtype != object:
        return util.hash_pandas_object(labels).to_numpy()
    # pandas can fail to hash objects other than text, so their text is hashed.
    codes, distinct = labels.factorize(use_na_sentinel=False)
    return util.hash_array(np.array(list(map(str, distinct)), object), categorize=False)[codes]


def _mismatch(first: Any, second: Any) -> Mismatch | None:
    """Return how two indexes of one length differ, or None if they agree or are incomparable."""
    if first.nlevels != second.nlevels or first.equals(second):
        return None
    # Joining the two gives them one dtype, so that 10 and 10.0 get the same hash.
    first_hashes, second_hashes = _hashes(first.append(second)).reshape(2, -1)
    if (first_hashes == second_hashes).all():
        return None
    checksum = int(first_hashes.sum()) - int(second_hashes.sum())
    return Mismatch(checksum, repeats=not second.is_unique)


def compare(arguments: Iterable[Columns | None]) -> Mismatches:
    """Return a mismatch for each pair of arguments whose labels differ. All have one length."""
    labelled = [each for each in arguments if each is not None and each.row_labels is not None]
    mismatches = {}
    for first, second in itertools.combinations(labelled, 2):
        mismatch = _mismatch(first.row_labels, second.row_labels)
        if mismatch is not None:
            mismatches[first.header.argument, second.header.argument] = mismatch
    return mismatches


def merge(a: Mismatches, b: Mismatches) -> Mismatches:
    """Combine the mismatches of two blocks of rows."""
    shared = {
        pair: Mismatch(a[pair].checksum + b[pair].checksum, a[pair].repeats or b[pair].repeats)
        for pair in a.keys() & b.keys()
    }
    return a | b | shared


def check(mismatches: Mismatches, headers: Headers) -> None:
    """Raise if the mismatches over all the rows show one index to be a permutation of another."""
    for (first, second), mismatch in mismatches.items():
        is_permutation = mismatch.checksum % 2**64 == 0
        if not is_permutation:
            continue
        if any(each.library == "dask" for each in headers if each.argument in (first, second)):
            advice = ONE_FRAME
        elif mismatch.repeats:
            advice = (
                "Labels repeat, so take both from one frame. If the rows already correspond by "
                f"position, drop the labels: `{second}.to_numpy()`."
            )
        else:
            advice = (
                f"Pair them by label: `{second}.reindex({first}.index)`. "
                f"Or by position: `{second}.to_numpy()`."
            )
        raise ValueError(
            f"{first} and {second} have the same row labels in different orders. {advice}"
        )
