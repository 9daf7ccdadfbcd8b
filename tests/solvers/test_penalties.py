"""The lasso, the elastic net, `positive` and `standardize`."""

import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
from exact_penalised import optimum
from hard_cases import CASES
from helpers import correlate, dense, fit_error, make_data, one_hot
from kinds import KINDS
from numpy.testing import assert_allclose, assert_array_equal
from penalised_problems import DESIGNS, draw, fitted_values, objective, spread, violation
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge
from tasks import task_for

from fastgd import GDRegressor, GDRegressorCV, solve
from fastgd._data import wrap
from fastgd._solvers.active_set.face import Face
from fastgd._solvers.active_set.method import ActiveSetMethod
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.active_set.quadratic import Quadratic
from fastgd._solvers.result import Status

PENALTIES = {
    "lasso": {"alpha": 20.0, "l1_ratio": 1},
    "elastic net": {"alpha": 30.0, "l1_ratio": 0.5, "standardize": True},
    "non-negative": {"positive": True},
    "positive lasso": {"alpha": 9.0, "l1_ratio": 1, "positive": True, "fit_intercept": False},
}
each_penalty = pytest.mark.parametrize("settings", PENALTIES.values(), ids=PENALTIES)


def each_penalty_but_long(*names):
    """Parametrise a test by each penalty, but leave those of these names to the long tests."""
    cases = [
        pytest.param(settings, id=name, marks=[pytest.mark.long] if name in names else [])
        for name, settings in PENALTIES.items()
    ]
    return pytest.mark.parametrize("settings", cases)


def are_settled(is_used, X, weight, settings):
    """Say whether the optimum is unique: its columns are independent, or have a firm ridge."""
    if not is_used.any():
        return True
    used, centres = dense(X)[:, is_used], settings.get("fit_intercept", True)
    std = spread(used, weight, centres)
    rows = fitted_values(np.diag(1 / std), used, weight, centres).astype(float)
    rows *= 1 if weight is None else np.sqrt(weight)[:, None]
    units = spread(used, weight) ** settings.get("standardize", False) / std
    ridge = settings.get("alpha", 0) * (1 - settings.get("l1_ratio", 0)) * units**2
    return (ridge > 1e-4 * len(rows)).all() or np.linalg.matrix_rank(rows) == len(std)


def assert_optimum(coef, X, y, weight, settings, allowed=1e-12):
    """The fitted values and J are the optimum's, and so is coef unless columns tie."""
    right = optimum(X, y, weight, guess=coef, **settings)
    centres = settings.get("fit_intercept", True)
    std = spread(X, weight, centres)
    size = max(abs(right * std).max(), spread(y, weight, centres))
    assert spread(fitted_values(coef - right, X, weight, centres), weight, False) <= allowed * size
    (found, rounding), (least, _) = (objective(c, X, y, weight, **settings) for c in (coef, right))
    assert found <= least * (1 + 1e-9) + rounding
    assert coef.min() >= 0 or not settings.get("positive")
    if are_settled((coef != 0) | (right != 0), X, weight, settings):
        assert abs((coef - right) * std).max() <= allowed * size
        assert not coef[right == 0].any()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "seeds",
    [
        range(4),
        pytest.param(range(4, 10), marks=pytest.mark.slow),
        *(pytest.param(range(s, s + 30), marks=pytest.mark.long) for s in range(10, 400, 30)),
    ],
    ids=lambda seeds: f"from {seeds.start}",
)
def test_drawn_problems_reach_the_exact_optimum(design, seeds, penalised_route):
    for seed in seeds:
        X, y, weight, settings = draw(design, seed)
        form = sparse.csr_array if seed % 3 == 0 else np.asarray
        coef = solve(form(X), y, sample_weight=weight, **settings).coef
        assert_optimum(coef, X, y, weight, settings)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.long)], ids=["few", "many"]
)
@np.errstate(all="ignore")
def test_a_converged_result_is_within_its_own_bound(design, seeds):
    """Where columns tie there is no one optimum to measure from."""
    solvers = (
        ActiveSetMethod(whole=True),
        ActiveSetMethod(first_size=2, by_r_factor=True),
        ProjectedConjugateGradients(first_size=2),
    )
    for seed, tol in zip(seeds, itertools.cycle([1e-12, 1e-6])):
        X, y, weight, settings = draw(design, seed)
        right = optimum(
            X, y, weight, guess=solve(X, y, sample_weight=weight, **settings).coef, **settings
        )
        std = spread(X, weight, settings["fit_intercept"])
        size = max(abs(right * std).max(), spread(y, weight, settings["fit_intercept"]))
        for solver in solvers:
            task = task_for(wrap(X, y, weight, None), tol=tol, max_iter=500, **settings)
            if not len(task.problem.varying):  # The planner gives that to no L1 solver.
                continue
            result = solver.solve(task)
            coef = result.theta[0, 1:]
            assert (result.status is Status.CONVERGED) == (result.error_bound < np.inf)
            if are_settled((coef != 0) | (right != 0), X, weight, settings):
                assert abs((coef - right) * std).max() <= (result.error_bound + 1e-15) * size


