"""The benchmarks' options and fixtures. `cases.py` shows how to write a benchmark.

pytest-benchmark times, saves and compares. Each test is one contestant on one case. At the end,
`report.py` prints fastgd's lead over its peers, from that run alone.

    pytest bench --seed 15 --seed 16              everything, with the draws of two seeds pooled
    pytest bench -k fastgd --benchmark-autosave   fastgd alone, saved
    pytest bench -k fastgd --benchmark-compare    the same, beside the last run that was saved
"""

import contextlib
import gc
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

IMAGES = Path(__file__).parents[1] / "docs/images"
DEFAULT_SEED = 12
# The fewest and the most calls that are timed, in a case that is not quick.
MIN_ROUNDS = 3
MAX_ROUNDS = 300
# A call that takes this many times the test's `max_time` is made only once.
SLOW = 3
# One that takes fewer seconds than this is always repeated, since it may only have been importing.
COLD_START = 1.0

# pytest-benchmark's record of each test that it has timed.
TIMED = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--chart", action="store_true", help="redraw the charts in docs/")
    parser.addoption(
        "--seed",
        type=int,
        action="append",
        help=f"the seed of the drawn problems (default {DEFAULT_SEED}); repeat it to pool several",
    )


def pytest_configure(config):
    config.stash[TIMED] = []


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seeds = metafunc.config.option.seed or [DEFAULT_SEED]
        metafunc.parametrize("seed", seeds, ids="seed{}".format)


@pytest.fixture(scope="module")
def latest_case():
    """Give a function that returns `make(*arguments)`, and keeps only the latest such case."""
    kept = {}

    def get(make, *arguments):
        key = (make, arguments)
        if key not in kept:
            kept.clear()  # first, since two cases may not fit in memory
            gc.collect()
            kept[key] = make(*arguments)
        return kept[key]

    yield get
    kept.clear()
    gc.collect()


class TimeIsUp(BaseException):
    """Ends `benchmark.pedantic` early. It would record an `Exception` as a failure."""


def run_rounds(benchmark, call, max_time):
    """Time single calls until they add up to `max_time` seconds, and return the last answer.

    pytest-benchmark's calibration makes at least three calls, too many for a peer that may take a
    minute. Its pedantic mode needs a number of rounds in advance, so it is given many and stopped.
    """
    answer = None

    def keep_answer():
        nonlocal answer
        answer = call()

    def stop_if_time_is_up():
        seconds = benchmark.stats.stats.data
        is_slow = seconds[0] >= max(SLOW * max_time, COLD_START)
        if is_slow or (len(seconds) >= MIN_ROUNDS and sum(seconds) >= max_time):
            raise TimeIsUp

    with contextlib.suppress(TimeIsUp):
        benchmark.pedantic(keep_answer, teardown=stop_if_time_is_up, rounds=MAX_ROUNDS)
    return answer


@pytest.fixture
def enter(benchmark, request):
    """Give a function that puts this test's timing in a table's row and a contestant's column."""

    def enter(table, label, name):
        benchmark.group = f"{table}: {label}"
        if "seed" in request.fixturenames:
            benchmark.group += f", seed {request.getfixturevalue('seed')}"
        benchmark.extra_info.update(table=table, case=label, contestant=name)

    yield enter
    if benchmark.stats and not benchmark.has_error:
        request.config.stash[TIMED].append(benchmark.stats)


@pytest.fixture
def race(benchmark, enter, latest_case, request):
    """Give a function that times the contestant `name` on the case `make_case(*arguments)`.

    A wrong answer fails the test if it is fastgd's, and is marked in the table if it is a peer's.
    `@pytest.mark.benchmark(max_time=...)` sets the seconds to spend on each contestant.
    """
    marker = request.node.get_closest_marker("benchmark")
    settings = marker.kwargs if marker else {}
    max_time = float(settings.get("max_time", request.config.option.benchmark_max_time))

    def race(name, make_case, *arguments):
        case = latest_case(make_case, *arguments)
        if name not in case.contestants:
            pytest.skip(f"{name} does not enter this case")
        contestant = case.contestants[name]
        enter(case.table, case.label, name)
        prepared = contestant.call
        if not isinstance(prepared, contextlib.AbstractContextManager):
            prepared = contextlib.nullcontext(prepared)
        try:
            with prepared as call:
                time.sleep(case.rest)
                if case.is_quick:
                    call()  # A cold first call would mislead the calibration.
                    answer = benchmark(call)
                else:
                    answer = run_rounds(benchmark, call, max_time)
        except contestant.refusals as refusal:
            pytest.skip(f"{name} gave up: {refusal}")
        if contestant.error is not None:
            error = float(contestant.error(answer))
            is_right = bool(error <= contestant.allowed)
            benchmark.extra_info.update(error=error, right=is_right)
            assert is_right or not report.is_ours(name), f"the error is {error:.1e}"

    return race


@pytest.fixture
def note(record_property):
    """Give a function of a description and a figure, for a measure that is not a time."""
    return record_property


def pytest_terminal_summary(terminalreporter, config):
    import threadpoolctl

    results = [report.result_of(timed.as_dict()) for timed in config.stash[TIMED]]
    passed = terminalreporter.stats.get("passed", [])
    notes = [note for test in passed for note in test.user_properties]
    if not results and not notes:
        return
    terminalreporter.section("leads")
    for pool in threadpoolctl.threadpool_info():
        library = f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')})"
        terminalreporter.write_line(f"{library}, {pool['num_threads']} threads")
    terminalreporter.write_line("\n" + report.text(results, notes))
    if config.option.chart:
        report.draw_dense_fits(results, IMAGES / "fit.png")
        report.draw_map(results, IMAGES / "map.png")
