import os
from pathlib import Path

import numpy as np
import pytest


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


@pytest.fixture(params=["small", "gram", "diagonal", "impatient", "rough"])
def route(request, monkeypatch):
    """Send a small problem down each of the routes that a large one may take."""
    from fastgd._solvers.cost import Costs

    name, original = request.param, Costs.__init__

    def with_other_prices(self, *arguments):
        original(self, *arguments)
        self.is_small = False
        if name != "gram":
            passes = 4 if name == "impatient" else 2000
            self.gram = passes if self.gram < np.inf else np.inf
            self.rough_gram = 2 if name == "rough" and self.rough_gram < np.inf else np.inf
            self.qr = 2 * passes

    if name != "small":
        monkeypatch.setattr(Costs, "__init__", with_other_prices)
        monkeypatch.setattr(Costs, "starts_with_factor", lambda self, tol: name == "gram")
    return name
