"""What the cost models of the two rows schedules know about a nest, as plain numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from ricci.ir import ops
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import length
from ricci.schedules import rows
from ricci.schedules.access import ceil_ratio, period
from ricci.schedules.nest import Nest


@dataclass(frozen=True)
class Stream:
    size: int  # of an element
    is_store: bool
    strides: tuple[float, ...]  # along each axis
    bytes: int  # all that it touches

    def distinct(self, tile: Sequence[int]) -> float:
        """Elements that one tile touches. Axes with the same stride slide over each other, as in a window."""
        reach: dict[float, float] = {}
        for stride, size in zip(self.strides, tile):
            if stride:
                reach[stride] = reach.get(stride, 1) + (size - 1) * min(1, stride)
        return prod(reach.values())


class RowsModel:
    def __init__(self, nest: Nest) -> None:
        self.lengths = [max(1, length(axis)) for axis in nest.axes]
        self.split = len(nest.rows)
        self.points, self.sweeps = prod(self.lengths), rows.sweeps(nest)
        self.states = sum(len(fold.terms) for fold in nest.folds)
        self.streams = []
        for access in nest.accesses:
            size, whole = access.buffer.dtype.size, ops.hint(nest.tensors[access.buffer].count)
            strides = tuple(map(access.stride, nest.axes))
            self.streams.append(Stream(size, access.is_store, strides, size * min(access.points, whole)))
        inner = nest.columns or nest.rows
        varying = [e for e in walk(nest.exprs) if e.dtype.kind != "index" and not e.free.isdisjoint(inner)]
        costs = {Prim.DIV: 6, Prim.LOAD: 0, Prim.PHILOX: 20, **dict.fromkeys(TRANSCENDENTALS, 10)}
        self.instructions = self.states + sum(costs.get(e.op, 1) for e in varying)

    def tiles(self, steps: Sequence[int]) -> tuple[int, int]:
        """How many there are among the rows, and among the columns."""
        counts = list(map(ceil_ratio, self.lengths, steps))
        return prod(counts[: self.split]), prod(counts[self.split :])


def tile_choices(nest: Nest, default: Sequence[int], along: Expr | None, most: int) -> list[tuple[int, ...]]:
    """The default, with other sizes along the axes whose neighbours gain from being held together."""
    others = [rows.reuse_axis(nest, along), None if along is None else rows.transposed_axis(nest, along)]
    others += [
        axis
        for axis in nest.columns[-1:]
        if period(nest.exprs, axis) > 1 or default[nest.axes.index(axis)] > 1
    ]
    varied = [a for a in dict.fromkeys([along, *others]) if a is not None]
    if rows.is_window(nest):
        varied = [axis for axis in varied if axis in nest.rows or axis is along]

    def sizes(axis: Expr, usual: int) -> Iterable[int]:
        options = {1, 2, 3, 4, 8, usual, 2 * usual, max(1, usual // 2)} if axis in varied[:2] else {usual}
        return sorted(size for size in options if size == usual or size < 2 * length(axis))

    mixes = product(*map(sizes, nest.axes, default))
    return [(1,) * len(default), *(tile for tile in mixes if prod(tile) <= max(most, 2 * prod(default)))]
