"""The planner: which methods to try on a problem, and in what order.

It has three steps, a file each. `facts.py` gathers what is known of the problem. `choose.py` is a
pure function from those facts to a `Plan`, which is a list of solvers: start there. `run.py` tries
them in turn. `choose_path.py` and `run_path.py` do the same for many alphas, and `factors.py`
chooses a factorisation for those who need one but no fit.

`planner.py` is the seam through which tests and benchmarks make other choices.
"""
