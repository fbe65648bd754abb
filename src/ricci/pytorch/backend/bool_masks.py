"""Gives attention's masks of bools their documented meaning, before PyTorch picks a kernel.

For cuDNN it writes False as -65504. Then no block can be skipped, and a wholly masked row ignores its mask.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode

from ricci.pytorch.backend.plan import leaves


def spell_out_masks(module: GraphModule) -> None:
    """Also in subgraphs, such as a checkpoint's."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            _spell_out(part)


def _spell_out(module: GraphModule) -> None:
    """The graph is Dynamo's, and so any other user of a mask's memory may write to it."""
    graph, biases, count = module.graph, dict[tuple[Node, torch.dtype], Node](), len(module.graph.nodes)
    for node in graph.nodes:
        if node.target is not torch.nn.functional.scaled_dot_product_attention:
            if biases and (used := _memories(node.all_input_nodes)):
                biases = {key: bias for key, bias in biases.items() if used.isdisjoint(_memories(key[:1]))}
            continue
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        given = mask.meta.get("example_value") if isinstance(mask, Node) else None
        if given is None or given.dtype is not torch.bool or not given.is_cuda:
            continue
        dtype = node.meta["example_value"].dtype
        if (mask, dtype) not in biases:
            with graph.inserting_before(node):
                zero = graph.call_method("new_zeros", (mask, ()), {"dtype": dtype})
                biases[mask, dtype] = graph.call_function(torch.where, (mask, zero, -math.inf))
        node.replace_input_with(mask, biases[mask, dtype])
    if len(graph.nodes) > count:
        module.recompile()


def _memories(nodes: Iterable[Node]) -> set[int | None]:
    """None stands for all that have no storage of their own, as under `torch.func`."""
    values = leaves([node.meta.get("example_value") for node in nodes])
    return {_memory(x) for x in values if isinstance(x, torch.Tensor)}


def _memory(x: torch.Tensor) -> int | None:
    try:
        return int(x.untyped_storage()._cdata)
    except RuntimeError:
        return None


class SpelledOutMasks(TorchFunctionMode):
    """The same for code that is traced without Dynamo."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.nn.functional.scaled_dot_product_attention:
            kwargs |= zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args)
            args, mask = (), kwargs.get("attn_mask")
            if mask is not None and mask.dtype is torch.bool and mask.is_cuda:
                kwargs["attn_mask"] = torch.where(mask, kwargs["query"].new_zeros(()), -math.inf)
        return function(*args, **kwargs)
