"""Options and fixtures for all the tests."""

import functools
import importlib.util
import os
import random
from pathlib import Path

import numpy as np
import pytest
from kinds import held_as
from penalised_routes import PENALISED_PLANNERS
from routes import ROUTES, on_route, planned_by

# Dask's profiler reads the frames of running threads, which can crash free-threaded Python.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"


def pytest_addoption(parser):
    parser.addoption(
        "--share",
        type=float,
        default=1.0,
        help="run only this share, from 0 to 1, of the selected tests, as in `-m long --share 0.1`",
    )
    parser.addoption("--share-seed", type=int, default=0, help="another seed picks other tests")


def pytest_configure(config):
    # pytest-xdist's workers inherit this. OpenBLAS's idle threads would spin in each other's way.
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    """Apply `--share`.

    A test's lot depends only on its name and the seed, so adding tests does not move the slice.
    """
    if config.option.share >= 1:
        return
    kept, dropped = [], []
    for item in items:
        lot = random.Random(f"{config.option.share_seed} {item.name}").random()
        (kept if lot < config.option.share else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference_data():
    """Return the folder of public data sets, which are not ours to distribute."""
    folder = os.environ.get("FASTGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTGD_REFERENCE_DATA is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"FASTGD_REFERENCE_DATA names a missing folder: {folder}")
    return Path(folder)


@pytest.fixture(scope="module")
def card():
    """Return CuPy if there is a GPU for it, and otherwise None."""
    if not importlib.util.find_spec("cupy"):
        return None
    cupy = importlib.import_module("cupy")
    return cupy if cupy.is_available() else None


@pytest.fixture(scope="module")
def cupy(card):
    """Give CuPy on a GPU. Without one, give a stand-in for it that is built on NumPy."""
    if card:
        yield card
    else:
        with importlib.import_module("cupy_stand_in").installed() as stand_in:
            yield stand_in


@pytest.fixture(params=ROUTES)
def route(request):
    """Send a small problem down each of the routes that a large one may take."""
    with on_route(request.param):
        yield request.param


@pytest.fixture(params=PENALISED_PLANNERS)
def penalised_route(request):
    """Do the same for a problem with an L1 term or `positive`."""
    with planned_by(PENALISED_PLANNERS[request.param]):
        yield request.param


@pytest.fixture
def held(kind, request):
    """Give a function that turns X, y and the weights into the test's `kind` of data."""
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield functools.partial(held_as, kind, request)
