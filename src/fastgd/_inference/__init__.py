"""The statistics behind `summary`: standard errors, tests and intervals for least squares.

Start at `summarise.py`, which takes three steps.

1. What is estimated. `model.py` chooses the columns (`design.py`), takes out any fixed effects
   (`singletons.py`, `absorption.py`, `absorbed_rank.py`), and sets up a `Regression`
   (`regression.py`, with `coordinates.py`, `optimum.py` and `identification.py`). This step knows
   nothing of the covariance, nor of how the coefficients were fitted.
2. Which covariance. Each estimator in `covariance/` is a function of that model.
3. What follows from the two: `significance.py`, `goodness_of_fit.py` and `intervals.py`.

`report/` holds the results and prints them.
"""
