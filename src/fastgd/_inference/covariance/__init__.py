"""Estimators of a model's covariance. Start at `base.py`, which says what each one returns.

An estimator is a function from a `Model` to a `CovarianceEstimate`, and `summarise.py` chooses one:

- `classical.py`: independent errors of equal variance;
- `heteroskedastic.py`: HC0 to HC3;
- `clustered.py`: cluster-robust, one way or two. `clusters.py` reads what it needs of the clusters.

The robust ones are sandwich estimators. Each sums its own *meat* from the rows of `scores.py`, and
`sandwich.py` does the rest. A sandwich cannot see noise that the fit absorbs, and would give such
parameters errors that are far too small. `confined_columns.py`, `confined_directions.py` and
`dominant_clusters.py` find those parameters, so that they get no errors at all.
"""