def watched(cls):
    """Return a context that records the calls of a class's constructor, and changes nothing."""
    return mock.patch.object(cls, "__init__", autospec=True, side_effect=cls.__init__)


@pytest.mark.parametrize("search", [False, True], ids=["one fit", "a search"])
def test_each_planner_takes_the_route_that_it_names(search, penalised_route):
    X, y = make_data(300, 60)
    y += 30 * X[:, :4].sum(axis=1) + 20 * np.random.default_rng(1).standard_normal(300)
    model = GDRegressor(alpha=900.0, l1_ratio=1)
    if search:
        model = GDRegressorCV(alphas=[3000, 900, 300, 100], l1_ratio=1, cv=2)
    with watched(Quadratic) as quadratics, watched(Face) as faces:
        model.fit(X, y)
    matrices = {
        (len(call.args[1].varying), call.kwargs["by_r_factor"])
        for call in quadratics.call_args_list
    }
    assert faces.called == (penalised_route == "projected")
    if penalised_route == "working sets":
        assert len(matrices) > 1
        assert min(matrices) == (2, False)
    elif penalised_route == "projected":
        assert not matrices
    elif penalised_route != "default":
        assert matrices == {(60, penalised_route == "R factor")}


@each_penalty_but_long("lasso", "non-negative")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_with_weights_and_targets(rng, held, settings, penalised_route):
    (X, y), weight = make_data(90, 12, k=2), rng.random(90) * (rng.random(90) < 0.9)
    X = correlate(X, 5) * rng.lognormal(1, 1, 12) + rng.standard_normal(12)
    model = GDRegressor(**settings).fit(*held(X, y, weight))
    assert model.solver_ == ("cg" if penalised_route == "projected" else "cd")
    for coef, target in zip(model.coef_, y.T, strict=True):
        assert_optimum(coef, X, target, weight, settings)
    residuals = y - X @ model.coef_.T - model.intercept_
    assert_allclose(weight @ residuals * model.fit_intercept, 0, atol=1e-10)
    scaled = model.coef_ * spread(X, weight) ** model.standardize
    penalty = model.l1_ratio * abs(scaled).sum() + (1 - model.l1_ratio) * (scaled**2).sum() / 2
    assert_allclose(
        model.loss_curve_[-1], (weight @ residuals**2).sum() / 2 + model.alpha * penalty
    )


@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shape", [(300, 40), (40, 600)])
def test_equals_scikit_learn_with_alpha_times_the_total_weight(rng, shape, l1_ratio, positive):
    (X, y), weight = make_data(*shape), rng.random(shape[0])
    settings = {"l1_ratio": l1_ratio, "positive": positive}
    right = ElasticNet(0.4, tol=1e-14, max_iter=10**6, **settings).fit(X, y, weight)
    model = GDRegressor(alpha=0.4 * weight.sum(), **settings).fit(X, y, weight)
    assert_allclose(model.coef_, right.coef_, rtol=1e-7)
    assert_allclose(model.intercept_, right.intercept_, rtol=1e-8)


def test_positive_equals_linear_regression_and_leaves_the_intercept_free():
    X, y = make_data(200, 30, k=3)
    model, right = (make(positive=True).fit(X, y - 50) for make in (GDRegressor, LinearRegression))
    assert_allclose(model.coef_, right.coef_, rtol=1e-10)
    assert_allclose(model.intercept_, right.intercept_, rtol=1e-10)


