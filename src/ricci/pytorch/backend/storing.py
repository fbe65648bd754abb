"""Decides which of a graph's values become tensors. The others are computed again by each reader.

It is decided where a value is made, from all its readers, so that it is stored by the kernel that makes it.
A stored value whose readers all join that kernel still never reaches memory.
"""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ricci.ir import ops
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.pytorch.backend.arrays import Array
from ricci.pytorch.backend.context import Context
from ricci.pytorch.backend.lowerings.table import Kind, Lowering, aten
from ricci.pytorch.backend.plan import leaves
from ricci.transforms.sides import SHORTEST_SIDE

_LARGEST_VALUE = 250  # nodes; this keeps the time to lower a graph linear
_MOST_READS = 24  # a kernel has few registers for addresses
_MOST_REPEATED_WORK = 40  # instructions an element
_RANDOM_WORK = 30  # instructions a word
_WIDEST_STREAM = 256  # as in `transforms.streams`
_THIN = 64  # an operand must be this much larger than the result to be worth a prologue
_BROADCAST = 8


class Use(NamedTuple):
    reader: Node
    lowering: Lowering | None  # None if the value leaves the generated kernels
    through: Node  # the value's own node, or a view of it
    is_reordered: bool

    @property
    def kind(self) -> Kind | None:
        return self.lowering.kind if self.lowering else None

    @property
    def is_operand(self) -> bool:
        places = self.lowering.operands if self.lowering else ()
        return any(self.through in leaves(self.reader.args[place]) for place in places)


def uses(node: Node, chosen: Mapping[Node, Lowering], is_reordered: bool = False) -> Iterator[Use]:
    """The readers of its elements, through any views."""
    for reader in node.users:
        lowering = chosen.get(reader)
        if lowering and lowering.is_view:
            # `matmul` expands its operands, mostly to the shapes that they have.
            is_same = reader.target is aten.expand.default and _elements(reader) == _elements(node)
            yield from uses(reader, chosen, is_reordered or (lowering.kind is Kind.VIEW and not is_same))
        elif not (lowering and lowering.kind is Kind.SHAPE_ONLY):
            yield Use(reader, lowering, node, is_reordered)


def is_worth_storing(array: Array, readers: list[Use], context: Context) -> bool:
    if len(array.nodes) > _LARGEST_VALUE or len(array.reads) > _MOST_READS:
        return True
    if array.plain_read is not None or not array.reads:
        return False
    size = ops.hint(array.count)
    read = {r.attr: min(size, ops.hint(r.attr.count)) for r in array.reads}
    products = [tensor for tensor in read if tensor in context.products and tensor.count is array.count]
    # The result of a shallow product is cheap to make, and may stream into another.
    are_scores = bool(products) and all(ops.hint(context.depths[t]) <= _WIDEST_STREAM for t in products)
    if any(use.is_operand and not _is_prologue(use, size, are_scores, bool(products)) for use in readers):
        return True
    if products:
        fusing = (Kind.POINTWISE, Kind.REDUCTION, Kind.PRODUCT) if are_scores else (Kind.POINTWISE,)
        if any(use.is_reordered or use.kind not in fusing for use in readers):
            return True
    sums = [tensor for tensor in read if tensor in context.depths and tensor.count is array.count]
    if array.dtype.is_narrow and sums and not are_scores and any(map(_needs_memory, readers)):
        return True  # else the sums would be stored, which are wider
    work = sum(10 if node.op in TRANSCENDENTALS else 1 for node in array.nodes if _is_arithmetic(node))
    work += _RANDOM_WORK * sum(node.op is Prim.PHILOX for node in array.nodes)
    if any(_elements(use.reader) >= _BROADCAST * size for use in readers if use.kind is Kind.POINTWISE):
        is_statistic = any(tensor in context.depths and count == size for tensor, count in read.items())
        if work > (0 if is_statistic else 9) and size > 1:
            return True
    if len(readers) < 2:
        return False
    traffic = sum(count * tensor.dtype.size for tensor, count in read.items() if tensor not in products)
    if products:
        return not are_scores or traffic > 0.6 * size * array.dtype.size
    return traffic > 1.5 * size * array.dtype.size or work * (len(readers) - 1) > _MOST_REPEATED_WORK


def _needs_memory(use: Use) -> bool:
    """Whether the reader is unlikely to join the kernel that makes the value."""
    later = (other for other in use.reader.all_input_nodes if other > use.through)
    return use.kind is not Kind.POINTWISE or any(other.target is operator.getitem for other in later)


def _is_arithmetic(node: Any) -> bool:
    return bool(node.args) and node.op not in (Prim.READ, Prim.CAST) and node.dtype.is_float


def _is_prologue(use: Use, size: int, are_scores: bool, follows_product: bool) -> bool:
    result = _first_tensor(use.reader)
    if are_scores:
        return not use.is_reordered and _hint(result.shape[-1]) <= _WIDEST_STREAM and _is_left(use)
    if follows_product or len(use.lowering.operands) != 2 or result.dim() > 3:  # type: ignore[union-attr]
        return False
    return (
        _hint(result.shape[-1 if _is_left(use) else -2]) < SHORTEST_SIDE
        and _THIN * _elements(use.reader) <= size
    )


def _is_left(use: Use) -> bool:
    assert use.lowering
    return len(use.lowering.operands) == 2 and use.reader.args[use.lowering.operands[0]] is use.through


def _first_tensor(node: Node) -> torch.Tensor:
    return next(leaf for leaf in leaves(node.meta["val"]) if isinstance(leaf, torch.Tensor))


def _elements(node: Node) -> int:
    return math.prod(map(_hint, _first_tensor(node).shape))


def _hint(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint or _WIDEST_STREAM)
