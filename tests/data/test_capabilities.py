"""Each backend declares the capabilities that it should, and computes what each one promises."""

import numpy as np
import pytest
from helpers import make_data
from kinds import EVERY_KIND, with_category, wrapped
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastgd._data import (
    Block,
    Blockwise,
    CompressedColumns,
    Factored,
    Float32Gram,
    LevelCodes,
    Recombinable,
    RowSpace,
    Selectable,
    SparseGram,
    StoredRows,
)
from fastgd._data.selection import Selection
from fastgd._types import DoubleDouble

OF_SPARSE = {Block, RowSpace, SparseGram, CompressedColumns, Recombinable}
# What each kind can do beyond what all stored rows can.
CAPABILITIES = {
    "rows": {Block, RowSpace, Float32Gram},
    "columns": {Block, RowSpace, Float32Gram},
    "mapped": {Block, RowSpace},
    "converted": {RowSpace},
    "sparse": OF_SPARSE,
    "dask": set(),
    "gpu": {Block},
    "categorical": OF_SPARSE | {LevelCodes},
    "dask categorical": {SparseGram},
}
OPTIONAL = set().union(*CAPABILITIES.values())

numbers, y = make_data(12, 14, k=2)
X = with_category(numbers)
weight = np.linspace(0.5, 2, 12)
mean = np.average(X, axis=0, weights=weight)


def kinds_with(capability):
    return pytest.mark.parametrize("kind", [k for k in EVERY_KIND if capability in CAPABILITIES[k]])


def capabilities_of(data):
    return {capability for capability in OPTIONAL if isinstance(data, capability)}


def assert_has_the_gradient_of(data, X, y):
    coef, intercept = np.ones((y.shape[1], X.shape[1])), np.ones(y.shape[1])
    residuals = X @ coef.T + intercept - y
    sums = data.gradient(coef, DoubleDouble.of(intercept))
    assert_allclose(sums.gradient, (weight * residuals.T) @ X, atol=1e-11)
    assert_allclose(sums.squares, weight @ residuals**2, rtol=1e-12)


@pytest.fixture
def data(held):
    return wrapped(*held(X, y, weight))


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_backend_has_the_core_and_its_own_capabilities(kind, data):
    assert isinstance(data, StoredRows)
    assert capabilities_of(data) == CAPABILITIES[kind]
    assert_has_the_gradient_of(data, X, y)


def test_an_r_factor_has_the_core_but_no_rows():
    rows = wrapped(X, y, weight)
    factored = Factored(rows.r_factor(), rows.rounding, (2,), None)
    assert isinstance(factored, Selectable)
    assert not isinstance(factored, Blockwise)
    assert not capabilities_of(factored)
    assert_has_the_gradient_of(factored, X, y)


@pytest.mark.parametrize(
    ("kind", "left"),
    [("mapped", CAPABILITIES["rows"]), ("converted", set()), ("dask categorical", set())],
)
def test_a_selection_of_columns_has_capabilities_of_its_own(data, left):
    part = data.select(Selection(np.array([4, 7])))
    assert capabilities_of(part) == left
    assert_has_the_gradient_of(part, X[:, [4, 7]], y)


@kinds_with(RowSpace)
def test_row_space(data):
    metric, factors = np.linspace(1, 2, X.shape[1]), y.T.copy()
    assert 0 < data.row_gram_seconds < np.inf
    right = (X - mean) * metric @ (X - mean).T
    assert_allclose(np.tril(data.row_gram(mean, None, metric).lower), np.tril(right), atol=1e-12)
    assert_allclose(data.combine_rows(factors, compensated=True).gradient, factors @ X, atol=1e-12)
    assert_allclose(data.combine_columns(X[:2], compensated=True).high, X[:2] @ X.T, atol=1e-12)


@kinds_with(RowSpace)
def test_the_row_gram_follows_a_change_of_units(data):
    exponents = data.magnitudes().exponents()
    Z = np.ldexp(X - mean, -exponents.x)
    gram = data.rescaled(exponents).row_gram(np.ldexp(mean, -exponents.x), None, None)
    assert_allclose(np.tril(gram.lower), np.tril(Z @ Z.T), atol=1e-12)


@kinds_with(Float32Gram)
def test_float32_gram(data):
    assert 0 < data.float32_gram_seconds < data.costs.gram
    lower = data.single_precision_gram(mean, np.ones(X.shape[1]))
    assert_allclose(np.tril(lower), np.tril((X - mean).T * weight @ (X - mean)), atol=1e-4)


@kinds_with(SparseGram)
def test_sparse_gram_centres_only_the_full_columns(data):
    assert 0 < data.sparse_gram_seconds < np.inf
    Z = np.column_stack([X - mean * X.all(axis=0), np.ones(len(X))])
    gram = data.sparse_gram(mean, np.ones(X.shape[1]), 1.0)
    assert_allclose(gram.toarray(), Z.T * weight @ Z, atol=1e-12)


@kinds_with(CompressedColumns)
def test_compressed_columns(data):
    assert 0 < data.column_cycle_seconds < np.inf
    arrays = data.compiled_columns(np.array([1, 5]))
    assert_array_equal(sparse.csc_array(arrays, shape=(len(X), 2)).toarray(), X[:, [1, 5]])


@kinds_with(Recombinable)
def test_recombined_columns(data):
    aside = data.set_aside(np.array([0, 1, 6]), as_targets=np.array([4]))
    assert_has_the_gradient_of(aside, X[:, [0, 1, 6]], np.column_stack([X[:, 4], y]))
    assert_has_the_gradient_of(data.times(X[:3].T), X @ X[:3].T, y)


@kinds_with(LevelCodes)
def test_level_codes(data):
    assert_array_equal(data.codes_of(slice(0, 3)), X[:, :3].argmax(axis=1))
