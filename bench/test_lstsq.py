"""lstsq on shapes drawn at random, alone and in stacks; and fits of a few hundred rows."""

import numpy as np
import pytest
from report import DRAWN
from sklearn.linear_model import LinearRegression
from speed_map import between

from fastgd import GDRegressor, lstsq


def distance_from(right):
    return lambda found: abs(found - right).max() / abs(right).max()


@pytest.mark.parametrize("turn", range(25))
@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_one_call(race, seed, kind, turn):
    rng = np.random.default_rng([seed, kind == "wide", turn])
    size = between(rng, 150, 1e7)
    short = between(rng, 3, min(size**0.5, 1000))
    shape = (size // short, short) if kind == "tall" else (short, size // short)
    a, b = rng.standard_normal(shape), rng.standard_normal(shape[0])
    case, error = f"{kind}: {shape[0]:,} × {shape[1]:,}", distance_from(np.linalg.lstsq(a, b)[0])
    for name, solver in [("fastgd", lstsq), ("NumPy", np.linalg.lstsq)]:
        race(f"lstsq{DRAWN}", case, name, lambda s=solver: s(a, b)[0], error, 1e-9, seconds=0.1)


@pytest.mark.parametrize("turn", range(8))
def test_stack(race, seed, turn):
    rng = np.random.default_rng([seed, turn])
    n, d = {0: (20, 2), 7: (500, 20)}.get(turn) or (between(rng, 25, 500), between(rng, 2, 21))
    count = between(rng, 2000, 5000)
    a, b = rng.standard_normal((count, n, d)), rng.standard_normal((count, n, 1))
    contestants = {
        "fastgd": lambda: lstsq(a, b).solution,
        "batched normal equations": lambda: np.linalg.solve(a.mT @ a, a.mT @ b),
        "NumPy's lstsq in a loop": lambda: np.array(
            [*(x for x, *_ in map(np.linalg.lstsq, a, b, strict=True))]
        ),
    }
    error = distance_from(contestants["NumPy's lstsq in a loop"]())
    for name, run in contestants.items():
        race("stack", f"{count:,} of {n} × {d}", name, run, error, seconds=0.3)


@pytest.mark.parametrize("turn", range(10))
def test_few_hundred_rows(race, seed, turn):
    rng = np.random.default_rng([seed, turn])
    X = rng.standard_normal((between(rng, 100, 900), between(rng, 2, 90)))
    y, case = rng.standard_normal(len(X)), "beside `LinearRegression`: {} × {}".format(*X.shape)
    error = distance_from(LinearRegression().fit(X, y).coef_)
    for name, make in [("fastgd", GDRegressor), ("LinearRegression", LinearRegression)]:
        race(
            f"small fit{DRAWN}", case, name, lambda m=make: m().fit(X, y).coef_, error, seconds=0.1
        )
