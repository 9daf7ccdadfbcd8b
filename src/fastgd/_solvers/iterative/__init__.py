"""Least squares and ridge by preconditioned conjugate gradients, for an X too large to factor.

Start at `cg.py`, the algorithm. `solvers.py` pairs it with each preconditioner. `lanczos.py`
estimates the least eigenvalue, without which a small gradient proves nothing, and `null_space.py`
moves an optimum to the one of least norm. `block_elimination.py` sets aside the few columns that
would stall the iteration.
"""
