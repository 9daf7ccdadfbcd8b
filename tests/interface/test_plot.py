"""The plots draw the right numbers, name their axes, and keep their legends clear of the data."""

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_data
from kinds import KINDS
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from panels import partitioned

from fastgd import DivergenceError, GDRegressor, GDRegressorCV, loss_gradient, plot, solve

matplotlib.use("Agg")
X, y = make_data(50, 3)
STEPS = {"solver": "gd", "max_iter": 20, "tol": 0, "store_path": True}


@pytest.fixture(autouse=True)
def rendered_with_labels():
    """After each test, check that every figure can be drawn and has labelled axes."""
    yield
    for number in pyplot.get_fignums():
        figure = pyplot.figure(number)
        if figure.stale:
            figure.set_layout_engine("none")  # The layout would double the time to draw.
            figure.canvas.draw()
        assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    pyplot.close("all")


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return found.get_xydata()


def test_loss_curve_compares_fits_on_a_log_axis():
    model, solution = GDRegressor().fit(X, y), solve(X, y, learning_rate=1e-3)
    _, ax = pyplot.subplots()
    assert plot.loss_curve(model, solution, ax=ax) is ax
    assert ax.get_yscale() == "log"
    assert_array_equal(line(ax, "default solver")[:, 1], model.loss_curve_)
    assert_array_equal(line(ax, "learning_rate = 0.001")[:, 1], solution.loss_curve)


def test_one_parameter_steps_lie_on_the_parabola():
    solution = solve(X[:, :1], y, fit_intercept=False, alpha=4.0, **STEPS)
    steps = line(plot.descent(solution, X[:, :1], y), "steps")
    assert_allclose(steps, np.column_stack([solution.path, solution.loss_curve]))


def test_contours_are_level_sets_of_j_on_raw_units():
    raw = 2000 + 800 * X[:, :1]
    model = GDRegressor(**STEPS).fit(raw, y)
    ax = plot.descent(model, raw, y)
    best, (contours,) = solve(raw, y), ax.collections
    assert_array_equal(line(ax, "steps"), model.path_)
    assert_allclose(line(ax, "optimum"), [[best.intercept, *best.coef]])
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        residuals = path.vertices[:, :1] + path.vertices[:, 1:] * raw.T - y
        assert_allclose((residuals**2).sum(axis=1) / 2, level, rtol=1e-6)


def test_params_pick_a_plane_by_name_or_position():
    frame = pd.DataFrame(X, columns=["a", r"cost $\bad{$", "c"])
    model = GDRegressor(**STEPS).fit(frame, y)
    for params in ([frame.columns[1], "intercept"], (2, 0)):
        ax = plot.descent(model, frame, y, params=params)
        assert_array_equal(line(ax, "steps"), model.path_[:, [2, 0]])
        assert frame.columns[1] in ax.get_xlabel()
    for params in (None, ["a", "z"], [1, 1], [0, 1, 2], [0, 4]):
        with pytest.raises(ValueError, match="params must name"):
            plot.descent(model, frame, y, params=params)


def test_descent_draws_a_divergence():
    with pytest.raises(DivergenceError) as caught:
        solve(X[:, :1], y, learning_rate=0.05)
    for fit in (caught.value, caught.value.solution):
        assert_array_equal(
            line(plot.descent(fit, X[:, :1], y), "steps"), caught.value.solution.path
        )


def test_descent_needs_a_path():
    with pytest.raises(ValueError, match="store_path=True"):
        plot.descent(solve(X, y), X, y)


def test_directional_derivative_is_the_cosine():
    ax = plot.directional_derivative(np.ones(3), X, y)
    size = np.linalg.norm(loss_gradient(np.ones(3), X, y)[1])
    degrees, slopes = line(ax, "|∇J|").T
    assert_allclose(slopes, size * np.cos(np.radians(degrees)))
    assert_allclose(line(ax, "steepest descent"), [[180, -size]])
    assert_allclose(line(ax, "level"), [[90, 0], [270, 0]])


