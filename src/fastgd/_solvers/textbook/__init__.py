"""Plain gradient descent, as a textbook has it. The caller asks for it; the planner never does.

Start at `gradient_descent.py`. `learning_rate.py` finds the largest stable rate, and
`stopping_rule.py` says when an iterate is within `tol`, which it asks of the default solver.
"""
