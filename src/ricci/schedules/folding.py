"""The steps that every schedule is made of: taking terms, merging states across workers, and storing."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby

from ricci.ir import index, ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, find, node, substitute
from ricci.ir.monoids import Monoid, State
from ricci.ir.prims import Prim
from ricci.schedules.access import Access
from ricci.schedules.layout import Point
from ricci.schedules.nest import Fold, Put

CACHE_LINE = 64
_WIDEST_SHARED_ROUND = 4  # bits of the thread's number that one exchange through shared memory covers


def flatten(states: Iterable[Iterable[Expr]]) -> list[Expr]:
    return [part for state in states for part in state]


def terms_at(fold: Fold, row: Point, columns: Sequence[Point]) -> list[State]:
    """Padding counts as the identity. Terms that are padding together are masked together."""
    terms: list[State] = []
    for valid, run in groupby(columns, lambda column: column.valid):
        states = [(row | column).each(fold.terms) for column in run]
        terms += states if valid is ops.TRUE else [fold.monoid.masked(fold.monoid.fold(states), valid)]
    return terms


def emit_puts(
    b: Builder, puts: Iterable[Put], points: Sequence[Point], chosen: Expr = ops.TRUE, atomic: bool = False
) -> None:
    """`chosen` picks the worker that stores, where several hold the same value."""
    for put in puts:
        for point in points:
            offset, value = point(put.offset), point(put.value)
            mask = chosen & point.valid & point(put.mask)
            if put.monoid and not atomic:
                old = ops.cast(put.buffer.load(offset, mask), value.dtype)
                value = ops.cast(put.monoid.combine((old,), (value,))[0], put.buffer.dtype)
            b.store(put.buffer, offset, value, mask, put.monoid.op if put.monoid and atomic else None)


def prefetch(
    b: Builder, accesses: Iterable[Access], points: Sequence[Point], shift: Mapping[Expr, int]
) -> None:
    """Asks for the cache lines that the accesses will touch at these points, moved by `shift`."""
    for access in accesses:
        if find([access.offset], Prim.LOAD):
            continue
        ahead = substitute(access.offset, {axis: axis + distance for axis, distance in shift.items()})
        lines = {}
        for point in points:
            offset = point(ahead)
            terms, place = index.parts(substitute(offset, {s: ops.ZERO for s in offset.free if s.lanes > 1}))
            line = index.polynomial(terms), place * access.buffer.dtype.size // CACHE_LINE
            lines[line] = index.polynomial(terms, place)
        for offset in lines.values():
            b.prefetch(access.buffer, offset)


def _merged(b: Builder, monoid: Monoid, state: State, other: Iterable[Expr]) -> State:
    return tuple(map(b.let, monoid.combine(state, tuple(map(b.let, other)))))


def across_lanes(b: Builder, monoid: Monoid, state: State, lanes: int) -> State:
    state = tuple(b.let(p if p.lanes > 1 else node(Prim.SPLAT, p.dtype, (p,), None, lanes)) for p in state)
    for bit in reversed(range(lanes.bit_length() - 1)):
        order = tuple(lane ^ 1 << bit for lane in range(lanes))
        state = _merged(b, monoid, state, [node(Prim.SHUFFLE, p.dtype, (p, p), order) for p in state])
    return tuple(b.let(node(Prim.EXTRACT, part.dtype, (part,), 0, 1)) for part in state)


def across_threads(
    b: Builder, monoids: Sequence[Monoid], states: Sequence[State], bits: Sequence[int], subgroup: int
) -> list[State]:
    """Merges the states of threads whose numbers differ only in `bits`. Each of them gets the result."""
    merged = [tuple(map(b.let, state)) for state in states]
    agreed = [bit for bit in bits if 1 << bit < subgroup]
    for bit in agreed:
        for i, (monoid, state) in enumerate(zip(monoids, merged)):
            other = [node(Prim.SWAP_THREADS, part.dtype, (part,), 1 << bit) for part in state]
            merged[i] = _merged(b, monoid, state, other)
    while distant := [bit for bit in bits if bit not in agreed][:_WIDEST_SHARED_ROUND]:
        merged = _through_shared(b, monoids, merged, distant, agreed)
        agreed += distant
    return merged


def bit_field(number: Expr, bits: Sequence[int]) -> Expr:
    """Those bits of the number, packed together."""
    field, scale = ops.ZERO, 1
    for _, numbered in groupby(enumerate(bits), lambda pair: pair[1] - pair[0]):
        run = [bit for _, bit in numbered]
        field += number // (1 << run[0]) % (1 << len(run)) * scale
        scale <<= len(run)
    return field


def _through_shared(
    b: Builder, monoids: Sequence[Monoid], states: Sequence[State], bits: list[int], agreed: list[int]
) -> list[State]:
    others = [bit for bit in range(b.threads.bit_length() - 1) if bit not in bits + agreed]
    team, teams, members = bit_field(b.thread, others), 1 << len(others), 1 << len(bits)
    buffers = [[b.shared("partial", part.dtype, teams * members) for part in state] for state in states]
    for buffer, part in zip(chain(*buffers), flatten(states)):
        b.store(buffer, bit_field(b.thread, bits) * teams + team, part, bit_field(b.thread, agreed) < 1)
    b.barrier()
    return [
        tuple(
            map(b.let, monoid.fold([tuple(x.load(team + i * teams) for x in parts) for i in range(members)]))
        )
        for monoid, parts in zip(monoids, buffers)
    ]
