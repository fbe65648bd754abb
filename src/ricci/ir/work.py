"""The work that statements ask for, whatever their kernels do: the numerators of GB/s and GFLOP/s."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from ricci.ir import monoids, ops
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import ENDLESS, Map, Recur, Reduce, Statement, Tensor, Write, span_in, volume

_ARITHMETIC = TRANSCENDENTALS | {
    *(Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.FLOORDIV, Prim.MOD, Prim.NEG, Prim.ABS),
    *(Prim.MAX, Prim.MIN, Prim.SQRT, Prim.RSQRT, Prim.QUICK_RECIPROCAL, Prim.FLOOR, Prim.CEIL, Prim.RINT),
}


@dataclass(frozen=True)
class Work:
    """In terms of sizes."""

    bytes: Expr  # sources read once, and results written once
    operations: Expr  # each operator or function counts once, as does each term that is combined
    instructions: Expr  # the same, but a multiply-add is one, and a change of sign is free
    terms: Expr  # that reductions combine


def _points(statement: Statement, exprs: Iterable[Expr]) -> Expr:
    """Only the axes that the expressions depend on count: along the others their values repeat."""
    used = {symbol for expr in exprs for symbol in expr.free}
    return _visited(statement, [axis for axis in statement.domain if axis in used])


def _visited(statement: Statement, axes: Sequence[Expr]) -> Expr:
    """The spans of a ragged axis are taken to cover it once, or if it has no end, to have one point each."""
    span = span_in(statement)
    if not span or span.axis not in axes:
        return volume(axes)
    left_out = (span.axis,) if ops.extent(span.axis) is ENDLESS else span.keys_among(axes)
    return volume(axis for axis in axes if axis not in left_out)


def work_of(statements: Sequence[Statement], stored: Container[Tensor]) -> Work:
    """`stored` holds the results that reach memory."""
    statements = [part for s in statements for part in (s.step if isinstance(s, Recur) else [s])]
    operations = saved = ops.ZERO
    for statement in statements:
        for expr in walk(statement.values):
            if expr.op in _ARITHMETIC and expr.dtype.kind != "index":
                operations += _points(statement, [expr])
                fuses = expr.op is Prim.ADD and any(arg.op is Prim.MUL for arg in expr.args)
                saved += _points(statement, [expr]) * int(fuses or expr.op in (Prim.NEG, Prim.ABS))
        if not isinstance(statement, Map | Recur) and statement.monoid:
            fuses = statement.monoid is monoids.SUM and statement.values[0].op is Prim.MUL
            operations += _visited(statement, statement.domain)
            saved += _points(statement, statement.values) * int(fuses)
            if statement.monoid is monoids.EXP_SUM:  # a weight makes each addition a multiply-add
                products = _visited(statement, statement.domain) * sum(
                    not w.is_const for w in statement.values[1:]
                )
                operations, saved = operations + products, saved + products
    terms = sum((volume(s.domain) for s in statements if isinstance(s, Reduce)), ops.ZERO)
    return Work(_bytes(statements, stored), operations, operations - saved, terms)


def _bytes(statements: Sequence[Statement], stored: Container[Tensor]) -> Expr:
    """A gather or a scatter may touch only part of a tensor."""
    made = {result for s in statements if not isinstance(s, Write) for result in s.results}
    touched: dict[tuple[Tensor, bool], Expr] = {}

    def touch(tensor: Tensor, points: Expr, writes: bool) -> None:
        if writes or tensor.storage not in made:
            touched[tensor.storage, writes] = touched.get((tensor.storage, writes), ops.ZERO) + points

    for statement in statements:
        for read in statement.reads:
            touch(read.attr, _points(statement, [read]), writes=False)
        for result in statement.results:
            points = _points(statement, statement.indices) if isinstance(statement, Write) else result.count
            if result in stored:
                touch(result, result.count if result.storage in made else points, writes=True)
            if isinstance(statement, Write) and statement.monoid:
                touch(result, points, writes=False)
    return sum((ops.minimum(points, t.count) * t.dtype.size for (t, _), points in touched.items()), ops.ZERO)
