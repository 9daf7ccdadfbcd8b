"""The whole fit on problems drawn at random, each beside the fastest right peer."""

import contextlib
import warnings

import numpy as np
import pytest
import speed_map
from report import MAP
from scipy import sparse

from fastgd import GDRegressor


def describe(X, y, alpha):
    layout = "CSR" if sparse.issparse(X) else "F" if X.flags.f_contiguous else "C"
    targets = f", {y.shape[1]:,} targets" if y.ndim > 1 else ""
    return f"{X.shape[0]:,} × {X.shape[1]:,}{targets}, {X.dtype}, {layout}, alpha={alpha:g}"


@pytest.mark.parametrize("turn", range(10))
@pytest.mark.parametrize("family", speed_map.FAMILIES, ids=lambda family: family.__name__)
def test_draw(race, seed, family, turn):
    rng = np.random.default_rng([seed, speed_map.FAMILIES.index(family), turn])
    X, y, alpha = problem = speed_map.draw(family, rng)
    case = f"{family.__name__.replace('_', ' ')}: {describe(*problem)}"
    error, single = speed_map.error_measure(*problem), X.dtype == np.float32

    def fit():
        return GDRegressor(alpha=alpha).fit(X, y).coef_

    race(MAP, case, "fastgd", fit, error, 1e-5 if single else 1e-7, seconds=0.4)
    has_right_peer = False
    for name, peer in speed_map.peers(*problem).items():
        if name == "lstsq" and has_right_peer:  # It is never the fastest.
            break
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            has_right_peer |= race(MAP, case, name, peer, error, 1e-3 if single else 1e-6, 0.4)
