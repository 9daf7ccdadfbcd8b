from collections.abc import Callable

from fastgd._types import Array, DoubleDouble

DAMAGED_SPARSE: str
ISA: str
WIDE_COLUMNS: int
SUPPORTED_ISAS: tuple[str, ...]

class Table:
    def __init__(
        self, X: object, y: Array | None, weight: Array | None, n_threads: int | None
    ) -> None: ...
    def sweep(
        self, coef: Array, intercept: DoubleDouble, less_y: bool, compensated: bool
    ) -> Array: ...
    def transposed_product(self) -> Array: ...
    def predict(self, coef: Array, intercept: DoubleDouble | None, out: Array) -> None: ...
    def products(
        self, shift: Array, scale: Array | float = 1.0, *, gram: bool, single: bool = False
    ) -> tuple[Array, Array, Array]: ...
    def read(self) -> float: ...

class UnsortedIndices(Exception): ...

def plain_loss_gradient(
    theta: object, X: object, y: object, out: object, n_threads: int | None, rate: float = 0
) -> tuple[float, Array] | None: ...
def textbook_steps(
    source: Table | Callable[[Array], tuple[float, Array]], *arrays: Array, **settings: float
) -> int: ...
def compensated_intercepts(
    coef: Array, x: DoubleDouble, y: DoubleDouble
) -> tuple[Array, Array]: ...
