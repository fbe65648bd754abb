"""Lessens what the forward pass leaves in memory for the backward one."""

import operator
from typing import Any

from torch.fx import Graph, Node

from ricci.pytorch.backend.choices import tensors_of
from ricci.pytorch.backend.lowerings import LOWERINGS
from ricci.pytorch.backend.lowerings.table import Kind, aten
from ricci.pytorch.backend.partition import lighten_pools
from ricci.pytorch.backend.translation import STORED
from ricci.pytorch.training.tracing import Trace


def keep_less(trace: Trace) -> None:
    graph = trace.module.graph
    _mask_before_unpooling(graph)
    for winners in lighten_pools(trace.module):
        winners.all_input_nodes[0].append(winners)
        winners.meta[STORED] = True
    for node in graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        if node.args[7]:  # in training it ignores the running statistics
            node.update_arg(3, None)
            node.update_arg(4, None)
    graph.eliminate_dead_code()
    _keep_products_narrow(graph, trace.loss)


def _mask_before_unpooling(graph: Graph) -> None:
    """Only a window's winner gets a gradient, and its value is the pool's. So no ReLU before it is kept."""
    for back in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices_backward.default):
        gradient, x, *_, winners = back.args
        items = (user for pool in winners.all_input_nodes for user in pool.users)
        pooled, (reader, *others) = next((item for item in items if item.args[1:] == (0,)), None), back.users
        if pooled and not others and _is_relu_gradient(reader, back, x):
            like, zero = pooled.meta["val"], reader.args[1]
            with graph.inserting_before(back), like.fake_mode:
                is_off = graph.call_function(aten.le.Scalar, (pooled, 0))
                masked = graph.call_function(aten.where.self, (is_off, zero, gradient))
                is_off.meta["val"], masked.meta["val"] = like <= 0, like
            masked.prepend(zero)
            back.update_arg(0, masked)
            reader.replace_all_uses_with(back)


def _is_relu_gradient(node: Any, gradient: Node, result: Node) -> bool:
    """It is traced as `where(result <= 0, 0, gradient)`."""
    if node.target is not aten.where.self or any(user.op == "output" for user in node.users):
        return False
    is_off, zero, passed = node.args
    return (
        (is_off.target, is_off.args[1:], passed) == (aten.le.Scalar, (0,), gradient)
        and (zero.target, zero.args, len(zero.users)) == (aten.scalar_tensor.default, (0,), 1)
        and _original(is_off.args[0]) is _original(result)
        and node.meta["val"].stride() == gradient.meta["val"].stride()
    )


def _original(node: Node) -> Node:
    while node.target in (aten.alias.default, aten.detach.default):
        node = node.all_input_nodes[0]
    return node


def _kind(node: Node) -> Kind | None:
    return LOWERINGS[node.target].kind if node.target in LOWERINGS else None


def _is_read_after(node: Node, loss: Node) -> bool:
    return any(
        _is_read_after(user, loss) if _kind(user) in (Kind.VIEW, Kind.RESHAPE) else user > loss
        for user in node.users
    )


def _keep_products_narrow(graph: Graph, loss: Node) -> None:
    """Otherwise their float32 sums might be kept, for each reader to round."""
    sums = set[Node]()  # and what is computed from them, point by point
    for node in graph.nodes:
        if node is loss:
            return
        is_view = _kind(node) in (Kind.VIEW, Kind.RESHAPE)
        follows = is_view or _kind(node) is Kind.POINTWISE or node.target is operator.getitem
        if _kind(node) is Kind.PRODUCT or (follows and not sums.isdisjoint(node.all_input_nodes)):
            is_narrow = [tensor.element_size() < 4 for tensor in tensors_of(node)] == [True]
            if is_narrow and not is_view and _is_read_after(node, loss):
                node.meta[STORED] = True
            else:
                sums.add(node)
