"""Random problems, in every dtype and down every route, against an independent oracle.

`pytest -m long` draws many more, and larger.
"""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from random_problems import EPS, draw
from routes import ROUTES, on_route
from scipy import sparse

from fastgd import GDRegressor

DRAWS = [
    *((seed, 200) for seed in range(12)),
    pytest.param(400, 200, id="rounding cancels a null part"),
    pytest.param(3094, 2000, id="a repeat among a few mixed columns"),
    pytest.param(3042, 2000, id="rounding points away from the least norm", marks=pytest.mark.slow),
    pytest.param(7404, 200, id="the border's span nearly holds a null vector"),
    *(pytest.param(seed, 200, marks=pytest.mark.long) for seed in range(12, 3000)),
    *(pytest.param(seed, 2000, marks=pytest.mark.long) for seed in range(3000, 3100)),
]


def fit(problem, X, route):
    model = GDRegressor(alpha=problem.alpha, fit_intercept=problem.fit_intercept)
    y, weight = problem.y, problem.weight
    if route == "stream":
        for rows in np.array_split(np.arange(len(y)), 3):
            model.partial_fit(X[rows], y[rows], None if weight is None else weight[rows])
        return model
    with (
        on_route(route),
        dask.config.set(scheduler="synchronous"),
        warnings.catch_warnings(action="ignore" if route == "no factor" else "error"),
    ):
        return model.fit(X, y, weight)


def ways_to_fit(problem):
    X = problem.X
    for i, route in enumerate([*ROUTES, "stream", "no factor"]):
        # Without a factor, a dense X keeps every direction that it can resolve.
        if not (route == "no factor" and problem.rounding):
            yield "dense", np.asarray(X, order="CF"[i % 2]), route
        if X.dtype != np.float16:
            yield "sparse", sparse.csr_array(X), route
    yield "Dask", da.from_array(X, (len(X) // 3, -1)), "gram"


@pytest.mark.parametrize(("seed", "size"), DRAWS)
def test_every_route_agrees_with_the_oracle(seed, size):
    problem = draw(seed, size)
    tol = 1e-6 if problem.X.dtype in (np.float16, np.float32) else 1e-12
    for kind, X, route in ways_to_fit(problem):
        model, where = fit(problem, X, route), f"{kind}, {route}: {problem.traits}"
        if not model.converged_:
            assert route == "no factor", where
            assert kind == "dense" or "correlated" in problem.traits, where
            continue
        # A least-squares problem's sensitivity is κ·eps + κ²·eps·residual. A stream has QR's error;
        # the others refine, so only the oracle's own precision counts in the second term.
        second = 100 * EPS if route == "stream" else np.finfo(np.longdouble).eps
        allowed = (
            tol + problem.rounding + problem.condition * (10 * EPS + second * problem.condition)
        )
        assert problem.error(model.coef_) <= allowed, where
