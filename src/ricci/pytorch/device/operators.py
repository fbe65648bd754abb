"""An eager operator: it finds the kernels for a call, by a key that is quick to get, and runs them."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.ir.tensor import BOUNDARY
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.plan import leaves, mapped
from ricci.pytorch.device import overloads
from ricci.pytorch.device.fallback import on_cpu
from ricci.pytorch.device.footprint import Footprint
from ricci.pytorch.device.memory import OFFSET_BITS, TENSORS
from ricci.pytorch.device.patterns import Call, is_variable_float
from ricci.pytorch.device.transfers import repeats_elements
from ricci.pytorch.device.variants import Variant, Variants
from ricci.runtime.shortcuts import remember

# It takes a call's floats and tensors. It gives the results, or NotImplemented if the floats need another.
Ready: TypeAlias = Callable[[list[float], list[Tensor]], Any]

_MOST_READY = 8  # for one key
_RANGES = aten.arange, aten.linspace, aten.logspace  # they fill an `out` of any shape, if it has the count
_PLAIN = {int, float, bool, list, tuple, type(None)}  # `isinstance` takes long to refuse these as tensors
_default_dtype, _increment_versions = torch.get_default_dtype, torch._C._increment_version


@cache
def operator_for(overload: Any) -> Callable[..., Any]:
    if functional := overloads.without_out(overload):
        return partial(_with_out, functional, overloads.out_arguments(overload))
    writes_list = overloads.is_over_lists(overload) and overloads.written_arguments(overload) == ["self"]
    return OverLists(overload) if writes_list else Operator(overload)


def _with_out(functional: Any, names: Sequence[str], *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(name) for name in names]
    declared = {argument.name for argument in functional._schema.arguments}
    if "device" in declared:
        kwargs["device"] = outs[0].device
    if "dtype" in declared and kwargs.get("dtype") is None:
        kwargs["dtype"] = outs[0].dtype
    for name, out, result in zip(names, outs, leaves(functional(*args, **kwargs))):
        if out.device != result.device:
            raise ArgumentError(f"`{name}` is on {out.device}, but the result is on {result.device}")
        if not torch.can_cast(result.dtype, out.dtype):
            raise ArgumentTypeError(f"`{name}` has the type {out.dtype}, but the result has {result.dtype}")
        if out.shape != result.shape:
            keeps_shape = functional.overloadpacket in _RANGES and out.numel() == result.numel()
            result = result.view(out.shape) if keeps_shape else result
            out.resize_(result.shape)
        out.copy_(result)
    return outs[0] if len(outs) == 1 else tuple(outs)


def _describe(values: Sequence[Any], key: list[Any], floats: list[float], tensors: list[Tensor]) -> None:
    """Floats are left out of the key, since an optimizer's change with each step."""
    for value in values:
        if (kind := type(value)) is Tensor or (kind not in _PLAIN and isinstance(value, Tensor)):
            tensors.append(value)
            key += value.dtype, value.shape, value.stride(), value.device, not value.data_ptr() % BOUNDARY
        elif kind is int or value is None:
            key.append(value)
        elif kind is list or kind is tuple:
            key.append((len(value),))
            _describe(value, key, floats, tensors)
        elif is_variable_float(value):
            floats.append(value)
            key.append(float)
        else:
            key.append(repr(value))


