"""What is minimised: a loss, a penalty, and the coordinates in which the solvers see the two.

Start at `loss.py`, and then read `standardised.py` and `problem.py`.

    loss          the squared loss, with the summaries of the data that describe it
    penalty       the ridge, the L1 term and the bounds
    standardised  a loss and a penalty in coefficients u whose units do not matter
    problem       gradients and Hessian products in u, with bounds on their rounding
    rows          products with X's centred rows, for the solvers of a wide X
    raw           the loss and its derivatives in the caller's own units
    score         R²
"""
