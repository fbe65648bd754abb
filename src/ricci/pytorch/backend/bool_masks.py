"""Gives attention's masks of bools their documented meaning, before PyTorch picks a kernel.

For cuDNN it writes False as -65504. Then no block can be skipped, and a wholly masked row ignores its mask.
"""

import math

import torch
from torch.fx import GraphModule, Node


def spell_out_masks(module: GraphModule) -> None:
    """The graph is Dynamo's."""
    graph, biases = module.graph, dict[tuple[Node, torch.dtype], Node]()
    for node in graph.find_nodes(op="call_function", target=torch.nn.functional.scaled_dot_product_attention):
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
    if biases:
        module.recompile()
