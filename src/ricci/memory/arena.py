"""Places intermediates in one arena, or in memory that other tensors lend while they have no use for it.

Sizes and offsets are expressions. A plan is made at the sizes' hints, and is right at all sizes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ricci.errors import InternalError
from ricci.ir import ops
from ricci.ir.expr import Expr
from ricci.ir.interpreter import values_of
from ricci.ir.tensor import BOUNDARY
from ricci.memory import problem, skyline
from ricci.memory.problem import Block
from ricci.memory.stacking import Heights, Pile


@dataclass(frozen=True)
class Lifetime:
    size: Expr  # in bytes
    first: int  # the kernel that writes it
    last: int  # the last that uses it


class Place(NamedTuple):
    offset: Expr
    loan: int | None = None  # the number of the one that it lies in; else it is in the arena


def plan(lifetimes: Sequence[Lifetime], loans: Sequence[Lifetime] = ()) -> tuple[list[Place], Expr]:
    """Each buffer's place, and the arena's size. A loan is memory that is free from `first` to `last`."""
    planner = _Planner(lifetimes, loans)
    places = dict(planner.lend())
    pile = Pile(planner.heights)
    places |= planner.pile_up([number for number in range(len(lifetimes)) if number not in places], pile)
    listed, total = [places[number] for number in range(len(lifetimes))], planner.heights.expr(pile.top)
    _check(lifetimes, loans, listed, total)
    return listed, total


class _Planner:
    def __init__(self, lifetimes: Sequence[Lifetime], loans: Sequence[Lifetime]) -> None:
        self.lifetimes, self.loans = lifetimes, loans
        self.aligned = {
            size: ops.ceil_divide(size, BOUNDARY) * BOUNDARY
            for size in dict.fromkeys(life.size for life in lifetimes)
        }
        self.heights = Heights([*self.aligned.values(), *self.aligned, *(loan.size for loan in loans)])
        hints = {size: max(1, ops.hint(aligned)) for size, aligned in self.aligned.items()}
        self.blocks = [Block(life.first, life.last + 1, hints[life.size]) for life in lifetimes]

    def lend(self) -> Iterator[tuple[int, Place]]:
        """Small loans go first, which leaves the large ones to the buffers that fit nowhere else."""
        heights, kinds = self.heights, {size: kind for kind, size in enumerate(self.aligned)}
        table = np.array([(life.first, life.last, kinds[life.size]) for life in self.lifetimes], int)
        firsts, lasts, kind_of = table.reshape(-1, 3).T
        is_waiting = np.ones(len(self.lifetimes), bool)
        fitting = {
            room: np.array([heights.is_within(heights.plus(heights.floor, s), room) for s in kinds], bool)
            for room in {loan.size for loan in self.loans}
        }
        for lender, loan in sorted(enumerate(self.loans), key=lambda pair: ops.hint(pair[1].size)):
            is_inside = (loan.first <= firsts) & (lasts <= loan.last)
            numbers = np.flatnonzero(is_waiting & is_inside & fitting[loan.size][kind_of]).tolist()
            blocks, pile = [self.blocks[number] for number in numbers], Pile(heights)
            order, capacity = skyline.preferred(blocks, skyline.largest), ops.hint(loan.size)
            for chosen, _ in skyline.lowest_first(blocks, order, capacity + -capacity % BOUNDARY):
                (start, stop, _), size = blocks[chosen], self.lifetimes[numbers[chosen]].size
                if heights.is_within(heights.plus(base := pile.base(start, stop), size), loan.size):
                    pile.cover(start, stop, heights.plus(base, self.aligned[size]))
                    is_waiting[numbers[chosen]] = False
                    yield numbers[chosen], Place(heights.expr(base), lender)

    def pile_up(self, numbers: list[int], pile: Pile) -> dict[int, Place]:
        places = {}
        for _, number in sorted(zip(skyline.place([self.blocks[number] for number in numbers]), numbers)):
            start, stop, _ = self.blocks[number]
            base = pile.base(start, stop)
            pile.cover(start, stop, self.heights.plus(base, self.aligned[self.lifetimes[number].size]))
            places[number] = Place(self.heights.expr(base))
        return places


def _check(
    lifetimes: Sequence[Lifetime], loans: Sequence[Lifetime], places: Sequence[Place], total: Expr
) -> None:
    """The finished expressions, at the hints."""
    exprs = [total, *(life.size for life in (*lifetimes, *loans)), *(place.offset for place in places)]
    values = values_of(exprs, {s: min(max(s.low, s.attr.hint), s.high) for expr in exprs for s in expr.free})
    if any(values[life.size] < 0 for life in lifetimes):
        return  # the program's requirements refuse these sizes
    tenants: dict[int | None, list[tuple[Lifetime, Expr]]] = {}
    for life, (offset, loan) in zip(lifetimes, places):
        tenants.setdefault(loan, []).append((life, offset))
        if loan is not None and not loans[loan].first <= life.first <= life.last <= loans[loan].last:
            raise InternalError(f"invalid memory plan: {life} outlasts its loan")
    for loan, placed in tenants.items():
        blocks = [Block(life.first, life.last + 1, values[life.size]) for life, _ in placed]
        capacity = values[total if loan is None else loans[loan].size]
        problem.check(blocks, [values[offset] for _, offset in placed], capacity)
