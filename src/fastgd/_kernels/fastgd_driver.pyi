from fastgd._types import Array

DAMAGED_SPARSE: str
ISA: str
WIDE_COLUMNS: int
SUPPORTED_ISAS: tuple[str, ...]

class Table:
    def __init__(
        self,
        X: Array | tuple[Array, Array, Array, int],
        y: Array | None,
        weight: Array | None,
        n_threads: int | None,
    ) -> None: ...
    def sweep(self, theta: Array, offset: Array, targets: bool, exact: bool) -> Array: ...
    def transposed_product(self) -> Array: ...
    def predict(self, theta: Array, offset: Array, out: Array) -> None: ...
    def products(
        self, shift: Array, scale: Array | float, gram: bool, single: bool
    ) -> tuple[Array, Array, Array]: ...
    def descend(
        self,
        path: Array,
        gradients: Array,
        losses: Array,
        rate: float,
        alpha: float,
        fit_intercept: bool,
        loss_limit: float,
    ) -> int: ...
    def read(self) -> float: ...

class UnsortedIndices(Exception): ...

def plain_loss_gradient(
    theta: object, X: object, y: object, out: object, n_threads: int | None, rate: float = 0
) -> tuple[float, Array] | None: ...
def update(theta: Array, gradient: Array, rate: float) -> None: ...
def exact_offsets(theta: Array, x: Array, y: Array) -> Array: ...
