"""Peers that run in R.

R starts and loads its data before the clock does. It then solves the problem once for each line
that it is sent, so pytest-benchmark times it like any other contestant. The time includes sending
two lines through pipes, which is small beside the milliseconds of the quickest of these fits.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cases import ask, second_process

SERVE = """
requests <- file("stdin", "r")
cat("ready\\n"); flush(stdout())
while (length(readLines(requests, 1))) { cat(sprintf("%.17g", run()), "\\n"); flush(stdout()) }
"""
FIXEST = """
setFixest_nthreads(2); setFixest_notes(FALSE)
slopes <- paste0("x", 1:ncol(numbers)); effects <- paste0("f", 1:ncol(codes))
frame <- data.frame(y, numbers, codes)
names(frame) <- c("y", slopes, effects)
for (name in effects) frame[[name]] <- factor(as.integer(frame[[name]]))
added <- function(names) paste(names, collapse = "+")
model <- as.formula(paste("y ~", added(slopes), "|", added(effects)))
run <- function() coef(feols(model, frame, cluster = "f1"))
"""
GLMNET = """
folds <- rep(1:5, each = nrow(X) / 5)
run <- function() cv.glmnet(X, y, lambda = alphas, foldid = folds, standardize = FALSE)$cvm
"""


@contextlib.contextmanager
def _served(package, script, **arrays):
    """Yield a function that calls the script's `run()` in R, and returns its numbers.

    The script finds each of `arrays` under its name, as a vector or a matrix of doubles.
    """
    with tempfile.TemporaryDirectory() as folder:
        lines = [f'if (!require({package})) {{ cat("missing\\n"); quit() }}']
        for name, values in arrays.items():
            array = np.asarray(values, float)
            Path(folder, name).write_bytes(array.tobytes(order="F"))
            lines.append(f'{name} <- readBin("{name}", "double", {array.size})')
            if array.ndim == 2:
                lines.append(f"dim({name}) <- c{array.shape}")
        Path(folder, "run.R").write_text("\n".join([*lines, script, SERVE]))
        with second_process(["Rscript", "run.R"], cwd=folder) as process:
            greeting = process.stdout.readline()
            if greeting == "missing\n":
                pytest.skip(f"needs R's {package}")
            assert greeting == "ready\n"
            yield lambda: np.array(ask(process).split(), float)


def fixest(y, numbers, codes):
    """Return a contestant's call for the slopes of `numbers`, with `codes` as fixed effects.

    Both have a row for each value of y. The errors are clustered by the first column of `codes`.
    """
    return _served("fixest", FIXEST, y=y, numbers=numbers, codes=codes)


def glmnet(X, y, alphas):
    """Return a contestant's call for a lasso's mean squared error on five folds, at each alpha."""
    return _served("glmnet", GLMNET, X=X, y=y, alphas=alphas)