class Operator:
    def __init__(self, overload: Any) -> None:
        self._overload, self._names = overload, [argument.name for argument in overload._schema.arguments]
        self._written_names = overloads.written_arguments(overload)
        self._variants: dict[Hashable, Variants] = {}
        self._ready: dict[Hashable, list[Ready]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key: list[Any] = [_default_dtype(), *kwargs]
        floats: list[float] = []
        tensors: list[Tensor] = []
        _describe((*args, *kwargs.values()) if kwargs else args, key, floats, tensors)
        may_meet = self._written_names and len({x.data_ptr() >> OFFSET_BITS for x in tensors}) < len(tensors)
        if may_meet and (results := self._call_overlapping(args, kwargs)) is not NotImplemented:
            return results
        for ready in self._ready.get(known := tuple(key), ()):
            if (results := ready(floats, tensors)) is not NotImplemented:
                return results
        return self._call_carefully(known, floats, tensors, args, kwargs)

    def _written(self, args: Any, kwargs: Any) -> list[Tensor]:
        named = dict(zip(self._names, args)) | kwargs
        return [x for name in self._written_names for x in leaves(named.get(name)) if x is not None]

    def _call_overlapping(self, args: Any, kwargs: Any) -> Any:
        """With a copy of each argument that is read from memory that is written, if there is one."""
        written, copies = Footprint(self._written(args, kwargs)), []

        def separated(x: Any) -> Any:
            if not (isinstance(x, Tensor) and written.meets(x)):
                return x
            copies.append(x.clone())
            return copies[-1]

        named = dict(zip(self._names, args)) | kwargs
        values = [v if name in self._written_names else mapped(separated, v) for name, v in named.items()]
        return (
            self(*values[: len(args)], **dict(zip(kwargs, values[len(args) :]))) if copies else NotImplemented
        )

    def _call_carefully(
        self, key: Hashable, floats: list[float], tensors: list[Tensor], args: Any, kwargs: Any
    ) -> Any:
        written = self._written(args, kwargs)
        for x in tensors:
            if x.device != TENSORS.where and (x.dim() or not x.is_cpu or any(x is w for w in written)):
                return self._call_across_devices(x, args, kwargs)
        if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
            return on_cpu(self._overload, "it has a generator of its own", written, args, kwargs)
        if overloads.out_arguments(self._overload):
            return on_cpu(self._overload, "it has no lowering", written, args, kwargs)
        if any(map(repeats_elements, written)):
            return on_cpu(self._overload, "it writes to elements that share memory", written, args, kwargs)
        call = Call(self._overload._schema, args, kwargs)
        variant = self._variants.setdefault(call.pattern, Variants(self._overload)).find(call)
        if variant.refusal:
            return on_cpu(self._overload, variant.refusal, written, args, kwargs)
        ready = _ready(variant, [number.value for number in call.numbers])
        remember(self._ready, key, [ready, *self._ready.get(key, ())][:_MOST_READY])
        return ready(floats, tensors)

    def _call_across_devices(self, stranger: Tensor, args: Any, kwargs: Any) -> Any:
        """As on PyTorch's own devices, only indices and single numbers may be on the CPU."""
        indices = dict(zip(self._names, args)).get("indices")
        if not (isinstance(indices, list) and any(index is stranger for index in indices)):
            raise ArgumentError(
                f"{self._overload.overloadpacket} got tensors on {TENSORS.where} and on {stranger.device}."
                " Move them to one device."
            )
        moved = stranger.to(TENSORS.where)
        return self(*mapped(lambda leaf: moved if leaf is stranger else leaf, args), **kwargs)


class OverLists(Operator):
    """It writes each tensor of its first list, as if one after another."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        Operator.__call__(self, *args, **kwargs)
        _increment_versions(args[0])  # which autograd leaves to the kernel, for lists

    def _call_overlapping(self, args: Any, kwargs: Any) -> Any:
        written = Footprint(args[0])
        if written.overlaps or any(isinstance(x, Tensor) and written.meets(x) for x in leaves(args[1:])):
            return overloads.traceable(self._overload)(*args, **kwargs)
        return NotImplemented


def _ready(variant: Variant, values: Sequence[int | float]) -> Ready:
    """For calls with the key of one that has these numbers, and so with the same integers."""
    runner, finish, holds = variant.runner, _finisher(variant.results), variant.holds
    assert runner
    floats = [place for place, value in enumerate(values) if type(value) is float]
    variables = [values[place] for place in variant.variable]
    fixed = [(n, values[place]) for n, place in enumerate(floats) if place in variant.fixed]
    changing = [(n, variant.variable.index(p)) for n, p in enumerate(floats) if p not in variant.fixed]
    is_guarded = variant.guards_floats

    def run(given: list[float], tensors: list[Tensor]) -> Any:
        arguments: list[Any] = variables + tensors
        for n, value in fixed:
            if given[n] != value:
                return NotImplemented
        for n, slot in changing:
            arguments[slot] = given[n]
        if is_guarded and holds and not holds(arguments[: len(variables)]):
            return NotImplemented
        return finish(runner(arguments), tensors)

    return run


def _finisher(results: Any) -> Callable[[Sequence[Any], list[Tensor]], Any]:
    """It nests the new results and the written tensors as the operator returns them."""
    if results is None:
        return lambda new, _: new[0]
    if isinstance(results, int):
        return lambda _, tensors: tensors[results]

    def finish(new: Sequence[Any], tensors: list[Tensor]) -> Any:
        made = iter(new)
        return mapped(lambda place: next(made) if place is None else tensors[place], results)

    return finish
