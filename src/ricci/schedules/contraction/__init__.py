"""What the two contraction schedules share: axes as batch, M, N and K, and a term as staged operands.

An operand is the largest part of a term that belongs to one side. It holds the side's index map, mask
and prologue, and is computed once, as its tile is staged. What remains combines operands in registers.
"""

from collections.abc import Sequence
from functools import cached_property

from ricci.ir import ops
from ricci.ir.dtypes import INDEX, smallest_int
from ricci.ir.expr import Expr, find
from ricci.ir.monoids import SUM, Select, State
from ricci.ir.prims import Prim
from ricci.schedules.access import Access
from ricci.schedules.layout import Point, Tiling
from ricci.schedules.nest import Nest, Put


class Side:
    def __init__(self, axes: tuple[Expr, ...]) -> None:
        self.axes = axes
        self.space = Tiling(axes)
        self.parts: list[Expr] = []  # as they stand in the terms
        self.checks: list[Put] = []

    @property
    def operands(self) -> list[Expr]:
        """In the types that they are staged in."""
        return [ops.cast(p, smallest_int(p.low, p.high)) if p.dtype is INDEX else p for p in self.parts]

    @cached_property
    def point_bytes(self) -> int:
        return sum(operand.dtype.size for operand in self.operands)

    @cached_property
    def length(self) -> int:
        return max(1, ops.hint(self.space.count))

    @property
    def main_load(self) -> Access | None:
        loads = [Access(load.attr, load.args[0], False) for load in find(self.parts, Prim.LOAD)]
        return max(loads, key=lambda load: load.points, default=None)


class Contraction:
    def __init__(self, nest: Nest) -> None:
        assert nest.sides
        left, right = nest.sides.left, nest.sides.right
        self.share = nest.share
        self.batch = Tiling(tuple(axis for axis in nest.rows if axis not in left | right))
        self.left, self.right = (Side(tuple(a for a in nest.rows if a in side)) for side in (left, right))
        self.depth = Tiling(nest.columns)
        self.folds = [fold for fold in nest.folds if fold.level == 0]
        self.epilogue = [put for put in nest.puts if put.level == 1]
        self.right_folds = [fold for fold in nest.folds if fold.level == 1]
        self.final = [put for put in nest.puts if put.level == 2]
        for check in (put for put in nest.puts if put.level == 0):
            (self.right if check.mask.free & right else self.left).checks.append(check)

        def spans_both(part: Expr) -> bool:
            if left or part.op is Prim.LOAD:
                return bool(part.free & left and part.free & right)
            # A left side of one row has no axes, and its operands are known by ignoring the right side.
            loads = [load.free for load in find([part], Prim.LOAD) if not load.free.isdisjoint(nest.columns)]
            return bool(part.free & right) and any(free.isdisjoint(right) for free in loads)

        self._combining: list[Expr] = []
        pending, seen = [term for fold in reversed(self.folds) for term in reversed(fold.terms)], set()
        while pending:
            part = pending.pop()
            if part in seen:
                continue
            seen.add(part)
            if spans_both(part):
                self._combining.append(part)
                pending += reversed(part.args)
            elif part.free & right:
                self.right.parts.append(part)
            elif part.free & left or (not part.free.isdisjoint(nest.columns) and find([part], Prim.LOAD)):
                self.left.parts.append(part)

    @property
    def identities(self) -> list[State]:
        return [fold.identity for fold in self.folds]

    @property
    def selects(self) -> bool:
        """Whether it is one argmax or argmin."""
        return len(self.folds) == 1 and isinstance(self.folds[0].monoid, Select)

    @property
    def state_bytes(self) -> int:
        return sum(max(4, part.dtype.size) for fold in self.folds for part in fold.terms)

    @property
    def term_instructions(self) -> int:
        """For one point and one step of K. A multiply-add is one, and a change of sign is free."""
        fused = sum(fold.monoid is SUM and fold.terms[0].op is Prim.MUL for fold in self.folds)
        combining = sum(part.op not in (Prim.NEG, Prim.ABS) for part in self._combining)
        return max(1, combining + len(self.folds) - fused)

    @cached_property
    def nan_hazards(self) -> dict[Expr, Expr]:
        """A value for each operand: while all are below infinity, no term is NaN. Empty without a gain."""
        selector, whole = self.folds[0].monoid.selector, self.folds[0].terms[0]
        if len(self.folds) != 1 or not selector or not whole.dtype.is_float:
            return {}
        term = whole
        while term.op in (Prim.ABS, Prim.NEG):
            term = term.args[0]
        is_simple = term.op in (Prim.ADD, Prim.SUB, Prim.MUL, Prim.MAX, Prim.MIN)
        if not is_simple or not set(term.args) <= {*self.left.parts, *self.right.parts}:
            return {}
        # A sum is NaN only if both infinities meet, so the semiring's own zero is harmless.
        if whole.op is Prim.ADD:
            return {part: part if selector is Prim.MAX else -part for part in term.args}
        return {part: abs(part) for part in term.args}

    def batch_point(self, number: Expr, share: Expr) -> Point:
        return self.batch.point(number, ops.TRUE) | Point({} if self.share is None else {self.share: share})

    def terms(self, at: Point, left: Sequence[Expr], right: Sequence[Expr]) -> list[State]:
        """Each fold's term, from staged operands. `at` gives the batch and K."""
        parts = self.left.parts + self.right.parts
        point = at | Point({part: ops.cast(value, part.dtype) for part, value in zip(parts, [*left, *right])})
        return [point.each(fold.terms) for fold in self.folds]

    def results(self, states: Sequence[State]) -> Point:
        return Point({s: v for fold, state in zip(self.folds, states) for s, v in zip(fold.state, state)})

    def final_results(self, states: Sequence[State]) -> Point:
        return Point(
            {s: v for fold, state in zip(self.right_folds, states) for s, v in zip(fold.state, state)}
        )
