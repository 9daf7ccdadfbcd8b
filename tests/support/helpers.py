"""Small problems, reference answers and assertions that many test files share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from scipy import linalg, sparse

from fastgd import lstsq


def make_data(n, d, seed=0, k=None):
    """Return a standard normal X of shape (n, d), and a noisy y of shape (n,) or (n, k)."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    shape = () if k is None else (k,)
    return X, X @ rng.standard_normal((d, *shape)) + 3 + rng.standard_normal((n, *shape))


def correlate(X, condition=1e3):
    """Return X times a symmetric matrix with the given condition number."""
    d = X.shape[1]
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((d, d)))[0]
    return X @ (rotation * np.geomspace(1, 1 / condition, d)) @ rotation.T


def indicators(codes):
    """Return a sparse matrix with a dummy column for each code from 0 to the largest."""
    return sparse.eye_array(codes.max() + 1, format="csr")[codes]


def one_hot(rng, n, levels):
    """Return sparse dummies for random categories, whose numbers of levels are `levels`."""
    codes = [rng.integers(0, count, n) for count in levels]
    return sparse.hstack(
        [sparse.eye_array(c, format="csr")[i] for c, i in zip(levels, codes, strict=True)], "csr"
    )


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def lapack_coef(X, y, fit_intercept=True):
    """Return LAPACK's coefficients, found on standardised columns, which must be independent."""
    X, y = dense(X), dense(y)
    if fit_intercept:
        X = X - X[0]  # so that the mean of large values is not lost to rounding
        X, y = X - X.mean(axis=0), y - y.mean()
    spread = np.sqrt((X**2).mean(axis=0))
    return linalg.lstsq(X / spread, y, cond=1e-15)[0] / spread


def fit_error(coef, right, X, y):
    """Return the error that `tol` bounds."""
    spread = dense(X).std(axis=0)
    return abs((coef - right) * spread).max() / max(abs(right * spread).max(), np.std(y))


def assert_same(found, right):
    """Assert that two results of `lstsq` have the same solution, residuals and rank."""
    for ours, theirs in zip(found[:3], right[:3], strict=True):
        assert_array_equal(ours, theirs, strict=np.ndim(theirs) > 0)


def assert_as_alone(a, b):
    """Assert that `lstsq` solves each problem of a stack as it would alone; return its result."""
    found = lstsq(a, b)
    for index in np.ndindex(a.shape[:-2]):
        assert_same([part[index] for part in found[:3]], lstsq(a[index], b[index]))
    return found


def run_python(code, **environment):
    """Run code in a new interpreter, which can import the tests' helpers, and return its output."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def follow(error, step, **arguments):
    """Run a piece of the code that the error recommends, with the libraries that are loaded."""
    code = re.findall(r"`(.+?)`", str(error.value))[step]
    aliases = {"pd": "pandas", "pl": "polars", "pa": "pyarrow", "narwhals": "narwhals"}
    return eval(code, {alias: sys.modules.get(name) for alias, name in aliases.items()} | arguments)
