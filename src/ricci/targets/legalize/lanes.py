"""Memory access by vectors: consecutive lanes become one access, and any others one access a lane."""

from collections.abc import Iterator
from dataclasses import replace

from ricci.ir import kernel, ops
from ricci.ir.dtypes import BOOL, INDEX
from ricci.ir.expr import Expr, Rewriter, node
from ricci.ir.prims import Prim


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


def splat(value: Expr, lanes: int) -> Expr:
    return value if value.lanes == lanes else node(Prim.SPLAT, value.dtype, (value,), None, lanes)


def _run_start(offset: Expr, lanes: int) -> Expr | None:
    start = offset - ops.lane(lanes)
    return start if start.lanes == 1 else None


def contiguous_lanes(body: kernel.Body) -> kernel.Body:
    return kernel.map_bodies(
        kernel.map_exprs(body, Rewriter(_load)), lambda run: (s for step in run for s in _store(step))
    )


def _load(old: Expr, new: Expr) -> Expr:
    if new.op is not Prim.LOAD or new.lanes == 1:
        return new
    offset, mask = new.args
    if (start := _run_start(offset, new.lanes)) is not None:
        return node(Prim.LOAD_RUN, new.dtype, (start, mask), new.attr, new.lanes)
    return pack([ops.rebuild(new, (extract(offset, i), extract(mask, i))) for i in range(new.lanes)])


def _store(step: kernel.Step) -> Iterator[kernel.Step]:
    if not isinstance(step, kernel.Store) or (lanes := max(e.lanes for e in kernel.operands(step))) == 1:
        yield step
    elif step.offset.lanes == step.value.lanes == 1:
        yield replace(step, mask=node(Prim.ANY, BOOL, (step.mask,), None, 1))
    elif (start := _run_start(step.offset, lanes)) is not None:
        yield replace(step, offset=start, value=splat(step.value, lanes))
    else:
        for lane in range(lanes):
            yield kernel.with_operands(step, [extract(operand, lane) for operand in kernel.operands(step)])
