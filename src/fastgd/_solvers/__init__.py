"""The methods that minimise the objective, and the planner that chooses among them.

Start at `fit.py`, which takes a fit from the caller's settings to a `Result`. `routes.py` names
every method, and `planning/choose.py` says when each is used.

    base, result, trace   what every solver is given, returns and records
    prices                what each method would cost
    direct/               Cholesky and QR with iterative refinement, and the rule for rank
    iterative/            preconditioned conjugate gradients
    fixed_effects/        elimination of the levels of categories, and demeaning
    active_set/           L1 terms and bounds
    ridge_paths/          ridge fits at many alphas
    planning/             which of those to try, and in what order
    textbook/             plain gradient descent, which only the caller chooses

No solver that the planner can choose imports it or starts another `Solver`, though several share
the function `conjugate_gradients`. Gradient descent does ask the planner for an optimum, against
which it measures its own error.
"""