@pytest.mark.parametrize("shape", [(80, 6), (12, 40)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [3.0, 1e-9])
def test_standardised_ridge_is_ridge_on_scaled_columns(
    rng, shape, form, fit_intercept, alpha, route
):
    (X, y), weight = make_data(*shape), rng.random(shape[0]) + 0.1
    X = (X + 1) * rng.lognormal(0, 3, shape[1])
    std, settings = spread(X, weight), {"alpha": alpha, "fit_intercept": fit_intercept}
    right = Ridge(solver="svd", **settings).fit(X / std, y, weight).coef_ / std
    for method in ("fit", "partial_fit"):
        model = getattr(GDRegressor(standardize=True, **settings), method)(form(X), y, weight)
        assert fit_error(model.coef_, right, X, y) < 1e-11


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(50, 4), (6, 12)])
def test_standardize_spares_a_column_of_ones(l1_ratio, shape):
    X, y = make_data(*shape)
    settings = {"alpha": 5.0, "l1_ratio": l1_ratio, "standardize": True}
    right = solve(X, y, **settings)
    found = solve(np.c_[np.ones(len(X)), X], y, fit_intercept=False, **settings)
    assert_allclose(found.coef, np.append(right.intercept, right.coef), rtol=1e-10)


@pytest.mark.parametrize("unit", [2.0**-500, 2.0**-40, 2.0**40, 2.0**500])
def test_units_change_nothing(unit, penalised_route):
    X, y = make_data(60, 8)
    right = solve(X, y, alpha=25.0, l1_ratio=1).coef
    assert 0 < np.count_nonzero(right) < 8
    assert_allclose(solve(X * unit, y, alpha=25.0 * unit, l1_ratio=1).coef * unit, right, 1e-11)
    assert_allclose(solve(X, y * unit, alpha=25.0 * unit, l1_ratio=1).coef / unit, right, 1e-11)
    settings = {"alpha": 25.0, "l1_ratio": 0.5, "standardize": True}
    assert_allclose(solve(X * unit, y, **settings).coef * unit, solve(X, y, **settings).coef, 1e-11)


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"huge_target_and_weights", "celsius_and_kelvin"})
)
@pytest.mark.parametrize("settings", [{"positive": True}, {"l1_ratio": 1, "standardize": True}])
def test_hard_cases(name, settings):
    case = CASES[name]()
    X, y, weight = case["X"], case["y"].ravel(), case.get("sample_weight")
    counted = np.ones(len(y), bool) if weight is None else weight > 0
    settings = settings | {"alpha": 1e-3 * len(y) * y[counted].std() * ("l1_ratio" in settings)}
    coef = solve(X, y, sample_weight=weight, tol=1e-12, **settings).coef
    right = optimum(dense(X), y, weight, guess=coef, **settings)
    reach = np.ptp(dense(X)[counted], axis=0)
    size = max(abs(right * reach).max(), np.ptp(y[counted].astype(float)))
    allowed = case.get("coef_rtol", case["rtol"]) * size
    if name in ("duplicates_in_far_apart_units", "wide_min_norm"):  # They have many optima.
        assert abs(fitted_values(coef - right, X)).max() <= allowed
    else:
        assert abs((coef - right) * reach).max() <= allowed


def test_a_rounded_copy_adds_nothing():
    case = CASES["celsius_and_kelvin"]()
    coef = solve(case["X"], case["y"], positive=True).coef
    assert_allclose(coef.sum(), np.sum(case["coef"]), rtol=1e-9)


def test_positive_does_not_fit_the_rounding_of_shares_that_add_up_to_one(rng):
    for _ in range(8):
        shares = rng.dirichlet(np.ones(4), 500)
        y = shares @ [0, 1, 2, 3] + 0.1 * rng.standard_normal(500)
        assert solve(shares.astype(np.float32), y, positive=True).coef.max() < 4


def test_copies_add_up_and_a_smaller_multiple_gets_exactly_zero(penalised_route):
    X, y = make_data(100, 3)
    coef = solve(np.c_[X, X[:, 0], 0.3 * X[:, 1], -X[:, 2]], y, alpha=1.0, l1_ratio=1).coef
    right = solve(X, y, alpha=1.0, l1_ratio=1).coef
    assert_allclose(abs(coef[:3]) + abs(coef[3:]), abs(right), rtol=1e-11)
    assert_allclose(coef[:3] + coef[3:] * [1, 0, -1], right, rtol=1e-11)


