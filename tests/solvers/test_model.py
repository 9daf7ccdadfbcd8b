"""A loss and its summaries serve any penalty, and their bounds on rounding hold."""

import functools
from collections import Counter

import numpy as np
import pytest
from exact import solve_exactly
from helpers import fit_error, make_data, one_hot
from numpy.testing import assert_allclose
from scipy import sparse
from tasks import trace_for

from fastgd import solve
from fastgd._data import Factored, wrap
from fastgd._data.summaries import RFactor
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.base import Task
from fastgd._solvers.direct.refinement import QR, Cholesky, solve_from_r_factor

ALPHAS = [0, 1e-9, 2.0, 1e9, 1e250]


@pytest.mark.parametrize(
    ("solver", "summaries"), [(Cholesky(), {"moments": 2}), (QR(), {"moments": 1, "r_factor": 1})]
)
@np.errstate(all="ignore")
def test_another_alpha_takes_no_new_summary(solver, summaries):
    X, y = make_data(80, 4)
    data, calls = wrap(X, y, None, None), Counter()

    def counted(name, method, **options):
        calls[name] += 1
        return method(**options)

    for name in ("moments", "r_factor", "magnitudes"):
        setattr(data, name, functools.partial(counted, name, getattr(data, name)))
    loss = DataLoss(data, True, gram=False)
    for alpha in ALPHAS:
        task = Task.begin(Problem(loss, Penalty(alpha)), trace_for(data), 1e-12)
        right = solve_exactly(X, y, l2=alpha)["coef"]
        assert_allclose(solver.solve(task).theta[0, 1:], right, rtol=1e-11)
    assert calls == summaries


@pytest.mark.parametrize("fit_intercept", [True, False])
@np.errstate(all="ignore")
def test_the_summaries_of_folds_serve_every_split_and_alpha(rng, fit_intercept):
    (X, y), weight, fold = make_data(90, 4), rng.random(90), np.arange(90) % 3
    X = X * [1e-80, 1, 1e3, 1e80] + [0, 100, 0, 0]
    folds = [wrap(X[fold == i], y[fold == i], weight[fold == i], None) for i in range(3)]
    factors = [data.r_factor() for data in folds]
    for held_out in range(3):
        merged, rows = RFactor.merge(*np.delete(factors, held_out)), fold != held_out
        loss = DataLoss(Factored(merged, folds[0].rounding, (), None), fit_intercept, gram=False)
        for alpha in ALPHAS:
            problem = Standardised(loss, Penalty(alpha))
            theta = solve_from_r_factor(problem, trace_for(folds[0])).theta[0]
            settings = {"alpha": alpha, "fit_intercept": fit_intercept}
            right = solve(X[rows], y[rows], sample_weight=weight[rows], **settings)
            assert fit_error(theta[1:], right.coef, X, y) <= 1e-12


def test_an_r_factor_gives_the_moments_that_a_pass_does(rng):
    data = wrap(*make_data(50, 4, k=2), rng.random(50), None)
    ours, right = data.r_factor().moments(4), data.moments(gram=False)
    for field in ("n_rows", "weight", "squares", "cross"):
        assert_allclose(getattr(ours, field), getattr(right, field), rtol=1e-12)


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="the reference needs more digits")
@pytest.mark.parametrize("n", [300, 400_000])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("gram", [False, True])
def test_the_heuristic_bound_on_summing_holds(rng, n, form, gram):
    """Dummies with one weight are the worst case: their equal terms all round alike."""
    X = np.column_stack([0.3 * one_hot(rng, n, [2]).toarray(), rng.lognormal(size=n)])
    y, weight = rng.standard_normal(n), np.full(n, 0.7)
    moments = wrap(form(X), y, weight, None).moments(gram=gram)
    columns = np.vstack([X.T, y]).astype(np.longdouble, order="C")
    right = 0.7 * ((columns - columns.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
    assert (abs(moments.squares - right) <= moments.relative_error * moments.summed).all()
