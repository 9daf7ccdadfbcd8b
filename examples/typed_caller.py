"""A caller that passes `mypy --strict`."""

import numpy as np
from numpy.typing import NDArray

import fastgd


def fitted_values(X: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    return fastgd.GDRegressor(alpha=1.0).fit(X, y).predict(X)


def best_alpha(X: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    return fastgd.GDRegressorCV(l1_ratio=1).fit(X, y).alpha_


def standard_errors(X: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    summary: fastgd.Summary = fastgd.GDRegressor().fit(X, y).summary(X, y)
    return summary.stderr


def loss_after_a_step(X: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    try:
        theta = fastgd.solve(X, y, learning_rate=1e-3, callback=lambda s: s.loss < 1).coef
    except fastgd.DivergenceError as error:
        theta = error.solution.coef
    fastgd.step(theta, X, y, 1e-4)
    return fastgd.loss_gradient(theta, X, y)[0]
