"""Ragged axes: `where J in range(ptr[R], ptr[R + 1])`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from ricci.errors import RangeError
from ricci.ir import ops
from ricci.ir.expr import Rewriter
from ricci.ir.faults import without_checks
from ricci.ir.tensor import Span, Statement, span_in
from ricci.notation.expressions import Translator
from ricci.notation.syntax import Assignment, in_text_order, subscripts

if TYPE_CHECKING:
    from ricci.notation.script import Script


def bind_span(script: Script, statement: Assignment, translator: Translator) -> Span | None:
    """The rest of the statement may then assume that the axis lies within it."""
    if not statement.range:
        return None
    _refuse_misplaced_axes(script, statement, translator)
    ranges, call, axis = translator.ranges, statement.range.call, translator.axes[statement.range.axis.id]
    whole = ranges.domain
    ranges.domain = [other for other in whole if other is not axis]  # a row without terms is checked too
    start, stop = [ops.ZERO, *map(translator.index, call.args)][-2:]
    first, last = map(without_checks(), (start, stop))
    problem = f"`{script.source.quote(call)}` must not fall, and must lie between 0 and ", ops.extent(axis)
    fault = script.source.fault(RangeError, call, *problem)
    stop = ranges.checked(stop, (first >= 0) & (first <= last) & (last <= ops.extent(axis)), fault)
    ranges.domain = whole
    ranges.guards.append((first <= axis) & (axis < last))
    return Span(axis, start, stop)


def _refuse_misplaced_axes(script: Script, statement: Assignment, translator: Translator) -> None:
    assert statement.range
    ragged, error = statement.range.axis, script.source.error
    keys = set(translator.axes) - {ragged.id}
    if not script.writes(statement):
        keys = {node.id for node in subscripts(statement.left) if isinstance(node, ast.Name)}
        if ragged.id in keys:
            cure = "Reduce over it, or write into an existing tensor with `=.`."
            raise error(ragged, f"`{ragged.id}` is ragged, so it cannot index a new tensor", cure)
    nodes = in_text_order(statement.range.call)
    measured = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "val"}
    for node in nodes:
        if isinstance(node, ast.Name) and node not in measured and node.id in translator.axes.keys() - keys:
            cure = "Its ends may use the axes on the left."
            raise error(node, f"the `range` of `{ragged.id}` cannot depend on `{node.id}`", cure)


def with_room(statement: Statement) -> Statement:
    """Passes drop axes of one point, and statements of none. A ragged axis must stay, for its check."""
    span = span_in(statement)
    if not span or ops.extent(span.axis).high > 1:
        return statement
    return statement.mapped(Rewriter(known={span.axis: ops.axis(span.axis.attr.name, ops.const(2))}))
