"""The operators that PyTorch rewrites into others before Ricci sees them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from ricci.pytorch.backend.lowerings import LOWERINGS, attention_dropout, random
from ricci.pytorch.backend.lowerings.table import aten

_BEYOND_CORE = aten.addmv, aten.narrow_copy, aten.permute_copy, aten.view_copy


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An operator with a lowering stays whole: that traces sooner, and keeps a fused pair consistent."""
    rules = _core_aten_decompositions_post_autograd() | get_decompositions(_BEYOND_CORE)
    needed = {op: rule for op, rule in rules.items() if op not in LOWERINGS}
    return needed | random.DECOMPOSITIONS | attention_dropout.DECOMPOSITIONS
