"""How ATen's overloads relate to those in the backend's tables: in place, with `out=`, and over lists."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.lowerings import LOWERINGS
from ricci.pytorch.backend.lowerings.table import aten

# What optimizers apply to lists of tensors. One graph for a whole list takes fewer launches.
_OVER_LISTS = "add", "sub", "mul", "div", "neg", "sqrt", "lerp", "addcmul", "addcdiv", "zero"
_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, name, None)
    return [] if packet is None else [getattr(packet, overload) for overload in packet.overloads()]


def _has_kernel(overload: Any, *keys: str) -> bool:
    has_any = torch._C._dispatch_has_kernel(overload.name())
    return has_any and any(torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), k) for k in keys)


def out_arguments(overload: Any) -> list[str]:
    return [argument.name for argument in overload._schema.arguments if argument.is_out]


def written_arguments(overload: Any) -> list[str]:
    if overload is aten.native_batch_norm.default:  # its schema does not say so
        return ["running_mean", "running_var"]
    return [argument.name for argument in overload._schema.arguments if argument.is_write]


def _only_computes(overload: Any) -> bool:
    """A view needs no kernel, and autograd needs PyTorch's own of a composite."""
    is_view = overload.is_view or torch.Tag.inplace_view in overload.tags or "unsafe_" in overload.name()
    is_plain = not (is_view or out_arguments(overload) or _has_kernel(overload, "CompositeImplicitAutograd"))
    return is_plain and torch._C._dispatch_has_kernel(overload.name()) and "empty" not in overload.name()


@cache
def _tabled() -> set[Any]:
    listed = (op for op in (*LOWERINGS, *decompositions()) if isinstance(op, torch._ops.OpOverload))
    return {op for op in listed if op.namespace == "aten" and _only_computes(op)}


def compiled() -> Iterator[Any]:
    """The overloads that should reach Ricci whole, though PyTorch could compose them of others."""
    in_place = {f"{op.overloadpacket.__name__}_" for op in _tabled()}
    over_lists = {f"_foreach_{name}{suffix}" for name in _OVER_LISTS for suffix in ("", "_")}
    related = {op for name in in_place | over_lists for op in _overloads(name) if _only_computes(op)}
    for overload in _tabled() | related:
        takes_host_list = any(argument.name == "scalars" for argument in overload._schema.arguments)
        is_composed = _has_kernel(
            overload, "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"
        )
        if is_composed and not (takes_host_list and overload._overloadname == "Tensor"):
            yield overload


def without_out(overload: Any) -> Any:
    """The overload in the tables that returns what this one writes to `out`, if there is one."""

    def inputs(op: Any) -> list[tuple[str, str]]:
        given = (a for a in op._schema.arguments if not a.is_out and a.name not in _TENSOR_OPTIONS)
        return [(argument.name, str(argument.type)) for argument in given]

    siblings = _overloads(overload.overloadpacket.__name__) if out_arguments(overload) else []
    return next((op for op in siblings if op in _tabled() and inputs(op) == inputs(overload)), None)


def is_over_lists(overload: Any) -> bool:
    return overload._schema.name.removeprefix("aten::_foreach_").rstrip("_") in _OVER_LISTS


def traceable(overload: Any) -> Callable[..., Any]:
    if overload is aten._index_put_impl_.default:  # the gradient of indexing; its last argument skips checks
        return lambda *args: aten.index_put_(*args[:4])
    name = overload.overloadpacket.__name__.removeprefix("_foreach_")
    return partial(_for_each, name) if is_over_lists(overload) else overload


def _for_each(name: str, *args: Any, **kwargs: Any) -> list[torch.Tensor] | None:
    results = []
    for row in zip(*(arg if isinstance(arg, list) else [arg] * len(args[0]) for arg in args), strict=True):
        named = {"value": row[3]} if len(row) > 3 else kwargs  # of `addcmul` and `addcdiv`
        results.append(getattr(torch.Tensor, name)(*row[:3], **named))
    return None if name.endswith("_") else results
