"""Settings mean the same in any numeric type, and results are NumPy's."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import make_data
from numpy.testing import assert_array_equal

from fastgd import GDRegressor, solve


@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64])
def test_largest_numpy_integer_is_a_valid_max_iter(solver, kind, route):
    X, y = make_data(200, 3)
    limit = np.iinfo(kind).max
    given, plain = (solve(X, y, solver=solver, max_iter=value) for value in (kind(limit), limit))
    assert given.converged
    assert_array_equal(given.loss_curve, plain.loss_curve)


@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize(
    "kind", [np.int8, np.uint8, np.float16, np.float32, np.longdouble, Fraction]
)
def test_alpha_of_any_type(solver, kind):
    X, y = make_data(300, 40)
    given, plain = (solve(X, y, solver=solver, alpha=value) for value in (kind(100), 100.0))
    assert_array_equal(given.coef, plain.coef)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("k", [None, 2])
def test_intercept_is_a_numpy_value(method, fit_intercept, k):
    X, y = make_data(30, 3, k=k)
    intercept = getattr(GDRegressor(fit_intercept=fit_intercept), method)(X, y).intercept_
    assert (intercept.shape, intercept.dtype) == (y.shape[1:] if fit_intercept else (), np.float64)
