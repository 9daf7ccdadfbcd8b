"""Hard least-squares inputs with independently computed right answers.

CASES maps a name to a zero-argument function that returns a dict:

    X, y                    the input; dtype, layout and sparsity are part of the case
    sample_weight, l2       optional; minimise sum(w * r**2) + l2 * ||coef||**2; l2 is alpha
    fit_intercept           optional, True when absent; the intercept is never penalised
    prediction              right fitted values, float64, shape (n,)
    coef, intercept         optional; unique unless min_norm is True
    min_norm                optional; coef is the optimum of least ||coef||, in the
                            caller's units, with the intercept left out of the norm
    rtol                    bound on prediction_error(), see there (NOT element-wise)
    coef_rtol               optional bound on coef_error(); rtol when absent

In the docstrings eps is 2.2e-16, eps32 is 1.2e-7, and kappa is the condition number
after the columns are centred and scaled.
"""

import functools

import numpy as np
from exact import solve_exactly
from scipy import sparse

CASES = {}


def _case(function):
    CASES[function.__name__] = functools.cache(function)
    return function


def dense(X):
    """X as a dense float64 array."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def _counted_rows(case):
    return case.get("sample_weight", np.ones(len(case["prediction"]))) > 0


def _spread(values):
    """Half the range down each column, or the magnitude where there is no range."""
    half_range = np.ptp(values, axis=0) / 2
    return np.where(half_range > 0, half_range, np.abs(values).max(axis=0))


def prediction_error(case, fitted):
    """Largest error on rows of positive weight, over half the range of the right values.

    Dividing by the range, not the magnitude, stops an offset in y hiding a bad fit.
    """
    rows = _counted_rows(case)
    right = case["prediction"][rows]
    fitted = np.asarray(fitted, dtype=np.float64).ravel()[rows]
    if not np.isfinite(fitted).all():
        return np.inf
    return float(np.abs(fitted - right).max() / _spread(right))


def coef_error(case, coef):
    """Largest coefficient error, each coefficient weighed by its column's spread."""
    coef = np.asarray(coef, dtype=np.float64).ravel()
    if not np.isfinite(coef).all():
        return np.inf
    rows = _counted_rows(case)
    spread = _spread(dense(case["X"])[rows])
    size = max(np.abs(case["coef"] * spread).max(), _spread(case["prediction"][rows]))
    with np.errstate(over="ignore"):
        return float(np.abs((coef - case["coef"]) * spread).max() / size)


def settings_of(case):
    return {"alpha": case.get("l2", 0.0), "fit_intercept": case.get("fit_intercept", True)}


def assert_right(case, fitted, coef):
    assert prediction_error(case, fitted) <= case["rtol"]
    assert coef_error(case, coef) <= case.get("coef_rtol", case["rtol"])


def _finish(X, y, rtol, coef_rtol=None, **problem):
    case = {"X": X, "y": y, **problem, **solve_exactly(X, y, **problem), "rtol": rtol}
    if coef_rtol is not None:
        case["coef_rtol"] = coef_rtol
    return case


