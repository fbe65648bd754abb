"""Memory access by vectors: one access for consecutive lanes, a transpose for a square, else one a lane."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from ricci.ir import index, kernel, ops
from ricci.ir.dtypes import BOOL, INDEX
from ricci.ir.expr import Expr, Rewriter, find, node
from ricci.ir.prims import Prim


@lru_cache(maxsize=1024)  # the gathers of a tile share their masks
def extract(vector: Expr, lane: int) -> Expr:
    if vector.lanes == 1:
        return vector
    if vector.op is Prim.LANE:
        return ops.const(lane, vector.dtype)
    if vector.op in (Prim.PACK, Prim.SPLAT):
        return vector.args[lane if vector.op is Prim.PACK else 0]
    # Index arithmetic is cheaper done again in scalars, where its constant parts fold away.
    if vector.dtype is INDEX or vector.op is Prim.NEGATIVE or _is_index_logic(vector):
        return ops.rebuild(vector, tuple(extract(arg, lane) for arg in vector.args))
    return node(Prim.EXTRACT, vector.dtype, (vector,), lane, 1)


def _is_index_logic(expr: Expr) -> bool:
    return expr.op is Prim.AND and all(
        part.op is Prim.NEGATIVE or part.lanes == 1 for part in ops.operands_of(Prim.AND, expr)
    )


def pack(scalars: list[Expr]) -> Expr:
    return node(Prim.PACK, scalars[0].dtype, tuple(scalars), None, len(scalars))


def _run_start(offset: Expr, lanes: int) -> Expr | None:
    start = offset - ops.lane(lanes)
    return start if start.lanes == 1 else None


def contiguous_lanes(body: kernel.Body) -> kernel.Body:
    return kernel.map_bodies(body, _straight_run)


def _straight_run(run: kernel.Body) -> Iterator[kernel.Step]:
    loads = find((expr for step in run for expr in kernel.operands(step)), Prim.LOAD)
    squares = _squares([load for load in loads if load.lanes > 1 and not load.attr.writable])

    def rule(old: Expr, new: Expr) -> Expr:
        if new.op is not Prim.LOAD or new.lanes == 1:
            return new
        offset, mask = new.args
        if (start := _run_start(offset, new.lanes)) is not None:
            return node(Prim.LOAD_RUN, new.dtype, (start, mask), new.attr, new.lanes)
        lanes = [(extract(offset, lane), extract(mask, lane)) for lane in range(new.lanes)]
        if old not in squares:
            return pack([ops.rebuild(new, lane) for lane in lanes])
        rows = [
            node(Prim.LOAD_RUN, new.dtype, (at - squares[old], ok), new.attr, new.lanes) for at, ok in lanes
        ]
        return _transposed(tuple(rows))[squares[old]]

    rewrite = Rewriter(rule)
    for step in run:
        yield from _store(kernel.with_operands(step, map(rewrite, kernel.operands(step))))


def _squares(loads: list[Expr]) -> dict[Expr, int]:
    """Gathers at as many consecutive offsets as they have lanes, each with its place among them."""
    found: dict[Expr, int] = {}
    for family in neighbours(loads).values():
        for first, load in sorted(family.items()):
            square = [family.get(first + i) for i in range(load.lanes)]
            if load not in found and None not in square and _run_start(load.args[0], load.lanes) is None:
                found |= {member: i for i, member in enumerate(square) if member is not None}
    return found


def neighbours(loads: list[Expr]) -> dict[tuple[kernel.Buffer, Expr, Expr], dict[int, Expr]]:
    """Loads that differ only by a constant offset: by buffer, base and mask, then by that constant."""
    families: dict[tuple[kernel.Buffer, Expr, Expr], dict[int, Expr]] = {}
    for load in loads:
        terms, place = index.parts(load.args[0])
        families.setdefault((load.attr, index.polynomial(terms), load.args[1]), {})[place] = load
    return families


@lru_cache(maxsize=4)
def _transposed(square: tuple[Expr, ...]) -> list[Expr]:
    """Each round swaps one bit of the row's number with that of the lane's."""
    rows, lanes = list(square), len(square)
    for bit in (1 << shift for shift in reversed(range(lanes.bit_length() - 1))):
        low = tuple(lanes + (i ^ bit) if i & bit else i for i in range(lanes))
        high = tuple(lanes + i if i & bit else i ^ bit for i in range(lanes))
        pairs = [(rows[i & ~bit], rows[i | bit]) for i in range(lanes)]
        rows = [
            node(Prim.SHUFFLE, rows[0].dtype, pair, high if i & bit else low) for i, pair in enumerate(pairs)
        ]
    return rows


def _store(step: kernel.Step) -> Iterator[kernel.Step]:
    if not isinstance(step, kernel.Store) or (lanes := max(e.lanes for e in kernel.operands(step))) == 1:
        yield step
    elif step.offset.lanes == step.value.lanes == 1:
        yield replace(step, mask=node(Prim.ANY, BOOL, (step.mask,), None, 1))
    elif (start := _run_start(step.offset, lanes)) is not None:
        yield replace(step, offset=start, value=ops.splat(step.value, lanes))
    else:
        for lane in range(lanes):
            offset, value, mask = (extract(operand, lane) for operand in kernel.operands(step))
            yield replace(step, offset=offset, value=value, mask=mask)
