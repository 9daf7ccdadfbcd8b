"""fastgd alone: start-up, scaling, contention, least norm, Ctrl-C and, on Linux, memory."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from cases import Case, ask, contestants, judged, second_process
from workloads import gaussian, random_csr, two_categories, uneven_units

from fastgd import GDRegressor

pytestmark = pytest.mark.fastgd

FIRST_CALL = """
import numpy as np
print("ready", flush=True)
input()
import fastgd
fastgd.loss_gradient(np.ones(10), np.ones((1000, 10)), np.ones(1000))
print("done", flush=True)
"""
FIT_FOR_EVER = """
import signal, fastgd, workloads
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start without it.
X, y = workloads.gaussian{arguments}
model = fastgd.GDRegressor().fit(X[:9, :2], y[:9])
print("ready", flush=True)
while True:
    try:
        input()
        print("fitting", flush=True)
        while True:
            model.fit(X, y)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


@contextlib.contextmanager
def python_process(code, **options):
    """Run code in a second interpreter, and yield its process once it says that it is ready."""
    command = [sys.executable, "-c", code]
    with second_process(command, cwd=Path(__file__).parent, **options) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def fit_of(X, y):
    """Return a call that fits X and y at the default settings."""
    return lambda: GDRegressor().fit(X, y)


@pytest.mark.smoke
def test_import(benchmark, enter, tmp_path):
    # An installed package has its bytecode; an editable one may not.
    cached = {**os.environ, "PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
    enter("start-up", "`import fastgd` and a first `loss_gradient`, after NumPy", "fastgd")
    with contextlib.ExitStack() as processes:

        def start():
            return [processes.enter_context(python_process(FIRST_CALL, env=cached))], {}

        benchmark.pedantic(ask, setup=start, rounds=7)


def scaled_problem(form, shape, grown, factor):
    """Return X and y with `shape` = (rows, columns, targets), one of them times `factor`."""
    sizes = dict(zip(("rows", "columns", "targets"), shape, strict=True))
    sizes[grown] *= factor
    n, d, k = sizes.values()
    X, _ = random_csr(n, d, 20) if form == "CSR" else gaussian(n, d)
    return X, np.random.default_rng(1).standard_normal((n, k))


def scaling_label(form, shape, grown):
    n, d, k = shape
    return f"the {grown} of {form} {n:,} × {d:,}, k = {k:,}"


def scaling_case(form, shape, grown):
    calls = {
        "fastgd": fit_of(*scaled_problem(form, shape, grown, 1)),
        "fastgd at ten times": fit_of(*scaled_problem(form, shape, grown, 10)),
    }
    return Case("scaling", scaling_label(form, shape, grown), judged(calls))


each_growth = pytest.mark.parametrize(
    ("form", "shape", "grown"),
    [
        ("dense", (10**6, 10, 1), "rows"),
        ("dense", (10**5, 100, 1), "rows"),
        ("dense", (300, 10**4, 1), "columns"),
        ("dense", (2000, 50, 2000), "targets"),
        ("CSR", (10**5, 10**4, 1), "rows"),
        ("CSR", (10**4, 10**5, 1), "columns"),
        ("CSR", (10**4, 1000, 30), "targets"),
    ],
    ids=str,
)


@contestants("fastgd", "fastgd at ten times")
@each_growth
@pytest.mark.benchmark(max_time=0.3)
def test_time_at_ten_times_the_size(race, form, shape, grown, name):
    race(name, scaling_case, form, shape, grown)


@each_growth
def test_allocations_at_ten_times_the_size(note, form, shape, grown):
    peaks = []
    for factor in (1, 10):
        fit = fit_of(*scaled_problem(form, shape, grown, factor))
        tracemalloc.start()
        fit()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    label = scaling_label(form, shape, grown)
    note(f"allocations for ten times {label}", f"{peaks[1] / peaks[0]:.1f}×")


def contention_case(n, d):
    fit = fit_of(*gaussian(n, d))

    @contextlib.contextmanager
    def beside_a_rival():
        with python_process(FIT_FOR_EVER.format(arguments=(n, d))) as rival:
            ask(rival)
            time.sleep(1)
            yield fit

    calls = {"fastgd": fit, "fastgd beside a second fit": beside_a_rival()}
    return Case("contention", f"{n:,} × {d:,}", judged(calls))


@contestants("fastgd", "fastgd beside a second fit")
@pytest.mark.parametrize(("n", "d"), [(10**6, 100), (10**5, 1000)])
@pytest.mark.benchmark(max_time=1)
def test_two_fits_at_once(race, benchmark, n, d, name):
    # The least time would be that of a moment when the rival happened to rest.
    benchmark.extra_info["statistic"] = "median"
    race(name, contention_case, n, d)


HARD_FITS = {
    "categories": (
        "least norm, 500,000 rows, two categories of 40,000 levels",
        lambda: two_categories(500_000, 40_000),
    ),
    "units": ("least norm, 2,500 × 4,000 in uneven units", lambda: uneven_units(2500, 4000)),
    "CSR": ("CSR 1,000,000 × 100,000, 20 a row", lambda: random_csr(10**6, 10**5, 20)),
}


def hard_fit_case(problem):
    label, make = HARD_FITS[problem]
    return Case("fits with no peer", label, judged({"fastgd": fit_of(*make())}))


@pytest.mark.parametrize("problem", HARD_FITS)
def test_fit_with_no_peer(race, problem):
    race("fastgd", hard_fit_case, problem)


def test_ctrl_c(benchmark, enter):
    """Time the wait from the signal until the fit has stopped, at four moments of a fit."""
    enter("longest wait after Ctrl-C", "40,000 × 3,000, correlated", "fastgd")
    benchmark.extra_info["statistic"] = "max"
    moments = [2.0, 1.0, 0.4, 0.05]
    with python_process(FIT_FOR_EVER.format(arguments=(40_000, 3000, True))) as process:

        def start_fitting():
            ask(process)
            time.sleep(moments.pop())

        def interrupt():
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped\n"

        benchmark.pedantic(interrupt, setup=start_fitting, rounds=len(moments))


def peak_bytes(function):
    """Return how far a call raises the peak of this process's resident memory."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    function()
    return peak() - before


def fresh_peak(setup):
    """Return `peak_bytes` to fit and predict in a new process, which has no freed memory to reuse.

    `setup` is code that makes X and y.
    """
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
