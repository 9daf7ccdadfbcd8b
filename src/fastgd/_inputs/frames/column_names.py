"""Columns are matched by name. Names are compared as text, which is how a fit stores them."""

from collections.abc import Sequence

from fastgd._inputs.columns import Header
from fastgd._types import Array

_LISTED = 5  # at most, of the names that are wrong
_SPELLED_OUT = 20  # at most, in a line of code


def are_positions(names: Sequence[object]) -> bool:
    """Whether these are what pandas calls the columns of an array: 0 to d − 1."""
    return all(str(name) == str(j) for j, name in enumerate(names))


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_LISTED] + ["..."] * (len(names) > _LISTED)
    return "".join([f"{title}:\n", *(f"- {name}\n" for name in shown)]) if names else ""


def check_names(header: Header, fitted: list[str]) -> None:
    """Raise unless the columns have the fit's names, in order. The words are scikit-learn's."""
    given = header.names_as_text
    if given == fitted:
        return
    kind = "feature" if header.argument == "X" else "target"
    message = f"The {kind} names should match those that were passed during fit.\n"
    title = f"{kind.capitalize()} names"
    message += _listing(f"{title} unseen at fit time", {*given} - {*fitted})
    message += _listing(f"{title} seen at fit time, yet now missing", {*fitted} - {*given})
    if sorted(given) == sorted(fitted):
        j = next(j for j, name in enumerate(given) if name != fitted[j])
        message += f"{title} must be in the same order as they were in fit.\n"
        message += f"{header.argument} has {given[j]} where the fit had {fitted[j]}. "
    advice = f"Give {header.argument} the fit's columns, in the fit's order"
    own = dict(zip(given, header.names, strict=True))
    if own.keys() >= {*fitted} and len(own) == len(given) and len(fitted) <= _SPELLED_OUT:
        advice = header.advise(advice, "select", names=[own[name] for name in fitted])
    raise ValueError(message + advice)


def check_labels(header: Header, fitted: Array | None) -> None:
    """As `check_names`, where either side may have no names, or only pandas' default ones.

    Nobody need have chosen those, so all that they rule out is the same labels in another order.
    """
    if fitted is None or not header.names:
        return
    given, names = header.names_as_text, fitted.tolist()
    if not (are_positions(given) or are_positions(names)) or set(given) == set(names):
        check_names(header, names)


def check_width(given: int, fitted: int, model: str) -> None:
    if given != fitted:
        raise ValueError(
            f"X has {given} features, but {model} is expecting {fitted} features as input."
        )
