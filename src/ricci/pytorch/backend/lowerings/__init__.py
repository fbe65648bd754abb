"""ATen operators as tensor IR. Each module adds one family to the table."""

from ricci.pytorch.backend.lowerings import (  # noqa: F401
    adaptive_pooling,
    attention,
    convolution,
    creation,
    distances,
    functions,
    indexing,
    losses,
    norms,
    notation,
    pointwise,
    pooling,
    products,
    random,
    ranking,
    reductions,
    scans,
    searching,
    views,
)
from ricci.pytorch.backend.lowerings.table import LOWERINGS

__all__ = ["LOWERINGS"]
