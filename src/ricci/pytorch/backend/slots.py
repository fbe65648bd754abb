"""Takes values from a plan's slots, as the views that its templates describe."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

import torch

from ricci.ir.expr import Expr
from ricci.ir.interpreter import value_of
from ricci.pytorch.backend.plan import Promised, Slot, Strided, leaves

Slots: TypeAlias = list[Any]
Sizes: TypeAlias = dict[Expr, int]
Action: TypeAlias = Callable[[Slots], Any]
_guards: Any = torch._C._dynamo.guards


def exprs_in(nested: Any) -> list[Expr]:
    parts = (vars(p) if isinstance(p, Strided | Promised) else p for p in leaves(nested))
    return [leaf for leaf in leaves(list(parts)) if isinstance(leaf, Expr)]


def values_of(exprs: Iterable[Expr], sizes: Sizes) -> tuple[int, ...]:
    return tuple(value_of(expr, sizes) for expr in exprs)  # type: ignore[arg-type]


def getter_of(template: Any, sizes: Sizes, shared: Collection[int] = ()) -> Action:
    """Builds the nested value that the template stands for."""
    if isinstance(template, Strided):
        number, (start,) = template.number, values_of([template.start], sizes)
        shape, strides = values_of(template.shape, sizes), values_of(template.strides, sizes)
        view = _tracked_view if number in shared else _guards._reinterpret_tensor
        if template.wanted is None:
            return lambda slots: view(slots[number], shape, strides, start)
        wanted = values_of(template.wanted, sizes)
        return lambda slots: with_strides(view(slots[number], shape, strides, start), shape, wanted)
    if isinstance(template, Slot):
        return operator.itemgetter(template.number)
    if isinstance(template, Expr):
        template = value_of(template, sizes)  # type: ignore[arg-type]
    elif any(isinstance(leaf, Slot | Expr) for leaf in leaves(template)):
        if isinstance(template, dict):
            names, values = list(template), getter_of(list(template.values()), sizes)
            return lambda slots: dict(zip(names, values(slots)))
        getters, kind = (
            [getter_of(part, sizes, shared) for part in template],
            list if isinstance(template, list) else tuple,
        )
        return lambda slots: kind([get(slots) for get in getters])
    return lambda _: template


def _tracked_view(base: torch.Tensor, shape: Sequence[int], strides: Sequence[int], start: int) -> Any:
    """It counts versions with its base, so autograd notices when a tensor that it saved is changed."""
    return base.as_strided(shape, strides, base.storage_offset() + start).detach()


def with_strides(tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    if 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, tensor.stride())):
        return tensor
    return strided_copy(tensor, strides)


def strided_copy(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    once = tuple(slice(None if stride else 1) for stride in strides)
    copy[once].copy_(tensor[once])
    return copy
