"""Decides how many threads a pass may use, and lets threadpoolctl limit them.

The count is the least of what the caller asks for, the cores that the process may use, and any
limit set through threadpoolctl. Importing this module registers fastgd with threadpoolctl.
"""

import functools
import os
import threading
import weakref

import threadpoolctl

from fastgd._version import __version__

# Read once, as OpenMP and BLAS do: starting a Dask cluster sets it to 1 in the caller's process.
_asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
# The limits that each thread has set through threadpoolctl, innermost last. Only it writes them.
_limits = weakref.WeakKeyDictionary[threading.Thread, tuple[int, ...]]()


@functools.lru_cache(maxsize=1)
def _usable_cpus(affinity: frozenset[int] | None) -> int:
    """Return the usable cores. That costs as much as a small pass, so it is cached by affinity."""
    import joblib

    return int(joblib.cpu_count())


def _core_count() -> int:
    affinity = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _usable_cpus(affinity)


def _limit() -> int | None:
    """Return the limit set through threadpoolctl, if there is one.

    A thread with none of its own takes the main thread's, so that one limit covers a pool.
    """
    if not _limits:
        return None
    limits = _limits.get(threading.current_thread()) or _limits.get(threading.main_thread())
    return limits[-1] if limits else None


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def thread_count(n_threads: int | None = None) -> int:
    """Return the count asked for, within the cores and any limit set through threadpoolctl.

    -1 asks for every core. So does None, unless OMP_NUM_THREADS names fewer.
    """
    cores = _core_count()
    if n_threads is None:
        n_threads = int(_asked) if _asked.isdecimal() else cores
    return min(int(n_threads) if n_threads > 0 else cores, cores, _limit() or cores)


class _Reading(int):
    """A count that threadpoolctl read before it set a limit, and hands back to lift that limit.

    Going back to `depth` limits, not to the count, leaves none behind in whatever order they end.
    """

    depth: int


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Shows fastgd to threadpoolctl as a native library, found by the driver's file name."""

    user_api = internal_api = "fastgd"
    filename_prefixes = ("fastgd_driver",)
    check_symbols = ("PyInit_fastgd_driver",)

    def get_num_threads(self) -> int:
        reading = _Reading(_limit() or thread_count())
        reading.depth = len(_limits.get(threading.current_thread(), ()))
        return reading

    def set_num_threads(self, num_threads: int) -> None:
        thread = threading.current_thread()
        limits = _limits.get(thread, ())
        if isinstance(num_threads, _Reading):
            _limits[thread] = limits[: num_threads.depth]
        else:
            _limits[thread] = (*limits, max(1, int(num_threads)))

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)
