import functools
import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from kinds import held_as
from routes import PENALISED_ROUTES, ROUTES, force_penalised_route, force_route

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
def route(request, monkeypatch):
    """Send a small problem down each of the routes that a large one may take."""
    force_route(monkeypatch, request.param)
    return request.param


@pytest.fixture(params=PENALISED_ROUTES)
def penalised_route(request, monkeypatch):
    force_penalised_route(monkeypatch, request.param)
    return request.param


@pytest.fixture
def held(kind, request):
    """X, y and the weights as the test's `kind` of data."""
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield functools.partial(held_as, kind, request)
