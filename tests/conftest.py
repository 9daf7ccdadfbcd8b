import os
from pathlib import Path

import numpy as np
import pytest
from routes import ROUTES, force_route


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


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Send a small problem down each of the routes that a large one may take."""
    force_route(monkeypatch, request.param)
    return request.param
