"""`pytest bench` times every contestant in one run, and prints ratios from that run alone."""

import os
import sys
import time
import timeit
from pathlib import Path

import pytest
import report

# These pin BLAS to an older processor's kernels, and must go before NumPy is first imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    if os.environ.pop(variable, None) and "numpy" in sys.modules:
        raise pytest.UsageError(f"NumPy has already loaded under {variable}; unset it")

IMAGES = Path(__file__).parents[1] / "docs/images"
RESULTS, NOTES = [], []


def pytest_addoption(parser):
    parser.addoption("--chart", action="store_true", help="redraw the charts in docs/")
    parser.addoption("--seed", type=int, default=12, help="of the problems that are drawn")


@pytest.fixture
def seed(request):
    return request.config.option.seed


@pytest.fixture
def race():
    """Time one contestant on one case, and say whether it is right.

    `error` maps its answer to its distance from the truth.
    """

    def run(table, case, name, function, error=None, allowed=1e-6, seconds=2.0):
        if "GPU" not in table:
            time.sleep(0.15)  # Let the last contestant's threads stop spinning.
        started = time.perf_counter()
        answer = function()
        best = once = time.perf_counter() - started
        if once < 3 * seconds:  # Slower contestants run once, to keep the whole run short.
            calls = (
                max(int(1e-4 / timeit.timeit(function, number=1)), 1) if once < 1e-3 else 1
            )  # so that the clock's own time does not count
            rounds = max(3, min(int(seconds / (once * calls)), 300))
            best = min(timeit.repeat(function, repeat=rounds, number=calls)) / calls
        miss = None if error is None else float(error(answer))
        right = miss is None or miss <= allowed
        RESULTS.append(report.Result(table, case, name, best, miss, right))
        assert right or name != "fastgd"
        return right

    return run


@pytest.fixture
def record():
    """Enter a contestant that has timed itself, in another process."""
    return lambda *fields: RESULTS.append(report.Result(*fields))


@pytest.fixture
def note():
    """Report a figure that is not a race."""
    return lambda what, figure: NOTES.append((what, figure))


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(report.text(RESULTS, NOTES))
    if config.option.chart:
        report.draw_dense_fits(RESULTS, IMAGES / "fit.png")
        report.draw_map(RESULTS, IMAGES / "map.png")
