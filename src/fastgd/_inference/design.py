"""The columns that get a row in the summary's table, with treatment contrasts for categories.

A fit gives a category one dummy for each of its levels. Those add up to the constant, so no single
level's coefficient is identified. Treatment contrasts drop the dummy of one *reference* level, and
show each other level's difference from it. The fitted values do not change.

A *feature* is a column of the user's data frame. It takes one column of X, or one for each level.
Below, "the table" is always the summary's.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.categories.levels import level_names, places_among
from fastgd._types import Array


class Design(NamedTuple):
    """The m columns of X that are left once reference levels and absorbed categories are gone."""

    columns: Array  # (m,): their indices in X, ascending
    theta: Array  # (1, 1 + m): the intercept, and their coefficients as contrasts
    names: list[str]  # their names
    order: Array  # (m,): the positions in `columns`, in the order of the table's rows
    references: list[str]  # the name of each category's reference level
    reference_columns: Array  # (m,): the index in X of each one's reference, or else its own


def absorbed_features(absorb: object, names: list[str], coding: Coding) -> list[int]:
    """Return the positions of the features that `absorb` names: None, one name, or several."""
    if absorb is None:
        return []
    is_one_name = isinstance(absorb, str | bytes)
    wanted = absorb if isinstance(absorb, Iterable) and not is_one_name else [absorb]
    features = names if coding.names is None else coding.names.tolist()
    categories = [features[j] for j in coding.categories]
    found: set[int] = set()
    for name in wanted:
        if str(name) not in categories:
            fault = "is not a category" if str(name) in features else "is not a column"
            choice = f"the categories are {categories}" if categories else "it had no categories"
            raise ValueError(f"absorb names {name!r}, which {fault} of the fit's X; {choice}")
        found |= {j for j in coding.categories if features[j] == str(name)}
    return sorted(found)


def all_columns(theta: Array, names: list[str]) -> Design:
    """Return the design of an X without categories, which needs no contrasts."""
    columns = np.arange(theta.shape[1] - 1)
    return Design(columns, theta, names, order=columns, references=[], reference_columns=columns)


def _display_order(levels: Array, declared: Array | None) -> Array:
    """Return the positions of the levels: first those that were declared, in their order."""
    if declared is None:
        return np.arange(len(levels))
    places = places_among(declared, levels)
    with_repeats = np.append(places[places >= 0], np.arange(len(levels)))
    _, first_mentions = np.unique(with_repeats, return_index=True)
    return with_repeats[np.sort(first_mentions)]


def contrasts(
    theta: Array,
    names: list[str],
    coding: Coding,
    column_means: Array,
    absorbed: list[int],
    has_constant: bool,
) -> Design:
    """Rewrite θ = [intercept, coef], of shape (1, 1 + d), in treatment contrasts.

    `names` are the features', and those at the positions `absorbed` are left out. A category's
    reference is its first level that has any weight, which its dummy's weighted mean shows. The
    reference's coefficient moves into the constant.

    `has_constant` says whether an intercept or an absorbed category gives the model one. If not,
    the first category keeps all of its levels, and those serve as the constant.
    """
    intercept = theta[0, 0]
    coef = theta[0, 1:].copy()
    spans = coding.columns_of()
    starts = np.cumsum([0, *coding.widths])
    reference_columns = np.arange(len(coef))
    constant_span = None  # the columns of the category that serves as the constant
    shown, shown_names, references = [], [], []

    for j, name in enumerate(names):
        if j in absorbed:
            continue
        if j not in spans:
            shown.append([starts[j]])
            shown_names.append(name)
            continue
        levels, declared = coding.categories[j]
        level_order = _display_order(levels, declared)
        columns = starts[j] + level_order
        labels = [f"{name}[{level}]" for level in level_names(levels[level_order])]
        if not has_constant and constant_span is None:
            constant_span = spans[j]
        else:
            reference = int((column_means[columns] > 0).argmax())
            reference_coef = coef[columns[reference]]
            coef[spans[j]] -= reference_coef
            if constant_span is None:
                intercept += reference_coef
            else:
                coef[constant_span] += reference_coef
            reference_columns[spans[j]] = columns[reference]
            references.append(labels.pop(reference))
            columns = np.delete(columns, reference)
        shown.append(columns)
        shown_names += labels

    in_table_order = np.concatenate([np.arange(0), *shown])
    ascending = np.argsort(in_table_order)
    columns = in_table_order[ascending]
    return Design(
        columns=columns,
        theta=np.append(intercept, coef[columns])[None],
        names=[shown_names[i] for i in ascending],
        order=np.argsort(ascending),
        references=references,
        reference_columns=reference_columns[columns],
    )
