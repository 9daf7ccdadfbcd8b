"""Linear least squares, ridge and lasso, on kernels that do each step in one pass over the data.

`GDRegressor` is the scikit-learn estimator, and `GDRegressorCV` also chooses its penalty. `solve`
is the same fit as a function, and `lstsq` follows NumPy's interface. `loss_gradient` and `step`
serve those who write their own loop, and `fastgd.plot` draws fits.
"""

import importlib
import os
from typing import TYPE_CHECKING

from fastgd._kernels.fastgd_driver import ISA as _ISA
from fastgd._kernels.threads import thread_count as _thread_count
from fastgd._lstsq import lstsq
from fastgd._objective import loss_gradient, step
from fastgd._solution import DivergenceError, Solution
from fastgd._version import __version__

# The module of each name that needs SciPy, scikit-learn or matplotlib. Those are slow to import, so
# `__getattr__` imports the module only when the name is first used.
_LAZY = {
    "GDRegressor": "_estimator",
    "GDRegressorCV": "_estimator_cv",
    "Summary": "_summary",
    "solve": "_solve",
    "plot": "plot",
}

if TYPE_CHECKING:
    from fastgd import plot as plot
    from fastgd._estimator import GDRegressor
    from fastgd._estimator_cv import GDRegressorCV
    from fastgd._solve import solve
    from fastgd._summary import Summary
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'fastgd' has no attribute {name!r}")
        module = importlib.import_module(f"fastgd.{_LAZY[name]}")
        globals()[name] = module if name == "plot" else getattr(module, name)
        return globals()[name]


__all__ = [
    "DivergenceError",
    "GDRegressor",
    "GDRegressorCV",
    "Solution",
    "Summary",
    "__version__",
    "get_include",
    "loss_gradient",
    "lstsq",
    "show_config",
    "solve",
    "step",
]


def __dir__() -> list[str]:
    return __all__


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"fastgd {__version__}")
    print(f"instruction set: {_ISA}")
    print(f"threads: {_thread_count()}")


def get_include() -> str:
    """Return the folder that Cython needs on its include path to cimport `fastgd.cython_api`."""
    return os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
