"""Turns a script's statements into tensor IR, given the types and sizes of its inputs."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ricci.ir import ops
from ricci.ir.dtypes import FLOAT64, DType
from ricci.ir.expr import Expr, substitute, walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Recur, Reduce, Requirement, Statement, Tensor, Write, tensor_over
from ricci.notation.axes import bind_axes
from ricci.notation.declarations import dtype_named
from ricci.notation.expressions import Scope, Translator
from ricci.notation.ranges import Ranges
from ricci.notation.recurrences import Recurrence
from ricci.notation.reductions import PLAIN, Reduction
from ricci.notation.spans import bind_span, with_room
from ricci.notation.syntax import WRITES, Assignment, is_axis_name, subscripts
from ricci.notation.values import Value, common_type

if TYPE_CHECKING:
    from ricci.notation.script import Script


def elaborate(
    script: Script,
    tensors: Mapping[str, Tensor],
    numbers: Mapping[str, Value],
    sizes: Mapping[Expr, int] | None = None,
) -> Program:
    """`sizes` serves only messages, which then show this call's numbers for the sizes that are variable."""

    def spell(size: Expr) -> str:
        return str(substitute(size, {symbol: ops.const(value) for symbol, value in (sizes or {}).items()}))

    scope = Scope(script.source, numbers, dict(tensors), quiet_division=script.quiet_division)
    scope.nesting = dict.fromkeys(walk(size for tensor in tensors.values() for size in tensor.shape), 0)
    requirements: list[Requirement] = []
    statements: list[Statement] = []
    for assignment in script.statements:
        translator = Translator(scope, Ranges(requirements, spell))
        made = _Statement(script, assignment, translator).build()
        statements += [replace(with_room(statement), origins=(assignment.name,)) for statement in made]
        scope.tensors[assignment.name] = made[-1].results[0]
        if translator.rounded and made[-1].results[0].dtype is FLOAT64:
            problem = "this is computed in float32, since it has no float operand to take a type from"
            script.source.warn(translator.rounded, problem, "Cast an integer in it: ``a.cast(`float64`)``.")
    outputs = tuple(scope.tensors[name] for name in script.outputs)
    return Program(tuple(tensors.values()), tuple(statements), outputs, tuple(requirements))


