"""The compiled parts of a penalised fit, at sizes on both sides of each block and batch."""

import numpy as np
import pytest
from helpers import make_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd import solve
from fastgd._kernels.fastgd_driver import Table, scaled_symmetric, take_sparse_columns


@pytest.mark.parametrize(("n", "d"), [(9, 1), (30, 7), (30, 9), (5, 17), (90, 41), (60, 110)])
@pytest.mark.parametrize("settings", [{"l1_ratio": 1}, {"l1_ratio": 0.3, "positive": True}])
def test_optimality_conditions(n, d, settings, penalised_route):
    X, y = make_data(n, d)
    X = np.cumsum(X, axis=1)[:, [*range(d), 0]]
    alpha, l1_ratio = 2e-3 * abs((y - y.mean()) @ X).max(), settings["l1_ratio"]
    fit = solve(sparse.csr_array(X) if d % 2 else X, y, alpha=alpha, **settings)
    pull = (y - X @ fit.coef - fit.intercept) @ X / alpha - (1 - l1_ratio) * fit.coef
    assert_allclose(pull[fit.coef != 0], l1_ratio * np.sign(fit.coef[fit.coef != 0]), rtol=1e-8)
    assert (pull if settings.get("positive") else abs(pull)).max() <= l1_ratio * (1 + 1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_are_taken_from_any_layout(rng, dtype):
    X, columns = (
        (rng.random((700, 300)) * (rng.random((700, 300)) < 0.3)).astype(dtype),
        np.r_[0, 5:290:2, 299],
    )
    for held in (X, np.asfortranarray(X), X[::-2], X.T.copy().T[3:]):
        taken = Table(held, None, None, None).take_columns(columns)
        assert_array_equal(taken, held[:, columns], strict=True)
    with pytest.raises(IndexError):
        Table(X, None, None, None).take_columns([300])

    S, places = sparse.csr_array(X), np.full(300, -1)
    places[columns] = range(len(columns))
    for index in (np.int32, np.int64):
        indices, indptr = S.indices.astype(index), S.indptr.astype(index)
        taken = take_sparse_columns((S.data, indices, indptr, 300), places)
        assert_array_equal(sparse.csr_array(taken).toarray(), X[:, columns], strict=True)
        indices[-1] = 300
        with pytest.raises(ValueError, match="damaged"):
            take_sparse_columns((S.data, indices, indptr, 300), places)


@pytest.mark.parametrize("d", [1, 31, 32, 70])
def test_scaled_symmetric_reads_only_the_lower_triangle(rng, d):
    matrix, scale = rng.random((d, d + 3))[:, :d], rng.random(d)
    right = (np.tril(matrix) + np.tril(matrix, -1).T) * np.outer(scale, scale)
    assert_allclose(scaled_symmetric(matrix, scale), right, rtol=1e-15)
