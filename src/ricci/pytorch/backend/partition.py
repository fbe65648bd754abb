"""Cuts a joint graph into a forward and a backward one, and keeps little between them."""

import math
from itertools import product
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims.rng_prims import run_with_rng_state
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ricci.pytorch.backend.choices import objection, tensors_of
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.lowerings.windows import slides
from ricci.pytorch.backend.plan import leaves
from ricci.runtime.arrays.tensors import OWN_DEVICE

_MAX_POOLS = {
    aten.max_pool2d_with_indices_backward.default: 2,
    aten.max_pool3d_with_indices_backward.default: 3,
}
# The second argument of these gives only its shape.
_POOLS = {*_MAX_POOLS, aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default}
_LARGEST_WINDOW = 256
ACTIVATION = "ricci_activation"  # on each argument of a backward graph: whether its last use frees it


def partition(joint: GraphModule, inputs: Any, **settings: Any) -> tuple[GraphModule, GraphModule]:
    lighten_pools(joint)
    # With that setting, the random operators of a checkpoint lose their types.
    with torch._functorch.config.patch(graphsafe_rng_functionalization=False):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **settings)
    _describe_redrawn(backward)
    returned = list(leaves(joint.graph.output_node().args))[: settings["num_fwd_outputs"]]
    visible = [*joint.graph.find_nodes(op="placeholder"), *(n for n in returned if isinstance(n, Node))]
    held = {memory for node in visible for memory in _memories(node)}
    for node in backward.graph.find_nodes(op="placeholder"):
        node.meta[ACTIVATION] = held.isdisjoint(_memories(node))
    return forward, backward


def lighten_pools(joint: GraphModule) -> list[Node]:
    """Their gradients need less of the forward pass. Returns the narrow positions, to be kept."""
    pools = [node for node in joint.graph.nodes if node.target in _POOLS and _is_plain(node)]
    for pool in pools:
        _forget_input(pool)
    return [winners for pool in pools if pool.target in _MAX_POOLS and (winners := _narrow_winners(pool))]


def _describe_redrawn(backward: GraphModule) -> None:
    """PyTorch 2.11 leaves the random operators that a checkpoint runs again without an example."""
    for node in backward.graph.find_nodes(op="call_function", target=run_with_rng_state):
        if "val" not in node.meta:
            given: Any = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
            (state, draw, *args), kwargs = given
            with state.fake_mode:
                node.meta["val"] = draw(*args, **kwargs)


def _memories(node: Node) -> list[int]:
    return [x.untyped_storage()._cdata for x in tensors_of(node) if x.layout is torch.strided]


def _is_plain(pool: Node) -> bool:
    """Whether its sizes are fixed, and it is sure to be lowered."""
    values = [source.meta["val"] for source in pool.all_input_nodes]
    return all(
        isinstance(x, torch.Tensor)
        and x.device.type in ("cpu", "cuda", OWN_DEVICE)
        and not objection(x, x.device)
        and all(isinstance(number, int) for number in (*x.shape, *x.stride()))
        for x in values
    )


def _replace_argument(node: Node, place: int, operator: Any, *args: Any, **kwargs: Any) -> Node:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(operator, args, kwargs)
    first = args[0].meta["val"]
    with first.fake_mode:
        new.meta = args[0].meta | {"val": operator(first, *args[1:], **kwargs)}
    new.meta.pop("tensor_meta", None)
    node.update_arg(place, new)
    return new


def _forget_input(pool: Node) -> None:
    gradient, x = pool.args[0], pool.args[1].meta["val"]  # type: ignore[union-attr]
    _replace_argument(pool, 1, aten.new_empty_strided.default, gradient, list(x.shape), list(x.stride()))


def _narrow_winners(pool: Node) -> Node | None:
    """The low bits of a position tell the elements of a window apart, and the lowering compares no more."""
    args: Any = pool.args
    rank, (size, _, _, dilation, _, winners) = _MAX_POOLS[pool.target], args[2:]
    windows, shape = slides(size, rank, 1, 0, dilation), args[1].meta["val"].shape[-rank:]
    if math.prod(window.size.attr for window in windows) > _LARGEST_WINDOW:
        return None
    steps = [window.dilation * math.prod(shape[d + 1 :]) for d, window in enumerate(windows)]
    taps = product(*(range(0, window.size.attr * step, step) for window, step in zip(windows, steps)))
    offsets = set(map(sum, taps))
    for dtype in (torch.uint8, torch.int16, torch.int32):
        if len({offset % 256**dtype.itemsize for offset in offsets}) == len(offsets):
            return _replace_argument(pool, 7, aten._to_copy.default, winners, dtype=dtype)
    return None