class _Statement:
    def __init__(self, script: Script, assignment: Assignment, translator: Translator) -> None:
        self.script, self.source = script, script.source
        self.assignment, self.translator = assignment, translator
        self.name = assignment.name
        self._refuse_mixed_forms()
        self.uses = bind_axes(script, assignment, translator)
        self.span = bind_span(script, assignment, translator)
        self.annotation: DType | None = None
        if span := assignment.dtype:
            self.annotation = dtype_named(self.source, span, self.source.quote(span))
            if self.annotation.is_float and self.annotation.bits == 8:
                raise self.source.error(span, f"{self.annotation} is for inputs only", "Use a wider type.")
        self.reduction = Reduction(script, assignment, translator, self.annotation, self.span)

    def _refuse_mixed_forms(self) -> None:
        own, writes = self.assignment, self.script.writes(self.assignment)
        forms = {
            "`argtop`": own.operator_span if own.operator == "argtop=" else None,
            "a read of the statement's own result": own.own_reads[0]
            if own.own_reads and not writes
            else None,
            "a `range`": own.range and own.range.call,
            "a scan": own.scan,
        }
        if len(present := [(form, place) for form, place in forms.items() if place]) > 1:
            (first, _), (second, place), *_ = present
            raise self.source.error(place, f"{second} does not go with {first}", "Use two statements.")
        if own.scan and (writes or own.operator == "="):
            raise self.source.error(own.scan, "a scan needs a reduction", "Write `y[T] +=! x[T] scan T`.")

    def build(self) -> Sequence[Statement]:
        if self.script.writes(self.assignment):
            return [self._write()]
        axes = self._left_axes()
        others = [use for use in self.uses if self.translator.axes[use.id] not in axes]
        if others and self.assignment.operator == "=":
            cure = "Put it there, or reduce over it with `+=!`."
            raise self.source.error(others[0], f"the axis `{others[0].id}` is not on the left", cure)
        reduced = tuple(self.translator.axes[use.id] for use in others)
        if self.assignment.own_reads:
            return self._recur(axes, reduced)
        if self.assignment.operator == "=":
            return [self._map(axes, self.translator.value(self.assignment.right))]
        reductions, value = self.reduction.over(axes, reduced)
        last = reductions[-1]
        if value.expr is last.results[0].read(axes) and self._stored_type(value.dtype) is value.expr.dtype:
            return [*reductions[:-1], replace(last, results=(replace(last.results[0], name=self.name),))]
        return [*reductions, self._map(axes, value)]

    def _recur(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> list[Statement]:
        """The state keeps its full precision from step to step, whatever the result is rounded to."""

        def step() -> tuple[Sequence[Statement], Value]:
            if self.assignment.operator == "=":
                return [], self.translator.value(self.assignment.right)
            return self.reduction.over(axes, reduced)

        recurrence = Recurrence(self.assignment, self.translator, axes)
        dtype = self.annotation or recurrence.type_of(lambda: step()[1])
        is_final = self._stored_type(dtype) is dtype.computed
        state = tensor_over(self.name + ("" if is_final else ".state"), dtype.computed, axes)
        with recurrence.reading(state, dtype):
            reductions, value = step()
        last = Map((state,), axes, (value.as_type(dtype),))
        made = Recur.of([*(r for r in reductions if isinstance(r, Reduce)), last], recurrence.along)
        return [made] if is_final else [made, self._map(axes, Value(state.read(axes), dtype))]

    def _left_axes(self) -> tuple[Expr, ...]:
        axes: list[Expr] = []
        for node in subscripts(self.assignment.left):
            is_axis = isinstance(node, ast.Name) and is_axis_name(node.id)
            axis = self.translator.index(node) if is_axis else None
            if axis is None or axis.op is not Prim.AXIS or axis in axes:
                cure = f"To write into an existing `{self.name}`, use `=.` or `+=.`."
                if axis is not None and axis.op is not Prim.AXIS:
                    cure = f"Add `where {self.source.quote(node)} in ...`."
                raise self.source.error(node, "a new tensor is indexed by distinct, bare axes", cure)
            axes.append(axis)
        return tuple(axes)

    def _stored_type(self, value: DType) -> DType:
        """Narrow floats are rounded only where the user can tell."""
        dtype = self.translator.scope.types[self.name] = self.annotation or value
        return dtype if self.annotation or self.name in self.script.outputs else dtype.computed

    def _map(self, axes: tuple[Expr, ...], value: Value) -> Map:
        dtype = self._stored_type(value.dtype)
        if value.weak and not self.annotation:
            self.translator.scope.untyped.add(self.name)
        return Map((tensor_over(self.name, dtype, axes),), axes, (ops.cast(value.expr, dtype),))

    def _write(self) -> Write:
        translator, left = self.translator, self.assignment.left
        target = translator.tensor(left)
        if self.assignment.dtype and self.annotation is not translator.scope.type_of(self.name):
            raise self.source.error(
                self.assignment.dtype, f"`{self.name}` has a type already", "Remove this one."
            )
        if target.dtype.is_float and target.dtype.bits == 8:
            raise self.source.error(
                left, f"a tensor of {target.dtype} cannot be written", "Use a wider type."
            )
        with translator.guarded(self.assignment.right) as (node, guard):
            indices = translator.checked_indices(left)
            value = translator.value(node)
        if self.name in translator.scope.untyped and not _suits(value, target.dtype):
            problem = (
                f"this is converted to {target.dtype}, the type of the number that `{self.name}` began as"
            )
            self.source.warn(node, problem, f"State a type there: `{self.name}[...]: {value.dtype} = ...`.")
        monoid = PLAIN.get(WRITES[self.assignment.operator] or "")
        expr = value.as_type(target.dtype) if monoid else ops.cast(value.expr, target.dtype)
        result = Tensor(self.name, target.dtype, target.shape, replaces=target)
        return Write(
            (result,), tuple(translator.ranges.domain), (expr,), tuple(indices), guard, monoid, self.span
        )


def _suits(value: Value, dtype: DType) -> bool:
    if value.weak and value.expr.is_const and dtype.is_integer and value.expr.attr % 1 == 0:
        return dtype.holds(value.expr.attr, value.expr.attr)
    return common_type([value, Value(ops.const(0, dtype), dtype)]) is dtype
