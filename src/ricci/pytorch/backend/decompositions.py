"""The operators that PyTorch rewrites into others before Ricci sees them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from ricci.pytorch.backend import vendor
from ricci.pytorch.backend.lowerings import LOWERINGS, attention_dropout, random
from ricci.pytorch.backend.lowerings.table import aten

_BEYOND_CORE = aten.addmv, aten.narrow_copy, aten.permute_copy, aten.view_copy


@cache
def decompositions(allows_vendor: bool = False) -> dict[Any, Callable[..., Any]]:
    """An operator with a lowering stays whole: that traces sooner, and keeps a fused pair consistent."""
    rules = _core_aten_decompositions_post_autograd() | get_decompositions(_BEYOND_CORE)
    needed = {op: rule for op, rule in rules.items() if op not in LOWERINGS}
    dropping = attention_dropout.DECOMPOSITIONS
    if allows_vendor:
        dropping = {operator: partial(_unless_large, operator) for operator in dropping}
    return needed | random.DECOMPOSITIONS | dropping


def _unless_large(operator: Any, *args: Any, **named: Any) -> Any:
    given = attention_dropout.by_name(operator, args, named)
    if vendor.is_large_attention(given["query"], given["key"]):
        return NotImplemented
    return attention_dropout.DECOMPOSITIONS[operator](*args, **named)
