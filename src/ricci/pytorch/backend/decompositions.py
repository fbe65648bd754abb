"""The operators that PyTorch rewrites into others before Ricci sees them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ricci.pytorch.backend import vendor
from ricci.pytorch.backend.lowerings import LOWERINGS, attention_dropout, random
from ricci.pytorch.backend.lowerings.table import aten

_BEYOND_CORE = aten.addmv, aten.narrow_copy, aten.permute_copy, aten.view_copy
# Only eager calls reach these whole, since tracing with autograd splits them earlier.
_RESAMPLING = [getattr(aten, f"upsample_{way}").default for way in ("nearest1d", "nearest2d", "bilinear2d")]


def _for_floats(rule: Callable[..., Any], *args: Any, dtype: torch.dtype | None = None, **named: Any) -> Any:
    """PyTorch's rules for evenly spaced numbers cut them to other integers than eager mode does."""
    return rule(*args, dtype=dtype, **named) if dtype is None or dtype.is_floating_point else NotImplemented


def _laid_out(op: Any, rule: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """An elementwise operator orders its result by all its operands at once, and a chain of them does not."""
    result, tensors = rule(*args, **named), [arg for arg in args if isinstance(arg, torch.Tensor)]
    numbers = [number for tensor in tensors for number in (*tensor.shape, *tensor.stride())]
    is_fixed = isinstance(result, torch.Tensor) and all(isinstance(number, int) for number in numbers)
    if len(tensors) < 2 or not is_fixed or all(tensor.is_contiguous() for tensor in tensors):
        return result
    with disable_proxy_modes_tracing():
        wanted = op(*args, **named).stride()
    if wanted == result.stride():
        return result
    return aten.copy(result.new_empty_strided(result.shape, wanted), result)


@cache
def decompositions(allows_vendor: bool = False) -> dict[Any, Callable[..., Any]]:
    """An operator with a lowering stays whole: that traces sooner, and keeps a fused pair consistent."""
    rules = _core_aten_decompositions_post_autograd() | get_decompositions([*_BEYOND_CORE, *_RESAMPLING])
    needed = {op: rule for op, rule in rules.items() if op not in LOWERINGS}
    elementwise: list[Any] = [op for op in needed if torch.Tag.pointwise in getattr(op, "tags", ())]
    needed |= {op: partial(_laid_out, op, needed[op]) for op in elementwise if not op._schema.is_mutable}
    spaced = get_decompositions([aten.linspace, aten.logspace])
    needed |= {op: partial(_for_floats, rule) for op, rule in spaced.items()}
    dropping = attention_dropout.DECOMPOSITIONS
    if allows_vendor:
        dropping = {operator: partial(_unless_large, operator) for operator in dropping}
    return needed | random.DECOMPOSITIONS | dropping


def _unless_large(operator: Any, *args: Any, **named: Any) -> Any:
    given = attention_dropout.by_name(operator, args, named)
    if vendor.is_large_attention(given["query"], given["key"]):
        return NotImplemented
    return attention_dropout.DECOMPOSITIONS[operator](*args, **named)
