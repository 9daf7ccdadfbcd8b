"""Choosing alpha by cross-validation, for `GDRegressorCV`.

Start at `search.py`, which runs the search and fits the best alpha. `held_out.py` finds the errors,
by splits or by leaving one row out. `cells.py` and `folds.py` let all the splits share one pass
over X. `grid.py` and `lower_end.py` choose the alphas when the caller does not.
"""
