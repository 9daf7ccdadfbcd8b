"""Check that a table's columns are those of the fit, in the same order.

Names are compared as text, which is how a fit stores them. Columns are never reordered to match.
"""

from collections.abc import Sequence

from fastgd._inputs.columns import Header
from fastgd._types import Array

# The most names that a message lists as unseen, or as missing.
_MAX_LISTED = 5
# The most names that a message spells out in the code that it recommends.
_MAX_SPELLED_OUT = 20


def are_positions(names: Sequence[object]) -> bool:
    """Say whether the names are pandas' defaults 0, 1, 2, ... An empty sequence counts too."""
    return all(str(name) == str(j) for j, name in enumerate(names))


def _listing(title: str, names: set[str]) -> str:
    """Return the title and a line for each of the first few names, or "" if there are none."""
    if not names:
        return ""
    shown = sorted(names)[:_MAX_LISTED]
    if len(names) > _MAX_LISTED:
        shown.append("...")
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown)


def _remedy(header: Header, fitted: list[str]) -> str:
    """Return advice to use the fit's columns, with the code if selecting them would be enough."""
    advice = f"Give {header.argument} the fit's columns, in the fit's order"
    name_of_text = dict(zip(header.names_as_text, header.names, strict=True))
    has_all = name_of_text.keys() >= set(fitted)
    are_distinct = len(name_of_text) == len(header.names)
    if has_all and are_distinct and len(fitted) <= _MAX_SPELLED_OUT:
        return header.advise(advice, "select", names=[name_of_text[text] for text in fitted])
    return advice


def check_names(header: Header, fitted: list[str]) -> None:
    """Raise unless the columns have the fit's names, in the fit's order.

    The message has the words that scikit-learn's estimator checks look for.
    """
    given = header.names_as_text
    if given == fitted:
        return
    kind = "feature" if header.argument == "X" else "target"
    title = f"{kind.capitalize()} names"
    message = f"The {kind} names should match those that were passed during fit.\n"
    message += _listing(f"{title} unseen at fit time", set(given) - set(fitted))
    message += _listing(f"{title} seen at fit time, yet now missing", set(fitted) - set(given))
    if sorted(given) == sorted(fitted):
        j = next(j for j, name in enumerate(given) if name != fitted[j])
        message += f"{title} must be in the same order as they were in fit.\n"
        message += f"{header.argument} has {given[j]} where the fit had {fitted[j]}. "
    raise ValueError(message + _remedy(header, fitted))


def check_labels(header: Header, fitted: Array | None) -> None:
    """Check names as `check_names` does, but allow either side to be without real names.

    If a side has no names, columns go by position. So they do if it has pandas' default names 0, 1,
    2, ..., which nobody chose, unless the other side has those same names in another order.
    """
    if fitted is None or not header.names:
        return
    given = header.names_as_text
    names = fitted.tolist()
    either_is_default = are_positions(given) or are_positions(names)
    if not either_is_default or set(given) == set(names):
        check_names(header, names)


def check_width(given: int, fitted: int, model: str) -> None:
    """Refuse an X with another number of columns than the fit's, in scikit-learn's words."""
    if given != fitted:
        raise ValueError(
            f"X has {given} features, but {model} is expecting {fitted} features as input."
        )
