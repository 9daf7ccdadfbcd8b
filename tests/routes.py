"""Other prices for the planner, which send a small problem the way that a large one may go."""

import numpy as np

from fastgd._solvers.plan import Prices

ROUTES = ["small", "gram", "diagonal", "impatient", "rough"]
FACTOR_PASSES = {"impatient": 4, "diagonal": 2000, "rough": 2000, "no factor": np.inf}


def force_route(monkeypatch, name):
    """Besides ROUTES there is "no factor", on which hard problems need not converge."""
    original = Prices.__init__

    def with_other_prices(self, data):
        original(self, data)
        self.is_small = False
        if name != "gram":
            self.cholesky = FACTOR_PASSES[name] if self.cholesky < np.inf else np.inf
            self.preconditioned = 2 if name == "rough" and self.preconditioned < np.inf else np.inf
            self.qr = 2 * FACTOR_PASSES[name]

    if name != "small":
        monkeypatch.setattr(Prices, "__init__", with_other_prices)
        reason = "the test asks for it" if name == "gram" else None
        monkeypatch.setattr(Prices, "reason_to_factor", lambda self, tol: reason)
