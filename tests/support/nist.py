"""Reader for the NIST StRD linear least-squares files (numpy only)."""

import re
from collections import namedtuple
from fractions import Fraction
from pathlib import Path

import numpy as np

NAMES = (
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    "Wampler1",
    "Wampler2",
    "Wampler3",
    "Wampler4",
    "Wampler5",
)
# Correct digits of the exact solution, once the data is rounded to float64.
CEILINGS = dict(zip(NAMES, (14.1, 13.5, 14.7, 15, 7.7, 14.6, 15, 13.2, 15, 15, 15), strict=True))

Problem = namedtuple("Problem", "X y fit_intercept coef coef_sd residual_sd r_squared")


def load_exact(name, folder):
    """As `load`, but lists of Fractions: the file's decimals with no rounding."""
    text = (Path(folder) / f"{name}.dat").read_text(encoding="ascii")
    lines = text.splitlines()

    def block(title):
        first, last = re.search(title + r"\s+\(lines (\d+) to (\d+)\)", text).groups()
        return lines[int(first) - 1 : int(last)]

    certified = "\n".join(block("Certified Values"))
    params = re.findall(r"^ *B(\d+) +(\S+) +(\S+) *$", certified, re.M)
    slopes = [int(k) for k, _, _ in params if k != "0"]
    rows = [[Fraction(v) for v in line.split()] for line in block("Data")]
    if len(rows) != int(re.search(r"(\d+) Observations", text)[1]):
        raise ValueError(f"{name}: row count differs from the header")
    if len(rows[0]) == 2:  # one predictor: parameter Bk multiplies x**k
        X = [[row[1] ** k for k in slopes] for row in rows]
    else:
        X = [row[1:] for row in rows]
    if any(len(row) != len(slopes) for row in X):
        raise ValueError(f"{name}: column count differs from the certified values")
    return Problem(
        X,
        [row[0] for row in rows],
        params[0][0] == "0",
        [Fraction(b) for _, b, _ in params],
        [Fraction(s) for _, _, s in params],
        Fraction(re.search(r"Standard Deviation +(\S+)", certified)[1]),
        Fraction(re.search(r"R-Squared +(\S+)", certified)[1]),
    )


def load(name, folder):
    """Return (X, y, fit_intercept, coef, coef_sd, residual_sd, r_squared).

    X has no intercept column. Powers are formed exactly and rounded to float64
    once, so X is the same on every platform. coef and coef_sd have the intercept
    first when there is one. R-squared is uncentred for NoInt1 and NoInt2.
    """
    p = load_exact(name, folder)
    X, y, coef, sd = (np.array(v, dtype=np.float64) for v in (p.X, p.y, p.coef, p.coef_sd))
    return Problem(X, y, p.fit_intercept, coef, sd, float(p.residual_sd), float(p.r_squared))


def lre(estimate, certified):
    """Least log relative error (absolute where certified is 0), clipped to [0, 15]."""
    e, c = np.atleast_1d(np.asarray(estimate, float), np.asarray(certified, float))
    if e.shape != c.shape:
        raise ValueError(f"shapes differ: {e.shape} and {c.shape}")
    if not np.isfinite(e).all():
        return 0.0
    worst = (np.abs(e - c) / np.where(c == 0, 1.0, np.abs(c))).max()
    return max(0.0, float(-np.log10(max(worst, 1e-15))))


def parameters(model):
    return np.append(model.intercept_, model.coef_) if model.fit_intercept else model.coef_
