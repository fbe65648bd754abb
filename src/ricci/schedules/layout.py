"""Work assignment as values: which points of the axes a worker holds in its registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product

from ricci.ir import ops
from ricci.ir.dtypes import BOOL
from ricci.ir.expr import Expr, Rewriter
from ricci.ir.prims import Prim


class Point:
    """Values for some axes and symbols. Calling it gives an expression's value there.

    A point may be padding, past the end of an axis. `limits` says when it is not, and masks the loads.
    """

    def __init__(self, values: Mapping[Expr, Expr], limits: Mapping[Expr, Expr] | None = None) -> None:
        self.values = values
        self.limits = {axis: limit for axis, limit in (limits or {}).items() if limit is not ops.TRUE}

    @cached_property
    def _at(self) -> Rewriter:
        return Rewriter(partial(_masked, self.limits) if self.limits else None, self.values)

    def __or__(self, other: Point) -> Point:
        return Point({**self.values, **other.values}, self.limits | other.limits)

    def __call__(self, expr: Expr) -> Expr:
        return self._at(expr)

    def each(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(map(self._at, exprs))

    @cached_property
    def valid(self) -> Expr:
        return ops.all_of(dict.fromkeys(self.limits.values()))


def _masked(limits: Mapping[Expr, Expr], old: Expr, new: Expr) -> Expr:
    if old.op is not Prim.LOAD or new.op is not Prim.LOAD:
        return new
    relevant = dict.fromkeys(limit for axis, limit in limits.items() if axis in old.free)
    return ops.rebuild(new, (new.args[0], ops.all_of(relevant) & new.args[1]))


ORIGIN = Point({})


def moved_last(axes: Iterable[Expr], inner: Expr | None) -> tuple[Expr, ...]:
    return tuple(sorted(axes, key=lambda axis: axis is inner))


def digits(number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """Most significant first. The first is not reduced, so a number that is too large shows there."""
    found = []
    for radix in reversed(radices[1:]):
        found.append(number % radix)
        number //= radix
    return [number, *reversed(found)][: len(radices)]


@dataclass(frozen=True)
class Tiling:
    """Cuts axes into tiles, and numbers the tiles in row-major order."""

    axes: tuple[Expr, ...]
    tile: Mapping[Expr, int] = field(default_factory=dict)
    # So many tiles along an axis are numbered consecutively, to give neighbouring threads a compact patch.
    patch: Mapping[Expr, int] = field(default_factory=dict)
    # A tile that would pass the end moves back instead. Its loads then need no masks, and can be shared.
    inward: bool = False

    @cached_property
    def _key(self) -> Expr:
        return ops.symbol(Prim.VALUE, f"tile of {self.axes}", BOOL)

    def _step(self, axis: Expr) -> int:
        return self.tile.get(axis, 1) * self.patch.get(axis, 1)

    @cached_property
    def _radices(self) -> list[Expr]:
        patches = [ops.ceil_divide(ops.extent(axis), self._step(axis)) for axis in self.axes]
        return patches + [ops.const(self.patch[axis]) for axis in self.axes if axis in self.patch]

    @cached_property
    def count(self) -> Expr:
        return ops.product(self._radices)

    def corner(self, number: Expr) -> dict[Expr, Expr]:
        found = iter(digits(number, self._radices))
        corner = {axis: next(found) * self._step(axis) for axis in self.axes}
        for axis in self.axes:
            if axis in self.patch:
                corner[axis] += next(found) * self.tile.get(axis, 1)
        return corner

    def points(self, number: Expr, exists: Expr | None = None) -> list[Point]:
        """The points of one tile. `exists` replaces the test that there is such a tile."""
        exists = number < self.count if exists is None else exists
        corner = self.corner(number)
        ragged = {axis for axis in self.axes if ops.extent(axis) % self._step(axis) is not ops.ZERO}
        moved = [
            a
            for a in self.axes
            if self.inward and a in ragged and ops.extent(a).low >= self.tile.get(a, 1) > 1
        ]
        start = corner | {
            axis: ops.minimum(corner[axis], ops.extent(axis) - self.tile[axis]) for axis in moved
        }
        found = []
        for offsets in product(*(range(self.tile.get(axis, 1)) for axis in self.axes)):
            values = {axis: start[axis] + offset for axis, offset in zip(self.axes, offsets)}
            limits = dict.fromkeys(self.axes, exists)
            limits |= {axis: exists & (values[axis] < ops.extent(axis)) for axis in ragged.difference(moved)}
            # No load depends on this key: a point that another tile holds too is read, but not stored.
            limits[self._key] = ops.all_of([exists, *(values[axis] >= corner[axis] for axis in moved)])
            found.append(Point(values, limits))
        return found

    def point(self, number: Expr, exists: Expr | None = None) -> Point:
        return self.points(number, exists)[0]


def portion(count: Expr, share: Expr, shares: int) -> tuple[Expr, Expr]:
    """The start and stop of one of `shares` consecutive parts of range(count)."""
    each = ops.ceil_divide(count, shares)
    return share * each, ops.minimum((share + 1) * each, count)
