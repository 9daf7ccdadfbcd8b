"""The compiled passes over X: the only layer that knows about instruction sets and threads."""

from fastgd._kernels.fastgd_driver import (
    ISA,
    SUPPORTED_ISAS,
    WIDE_COLUMNS,
    Table,
    UnsortedIndices,
    exact_offsets,
    plain_loss_gradient,
    update,
)

__all__ = [
    "ISA",
    "SUPPORTED_ISAS",
    "WIDE_COLUMNS",
    "Table",
    "UnsortedIndices",
    "exact_offsets",
    "plain_loss_gradient",
    "update",
]
