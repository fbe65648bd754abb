"""The steps that every schedule is made of: taking terms, merging states across workers, and storing."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby

from ricci.ir import index, ops
from ricci.ir.builder import Builder
from ricci.ir.expr import Expr, find, node, substitute
from ricci.ir.kernel import CACHE_LINE
from ricci.ir.monoids import EXP_SUM, MAX, SUM, Monoid, State
from ricci.ir.prims import Prim
from ricci.ir.prover import conjuncts
from ricci.schedules.access import Access
from ricci.schedules.layout import Point
from ricci.schedules.nest import Fold, Put, old_values

_READ_BITS = 4  # in one exchange, a thread reads at most 2 ** this partial results from shared memory
_FEW_BITS = 2  # and 2 ** this are read sooner than shuffled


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
    b: Builder,
    puts: Sequence[Put],
    points: Sequence[Point],
    chosen: Expr = ops.TRUE,
    atomic: bool = False,
    at_once: int = 8,
) -> None:
    """`chosen` picks the worker that stores, where several hold the same value.

    An update takes `at_once` points, since their old values need registers.
    """
    if atomic or not (loads := old_values(puts)):
        return _store(b, puts, points, chosen, atomic)
    for first in range(0, len(points), at_once):
        some = points[first : first + at_once]
        olds = ({load: b.let(_if_storing(b, p(load), chosen & p.valid)) for load in loads} for p in some)
        _store(b, puts, [p | Point(old) for p, old in zip(some, olds)], chosen, atomic)


def _if_storing(b: Builder, load: Expr, stores: Expr) -> Expr:
    """Another thread would only drop the value, but its read would race with the store."""
    if b.threads == 1 or load.op is not Prim.LOAD:
        return load
    offset, mask = load.args
    further = (part for part in conjuncts(stores) if part not in conjuncts(mask))
    return ops.rebuild(load, (offset, mask & ops.all_of(further)))


def _store(b: Builder, puts: Sequence[Put], points: Sequence[Point], chosen: Expr, atomic: bool) -> None:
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


def in_all_lanes(b: Builder, state: State, lanes: int) -> State:
    return tuple(b.let(p if p.lanes > 1 else node(Prim.SPLAT, p.dtype, (p,), None, lanes)) for p in state)


def across_lanes(b: Builder, monoid: Monoid, state: State, lanes: int) -> State:
    state = in_all_lanes(b, state, lanes)
    for bit in reversed(range(lanes.bit_length() - 1)):
        order = tuple(lane ^ 1 << bit for lane in range(lanes))
        state = _merged(b, monoid, state, [node(Prim.SHUFFLE, p.dtype, (p, p), order) for p in state])
    return tuple(b.let(node(Prim.EXTRACT, part.dtype, (part,), 0, 1)) for part in state)


def across_threads(
    b: Builder, monoids: Sequence[Monoid], states: Sequence[State], bits: Sequence[int], subgroup: int
) -> list[State]:
    """Merges the states of threads whose numbers differ only in `bits`. Each of them gets the result."""
    held = [tuple(map(b.let, state)) for state in states]
    if not bits:
        return held
    # Online softmax agrees on its peak first. Then each thread rescales once, and the weights just add.
    peaked = [i for i, monoid in enumerate(monoids) if monoid is EXP_SUM]
    merged = _exchanged(
        b,
        [MAX if monoid is EXP_SUM else monoid for monoid in monoids],
        [state[:1] if monoid is EXP_SUM else state for monoid, state in zip(monoids, held)],
        bits,
        subgroup,
    )
    weights = [(i, weight) for i in peaked for weight in _rescaled(b, held[i], *merged[i])]
    sums = _exchanged(b, [SUM] * len(weights), [(weight,) for _, weight in weights], bits, subgroup)
    for (i, _), total in zip(weights, sums):
        merged[i] += total
    return merged


def halved_across(b: Builder, monoids: Iterable[Monoid], states: Sequence[State], bit: int) -> list[State]:
    """Merges across one bit of a subgroup. The lower thread gets the first half, the upper the rest."""
    is_lower, half, merged = bit_field(b.thread, [bit]) < 1, len(states) // 2, []
    for monoid, first, second in zip(monoids, states[:half], states[half:]):
        kept = tuple(b.let(ops.where(is_lower, x, y)) for x, y in zip(first, second))
        given = [b.let(ops.where(is_lower, y, x)) for x, y in zip(first, second)]
        merged.append(_merged(b, monoid, kept, _swapped(given, bit)))
    return merged


def _swapped(state: Sequence[Expr], bit: int) -> list[Expr]:
    return [node(Prim.SWAP_THREADS, part.dtype, (part,), 1 << bit) for part in state]


def _rescaled(b: Builder, state: State, peak: Expr) -> list[Expr]:
    """The weights of an online softmax, for a higher peak."""
    own_peak, *weights = state
    scale = b.let(ops.apply(Prim.EXP, own_peak - EXP_SUM.shift(peak)))
    return [b.let(weight * scale) for weight in weights]


def _rounds(bits: Sequence[int], subgroup: int) -> tuple[list[int], list[list[int]]]:
    """The bits that shuffles cross, and those that each pass through shared memory does."""
    near, far = [bit for bit in bits if 1 << bit < subgroup], [bit for bit in bits if 1 << bit >= subgroup]
    step = _READ_BITS + len(near)
    return near, [far[first : first + step] for first in range(0, len(far), step)]


def shared_copies(threads: int, bits: Sequence[int], subgroup: int) -> int:
    """How many copies of each state `across_threads` keeps in shared memory."""
    near, rounds = _rounds(bits, subgroup)
    return sum(threads >> len(near) + sum(map(len, rounds[:done])) for done in range(len(rounds)))


def _exchanged(
    b: Builder, monoids: Sequence[Monoid], states: list[State], bits: Sequence[int], subgroup: int
) -> list[State]:
    near, rounds = _rounds(bits, subgroup)
    states, agreed = _shuffled(b, monoids, states, near), list(near)
    for far in rounds if states else ():
        helping = near[: len(far)] if len(far) > _FEW_BITS else []
        states = _shuffled(b, monoids, _through_shared(b, monoids, states, far, agreed, helping), helping)
        agreed += far
    return states


def _shuffled(b: Builder, monoids: Sequence[Monoid], states: list[State], bits: list[int]) -> list[State]:
    for bit in bits:
        states = [_merged(b, monoid, state, _swapped(state, bit)) for monoid, state in zip(monoids, states)]
    return states


def bit_field(number: Expr, bits: Sequence[int]) -> Expr:
    """Those bits of the number, packed together."""
    field, scale = ops.ZERO, 1
    for _, numbered in groupby(enumerate(bits), lambda pair: pair[1] - pair[0]):
        run = [bit for _, bit in numbered]
        field += number // (1 << run[0]) % (1 << len(run)) * scale
        scale <<= len(run)
    return field


def _through_shared(
    b: Builder,
    monoids: Sequence[Monoid],
    states: Sequence[State],
    bits: list[int],
    agreed: list[int],
    helping: list[int],
) -> list[State]:
    """Threads that differ in the `helping` bits, which are among the `agreed`, each merge another part."""
    others = [bit for bit in range(b.threads.bit_length() - 1) if bit not in bits + agreed]
    team, teams, members = bit_field(b.thread, others), 1 << len(others), 1 << len(bits)
    buffers = [[b.shared("partial", part.dtype, teams * members) for part in state] for state in states]
    for buffer, part in zip(chain(*buffers), flatten(states)):
        b.store(buffer, bit_field(b.thread, bits) * teams + team, part, bit_field(b.thread, agreed) < 1)
    b.barrier()
    first = bit_field(b.thread, helping)
    places = [(first + i) * teams + team for i in range(0, members, 1 << len(helping))]
    return [
        tuple(map(b.let, monoid.fold([tuple(x.load(place) for x in parts) for place in places])))
        for monoid, parts in zip(monoids, buffers)
    ]
