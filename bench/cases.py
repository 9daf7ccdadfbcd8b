"""What a benchmark is made of: a case, and the contestants that are timed on it.

A benchmark is a function that makes a `Case`, and a test that hands it to the `race` fixture:

    def mean_case(n):
        x = np.ones(n)
        calls = {"fastgd": lambda: ..., "NumPy": x.mean}
        return Case("mean", f"{n:,} values", judged(calls, lambda mean: abs(mean - 1)))

    @contestants("fastgd", "NumPy")
    @pytest.mark.parametrize("n", [10, 10**6])
    def test_mean(race, n, name):
        race(name, mean_case, n)

`@contestants` goes on top. Its names then vary fastest, and each case is made only once.
A test that takes the argument `seed` is repeated for each `--seed`.
"""

import contextlib
import importlib.util
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

type Call = Callable[[], Any]


@dataclass(frozen=True)
class Contestant:
    """One way to solve a case, and the test of its answer.

    `call` is what is timed. If it needs preparation that the others should not wait for, such as a
    second process, give a context manager that yields it.

    `error` maps the answer to its distance from the truth, and the answer is right if that is at
    most `allowed`. With no `error`, the answer is not checked.

    `refusals` are the exceptions by which a peer gives up. Its test is then skipped.
    """

    call: Call | contextlib.AbstractContextManager[Call]
    error: Callable[[Any], float] | None = None
    allowed: float = 1e-6
    refusals: tuple[type[Exception], ...] = ()


@dataclass(frozen=True)
class Case:
    """One problem, which is the row `label` of the table with the title `table`.

    `is_quick` promises that every call takes milliseconds at most. pytest-benchmark then calibrates
    its rounds, which costs a few more calls but resolves microseconds.

    `rest` is the seconds to wait before timing, so that others' threads stop spinning.
    """

    table: str
    label: str
    contestants: dict[str, Contestant]
    is_quick: bool = False
    rest: float = 0.15


def judged(calls, error=None, allowed=1e-6, refusals=()):
    """Return a `Contestant` for each entry of the dict `calls`, all with the same test."""
    return {name: Contestant(call, error, allowed, refusals) for name, call in calls.items()}


def contestants(*names):
    """Return a decorator that repeats a test with each of these as its argument `name`."""
    return pytest.mark.parametrize("name", names)


def optional(name, module):
    """Return a name for `contestants` that is skipped unless the Python module is installed."""
    is_missing = importlib.util.find_spec(module) is None
    return pytest.param(name, marks=pytest.mark.skipif(is_missing, reason=f"needs {module}"))


def in_r(name):
    """Return a name for `contestants` that is skipped unless R is installed."""
    return pytest.param(name, marks=pytest.mark.skipif(not shutil.which("Rscript"), reason="no R"))


def smoke(*values, **options):
    """Return parameters of a test, marked as small enough for `-m smoke`."""
    return pytest.param(*values, marks=pytest.mark.smoke, **options)


@contextlib.contextmanager
def second_process(command, **options):
    """Start a program that talks in lines of text, and kill it at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process):
    """Send an empty line to a `second_process`, and return the line with which it answers."""
    print(file=process.stdin, flush=True)
    answer = process.stdout.readline()
    assert answer, "the second process ended without an answer"
    return answer
