"""How many threads a pass may use."""

import functools
import os
import threading

import threadpoolctl

from fastgd._version import __version__

# Read once, as OpenMP and BLAS do: starting a Dask cluster sets it to 1 in the caller's process.
_asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
_limit: int | None = None


@functools.lru_cache(maxsize=1)
def _usable_cpus(affinity: frozenset[int] | None) -> int:
    """Asking costs as much as a small pass, so ask again only when the affinity changes."""
    import joblib

    return int(joblib.cpu_count())


def _default_count() -> int:
    affinity = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    cpus = _usable_cpus(affinity)
    return min(cpus, int(_asked)) if _asked.isdecimal() and int(_asked) > 0 else cpus


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def thread_count(n_threads: int | None = None) -> int:
    """The count asked for, or else the default, under any limit set through threadpoolctl."""
    count = _default_count() if n_threads is None else n_threads
    return count if _limit is None else min(count, _limit)


class _Unlimited(int):
    """threadpoolctl lifts a limit by handing back the count that it read before."""


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "fastgd"
    filename_prefixes = ("fastgd_driver",)
    check_symbols = ("PyInit_fastgd_driver",)

    def get_num_threads(self) -> int:
        return _Unlimited(_default_count()) if _limit is None else _limit

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        _limit = None if isinstance(num_threads, _Unlimited) else max(1, num_threads)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)
