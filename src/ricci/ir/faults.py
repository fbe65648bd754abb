"""Separates the run-time checks in an expression from its value."""

from collections.abc import Sequence

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import Fault, Statement, Write, span_in


def without_checks() -> Rewriter:
    return Rewriter(lambda old, new: new.args[0] if new.op is Prim.CHECK else new)


def with_checks_of(indices: Sequence[Expr], value: Expr) -> Expr:
    """The checks move from a read's indices to the value that replaces it, which may not use them all."""
    for check in (index for index in indices if index.op is Prim.CHECK):
        value = ops.make(Prim.CHECK, value.dtype, (value, check.args[1]), check.attr)
    return value


def failures(statement: Statement) -> list[tuple[Expr, Fault]]:
    """For each check, the condition under which a point of the statement needs its value and it fails."""
    if not statement.has_checks:
        return []
    nodes = list(walk(statement.exprs))
    risky: set[Expr] = set()
    for expr in nodes:
        if expr.op is Prim.CHECK or any(arg in risky for arg in expr.args):
            risky.add(expr)
    guard = statement.guard if isinstance(statement, Write) else ops.TRUE
    needed = {**dict.fromkeys(statement.exprs, guard), guard: ops.TRUE}
    needed |= dict.fromkeys(span.exprs if (span := span_in(statement)) else (), ops.TRUE)
    # Users come before operands, so each condition is built once however many paths lead to the node.
    for expr in reversed([expr for expr in nodes if expr in risky]):
        for arg, condition in zip(expr.args, _needs(expr)):
            if arg in risky:
                needed[arg] = needed.get(arg, ops.FALSE) | (needed[expr] & condition)
    strip = without_checks()
    found = [(strip(needed[e] & ~e.args[1]), e.attr) for e in nodes if e.op is Prim.CHECK]
    return [(condition, fault) for condition, fault in found if condition is not ops.FALSE]


def _needs(expr: Expr) -> Sequence[Expr]:
    """The condition under which each operand is needed."""
    first = expr.args[0]
    match expr.op:
        case Prim.WHERE:
            return ops.TRUE, first, ~first
        case Prim.AND:
            return ops.TRUE, first
        case Prim.OR:
            return ops.TRUE, ~first
    return [ops.TRUE] * len(expr.args)
