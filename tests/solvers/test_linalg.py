"""The shared conjugate gradients and norm estimate, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgd._linalg import dots
from fastgd._linalg.conjugate_gradients import Recurrence
from fastgd._linalg.norm_estimate import estimate_norm, probes


class DensePreconditioner:
    def __init__(self, matrix):
        self.inverse = np.linalg.inv(matrix)

    def apply(self, gradient, floor=0.0):
        return gradient @ self.inverse


def multiplier(matrix, row_counts):
    """Return the products that `Recurrence.run` needs. Each call adds to `row_counts`."""

    def multiply(directions):
        row_counts.append(len(directions))
        product = directions @ matrix
        return product, dots(directions, product)

    return multiply


def with_singular_values(rng, values, n_rows=None):
    """Return a random matrix, which is symmetric unless `n_rows` is given."""
    right = np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]
    left = right if n_rows is None else np.linalg.qr(rng.standard_normal((n_rows, len(values))))[0]
    return left * values @ right.T


class TestConjugateGradients:
    @pytest.mark.parametrize("preconditioner", ["none", "diagonal", "exact"])
    def test_it_solves_each_system(self, rng, preconditioner):
        A = with_singular_values(rng, np.geomspace(1, 50, 30))
        M = {"none": np.eye(30), "diagonal": np.diag(A.diagonal()), "exact": A}[preconditioner]
        gradient, row_counts = rng.standard_normal((3, 30)), []
        given = gradient.copy()
        cg = Recurrence(gradient, DensePreconditioner(M))
        assert cg.run(multiplier(A, row_counts), lambda: np.flatnonzero(cg.rho > 1e-26))
        right = -np.linalg.solve(A, gradient.T).T
        assert_allclose(cg.move, right, atol=1e-11)
        assert_allclose(cg.decrease, -dots(gradient, right), rtol=1e-11)
        assert_array_equal(gradient, given)
        assert cg.n_steps == len(row_counts) <= (1 if preconditioner == "exact" else 50)

    def test_finished_rows_are_not_multiplied(self):
        """A system takes as many steps as it has distinct eigenvalues in its gradient."""
        A, gradient, row_counts = np.diag([1.0, 2, 3]), np.tri(4, 3, -1), []
        cg = Recurrence(gradient, DensePreconditioner(np.eye(3)))
        assert cg.run(multiplier(A, row_counts), lambda: np.flatnonzero(cg.rho > 1e-26))
        assert row_counts == [3, 2, 1]
        assert_allclose(cg.move @ A, -gradient, atol=1e-14)

    def test_a_breakdown_is_reported_and_changes_nothing(self):
        cg = Recurrence(np.eye(2), DensePreconditioner(np.eye(2)))
        with np.errstate(divide="ignore"):
            assert not cg.run(multiplier(np.diag([1.0, 0]), []), lambda: np.arange(2))
        assert not cg.move.any()
        assert_array_equal(cg.gradient, np.eye(2))

    def test_error_covers_the_true_one(self, rng):
        A = with_singular_values(rng, np.geomspace(0.01, 1, 40))
        gradient = rng.standard_normal((2, 40))
        right = -np.linalg.solve(A, gradient.T).T
        cg, multiply = Recurrence(gradient, DensePreconditioner(np.eye(40))), multiplier(A, [])
        for _ in range(25):
            assert (abs(cg.move - right).max(axis=1) <= cg.error(0.01)).all()
            cg.step(np.arange(2), *multiply(cg.direction))


SPECTRA = {
    "flat": np.ones(80),
    "even": np.linspace(0, 1, 80),
    "geometric": np.geomspace(1e-8, 1, 80),
    "one stands out": np.append(np.full(79, 0.01), 1),
}


class TestNormEstimate:
    @pytest.mark.parametrize("spectrum", SPECTRA)
    def test_it_brackets_the_norm_of_a_rectangular_matrix(self, rng, spectrum):
        B = with_singular_values(rng, 3 * SPECTRA[spectrum], n_rows=100)
        estimate = estimate_norm(lambda rows: rows @ B.T, 80, transposed=lambda rows: rows @ B)
        assert estimate.lower <= 3 + 1e-12
        assert 3 <= estimate.upper <= 3.76
        assert_allclose(estimate.images, probes(80) @ B.T)
        assert_allclose(np.linalg.norm(estimate.vector), estimate.lower)
        if spectrum == "one stands out":
            assert_allclose(abs(estimate.vector @ np.linalg.svd(B)[0][:, 0]), 3)

    @pytest.mark.parametrize("spectrum", SPECTRA)
    @pytest.mark.parametrize(
        ("options", "expected_rows"),
        [({"n_probes": 1}, [1, 1]), ({}, [4, 1, 1]), ({"follow_all": True}, [4, 4, 4])],
    )
    def test_few_products_bracket_the_norm_of_an_indefinite_matrix(
        self, rng, spectrum, options, expected_rows
    ):
        B, row_counts = with_singular_values(rng, SPECTRA[spectrum] * np.tile([1, -1], 40)), []
        multiply = multiplier(B, row_counts)
        estimate = estimate_norm(lambda rows: multiply(rows)[0], 80, len(expected_rows), **options)
        assert estimate.lower - 1e-12 <= 1 <= estimate.upper
        assert row_counts == expected_rows

    def test_two_products_suffice_where_there_is_a_gap(self, rng):
        B = with_singular_values(rng, SPECTRA["one stands out"] ** 2)
        assert 1 <= estimate_norm(lambda rows: rows @ B, 80, 2, n_probes=1, has_gap=True).upper <= 2

    def test_the_zero_operator_has_norm_zero(self):
        assert estimate_norm(np.zeros_like, 5).upper == 0

    @pytest.mark.parametrize("size", [5, 30_000])
    def test_probes_are_fixed(self, size):
        assert_array_equal(probes(size)[:1], probes(size, 1))
        assert not probes(size).flags.writeable
