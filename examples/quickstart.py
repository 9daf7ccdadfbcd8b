"""Fit scikit-learn's diabetes table in its raw units, and check the answer against LAPACK."""

import timeit

import numpy as np
from sklearn.datasets import load_diabetes

import fastgd

table = load_diabetes(scaled=False)
X, y = table.data, table.target
model = fastgd.GDRegressor().fit(X, y)

names, values = ["intercept", *table.feature_names], [model.intercept_, *model.coef_]
for name, value in zip(names, values, strict=True):
    print(f"{name:>10} {value:12.6f}")
print(f"R²: {model.score(X, y):.4f}")

spread = X.std(axis=0)
lapack = np.linalg.lstsq((X - X.mean(axis=0)) / spread, y - y.mean())[0]
distance = abs(model.coef_ * spread - lapack).max() / abs(lapack).max()
print(f"distance from LAPACK's answer: {distance:.1e}")
fastgd.show_config()

# 442 rows are too few to time, so repeat them.
X, y, theta = np.tile(X, (2000, 1)), np.tile(y, 2000), model.coef_
ours = min(timeit.repeat(lambda: fastgd.loss_gradient(theta, X, y), number=1, repeat=9))
numpy = min(timeit.repeat(lambda: X.T @ (X @ theta - y), number=1, repeat=9))
print(f"one gradient over {len(X):,} rows: fastgd {ours * 1e3:.1f} ms, NumPy {numpy * 1e3:.1f} ms")
