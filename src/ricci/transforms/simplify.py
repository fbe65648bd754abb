"""Removes what has no effect, so that later passes meet fewer cases."""

from collections.abc import Iterator
from dataclasses import replace

from ricci.ir import ops
from ricci.ir.expr import Expr, Rewriter, substitute
from ricci.ir.faults import with_checks_of
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Ragged, Recur, Reduce, Scan, Statement, own_indices, volume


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
    if isinstance(statement, Recur):
        yield from _recurrence(statement)
        return
    units = {axis: ops.ZERO for axis in statement.domain if ops.extent(axis) is ops.ONE}
    if units:
        statement = replace(statement.mapped(Rewriter(known=units)), axes=statement.axes)
    if isinstance(statement, Ragged):
        statement = replace(statement, reduced=tuple(a for a in statement.reduced if a is not ops.ZERO))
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


def _recurrence(statement: Recur) -> Iterator[Statement]:
    """With at most one step, it has nothing earlier to read."""

    def unread(old: Expr, new: Expr) -> Expr:
        is_own = old.op is Prim.READ and old.attr in statement.results
        return with_checks_of(new.args, ops.const(0, old.dtype)) if is_own else new

    if not any(read.attr in statement.results for read in statement.reads) or statement.along.high < 1:
        yield from (
            new for old in statement.mapped(Rewriter(unread)).step for new in _without_trivial_axes(old)
        )
        return
    *totals, last = (new for old in statement.step for new in _without_trivial_axes(old))
    known = {s.results[0].read(own_indices(s.axes)): s.values[0] for s in totals if isinstance(s, Map)}
    result = Map(last.results, last.axes, (substitute(last.values[0], known),), origins=last.origins)
    yield Recur.of([*(s for s in totals if isinstance(s, Reduce)), result], statement.along)
