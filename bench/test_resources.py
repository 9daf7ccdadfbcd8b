"""Start-up, scaling, contention, least norm, Ctrl-C and memory (which needs Linux)."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
import timeit
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from report import duration
from workloads import gaussian, random_csr, two_categories, uneven_units

from fastgd import GDRegressor


def fit_seconds(X, y, repeat=7):
    return min(timeit.repeat(lambda: GDRegressor().fit(X, y), number=1, repeat=repeat))


def test_import(note, tmp_path):
    code = (
        "import time, numpy as np; started = time.perf_counter(); import fastgd;"
        "fastgd.loss_gradient(np.ones(10), np.ones((1000, 10)), np.ones(1000));"
        "print(time.perf_counter() - started)"
    )
    # An installed package has its bytecode; an editable one may not.
    cached = {**os.environ, "PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
    runs = [subprocess.check_output([sys.executable, "-c", code], env=cached) for _ in range(7)]
    note(
        "`import fastgd` and a first `loss_gradient`, after NumPy", duration(min(map(float, runs)))
    )


def _dense(n, d, k):
    X = gaussian(n, d)[0]
    return X, np.random.default_rng(1).standard_normal((n, k))


def _sparse(n, d, k):
    return random_csr(n, d, 20)[0], np.random.default_rng(1).standard_normal((n, k))


@pytest.mark.parametrize(
    ("make", "shape", "axis"),
    [
        (_dense, (10**6, 10, 1), 0),
        (_dense, (10**5, 100, 1), 0),
        (_dense, (300, 10**4, 1), 1),
        (_dense, (2000, 50, 2000), 2),
        (_sparse, (10**5, 10**4, 1), 0),
        (_sparse, (10**4, 10**5, 1), 1),
        (_sparse, (10**4, 1000, 30), 2),
    ],
)
def test_ten_times_the_size(note, make, shape, axis):
    costs = []
    for factor in (1, 10):
        X, y = make(*(size * factor if i == axis else size for i, size in enumerate(shape)))
        tracemalloc.start()
        GDRegressor().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append([fit_seconds(X, y, repeat=3), peak])
    case = "CSR " * (make is _sparse) + "{:,} × {:,}, k = {:,}".format(*shape)
    note(
        f"time and allocations for ten times the {('rows', 'columns', 'targets')[axis]} of {case}",
        "{:.1f}× and {:.1f}×".format(*np.divide(costs[1], costs[0])),
    )


@pytest.mark.parametrize(("n", "d"), [(10**6, 100), (10**5, 1000)])
def test_two_fits_at_once(note, n, d):
    X, y = gaussian(n, d)
    alone = fit_seconds(X, y)
    code = (
        f"import fastgd, workloads; X, y = workloads.gaussian({n}, {d}); print(flush=True)\n"
        "while True: fastgd.solve(X, y)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE
    ) as rival:
        rival.stdout.readline()
        time.sleep(1)
        shared = np.median(timeit.repeat(lambda: GDRegressor().fit(X, y), number=1, repeat=7))
        rival.kill()
    note(f"time beside a second fit, {n:,} × {d:,}", f"{shared / alone:.1f}×")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("500,000 rows, two categories of 40,000 levels", lambda: two_categories(500_000, 40_000)),
        ("2,500 × 4,000 in uneven units", lambda: uneven_units(2500, 4000)),
    ],
)
def test_least_norm(note, name, make):
    note(f"time to the least norm, {name}", duration(fit_seconds(*make(), repeat=3)))


def test_ctrl_c(note):
    X, y = gaussian(40_000, 3000, correlated=True)
    delays = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start without it.
    for after in (0.05, 0.4, 1.0, 2.0):
        threading.Timer(after, signal.raise_signal, [signal.SIGINT]).start()
        started = time.perf_counter()
        with contextlib.suppress(KeyboardInterrupt):
            while True:  # One fit may end before the signal comes.
                GDRegressor().fit(X, y)
        delays.append(time.perf_counter() - started - after)
    note("longest wait after Ctrl-C, 40,000 × 3,000 correlated", duration(max(delays)))


def peak_bytes(function):
    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    function()
    return peak() - before


def fresh_peak(setup):
    """In a new process, where no freed memory lies ready to be reused."""
    code = (
        f"from test_resources import *; {setup}; GDRegressor().fit(X[:9, :2], y[:9]);"
        "print(peak_bytes(lambda: GDRegressor().fit(X, y).predict(X)))"
    )
    return int(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dense_memory(note, order, dtype):
    peak = fresh_peak(f"X, y = gaussian(10**6, 100); X = np.asarray(X, {dtype!r}, order={order!r})")
    share = peak / (10**8 * np.dtype(dtype).itemsize)
    note(f"memory to fit and predict, 1,000,000 × 100 {dtype}, order {order}", f"{share:.1%} of X")


def test_sparse_memory(note):
    peak = fresh_peak("X, y = random_csr(10**6, 10**5, 20)")
    note("memory to fit and predict, CSR 1,000,000 × 100,000, 20 a row", f"{peak / 1e6:.0f} MB")
    note("time to fit it", duration(fit_seconds(*random_csr(10**6, 10**5, 20))))
