"""Statistics on uneven, nested and singleton levels: right where they can be had, and else NaN."""

import dask
import numpy as np
import pandas as pd
import pytest
from dense_statistics import statistics
from kinds import KINDS
from numpy.testing import assert_allclose, assert_array_equal
from panels import dummies, partitioned
from scipy import stats

from fastgd import GDRegressor


@pytest.fixture(autouse=True)
def _one_dask_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def summary_of(X, y, weight=None, **options):
    return GDRegressor().fit(X, y, weight).summary(X, y, weight, **options)


def frame(numbers, **levels):
    """Return a table of these numeric columns, and a category for each keyword."""
    return pd.DataFrame(numbers | {name: pd.Categorical(v) for name, v in levels.items()})


def zipf(rng, n_levels, n):
    """Draw n levels, of which a few are common and many are rare."""
    chance = 1 / np.arange(1, n_levels + 1)
    return rng.permutation(n_levels)[rng.choice(n_levels, n, p=chance / chance.sum())]


def drawn(seed):
    """Return a random table, y, the weights, and the options for `summary`."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(60, 400))
    first = zipf(rng, int(n * rng.uniform(0.05, 0.8)), n)
    others = [first // 4, zipf(rng, n // 4, n), rng.integers(6, size=n), zipf(rng, 25, n)]
    chosen = rng.permutation(4)[: rng.integers(4)]
    levels = {"a": first} | {f"c{i}": others[i] for i in chosen}
    numbers = {"x": rng.standard_normal(n) + np.sin(first)}
    odd = {
        "trait": np.cos(first),
        "lone": np.arange(n) == 7,
        "treated": (first // 4 == 1) * numbers["x"],
    }
    numbers |= {name: 1.0 * column for name, column in odd.items() if rng.random() < 0.3}
    weight = rng.choice([0, 0.5, 1, 3], n, p=[0.1, 0.3, 0.3, 0.3]) if seed % 2 else np.ones(n)
    ways = [[first, *others][i] for i in rng.permutation(5)[: rng.choice([0, 0, 1, 1, 2])]]
    options = {
        "absorb": [name for name in levels if rng.random() < 0.7],
        "cov_type": "cluster" if ways else rng.choice(["nonrobust", "HC1"]),
        "groups": ways or None,
    }
    return frame(numbers, **levels), numbers["x"] + rng.standard_normal(n), weight, options


SEEDS = [
    range(30),
    *(pytest.param(range(i, i + 10), marks=pytest.mark.long) for i in range(30, 2000, 10)),
]


@pytest.mark.parametrize("seeds", SEEDS, ids=lambda seeds: f"from {seeds.start}")
def test_drawn_tables_agree_with_dense_dummies(seeds):
    for seed in seeds:
        X, y, weight, options = drawn(seed)
        absorb, cov_type, ways = options.values()
        if (right := statistics(X, y, weight, absorb, cov_type, ways or [])) is None:
            with pytest.raises(ValueError, match=r"more rows than|one cluster|every row is a"):
                summary_of(X, y, weight, **options)
            continue
        found = summary_of(partitioned(X) if seed % 10 == 3 else X, y, weight, **options)
        assert (found.rank, found.n_rows) == (right.rank, right.n_rows), seed
        assert found.n_rows + found.n_singletons == np.count_nonzero(weight)
        assert_allclose(found.params, right.params, rtol=1e-7, atol=1e-9, err_msg=str(seed))
        stderr = np.where(right.is_doubtful & np.isnan(found.stderr), np.nan, right.stderr)
        assert_allclose(found.stderr, stderr, rtol=1e-7, err_msg=str(seed))
        p_values = 2 * stats.t.sf(abs(right.params / stderr), right.df_t)
        assert_allclose(found.p_values, p_values, rtol=1e-4, err_msg=str(seed))
        assert "nan" not in str(found)


def noise_designs(rng):
    """Yield X and the options, for designs in which some estimate rests on one cluster or row."""
    shop, month = np.divmod(np.arange(240), 12)
    x, lone, few = rng.standard_normal(240), np.arange(240) == rng.integers(240), shop // 3
    alone = np.where(shop < 6, shop, np.arange(240))
    with_lone_level = np.where(lone, rng.choice([-1, 9]), month % 3)
    yield frame({"x": x}, shop=shop), {"groups": shop}
    yield frame({"x": x}, shop=shop), {"groups": few}
    yield frame({"x": x}, shop=shop, month=month), {"groups": [shop, month]}
    yield dummies(frame({"x": x}, shop=shop), "first"), {"groups": shop}
    yield dummies(frame({"x": x}, shop=shop), "first"), {"groups": few}
    yield np.c_[x, shop != 3], {"groups": shop}
    yield np.c_[x, lone], {"cov_type": "HC1"}
    yield np.c_[x, lone], {"groups": few}
    yield frame({"x": x}, k=with_lone_level), {"cov_type": "HC1"}
    yield dummies(frame({"x": x}, k=with_lone_level), "first"), {"cov_type": "HC0"}
    yield frame({"x": x}, k=with_lone_level, shop=shop), {"cov_type": "HC1", "absorb": "shop"}
    yield frame({"x": x}, unit=alone), {"groups": alone, "absorb": "unit"}
    treated = frame({"x": x, "d": (shop == 4) & (month > 5)}, shop=shop, month=month)
    yield treated, {"groups": shop, "absorb": ["shop", "month"]}
    yield treated.assign(d=1 - treated["d"]), {"groups": shop, "absorb": ["shop", "month"]}
    one_control = treated.assign(d=1.0 * (shop != 4) * (month > 5))
    yield one_control, {"groups": shop, "absorb": ["shop", "month"]}
    yield one_control, {"groups": shop, "absorb": "month"}


@pytest.mark.parametrize("n_seeds", [8, pytest.param(25, marks=pytest.mark.long)])
def test_pure_noise_gets_no_absurd_p_value(n_seeds):
    p_values = []
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        for X, options in noise_designs(rng):
            summary = summary_of(X, rng.standard_normal(240), **options)
            assert np.isfinite(summary.stderr).any() or "negative" in str(summary)
            p_values += [*summary.p_values, summary.f_p_value]
    p_values = np.array(p_values)[np.isfinite(p_values)]
    assert len(p_values) > 20 * n_seeds
    assert p_values.min() > 1e-5
    assert 0.03 < (p_values < 0.05).mean() < 0.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cov_type", ["HC1", "cluster"])
def test_a_confined_column_on_every_kind_of_data(rng, held, cov_type):
    groups, weight = np.arange(300) // 10 if cov_type == "cluster" else None, np.ones(300)
    inside = np.arange(300) == 207 if groups is None else groups == 20
    X, y = np.c_[rng.standard_normal((300, 2)), inside], rng.standard_normal(300)
    X[5, 2], weight[5] = 1, 0
    summary = summary_of(*held(X, y, weight), cov_type=cov_type, groups=groups)
    assert np.isnan(summary.stderr).tolist() == [False, False, False, True]
    assert np.isfinite(summary.params).all()
    assert np.isnan(summary.f_value)
    assert f"rests on one {'row' if groups is None else 'cluster'}" in str(summary)
    assert "not identified" not in str(summary)
    assert_array_equal(np.isnan(summary.predict_interval(X[6:], kind="mean")[:, 0]), inside[6:])


@pytest.mark.parametrize("form", [pd.DataFrame, partitioned])
@pytest.mark.parametrize("n_controls", [1, 2])
def test_one_control_cluster_is_confined_beside_absorbed_years(rng, form, n_controls):
    state, year = np.divmod(np.arange(300), 10)
    numbers = {"x": rng.standard_normal(300), "d": (state >= n_controls) & (year > 4)}
    X, y = form(frame(numbers, state=state, year=year)), rng.standard_normal(300)
    for absorb in (["state"], ["year"], ["state", "year"]):
        errors = summary_of(X, y, groups=state, absorb=absorb).stderr[:2]
        assert np.isnan(errors).tolist() == [False, n_controls == 1]


def test_columns_that_vary_only_between_a_few_clusters_keep_their_errors(rng):
    groups = np.arange(120) // 20
    X = rng.standard_normal((6, 4))[groups]
    assert np.isfinite(summary_of(X, rng.standard_normal(120), groups=groups).stderr).all()


def test_an_exact_fit_has_no_robust_errors(rng):
    X = rng.standard_normal((50, 2))
    summary = summary_of(X, X @ [1, 2], cov_type="HC1")
    assert np.isnan(summary.stderr).all()
    assert "only rounding" in str(summary)


def test_singletons_are_dropped_until_none_is_left(rng):
    """A chain of rows hangs from a full block of three levels by three."""
    link, (a, b) = np.arange(40), np.divmod(np.arange(18) % 9, 3)
    levels = {"a": np.append(a, 2 + (link + 1) // 2), "b": np.append(b, 3 + link // 2)}
    X, y = frame({"x": rng.standard_normal(58)}, **levels), rng.standard_normal(58)
    found, right = (summary_of(X[:n], y[:n], absorb=["a", "b"], cov_type="HC1") for n in (58, 18))
    assert (found.n_singletons, found.n_rows, right.n_singletons) == (40, 18, 0)
    assert "singletons dropped: 40" in str(found)
    for name in ("stderr", "rank", "r_squared", "aic", "f_value"):
        assert_allclose(getattr(found, name), getattr(right, name), rtol=1e-9)
    with pytest.raises(ValueError, match="every row is a singleton"):
        summary_of(X[19:], y[19:], absorb=["a", "b"])
    spoilt = X.assign(x=X["x"].mask(X.index == 57))
    with pytest.raises(ValueError, match="NaN or a null in column 'x'"):
        GDRegressor().fit(X, y).summary(spoilt, y, absorb=["a", "b"])


def test_a_row_that_counts_several_copies_is_no_singleton(rng):
    X = frame({"x": rng.standard_normal(80), "lone": np.arange(80) == 3}, a=zipf(rng, 60, 80))
    y, counts = rng.standard_normal(80), rng.integers(3, size=80)
    counts[3] = 2
    rows = np.arange(80).repeat(counts)
    options = {"absorb": "a", "cov_type": "HC1"}
    found = summary_of(X, y, counts, weight_type="frequency", **options)
    right = summary_of(X.iloc[rows], y[rows], **options)
    assert (found.n_singletons, found.n_rows) == (right.n_singletons, right.n_rows)
    assert_allclose(found.stderr, right.stderr, rtol=1e-8)


@pytest.mark.parametrize("shape", ["uneven", "trade", "nearly saturated"])
def test_rank_of_three_categories(rng, shape):
    i, j, t = np.indices((10, 10, 3)).reshape(3, -1)
    codes = {
        "uneven": [zipf(rng, 600, 600) for _ in range(3)],
        "trade": [i * 3 + t, j * 3 + t, i * 10 + j],
        "nearly saturated": [rng.permutation(306) // 3 for _ in range(3)],
    }[shape]
    x, y = rng.standard_normal((2, len(codes[0])))
    X = frame({"x": x}, **dict(zip("abc", codes, strict=True)))
    right = statistics(X, y, np.ones(len(y)), list("abc"), "nonrobust", [])
    found = summary_of(X, y, absorb=list("abc"))
    assert found.df_resid == right.df_t
    assert_allclose(found.stderr, right.stderr, rtol=1e-7)
