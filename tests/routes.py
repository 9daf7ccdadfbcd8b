"""Other prices for the cost model, which send a small problem the way that a large one may go."""

import numpy as np

from fastgd._solvers.cost import Costs

ROUTES = ["small", "gram", "diagonal", "impatient", "rough"]
FACTOR_PASSES = {"impatient": 4, "diagonal": 2000, "rough": 2000, "no factor": np.inf}


def force_route(monkeypatch, name):
    """Besides ROUTES there is "no factor", on which hard problems need not converge."""
    original = Costs.__init__

    def with_other_prices(self, *arguments):
        original(self, *arguments)
        self.is_small = False
        if name != "gram":
            self.gram = FACTOR_PASSES[name] if self.gram < np.inf else np.inf
            self.rough_gram = 2 if name == "rough" and self.rough_gram < np.inf else np.inf
            self.qr = 2 * FACTOR_PASSES[name]

    if name != "small":
        monkeypatch.setattr(Costs, "__init__", with_other_prices)
        monkeypatch.setattr(Costs, "starts_with_factor", lambda self, tol: name == "gram")