def _gaussian(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = (X * rng.uniform(1, 3, p)).sum(axis=1) + 4 + 0.3 * rng.standard_normal(n)
    return rng, X, y


@_case
def control_gaussian():
    """Easy data, to calibrate a harness; kappa is near 1, so 1e-11 is far above rounding."""
    _, X, y = _gaussian(0, 1000, 6)
    return _finish(X, y, 1e-11)


@_case
def unscaled_columns():
    """Column spreads from 5e-3 to 1e6; kappa is near 1, so 1e-11 is far above rounding."""
    _, Z, y = _gaussian(1, 1000, 5)
    X = Z * [600, 1, 1e6, 5e-3, 20] + [2000, 4, 5e6, 0.04, 1975]
    return _finish(X, 3e4 * y + 3e5, 1e-11)


@_case
def epoch_seconds():
    """Ten minutes of Unix time; X @ coef + intercept cancels 6e6-fold, costing about 1e-9."""
    rng = np.random.default_rng(2)
    elapsed = np.sort(rng.uniform(0, 600, 500))
    y = 20 + 0.01 * elapsed + 0.1 * rng.standard_normal(500)
    return _finish((1.75e9 + elapsed)[:, None], y, 1e-7)


@_case
def float32_tall_offset():
    """300,000 float32 rows, offset/spread 10; float32 output costs 10 eps32, 2e-5 allows it."""
    rng = np.random.default_rng(4)
    X = rng.integers(18_000, 22_000, (300_000, 2))
    y = 2 * X[:, 0] - 3 * X[:, 1] + 11 + rng.integers(-40, 41, len(X))
    return _finish(X.astype(np.float32), y.astype(np.float32), 2e-5)


@_case
def degree10_polynomial():
    """Raw powers 1..10 on [2, 7]; kappa is about 1e9, so kappa * eps is about 2e-7."""
    rng = np.random.default_rng(7)
    x = rng.uniform(2, 7, 120)
    y = 1 / (1 + 4 * (x - 4.2) ** 2) + 0.005 * rng.standard_normal(120)
    return _finish(np.cumprod(np.tile(x[:, None], 10), axis=1), y, 1e-5)


@_case
def onehot_all_levels():
    """Two full one-hot blocks, one rare and one empty level; min-norm; kappa < 20 on the range."""
    rng = np.random.default_rng(9)
    first, second = rng.integers(0, 5, 800), rng.integers(0, 4, 800)
    first[17] = 5
    X = np.column_stack([np.eye(7)[first], np.eye(4)[second], rng.standard_normal(800)])
    y = (X * rng.uniform(-3, 3, 12)).sum(axis=1) + 10 + 0.3 * rng.standard_normal(800)
    return _finish(X, y, 1e-10, min_norm=True)


@_case
def celsius_and_kelvin():
    """A column repeated with a rounded shift; min-norm, with the rounding taken as no signal."""
    _, Z, y = _gaussian(10, 400, 3)
    celsius = 12 + 8 * Z[:, 2]
    # The answer is that of the problem before 273.15 is added and rounded. The stored
    # matrix is formally of full rank, with a useless optimum that fits the rounding.
    # What remains has kappa near 1 and offset/spread near 10, hence the tolerance.
    case = _finish(np.column_stack([Z[:, :2], celsius, celsius]), y, 1e-10, min_norm=True)
    case["X"][:, 3] += 273.15
    case["intercept"] -= 273.15 * case["coef"][3]
    return case


@_case
def constant_target():
    """y never varies, so coef is 0; only a mean is needed, and n * eps is 7e-14."""
    _, X, _ = _gaussian(12, 300, 4)
    case = _finish(X, np.full(300, 1234.567), 1e-12)
    case["coef"][:] = 0  # Exactly so; the solve leaves residue far below 1e-300.
    return case


@_case
def zero_weight_sentinels():
    """Rows of weight 0 hold 1e30 and must not count; the other rows have kappa near 1."""
    rng, X, y = _gaussian(13, 400, 4)
    weight = rng.uniform(0.5, 2, 400)
    weight[::10], X[::10, 1], y[::10] = 0, 1e30, -1e30
    return _finish(X, y, 1e-11, sample_weight=weight)


@_case
def heavy_weights_ridge():
    """Count weights from 1 to 1e6, not to be normalised against l2; weighted kappa is under 3."""
    rng, X, y = _gaussian(14, 500, 5)
    weight = np.floor(10 ** rng.uniform(0, 6, 500))
    return _finish(X, y, 1e-11, sample_weight=weight, l2=5e6)


@_case
def sparse_offset_weighted_ridge():
    """Weighted CSR ridge, one full column at 1e6 +- 1; cancellation of 1e6 * eps is 2e-10."""
    rng = np.random.default_rng(16)
    Z = rng.standard_normal((500, 12)) * (rng.random((500, 12)) < 0.2)
    Z[:, 0] = rng.standard_normal(500)
    y = (Z * rng.uniform(1, 3, 12)).sum(axis=1) + 50 + 0.1 * rng.standard_normal(500)
    Z[:, 0] += 1e6
    return _finish(sparse.csr_matrix(Z), y, 1e-8, sample_weight=rng.uniform(0.1, 5, 500), l2=3.0)


@_case
def sparse_duplicate_entries():
    """CSR with unsorted, repeated indices that must add up; kappa is under 3, hence 1e-11."""
    rng = np.random.default_rng(17)
    indices = rng.integers(0, 10, 400 * 6)
    data = rng.integers(-8, 9, 400 * 6) / 4
    X = sparse.csr_matrix((data, indices, np.arange(401) * 6), shape=(400, 10))
    y = (X.toarray() * rng.uniform(1, 3, 10)).sum(axis=1) + 2 + 0.1 * rng.standard_normal(400)
    return _finish(X, y, 1e-11)


@_case
def wide_min_norm():
    """15 rows, 40 columns of unequal scale; min-norm; kappa < 100 on the range, hence 1e-10."""
    rng = np.random.default_rng(18)
    X = (rng.standard_normal((15, 40)) + 3) * np.logspace(-1, 1, 40)
    return _finish(X, 7 + rng.standard_normal(15), 1e-10, min_norm=True)


@_case
def squares_out_of_range():
    """Columns near 1e170 and 1e-170, whose squares leave float64; kappa is near 1 once scaled."""
    _, Z, y = _gaussian(20, 300, 3)
    return _finish(Z * [1e170, 1, 1e-170], y, 1e-11)


@_case
def readonly_strided_views():
    """Read-only views with negative and skipping strides, odd sizes; kappa is near 1."""
    _, Z, target = _gaussian(22, 503, 7)
    X = np.full((1006, 15), np.nan)[::-2, 1::2]
    y = np.full(1509, np.nan)[::3]
    X[:], y[:] = Z, target
    X.flags.writeable = y.flags.writeable = False
    return _finish(X, y, 1e-11)


@_case
def column_vector_target():
    """y of shape (n, 1) must not broadcast against (n,); kappa is near 1, hence 1e-11."""
    _, X, y = _gaussian(23, 300, 3)
    return _finish(X, y[:, None], 1e-11)


@_case
def float32_whole_numbers():
    """1e7 + {0..3} is stored exactly in float32, so it is no rounding; tol is 1e-6 here."""
    rng, X, y = _gaussian(24, 400, 2)
    counter = rng.integers(0, 4, 400)
    return _finish(np.column_stack([X, 1e7 + counter]).astype(np.float32), y + 2 * counter, 1e-6)


@_case
def integer_and_boolean():
    """uint8 columns whose products overflow their dtype, and a boolean target; kappa is near 1."""
    X = np.random.default_rng(25).integers(0, 256, (300, 4)).astype(np.uint8)
    return _finish(X, X[:, 0] > X[:, 1], 1e-11)


@_case
def duplicates_in_far_apart_units():
    """Two pairs of equal columns, 1e24 apart in scale; min-norm; kappa is near 1 on the range."""
    _, Z, y = _gaussian(26, 200, 3)
    return _finish(
        Z[:, [0, 0, 1, 1, 2]] * [2.0**40, 2.0**41, 2.0**-40, 2.0**-42, 1], y, 1e-11, min_norm=True
    )


@_case
def constant_columns():
    """Constant columns, one of them inexact, get no coefficient; the rest have kappa near 1."""
    _, Z, y = _gaussian(27, 200, 2)
    X = np.column_stack([Z, np.tile([0, 0.1, 1e9], (200, 1))])
    return _finish(X, y, 1e-11, min_norm=True)


@_case
def huge_target_and_weights():
    """w * y**2 leaves float64 by far; kappa is near 1."""
    rng, X, y = _gaussian(28, 200, 3)
    case = _finish(X, y, 1e-11, sample_weight=rng.uniform(1, 2, 200))
    for name in ("y", "prediction", "coef", "intercept", "sample_weight"):
        case[name] = np.ldexp(case[name], 600)
    return case


@_case
def largest_float_in_unweighted_rows():
    """Rows of weight 0 hold values whose residuals overflow; the others have kappa near 1."""
    _, X, y = _gaussian(29, 200, 3)
    weight = np.ones(200)
    weight[::7] = 0
    case = _finish(X, y, 1e-11, sample_weight=weight)
    X[::7, 0], X[::7, 1], y[::7] = 1.7e308, -1.7e308, 1.7e308
    return case
