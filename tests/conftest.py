import functools
import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from kinds import held_as
from penalised_routes import PENALISED_PLANNERS, small_working_sets
from routes import ROUTES, on_route, planned_by

# Dask's profiler reads the frames of running threads, which can crash free-threaded Python.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets, which are not ours to distribute."""
    folder = os.environ.get("FASTGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTGD_REFERENCE_DATA is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"FASTGD_REFERENCE_DATA names a missing folder: {folder}")
    return Path(folder)


@pytest.fixture(scope="module")
def card():
    """CuPy if there is a GPU for it, else None."""
    if (
        importlib.util.find_spec("cupy")
        and (cupy := importlib.import_module("cupy")).is_available()
    ):
        return cupy
    return None


@pytest.fixture(scope="module")
def cupy(card):
    """CuPy on a GPU; without one, NumPy standing in for it."""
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
def penalised_route(request, monkeypatch):
    """Do the same for a problem with an L1 term or `positive`."""
    if request.param in ("working sets", "descent"):
        small_working_sets(monkeypatch)
    if request.param == "root":
        monkeypatch.setattr(
            "fastgd._solvers.active_set.quadratic.Quadratic.needs_root",
            staticmethod(lambda *_: True),
        )
    with planned_by(PENALISED_PLANNERS[request.param]):
        yield request.param


@pytest.fixture
def held(kind, request):
    """X, y and the weights as the test's `kind` of data."""
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield functools.partial(held_as, kind, request)
