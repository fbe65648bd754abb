"""The operators that PyTorch rewrites into others before Ricci sees them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch._decomp import _core_aten_decompositions_post_autograd

from ricci.pytorch.backend.lowerings import LOWERINGS, attention_dropout, random


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An operator with a lowering stays whole: that traces sooner, and keeps a fused pair consistent."""
    return (
        {op: rule for op, rule in _core_aten_decompositions_post_autograd().items() if op not in LOWERINGS}
        | random.DECOMPOSITIONS
        | attention_dropout.DECOMPOSITIONS
    )
