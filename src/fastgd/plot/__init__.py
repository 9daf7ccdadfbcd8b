"""Plots of a fit, which is a fitted estimator, a `Solution` or a `DivergenceError`.

`loss_curve`, `descent` and `directional_derivative` show how the objective J is minimised. `fitted`
and `residuals` compare a fit with the data. `alpha_path` and `coef_path` show a search for alpha.
Each function draws on `ax`, or on a new figure, and returns its Axes.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("fastgd.plot needs matplotlib: install the `plot` extra") from error

from fastgd.plot._descent import descent
from fastgd.plot._loss import directional_derivative, loss_curve
from fastgd.plot._rows import fitted, residuals
from fastgd.plot._tuning import alpha_path, coef_path

__all__ = [
    "alpha_path",
    "coef_path",
    "descent",
    "directional_derivative",
    "fitted",
    "loss_curve",
    "residuals",
]
