"""Choosing alpha, beside scikit-learn at its default tolerance, and glmnet if R has it."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import linalg
from sklearn.linear_model import LassoCV, RidgeCV
from workloads import autoregressive, penalised_optimum

from fastgd import GDRegressor, GDRegressorCV

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPES = [(500_000, 100), (50_000, 1000), (500, 20_000), (400, 30)]
GLMNET = """
library(glmnet)
shape <- as.integer(commandArgs(TRUE))
x <- matrix(readBin("X", "double", prod(shape)), shape[1])
y <- readBin("y", "double", shape[1])
folds <- rep(1:5, each = shape[1] / 5)
lambda <- readBin("alphas", "double", 100)
run <- function() cv.glmnet(x, y, lambda = lambda, foldid = folds, standardize = FALSE)
seconds <- system.time(fit <- run())[["elapsed"]]
if (seconds < 1) seconds <- system.time(run())[["elapsed"]]
cat(seconds, format(fit$cvm, digits = 17))
"""


@pytest.fixture(scope="module", params=SHAPES, ids=str)
def workload(request):
    return "{:,} × {:,}".format(*request.param), *autoregressive(*request.param)


def glmnet(folder, X, y, alphas):
    """Its seconds and its mean errors, or None without it."""
    if not shutil.which("Rscript"):
        return None
    for name, values in {"X": X.T, "y": y, "alphas": alphas}.items():
        (folder / name).write_bytes(values.tobytes())
    (folder / "run.R").write_text(GLMNET)
    done = subprocess.run(["Rscript", "run.R", *map(str, X.shape)], cwd=folder, capture_output=True)
    return None if done.returncode else np.array(done.stdout.split(), float)


def test_five_folds(race, record, workload, tmp_path):
    (case, X, y), table, checked = workload, "five folds, 100 alphas", [20, 60, 99]
    top, size = abs((y - y.mean()) @ X).max(), len(y) // 5
    alphas = top * np.geomspace(1, 1e-3 if len(X) > len(X.T) else 1e-2, 100)
    right = []
    for alpha in alphas[checked]:  # on the first fold
        signs = np.sign(GDRegressor(alpha=alpha, l1_ratio=1).fit(X[size:], y[size:]).coef_)
        intercept, coef = penalised_optimum(X[size:], y[size:], signs, alpha)
        right.append(np.mean((X[:size] @ coef + intercept - y[:size]) ** 2))

    def error(model):
        return abs(model.mse_path_[checked, 0] / right - 1).max()

    ours, theirs = GDRegressorCV(alphas=alphas, l1_ratio=1), LassoCV(alphas=alphas / (4 * size))
    race(table, case, "fastgd", lambda: ours.fit(X, y), error)
    race(table, case, "LassoCV", lambda: theirs.fit(X, y), error, allowed=np.inf)
    if (found := glmnet(tmp_path, X, y, theirs.alphas)) is not None:
        miss = abs(found[1:] / ours.mse_path_.mean(axis=1) - 1).max()
        record(table, case, "cv.glmnet", found[0], miss, True)


def test_leave_one_out(race, workload):
    (case, X, y), alphas = workload, np.geomspace(1e5, 1e-1, 30)
    U, singular, _ = linalg.svd(X - X.mean(axis=0), full_matrices=False)
    U, singular, t = U[:, : len(X) - 1], singular[: len(X) - 1], y - y.mean()
    shrunk, along = alphas / (singular[:, None] ** 2 + alphas), t @ U
    residuals, gaps = U @ (shrunk * along[:, None]), U**2 @ shrunk
    if len(X) > len(X.T):
        residuals += (t - U @ along)[:, None]
        gaps += (1 - 1 / len(X) - (U**2).sum(axis=1))[:, None]
    right, table = ((residuals / gaps) ** 2).mean(axis=0), "leave-one-out, 30 alphas"

    ours, theirs = GDRegressorCV(alphas=alphas, cv="loo"), RidgeCV(alphas)
    race(
        table,
        case,
        "fastgd",
        lambda: ours.fit(X, y),
        lambda m: abs(m.mse_path_[:, 0] / right - 1).max(),
    )
    race(
        table,
        case,
        "RidgeCV",
        lambda: theirs.fit(X, y),
        lambda m: abs(m.best_score_ / right.min() + 1),
    )
