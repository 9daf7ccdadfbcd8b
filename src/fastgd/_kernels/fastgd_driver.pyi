from collections.abc import Callable
from typing import Any

from fastgd._types import Array, DoubleDouble

DAMAGED_SPARSE: str
ISA: str
SUPPORTED_ISAS: tuple[str, ...]

class Table:
    def __init__(
        self,
        X: object,
        y: Array | None,
        weight: Array | None,
        n_threads: int | None,
        *,
        is_csc: bool = False,
    ) -> None: ...
    def sweep(
        self, coef: Array, intercept: DoubleDouble, less_y: bool, compensated: bool
    ) -> Array: ...
    def transposed_product(self, compensated: bool) -> Array: ...
    def predict(self, coef: Array, intercept: Array) -> tuple[Array, bool]: ...
    def products(
        self, shift: Array, scale: Array | None = None, *, gram: bool, single: bool = False
    ) -> tuple[tuple[float, Array, Array, Array, Any], Array]: ...
    def row_gram(
        self, mean: Array, unit: float | None = None, metric: Array | None = None
    ) -> Array: ...
    def take_columns(self, columns: Array) -> Array: ...
    def shift(self) -> Array: ...
    def quick_fit(
        self, terms: tuple[float, float, bool], fit_intercept: bool, tol: float, rounding: float
    ) -> tuple[tuple[Array, Array, int] | None, tuple[Array, Any] | None]: ...
    def read(self) -> float: ...

class ActiveSet:
    def __init__(
        self,
        lines: Array,
        column_errors: Array,
        *,
        is_root: bool,
        entry_error: float,
        chance: float,
        max_rank: int,
    ) -> None: ...
    def solve(
        self,
        starts: Array,
        gradients: Array,
        residuals: Array,
        scalars: Array,
        terms: tuple[Array, Array, bool],
        strengths: Array,
        untie: Callable[..., bool] | None,
    ) -> tuple[Array, Array]: ...

class UnsortedIndices(Exception): ...

def plain_loss_gradient(
    theta: object,
    X: object,
    y: object,
    weight: object,
    out: object,
    n_threads: int | None,
    rate: float = 0,
) -> tuple[float, Array] | None: ...
def suits_blas(n: int, d: int, k: int) -> bool: ...
def plain_predict(
    X: object, coef: object, intercept: object, n_threads: int | None
) -> Array | None: ...
def dense_gram_error(n_terms: int) -> float: ...
def quick_lstsq(
    a: object, b: object, n_threads: int | None
) -> tuple[Array, Array, int, None] | None: ...
def quick_stack(
    a: Array, b: Array, rounding: float, n_threads: int | None
) -> tuple[Array, Array, Array]: ...
def textbook_steps(
    source: Table | Callable[[Array], tuple[float, Array]],
    terms: tuple[Array, Array, bool],
    *arrays: Array,
    **settings: float,
) -> int: ...
def subtract_outer(matrix: Array, left: Array, right: Array, *, lower: bool = False) -> None: ...
def mix_rows(
    matrix: Array, keep: Array | None, others: Array, add: Array, places: Array | None = None
) -> None: ...
def is_within(vector: Array, limit: float) -> bool: ...
def largest(rows: Array, weights: Array) -> Array: ...
def scaled_triangle(matrix: Array, scale: Array, *, single: bool = False) -> Array: ...
def descend_columns(X: tuple[Array, ...], *arguments: Any) -> int: ...
def scaled_symmetric(matrix: Array, scale: Array) -> Array: ...
def take_sparse_columns(arrays: tuple[Any, ...], places: Array) -> tuple[Array, Array, Array]: ...
def compensated_intercepts(
    coef: Array, x: DoubleDouble, y: DoubleDouble
) -> tuple[Array, Array]: ...