def test_residuals_lie_under_their_gaussian():
    model = GDRegressor().fit(X, y)
    ax = plot.residuals(model, X, y)
    peak = 1 / (model.summary(X, y).sigma_mle * np.sqrt(2 * np.pi))
    assert_allclose(line(ax, "Gaussian")[:, 1].max(), peak)
    assert_allclose(sum(bar.get_width() * bar.get_height() for bar in ax.patches), 1)


@pytest.mark.parametrize("settings", [{"l1_ratio": 1}, {"positive": True, "standardize": True}])
def test_descent_draws_the_penalised_j(settings):
    settings = {"alpha": 30.0, "fit_intercept": False} | settings
    solution = solve(X[:, :1], y, **settings, **STEPS)
    steps = line(plot.descent(solution, X[:, :1], y), "steps")
    assert_allclose(steps, np.column_stack([solution.path, solution.loss_curve]))

    (contours,) = plot.descent(solve(X[:, :2], y, **settings, **STEPS), X[:, :2], y).collections
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        for theta in path.vertices[::50]:
            at_theta = solve(X[:, :2], y, coef_init=theta, **settings, **STEPS).loss_curve[0]
            assert_allclose(at_theta, level, 1e-3)


@pytest.mark.parametrize("settings", [{}, {"cv": "loo"}, {"alphas": [0, 1, 10]}, {"alphas": [0]}])
def test_alpha_path_marks_the_least_error(settings):
    model = GDRegressorCV(**settings).fit(X, y)
    ax = plot.alpha_path(model)
    mean = line(ax, "held out" if settings.get("cv") else "mean of 5 splits")
    assert_array_equal(mean, np.c_[model.alphas_, model.mse_path_.mean(axis=1)])
    assert line(ax, "alpha_")[0, 0] == mean[mean[:, 1].argmin(), 0]


def test_coef_path_names_the_largest_as_text():
    wide, target = make_data(60, 14)
    frame = pd.DataFrame(wide, columns=[f"_$\\{j}$" for j in range(14)])
    model = GDRegressorCV(l1_ratio=1).fit(frame, target)
    ax, best = plot.coef_path(model), abs(model.coef_).argmax()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert (len(labels), labels[1]) == (11, frame.columns[best])
    assert_array_equal(line(ax, labels[1]), np.c_[model.alphas_, model.coef_path_[:, best]])


def test_coef_path_of_one_column():
    ax = plot.coef_path(GDRegressorCV().fit(X[:, :1], y[:, None]))
    assert ax.get_legend().get_texts()[-1].get_text() == "x0"


@pytest.mark.parametrize("draw", [plot.alpha_path, plot.coef_path])
@pytest.mark.parametrize("model", [GDRegressorCV(), GDRegressor().fit(X, y)])
def test_paths_need_a_fitted_search(draw, model):
    with pytest.raises(TypeError, match="fitted GDRegressorCV"):
        draw(model)


def legend_of(ax):
    """Return the legend's labels, after checking that it is in the Axes and covers no line."""
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.contains(box.x0, box.y0)
    for drawn in (each for each in ax.lines if each.get_gid() != "background"):
        assert not box.count_contains(ax.transData.transform(drawn.get_xydata()))
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("kind", KINDS)
def test_fitted_draws_the_line_or_fitted_against_actual(held):
    for columns in (X[:, :1], X):
        model = GDRegressor().fit(columns, y)
        ax = plot.fitted(model, *held(columns, y)[:2])
        (points,), (across, up) = ax.collections, ax.lines[0].get_xydata().T
        if columns is X:
            assert_allclose(points.get_offsets(), np.c_[y, model.predict(X)])
            assert_allclose(across, up)
        else:
            assert_allclose(points.get_offsets(), np.c_[columns, y])
            assert_allclose(up, model.predict(across[:, None]))
        assert len(legend_of(ax)) == 2


