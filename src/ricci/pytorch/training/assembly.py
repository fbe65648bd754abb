"""Completes a traced graph with the updates, each as early as is safe, so that gradients die young."""

import operator
from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule, Node

from ricci.pytorch.backend.lowerings import LOWERINGS
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.plan import leaves
from ricci.pytorch.backend.translation import BARRIER
from ricci.pytorch.training import operators
from ricci.pytorch.training.activations import keep_less
from ricci.pytorch.training.exchange import Buckets, Exchange
from ricci.pytorch.training.tracing import Trace
from ricci.pytorch.training.updates import Layout
from ricci.pytorch.training.watch import Spec

# Elements. Such a tensor costs little memory while it waits. Its update still joins the kernel that makes its
# gradient where it can, and the others meet at the end, where they are bundled.
_SMALL = 1 << 14


def assemble(trace: Trace, layout: Layout, clips: bool, buckets: Buckets | None) -> GraphModule:
    """The graph returns the loss. It takes its old arguments, `Updates.tensors` and `Exchange.arguments`."""
    keep_less(trace)
    assembly = _Assembly(trace)
    settings, gradients = assembly.argument(layout.settings), list(trace.gradients.values())
    states = [list(map(assembly.argument, entry.state)) for entry in layout.entries]
    for number, change in trace.changes.items():
        if number not in trace.gradients:
            assembly.move_to_change(assembly.tensors[number], change, *assembly.tensors[number].users)
            assembly.write(assembly.tensors[number], change)
    if buckets:
        gradients = assembly.averaged(gradients, buckets)
    factor = assembly.clipping(gradients, settings, layout.settings) if clips else None
    for number, gradient, entry, state in zip(trace.gradients, gradients, layout.entries, states):
        parameter = assembly.tensors[number]
        old = [trace.changes.get(number, parameter), *state]
        assembly.move_to_change(parameter, factor or gradient, old[0], assembly.last_reader[parameter])
        likes = [tensor.meta["val"] for tensor in (parameter, *state)]
        new = assembly.add(operators.update, likes, entry.rule, settings, entry.places, gradient, factor, old)
        values = [assembly.add(operator.getitem, like, new, i) for i, like in enumerate(likes)]
        for target, value in zip([parameter, *state], values):
            assembly.write(target, value)
    assembly.output.args = ([trace.loss],)
    return trace.module


class _Assembly:
    def __init__(self, trace: Trace) -> None:
        self._graph, self._fake_mode = trace.module.graph, trace.loss.meta["val"].fake_mode
        self.tensors, self.output = self._graph.find_nodes(op="placeholder"), self._graph.output_node()
        self._first = self.tensors[-1].next
        self._next = self.output  # new nodes go before it
        self.output.args = ([],)
        self.last_reader: dict[Node, Node] = {}
        for node in reversed(self._graph.nodes):
            readers = (self.last_reader[user] if _may_defer(user, node) else user for user in node.users)
            self.last_reader[node] = max(readers, default=node)
        self._traced = set(self._graph.nodes)

    def argument(self, spec: Spec | None) -> Node:
        with self._graph.inserting_before(self._first):
            node = self._graph.placeholder("state")
        node.meta["val"] = spec and self._example(spec)
        return node

    def _example(self, spec: Spec) -> Any:
        with self._fake_mode:
            return spec.empty()

    def move_past(self, *nodes: Node) -> None:
        """And past an operator's other results, and past what was added there before."""
        self._next = max(nodes).next
        while self._next not in self._traced or self._next.op == "placeholder" or _is_item(self._next):
            self._next = self._next.next

    def move_to_change(self, target: Node, *earlier: Node) -> None:
        if target.meta["val"].numel() <= _SMALL:
            self._next = self.output
        else:
            self.move_past(*earlier)

    def add(self, target: Any, like: Any, *args: Any) -> Node:
        with self._graph.inserting_before(self._next):
            node = self._graph.call_function(target, args)
        node.meta["val"] = like
        return node

    def write(self, target: Node, value: Node) -> Node:
        return self.add(aten.copy_.default, target.meta["val"], target, value)

    def clipping(self, gradients: Sequence[Node], settings: Node, spec: Spec) -> Node:
        like, squares = self._example(spec._replace(shape=(), strides=())), []
        for gradient in gradients:
            self.move_past(gradient)
            squares.append(self.add(operators.squared_norm, like, gradient))
        self.move_past(*squares)
        return self.add(operators.clipping_factor, like, settings, squares)

    def averaged(self, gradients: Sequence[Node], buckets: Buckets) -> list[Node]:
        """Each gradient is made in its place in a bucket, which leaves once it is full."""
        exchange, places = self.argument(None), list(map(self.argument, buckets.specs))
        sent = list[Node]()
        for number, members in enumerate(buckets.members):
            for member in members:
                gradient, place = gradients[member], places[member]
                self.move_past(gradient)
                share = self.add(aten.mul.Scalar, place.meta["val"], gradient, 1 / buckets.ranks)
                sent.append(self.write(place, share))
            self.move_past(*sent)  # every rank starts them in one order
            sent = [self.add(Exchange.start, None, exchange, number)]
            sent[0].meta[BARRIER] = True
        self._next = self.output
        self.add(Exchange.finish, None, exchange).meta[BARRIER] = True
        # The same memory under other names, since the graph cannot show that the exchange changes it.
        return [self.add(aten.alias.default, p.meta["val"], p) for p in map(self.argument, buckets.specs)]


def _is_item(node: Node) -> bool:
    return node.target is operator.getitem


def _may_defer(user: Node, source: Node) -> bool:
    """Whether the user's value may be an expression that reads the source only where it is used itself."""
    lowering = LOWERINGS.get(user.target)
    if lowering is None:
        return _is_item(user)
    return not any(source in leaves(user.args[place]) for place in lowering.operands)