@pytest.mark.parametrize(
    "settings", [{"alpha": 1.0, "positive": True}, {"alpha": 1e8, "l1_ratio": 0.5}]
)
def test_copies_under_a_ridge_that_raw_units_dwarf(settings, penalised_route):
    X, y = make_data(100, 3)
    X, y = 1e10 * np.c_[X, X[:, 0]], y + 9 * X.sum(axis=1)
    assert_optimum(solve(X, y, **settings).coef, X, y, None, settings)


def test_exact_data_gives_exact_zeros(rng):
    X, truth = (
        correlate(rng.standard_normal((300, 30)), 100),
        rng.random(30) * (rng.random(30) < 0.3),
    )
    for dtype, allowed in ((np.float64, 1e-11), (np.float32, 1e-6)):
        stored = X.astype(dtype)
        assert_allclose(solve(stored, dense(stored) @ truth, positive=True).coef, truth, allowed)


@pytest.mark.parametrize("positive", [False, True])
def test_the_largest_alpha_zeroes_everything_and_no_less_does(positive, penalised_route):
    X, y = make_data(70, 9)
    pull = (y - y.mean()) @ X
    top, settings = (pull if positive else abs(pull)).max(), {"l1_ratio": 1, "positive": positive}
    assert not solve(X, y, alpha=top, **settings).coef.any()
    assert np.count_nonzero(solve(X, y, alpha=top * (1 - 1e-9), **settings).coef) == 1
    assert solve(X, y, alpha=1e308, **settings).intercept == pytest.approx(y.mean())


def _large(rng, name):
    """Return an X with thousands of columns."""
    if name == "dummies":
        return one_hot(rng, 20_000, [4000, 300, 2])
    if name == "words":
        return sparse.random_array(
            (1500, 20_000), density=2e-3, random_state=rng, data_sampler=lambda size: np.ones(size)
        ).tocsr()
    return (
        np.cumsum(rng.standard_normal((80, 3000)), axis=1)
        if name == "spectra"
        else rng.standard_normal((60, 2500))
    )


# Each alpha is a share of the least that would make a lasso zero.
LARGE_PENALTIES = {
    "lasso": (1e-3, {"l1_ratio": 1}),
    "elastic net": (1e-2, {"l1_ratio": 0.05}),
    "positive ridge": (0.1, {"positive": True}),
}
SLOW_PAIRS = [("words", "lasso"), ("spectra", "elastic net")]


@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        pytest.param(*pair, marks=[pytest.mark.long] if pair in SLOW_PAIRS else [])
        for pair in itertools.product(["dummies", "words", "spectra", "wide"], LARGE_PENALTIES)
    ],
)
def test_large_problems_meet_the_conditions(rng, name, penalty):
    share, settings = LARGE_PENALTIES[penalty]
    X = _large(rng, name)
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(X.shape[0])
    model = GDRegressor(alpha=share * abs((y - y.mean()) @ X).max(), **settings).fit(X, y)
    assert violation(model, X, y) < 1e-11


def test_wide_non_negative_fit_is_exact_and_repeats_itself(rng):
    X, y = rng.standard_normal((30, 1500)), rng.standard_normal(30)
    coef = solve(X, y, positive=True, fit_intercept=False).coef
    assert_allclose(X @ coef, y, atol=1e-13)
    assert coef.min() == 0
    assert_array_equal(solve(X, y, positive=True, fit_intercept=False).coef, coef)


@each_penalty
def test_a_stream_equals_the_fit(rng, settings, penalised_route):
    (X, y), weight = make_data(90, 12, k=2), rng.random(90)
    X, model = np.c_[X + 1e3, X[:, 0] + 1e3], GDRegressor(alpha=1.0)
    for rows in (slice(0, 5), slice(5, 40), slice(40, 90)):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], weight[rows])))
        model.set_params(**({"alpha": 0} | settings))
    right = GDRegressor(**settings).fit(X, y, weight)
    with_copies_added = np.vstack([np.eye(12), np.eye(12)[0]])
    assert_allclose(model.coef_ @ with_copies_added, right.coef_ @ with_copies_added, rtol=1e-7)
    assert_allclose(model.predict(X), right.predict(X), atol=1e-8)
    assert_allclose(model.loss_curve_[-1], right.loss_curve_[-1], rtol=1e-9)


