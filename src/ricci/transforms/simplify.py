"""Removes what has no effect, so that later passes meet fewer cases."""

from collections.abc import Iterator
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.expr import Rewriter
from ricci.ir.tensor import Map, Program, Reduce, Scan, Statement, volume


def drop_unused(program: Program) -> Program:
    needed, statements = program.kept, []
    for statement in reversed(program.statements):
        if not needed.isdisjoint(statement.results):
            needed.update(statement.sources)
            statements.append(statement)
    return program.with_statements(reversed(statements))


def drop_trivial_axes(program: Program) -> Program:
    """An axis of one point is the number 0, and a reduction or a scan of at most one term is a map."""
    return program.with_statements(new for old in program.statements for new in _without_trivial_axes(old))


def _without_trivial_axes(statement: Statement) -> Iterator[Statement]:
    units = {axis: ops.ZERO for axis in statement.domain if ops.extent(axis) is ops.ONE}
    if units:
        statement = replace(statement.mapped(Rewriter(known=units)), axes=statement.axes)
    if not isinstance(statement, Reduce | Scan):
        yield statement
        return
    state = statement.monoid.identity([result.dtype for result in statement.results])
    folded = statement.reduced if isinstance(statement, Reduce) else (statement.along,)
    folded = tuple(axis for axis in folded if axis is not ops.ZERO)
    if volume(folded) not in (ops.ZERO, ops.ONE):
        yield replace(statement, reduced=folded) if isinstance(statement, Reduce) else statement
        return
    if not folded:
        start = statement.start if isinstance(statement, Scan) else ()
        state = statement.monoid.combine(start or state, statement.values)
    for result, value in zip(statement.results, state):
        yield Map((result,), statement.axes, (value,), origins=statement.origins)
