"""The whole fit on problems drawn at random, each beside the fastest right peer."""

import contextlib

import numpy as np
import pytest
import speed_map
from cases import Case, contestants, judged
from report import MAP
from scipy import sparse

from fastgd import GDRegressor

DENSE_PEERS = ["normal equations", "Ridge", "lstsq"]
SPARSE_PEERS = ["lsqr 1e-08", "lsqr 1e-10"]
SPARSE_FAMILIES = [speed_map.text, speed_map.levels]


def describe(X, y, alpha):
    layout = "CSR" if sparse.issparse(X) else "F" if X.flags.f_contiguous else "C"
    targets = f", {y.shape[1]:,} targets" if y.ndim > 1 else ""
    return f"{X.shape[0]:,} × {X.shape[1]:,}{targets}, {X.dtype}, {layout}, alpha={alpha:g}"


def drawn_case(seed, family, turn):
    rng = np.random.default_rng([seed, speed_map.FAMILIES.index(family), turn])
    X, y, alpha = speed_map.draw(family, rng)
    error = speed_map.error_measure(X, y, alpha)
    own_allowed, allowed = (1e-5, 1e-3) if X.dtype == np.float32 else (1e-7, 1e-6)
    ours = {"fastgd": lambda: GDRegressor(alpha=alpha).fit(X, y).coef_}
    peers = speed_map.peers(X, y, alpha)

    @contextlib.contextmanager
    def last_resort(lstsq):
        """Enter `lstsq`, which is never the fastest, unless the normal equations are right."""
        with contextlib.suppress(np.linalg.LinAlgError):
            if error(speed_map.normal_equations(X, y, alpha)) <= allowed:
                pytest.skip("a faster peer is right")
        yield lstsq

    if "lstsq" in peers:
        peers["lstsq"] = last_resort(peers["lstsq"])
    entrants = judged(ours, error, own_allowed)
    entrants |= judged(peers, error, allowed, refusals=(np.linalg.LinAlgError,))
    return Case(MAP, f"{family.__name__.replace('_', ' ')}: {describe(X, y, alpha)}", entrants)


@contestants("fastgd", *DENSE_PEERS)
@pytest.mark.parametrize("turn", range(10))
@pytest.mark.parametrize("family", [f for f in speed_map.FAMILIES if f not in SPARSE_FAMILIES])
@pytest.mark.benchmark(max_time=0.4)
def test_dense(race, seed, family, turn, name):
    race(name, drawn_case, seed, family, turn)


@contestants("fastgd", *SPARSE_PEERS)
@pytest.mark.parametrize("turn", range(10))
@pytest.mark.parametrize("family", SPARSE_FAMILIES)
@pytest.mark.benchmark(max_time=0.4)
def test_sparse(race, seed, family, turn, name):
    race(name, drawn_case, seed, family, turn)
