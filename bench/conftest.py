"""`pytest bench` times every contestant in one run, and prints ratios from that run alone."""

import os
import sys
import time
from pathlib import Path

import pytest
import report

# These pin BLAS to an older processor's kernels, and must go before NumPy is first imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    if os.environ.pop(variable, None) and "numpy" in sys.modules:
        raise pytest.UsageError(f"NumPy has already loaded under {variable}; unset it")

CHART = Path(__file__).parents[1] / "docs/images/fit.png"
RESULTS, NOTES = [], []


def pytest_addoption(parser):
    parser.addoption("--chart", action="store_true", help="redraw the README's chart")


def pytest_configure(config):
    config.option.benchmark_quiet = True


@pytest.fixture
def race(benchmark):
    """Time one contestant on one case. `error` maps its answer to its distance from the truth."""

    def run(table, case, name, function, error=None, allowed=1e-6, seconds=2.0, calls=1):
        if "GPU" not in table:
            time.sleep(0.3)  # Let the last contestant's threads stop spinning.
        started = time.perf_counter()
        answer = function()
        best = once = time.perf_counter() - started
        if once < 3 * seconds:  # Slower contestants run once, to keep the whole run short.
            benchmark.group = f"{table}: {case}"
            rounds = max(3, min(int(seconds / (once * calls)), 300))
            benchmark.pedantic(function, rounds=rounds, iterations=calls)
            best = benchmark.stats["min"]
        miss = None if error is None else float(error(answer))
        right = miss is None or miss <= allowed
        RESULTS.append(report.Result(table, case, name, best, miss, right))
        assert right or name != "fastgd"

    return run


@pytest.fixture
def note():
    """Report a figure that is not a race."""
    return lambda what, figure: NOTES.append((what, figure))


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(report.text(RESULTS, NOTES))
    if config.option.chart:
        report.draw(RESULTS, CHART)