@each_penalty_but_long("elastic net", "positive lasso")
@pytest.mark.parametrize("shape", [(60, 9), (8, 20)])
def test_any_warm_start_ends_at_an_optimum(settings, shape, penalised_route):
    X, y = make_data(*shape)
    model = GDRegressor(warm_start=True, fit_intercept=False).fit(X := np.c_[X, X[:, :2]], y)
    for alpha in (settings.get("alpha", 0) * factor for factor in (0.1, 1, 1, 0.5)):
        model.set_params(**{"fit_intercept": True} | settings | {"alpha": alpha}).fit(X, y)
        assert_optimum(model.coef_, X, y, None, settings | {"alpha": alpha})


@each_penalty
@pytest.mark.parametrize("kind", ["rows", "sparse", "dask"])
def test_textbook_takes_proximal_steps(rng, held, settings):
    (X, y), weight, rate = make_data(50, 5), rng.random(50), 4e-3
    steps = {"learning_rate": rate, "tol": 0, "max_iter": 30, "store_path": True}
    model = GDRegressor(**settings, **steps).fit(*held(X, y, weight))
    s, intercept, coef = spread(X, weight) ** model.standardize, 0.0, np.zeros(5)
    l1, l2 = model.alpha * model.l1_ratio * s, model.alpha * (1 - model.l1_ratio) * s * s
    for theta, loss in zip(model.path_, model.loss_curve_, strict=True):
        r = intercept + X @ coef - y
        assert_allclose(theta, np.append([intercept] * model.fit_intercept, coef), rtol=1e-10)
        assert_allclose(loss, weight @ r**2 / 2 + l1 @ abs(coef) + l2 @ coef**2 / 2)
        intercept -= rate * (weight @ r) * model.fit_intercept
        coef = coef - rate * ((weight * r) @ X + l2 * coef)
        coef = np.sign(coef) * np.maximum(abs(coef) - rate * l1, 0)
        coef = np.maximum(coef, 0) if model.positive else coef


@each_penalty
def test_textbook_stops_within_tol_of_an_optimum(settings):
    X, y = make_data(80, 6)
    model, right = (GDRegressor(solver=solver, **settings) for solver in ("gd", "auto"))
    assert fit_error(model.fit(X, y).coef_, right.fit(X, y).coef_, X, y) < 2e-6
    assert_array_equal(model.coef_ == 0, right.coef_ == 0)
    repeated = np.c_[X, X[:, :3], X[:, :2].sum(axis=1)]
    assert violation(model.fit(repeated, y), repeated, y) < 1e-5


def test_running_out_of_steps_is_reported_and_a_callback_can_stop():
    X, y = make_data(100, 4000)
    with pytest.warns(ConvergenceWarning, match="by cd: it ran out of steps"):
        assert not solve(X, y, alpha=1.0, l1_ratio=1, max_iter=1).converged
    stopped = solve(X, y, alpha=1.0, l1_ratio=1, callback=lambda so_far: so_far.n_iter == 2)
    assert (stopped.n_iter, stopped.converged, stopped.solver) == (2, False, "cd")


@each_penalty
def test_summary_refuses(settings):
    X, y = make_data(30, 3)
    with pytest.raises(ValueError, match=r"summary needs (alpha=0|positive=False)"):
        GDRegressor(**settings).fit(X, y).set_params(alpha=0, positive=False).summary(X, y)


def test_select_from_model_keeps_what_the_lasso_keeps(rng):
    X = rng.standard_normal((240, 4))
    for lasso in (GDRegressor(alpha=12.0, l1_ratio=1), GDRegressorCV(alphas=[12], l1_ratio=1)):
        kept = SelectFromModel(lasso).fit(X, X @ [1, 2, 9, 0]).get_support()
        assert kept.tolist() == [True, True, True, False]
    kinds = [GDRegressor(alpha=a, l1_ratio=r).penalty for a, r in [(0, 1), (1, 0), (1, 0.5)]]
    assert kinds == [None, "l2", "elasticnet"]


def test_without_alpha_the_penalty_settings_do_nothing():
    X, y = make_data(30, 3)
    model = GDRegressor(l1_ratio=1, standardize=True).fit(X, y)
    assert_array_equal(model.summary(X, y).params[1:], GDRegressor().fit(X, y).coef_)


@pytest.mark.parametrize(
    ("name", "value"),
    [("l1_ratio", bad) for bad in (-0.1, 1.5, np.nan, "1", None, [0.5])]
    + [("positive", 1), ("standardize", "yes")],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        solve(*make_data(9, 2), **{name: value})
