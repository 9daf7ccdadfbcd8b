"""The columns that get a row in the table, with each category's levels set against its first."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.categories.levels import level_names, places_among
from fastgd._types import Array


def absorbed_features(absorb: object, names: list[str], coding: Coding) -> list[int]:
    """Their positions in the table."""
    is_many = isinstance(absorb, Iterable) and not isinstance(absorb, str | bytes)
    wanted: Iterable[Hashable] = absorb if is_many else [] if absorb is None else [absorb]  # type: ignore[assignment]
    known = names if coding.names is None else coding.names.tolist()
    categories, found = [known[j] for j in coding.categories], set()
    for name in wanted:
        if str(name) not in categories:
            fault = "is not a category" if str(name) in known else "is not a column"
            choice = f"the categories are {categories}" if categories else "it had no categories"
            raise ValueError(f"absorb names {name!r}, which {fault} of the fit's X; {choice}")
        found |= {j for j in coding.categories if known[j] == str(name)}
    return sorted(found)


class Design(NamedTuple):
    """The same model, in columns of which no category's add up to the constant."""

    columns: Array  # ascending
    theta: Array  # (1, 1 + those)
    names: list[str]  # theirs
    order: Array  # in which to show them
    references: list[str]  # the levels that the others are set against
    reference_columns: Array  # for each column, that of its reference; or else its own


def _in_order(known: Array, declared: Array | None) -> Array:
    if declared is None:
        return np.arange(len(known))
    places = places_among(declared, known)
    both = np.append(places[places >= 0], np.arange(len(known)))
    return both[np.sort(np.unique(both, return_index=True)[1])]


def contrasts(
    theta: Array,
    names: list[str],
    coding: Coding,
    shares: Array,
    absorbed: list[int],
    has_constant: bool,
) -> Design:
    """A level with no share of the weight is no reference. With no constant elsewhere in the model,
    the first category keeps all of its levels, and so stands in for one."""
    intercept, coef, spans = theta[0, 0], theta[0, 1:].copy(), coding.columns_of()
    shown, shown_names, references, stand_in = [], [], [], None
    against = np.arange(len(coef))
    for j, (name, start) in enumerate(zip(names, np.cumsum([0, *coding.widths]), strict=False)):
        if j in absorbed:
            continue
        if j not in spans:
            shown.append([start])
            shown_names.append(name)
            continue
        known, declared = coding.categories[j]
        order = _in_order(known, declared)
        labels = [f"{name}[{level}]" for level in level_names(known[order])]
        if has_constant or stand_in is not None:
            first = int((shares[start + order] > 0).argmax())
            base = coef[start + order[first]]
            coef[spans[j]] -= base
            if stand_in is None:
                intercept += base
            else:
                coef[stand_in] += base
            references.append(labels.pop(first))
            against[spans[j]] = start + order[first]
            order = np.delete(order, first)
        else:
            stand_in = spans[j]
        shown.append(start + order)
        shown_names += labels
    listed = np.concatenate([np.arange(0), *shown])
    ascending = np.argsort(listed)
    columns, names = listed[ascending], [shown_names[i] for i in ascending]
    theta = np.append(intercept, coef[columns])[None]
    return Design(columns, theta, names, np.argsort(ascending), references, against[columns])
