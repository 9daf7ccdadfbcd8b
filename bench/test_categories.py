"""From a frame with categories to clustered errors, beside fixest if R has it, and pyfixest."""

import importlib.util
import shutil
import subprocess
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from report import DRAWN, duration
from scipy import linalg, sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder
from speed_map import between
from workloads import flight_panel, workers

from fastgd import GDRegressor

pytestmark = pytest.mark.filterwarnings("ignore")
PANELS = {
    "flights, four categories": flight_panel,
    "workers move anywhere": workers,
    "workers move nearby": lambda: workers(reach=3),
}
FIXEST = """
library(fixest); setFixest_nthreads(2); setFixest_notes(FALSE)
sizes <- as.integer(commandArgs(TRUE))
d <- as.data.frame(matrix(readBin("table", "double", sizes[1] * (sum(sizes[2:3]) + 1)), sizes[1]))
numbers <- names(d)[1 + 1:sizes[2]]; levels <- names(d)[1 + sizes[2] + 1:sizes[3]]
for (name in levels) d[[name]] <- factor(as.integer(d[[name]]))
added <- function(names) paste(names, collapse = "+")
model <- as.formula(paste("V1 ~", added(numbers), "|", added(levels)))
times <- c()
while (length(times) < 30 && sum(times) < 6 && (length(times) < 4 || sum(times) < 2)) {
  started <- Sys.time(); fit <- feols(model, d, cluster = levels[1])
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(min(times), format(coef(fit), digits = 17))
"""


def parts(X):
    levels = list(X.select_dtypes("category"))
    return list(X.columns.difference(levels, sort=False)), levels


def clustered(X, y):
    levels = parts(X)[1]
    return GDRegressor().fit(X, y).summary(X, y, groups=X[levels[0]], absorb=levels)


def truth(X, y):
    """The slopes, and their clustered errors before any correction. SciPy eliminates the first
    category, and factors the rest with a little damping that refinement undoes."""
    numbers, levels = parts(X)
    first, *rest = (sparse.csr_array(OneHotEncoder().fit_transform(X[[name]])) for name in levels)
    mean = sparse.diags_array(1 / first.sum(axis=0)) @ first.T
    Z = np.c_[X[numbers], y]
    Z -= first @ (mean @ Z)
    if rest:
        D = sparse.hstack(rest, "csr")
        S = (D.T @ D - (D.T @ first) @ (mean @ D)).toarray() + 1e-8 * np.diag(D.sum(axis=0))
        factor = linalg.cho_factor(S, overwrite_a=True)
        for _ in range(8):
            fitted = D @ linalg.cho_solve(factor, D.T @ Z)
            Z -= fitted - first @ (mean @ fitted)
    inverse = np.linalg.pinv(Z[:, :-1])
    slopes = inverse @ Z[:, -1]
    scores = first.T @ (inverse * (Z[:, -1] - Z[:, :-1] @ slopes)).T
    return slopes, np.linalg.norm(scores, axis=0)


def race_fixest(race, record, folder, table, case, X, y, seconds):
    """Returns the error of a peer's slopes. fixest counts whatever that is."""
    (numbers, levels), (slopes, errors) = parts(X), truth(X, y)

    def miss(found):
        return abs(found - slopes).max() / abs(slopes).max()

    def own_miss(summary):
        correction = summary.stderr / errors
        return max(miss(summary.params), np.ptp(correction) / correction[0])

    race(table, case, "fastgd", lambda: clustered(X, y), own_miss, 1e-7, seconds)
    if shutil.which("Rscript"):
        columns = [y, *(X[name] for name in numbers), *(X[name].cat.codes for name in levels)]
        (folder / "table").write_bytes(np.array(columns, float).tobytes())
        (folder / "run.R").write_text(FIXEST)
        command = ["Rscript", "run.R", *map(str, (len(X), len(numbers), len(levels)))]
        if not (done := subprocess.run(command, cwd=folder, capture_output=True)).returncode:
            found = np.array(done.stdout.split(), float)
            record(table, case, "fixest", found[0], miss(found[1:]), True)
    return miss


@pytest.mark.parametrize("case", PANELS)
def test_panel(race, record, note, tmp_path, case):
    (X, y), table = PANELS[case](), "frame to clustered errors"
    miss = race_fixest(race, record, tmp_path, table, case, X, y, seconds=3)
    if importlib.util.find_spec("pyfixest"):
        import pyfixest

        (numbers, levels), frame = parts(X), X.assign(y=y)
        model = f"y ~ {' + '.join(numbers)} | {' + '.join(levels)}"

        def fit():
            return pyfixest.feols(model, frame, vcov={"CRV1": levels[0]}).coef().to_numpy()

        try:
            race(table, case, "pyfixest", fit, miss, 1e-4)
        except (ValueError, RuntimeError) as error:
            note(f"pyfixest, {case}", str(error))