def dask_frame(columns):
    return partitioned(pd.DataFrame(columns))


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pa.table, pytest.param(dask_frame, marks=pytest.mark.long)]
)
def test_axes_are_named_after_any_table(form):
    one, target = form({"_area $": X[:, 0]}), form({"price $": y})
    for fit in (GDRegressor(**STEPS).fit(one, target), solve(one, target, **STEPS)):
        ax = plot.fitted(fit, one, target)
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("_area $", "price $")
        assert plot.descent(fit, one, target).get_ylabel() == "coefficient of _area $"
    city = pd.Categorical(np.array(["Oslo", "Rome"])[np.arange(50) % 2])
    table = form(pd.DataFrame({"city": city, "area": X[:, 0]}))
    fit = solve(table, y, **STEPS)
    ax = plot.descent(fit, table, y, params=["city[Rome]", "area"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == (
        "coefficient of city[Rome]",
        "coefficient of area",
    )
    assert_array_equal(line(ax, "steps"), fit.path[:, 2:])
    assert plot.fitted(fit, table, target).get_ylabel() == "fitted price $"
    assert "city[Oslo]" in [
        each.get_label() for each in plot.coef_path(GDRegressorCV().fit(table, y)).lines
    ]


def test_a_solution_keeps_its_levels_for_other_rows():
    table = pd.DataFrame({"g": pd.Categorical(np.arange(50) % 3)})
    fit, rows = solve(table, y), np.arange(50) % 3 > 0
    (points,) = plot.fitted(fit, table[rows], y[rows]).collections
    assert_allclose(points.get_offsets()[:2, 1], fit.intercept + fit.coef[1:])


@pytest.mark.parametrize("with_ones", [False, True])
def test_own_paths_share_the_contours_and_one_legend(with_ones):
    fit, ax = solve(X[:, :1], y, **STEPS), None
    columns = np.c_[np.ones(50), X[:, :1]] if with_ones else X[:, :1]
    corners = 9.0 * np.array([[-1, 1], [1, 1], [1, -1], [np.inf, 0], [0, 0]])
    for path, label in [(fit.path, "_mine $"), (corners, None), (fit.path.tolist(), None)]:
        ax = plot.descent(path, columns, y, label=label, ax=ax)
    assert legend_of(ax) == ["_mine $", "steps", "steps (2)", "start", "optimum", "contours of J"]
    paths = [each for each in ax.lines if each.get_gid() == "path"]
    assert len({each.get_color() for each in paths}) == 3
    assert_array_equal(paths[1].get_xydata(), corners[:3])
    assert ax.viewLim.count_contains(corners[:3]) == 3
    (contours,) = ax.collections
    residuals = contours.get_paths()[3].vertices @ np.c_[np.ones(50), X[:, 0]].T - y
    assert_allclose((residuals**2).sum(axis=1) / 2, contours.levels[3], rtol=1e-6)


def test_own_path_of_one_parameter():
    ax = plot.descent([3.0, 1.0, -2.0], X[:, :1], y)
    losses = [loss_gradient([theta], X[:, :1], y)[0] for theta in (3.0, 1.0, -2.0)]
    assert_allclose(line(ax, "steps")[:, 1], losses)
    assert legend_of(plot.descent([-9.0, 9.0], X[:, :1], y, ax=ax)).count("J") == 1


def test_own_losses_lie_beside_a_fits():
    ax = plot.loss_curve(solve(X, y), [900, 900, 900], np.array([1, 900, np.inf]))
    plot.loss_curve([900, 1, 900], labels=["_mine $"], ax=ax)
    assert legend_of(ax) == ["default solver", "losses", "losses (2)", "_mine $"]
    assert len({each.get_color() for each in ax.lines}) == 4
    assert_array_equal(line(ax, "_mine")[:, 1], [900, 1, 900])


def test_arrays_of_the_wrong_shape_are_refused():
    for draw, message in [
        (lambda: plot.loss_curve(np.ones((3, 2))), "one entry for each step"),
        (lambda: plot.loss_curve([1, 2], [3], labels=["a"]), "each of the 2 curves"),
        (lambda: plot.descent(np.ones((9, 5)), X, y), "3 entries as in loss_gradient, or 4"),
        (lambda: plot.descent(np.full((2, 3), np.nan), X, y), "starts at NaN"),
        (lambda: loss_gradient(np.ones(4), X, y), "column of ones"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
