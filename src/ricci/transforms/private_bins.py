"""Gives each core its own copy of a histogram, since only one core can take points that may collide."""

from collections.abc import Sequence
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.tensor import Map, Program, Reduce, Statement, Write, own_indices, position, tensor_over, volume
from ricci.transforms.fusion import SHARE

_FEWEST_POINTS = 1 << 17
_FEWEST_HITS = 16  # for each bin of each copy
_PADDING = 32  # bins, so that two copies never share a cache line


def copy_bins(program: Program, copies: int) -> Program:
    return program.with_statements(new for old in program.statements for new in _with_copies(old, copies))


def _with_copies(write: Statement, copies: int) -> Sequence[Statement]:
    if copies < 2 or not isinstance(write, Write) or not write.monoid or write.span:
        return [write]
    target, monoid, origins, points = write.target, write.monoid, write.origins, ops.hint(volume(write.axes))
    is_serial = volume(write.colliding) is volume(write.axes)
    if not is_serial or points < max(_FEWEST_POINTS, _FEWEST_HITS * copies * ops.hint(target.count)):
        return [write]
    share, cut = ops.axis(SHARE, ops.const(copies)), max(write.axes, key=lambda a: ops.hint(ops.extent(a)))
    within = ops.axis(f"{cut.attr.name}.within", ops.ceil_divide(ops.extent(cut), copies))
    place, bins = share * ops.extent(within) + within, ops.axis("bin", target.count + _PADDING)
    element = tuple(ops.axis(f"D{dimension}", size) for dimension, size in enumerate(target.shape))
    before = tensor_over(f"{target.name}.private", write.values[0].dtype, (share, bins))
    after, total = (
        replace(before, replaces=before),
        tensor_over(f"{target.name}.added", before.dtype, element),
    )
    shared = write.mapped(Rewriter(known={cut: place}))
    (empty,), added = monoid.identity([before.dtype]), total.read(own_indices(element))
    return [
        Map((before,), (share, bins), (empty,), origins=origins),
        replace(
            shared,
            results=(after,),
            axes=(share, *(within if axis is cut else axis for axis in write.axes)),
            indices=(share, substitute(position(element), dict(zip(element, shared.indices)))),
            guard=(place < ops.extent(cut)) & shared.guard,
        ),
        Reduce(
            (total,), element, (after.read((share, _number(element))),), (share,), monoid, origins=origins
        ),
        replace(
            write,
            axes=element,
            values=(added,),
            indices=own_indices(element),
            guard=ops.unequal(added, empty),  # a bin that nothing hit may hold -0
        ),
    ]


def _number(axes: tuple[Expr, ...]) -> Expr:
    return position(axis for axis in axes if ops.extent(axis) is not ops.ONE)