@pytest.mark.parametrize("turn", range(16))
def test_drawn_panel(race, record, tmp_path, seed, turn):
    rng = np.random.default_rng([seed, turn])
    n_workers, n_years = between(rng, 500, 300_000), between(rng, 3, 15)
    n_firms, reach = min(n_workers // between(rng, 5, 200) + 9, 5000), rng.choice([0, 0, 30])
    X, y = workers(reach, n_workers, n_firms, n_years, [seed, turn])
    extra = {f"z{j}": rng.standard_normal(len(X)) for j in range(between(rng, 1, 20) - 1)}
    n_levels = 1 + turn % 3
    X = X.iloc[:, : 2 + n_levels].assign(**extra)
    X = X.sample(frac=1, random_state=turn) if turn % 2 else X
    kind = ("one category", "two", "three")[n_levels - 1]
    case = f"{kind}: {len(X):,} rows, {2 + len(extra)} slopes, {n_firms:,} firms"
    race_fixest(race, record, tmp_path, f"beside fixest{DRAWN}", case, X, y[X.index], seconds=1)


@pytest.mark.parametrize(
    ("n", "n_numbers", "level_counts"),
    [
        (2000, 3, (5, 12)),
        (30_000, 5, (3, 12, 50)),
        (1_000_000, 8, (4, 7, 24)),
        (100_000, 60, (5, 9)),
    ],
)
def test_small_categories(race, n, n_numbers, level_counts):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((n, n_numbers))).add_prefix("x")
    for count in level_counts:
        X[f"c{count}"] = (
            pd.Series(rng.integers(count, size=n)).map("level {:02}".format).astype("category")
        )
    y, levels = X["x0"] + X.iloc[:, -1].cat.codes % 3 + rng.standard_normal(n), parts(X)[1]
    encoder = make_column_transformer(("passthrough", parts(X)[0]), (OneHotEncoder(), levels))
    right = (
        Ridge(solver="cholesky").fit(sparse.csr_array(encoder.fit_transform(X)).toarray(), y).coef_
    )
    case = f"{n:,} rows, {n_numbers} numbers, levels {' + '.join(map(str, level_counts))}"
    for name, fit in {
        "fastgd": lambda: GDRegressor(alpha=1.0).fit(X, y),
        "OneHotEncoder and Ridge": lambda: Ridge(tol=1e-10).fit(encoder.fit_transform(X), y),
    }.items():
        race("small categories", case, name, fit, lambda m: abs(m.coef_ - right).max(), 1e-4)


def _million_levels(shape, rng, size=10**6):
    rows, levels = np.arange(4 * size), rng.integers(size, size=(3, 4 * size))
    return {
        "nested": lambda: [levels[0], levels[0] // 10, levels[0] // 1000],
        "of two, crossed at random": lambda: levels[:2],
        "of three, crossed at random": lambda: levels,
        "in islands of three": lambda: [levels[0], levels[0] // 3 * 3 + levels[1] % 3],
        "in one chain": lambda: [rows % (2 * size - 1) // 2, (rows % (2 * size - 1) + 1) // 2],
        "mostly seen once": lambda: np.where(levels % 4 == 0, 1000 + rows, levels % 1000)[:2],
    }[shape]()


@pytest.mark.parametrize(
    "shape",
    [
        "nested",
        "of two, crossed at random",
        "of three, crossed at random",
        "in islands of three",
        "in one chain",
        "mostly seen once",
    ],
)
def test_a_million_levels(note, shape):
    rng = np.random.default_rng(0)
    codes = _million_levels(shape, rng)
    y = sum(rng.standard_normal(c.max() + 1)[c] for c in codes) + rng.standard_normal(len(codes[0]))
    X = pd.DataFrame({f"c{j}": pd.Categorical(c) for j, c in enumerate(codes)}).assign(x=np.sin(y))
    started = time.perf_counter()
    model = GDRegressor().fit(X, y)
    seconds, residuals = time.perf_counter() - started, y - model.predict(X)
    assert model.converged_
    assert max(abs(np.bincount(c, residuals) / np.bincount(c).clip(1)).max() for c in codes) < 1e-9
    note(f"time to fit 4,000,000 rows, {len(model.coef_) - 1:,} levels {shape}", duration(seconds))


def test_stream(note):
    rng, n = np.random.default_rng(0), 200_000
    X = pd.DataFrame({f"c{c}": pd.Categorical(rng.integers(c, size=n)) for c in (1200, 60, 12)})
    X, y, model = X.assign(x=rng.standard_normal(n)), rng.standard_normal(n), GDRegressor()
    started = time.perf_counter()
    for start in range(0, n, 20_000):
        model.partial_fit(X[start : start + 20_000], y[start : start + 20_000])
    coef, seconds = model.coef_, time.perf_counter() - started
    assert abs(coef - GDRegressor().fit(X, y).coef_).max() < 1e-9
    note("time to stream 200,000 rows, levels 1,200 + 60 + 12, and solve", duration(seconds))


def test_memory(note):
    X, y = workers()
    tracemalloc.start()
    clustered(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    note("arrays allocated, from the million-row panel to its errors", f"{peak / 1e6:.0f} MB")
