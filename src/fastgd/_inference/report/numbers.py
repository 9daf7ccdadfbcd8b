"""How the summary writes a number, and lines up a column of them."""

import re

# A smaller p-value is shown as this bound. Not far below it, float64 underflows to zero.
_LEAST_P_VALUE = 1e-300
# A larger t statistic is written with an exponent.
_LARGEST_PLAIN_T = 1e6

# The part of a written number before its decimal point, or before where that point would be.
_WHOLE_PART = re.compile(r"[<-]?(?:\d+|inf)")


def significant(value: float, digits: int) -> str:
    """Write a number to so many significant digits, trailing zeros included."""
    return format(value, f"z#.{digits}g").removesuffix(".")


def t_statistic(value: float) -> str:
    """Write a t statistic to two decimal places."""
    return format(value, "z.2f" if abs(value) < _LARGEST_PLAIN_T else ".2e")


def p_value(value: float) -> str:
    """Write a p-value to three digits, or as a bound if it is tiny. It is never written as 0."""
    return f"<{_LEAST_P_VALUE:g}" if value < _LEAST_P_VALUE else significant(value, 3)


def align_decimals(cells: list[str]) -> list[str]:
    """Pad the numbers in a column to one width, with their decimal points one above another.

    Cells that hold words, or nothing, are returned as they are.
    """
    parts = {}
    for i, cell in enumerate(cells):
        if whole := _WHOLE_PART.match(cell):
            parts[i] = whole.group(), cell[whole.end() :]
    before_point = max((len(whole) for whole, _ in parts.values()), default=0)
    from_point = max((len(rest) for _, rest in parts.values()), default=0)

    aligned = list(cells)
    for i, (digits, rest) in parts.items():
        aligned[i] = digits.rjust(before_point) + rest.ljust(from_point)
    return aligned
