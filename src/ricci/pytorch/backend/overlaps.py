"""Keeps a graph that changes its inputs from running on inputs that overlap in another way than when traced.

AOTAutograd builds the overlaps that it sees into the graph, and Dynamo has no guard for them.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

_storage: Callable[[Tensor], int] = torch._C._storage_id  # type: ignore[attr-defined]
_WARNING = (
    "a compiled function changes an input in place, and its inputs share memory in another way than when it"
    " was compiled. Such calls run in eager mode."
)


def changed_inputs(module: GraphModule, inputs: Sequence[Any]) -> set[int]:
    """Their places. Dynamo has run the graph on fake tensors, whose versions count the changes."""
    fakes = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    return {
        place
        for place, (fake, real) in enumerate(zip(fakes, inputs))
        if is_plain(real) and isinstance(fake, Tensor) and not fake.is_inference()
        if fake._version > _first_version(real)
    }


def is_plain(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout is torch.strided and not value.is_nested


def _first_version(real: Tensor) -> int:
    """A fake for part of a storage is made by `set_`, which counts."""
    whole = real if real._base is None else real._base
    return int(whole.nbytes != whole.untyped_storage().nbytes())


def guarded(compiled: Callable[..., Any], module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    changed = changed_inputs(module, inputs)
    # Parameters that are only read are many, and each would cost time in every call.
    watched = [i for i, x in enumerate(inputs) if i in changed or (is_plain(x) and type(x) is Tensor)]
    if not changed or len(watched) < 2:
        return compiled
    pick = itemgetter(*watched)

    def overlaps(args: Sequence[Any]) -> list[Any]:
        if len(set(map(_storage, pick(args)))) == len(watched):
            return []
        groups = defaultdict(list)
        for place in watched:
            groups[_storage(args[place])].append(place)
        return [
            [(place, args[place].storage_offset()) for place in group]
            for group in groups.values()
            if not (changed.isdisjoint(group) or _are_apart([args[place] for place in group]))
        ]

    traced = overlaps(inputs)

    @wraps(compiled)
    def run(*args: Any) -> Any:
        if overlaps(args) == traced:
            return compiled(*args)
        warnings.warn(_WARNING, stacklevel=1)
        return module(*args)

    return run


def _are_apart(tensors: Sequence[Tensor]) -> bool:
    """As plainly as AOTAutograd needs, to treat them as unrelated."""
    spans = sorted((tensor.data_ptr(), tensor.nbytes) for tensor in tensors)
    are_disjoint = all(start + size <= later for (start, size), (later, _) in pairwise(spans))
    return len(tensors) == 1 or (are_disjoint and all(tensor.is_contiguous() for tensor in tensors))
