"""Turns a script's statements into tensor IR, given the types and sizes of its inputs."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ricci.errors import ArgumentError, LimitError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT8, INT64, TFLOAT32, DType, promote, smallest_int
from ricci.ir.expr import Expr, substitute
from ricci.ir.faults import without_checks
from ricci.ir.prims import Prim
from ricci.ir.ranking import MOST_RANKS, ranked
from ricci.ir.tensor import (
    Map,
    Program,
    Ragged,
    Recur,
    Reduce,
    Requirement,
    Scan,
    Statement,
    Tensor,
    Write,
    place_among,
    position,
    tensor_over,
    volume,
)
from ricci.notation.axes import bind_axes
from ricci.notation.declarations import dtype_named
from ricci.notation.expressions import Scope, Translator
from ricci.notation.ranges import Ranges
from ricci.notation.recurrences import Recurrence
from ricci.notation.spans import bind_span, with_room
from ricci.notation.syntax import REDUCTIONS, WRITES, Assignment, in_text_order, is_axis_name, subscripts
from ricci.notation.values import Value

if TYPE_CHECKING:
    from ricci.notation.script import Script
_PLAIN = {
    m.name: m for m in (monoids.SUM, monoids.PRODUCT, monoids.MAX, monoids.MIN, monoids.ALL, monoids.ANY)
}
_SELECTING = {m.name: m for m in (monoids.ARGMAX, monoids.ARGMIN)}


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
    requirements: list[Requirement] = []
    statements: list[Statement] = []
    for assignment in script.statements:
        made = _Statement(script, assignment, Translator(scope, Ranges(requirements, spell))).build()
        statements += [replace(with_room(statement), origins=(assignment.name,)) for statement in made]
        scope.tensors[assignment.name] = made[-1].results[0]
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
        if self.assignment.operator == "argtop=":
            return self._top(axes, reduced)
        if self.assignment.operator == "=":
            return [self._map(axes, self.translator.value(self.assignment.right))]
        reductions, value = self._reduce(axes, reduced)
        last = reductions[-1]
        if value.expr is last.results[0].read(axes) and self._stored_type(value.dtype) is value.expr.dtype:
            return [*reductions[:-1], replace(last, results=(replace(last.results[0], name=self.name),))]
        return [*reductions, self._map(axes, value)]

    def _recur(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> list[Statement]:
        """The state keeps its full precision from step to step, whatever the result is rounded to."""

        def step() -> tuple[Sequence[Statement], Value]:
            if self.assignment.operator == "=":
                return [], self.translator.value(self.assignment.right)
            return self._reduce(axes, reduced)

        recurrence = Recurrence(self.assignment, self.translator, axes)
        dtype = self.annotation or recurrence.type_of(lambda: step()[1])
        is_final = self._stored_type(dtype) is dtype.computed
        state = tensor_over(self.name + ("" if is_final else ".state"), dtype.computed, axes)
        with recurrence.reading(state, dtype):
            reductions, value = step()
        last = Map((state,), axes, (value.as_type(dtype),))
        made = Recur.of([*(r for r in reductions if isinstance(r, Reduce)), last], recurrence.along)
        return [made] if is_final else [made, self._map(axes, Value(state.read(axes), dtype))]

    def _top(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> list[Statement]:
        translator, right = self.translator, self.assignment.right
        used = {translator.axes.get(node.id) for node in ast.walk(right) if isinstance(node, ast.Name)}
        if len(unused := [axis for axis in axes if axis not in used]) != 1:
            problem = "`argtop` needs exactly one axis that stands only on the left, to count the ranks"
            raise self.source.error(
                self.assignment.left, problem, "Write `i[T, J] argtop=! x[T, E] where J in 8`."
            )
        (rank,), count, terms = unused, ops.extent(unused[0]), volume(reduced)
        asks = f"`{self.name}` asks for the ", count, " largest"
        for holds, error, rest, cure in (
            (count <= MOST_RANKS, LimitError, (f"; the limit is {MOST_RANKS}",), ""),
            (count <= terms, ArgumentError, (" of ", terms, " terms"), f"Give `{rank}` a smaller extent."),
        ):
            translator.ranges.require(
                holds, self.source.fault(error, self.assignment.left, *asks, *rest, cure=cure)
            )
        with translator.guarded(right) as (node, guard):
            term = translator.value(node)
        (value,) = monoids.MAX.masked((term.as_type(INT8 if term.dtype is BOOL else term.dtype),), guard)
        statements, place = ranked(self.name, axes, rank, reduced, value)
        return [*statements, self._map(axes, Value(place, INT64))]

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
        return Map((tensor_over(self.name, dtype, axes),), axes, (ops.cast(value.expr, dtype),))

    def _term(self, node: ast.expr, kind: str) -> Value:
        """An integer sum with a stated type multiplies in that type too, as multiply-accumulate does."""
        widens = kind == "sum" and self.annotation is not None and self.annotation.is_integer
        if self.annotation and widens and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            factors = [self._term(node.left, kind), self._term(node.right, kind)]
            if not any(factor.dtype.is_float for factor in factors):
                dtype = promote(self.annotation, promote(factors[0].dtype, factors[1].dtype))
                return Value(factors[0].as_type(dtype) * factors[1].as_type(dtype), dtype)
        return self.translator.value(node)

    def _reduce(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> tuple[list[Statement], Value]:
        """The statements that make a monoid's states, and the result in terms of those."""
        kind, span = REDUCTIONS[self.assignment.operator], self.span and self.span.mapped(without_checks())
        with self.translator.guarded(self.assignment.right) as (node, guard):
            term = self._term(node, kind)
        if kind in ("max", "min", *_SELECTING):
            even = [axis for axis in reduced if not span or axis is not span.axis]
            problem = f"`{self.name}` is the {kind} of nothing: {', '.join(map(str, even))} has no points"
            fault = self.source.fault(ArgumentError, node, problem, cure="It needs at least one term.")
            self.translator.ranges.require(volume(even) > 0, fault)
        dtype, working = self._reduction_types(kind, term.dtype)
        value, along = term.as_type(working), self._scanned(axes)
        counted = reduced if along is None else self._in_order_of_use((*reduced, along))
        monoid: monoids.Monoid
        if kind in _PLAIN:
            monoid, terms = _PLAIN[kind], [value]
        elif kind in _SELECTING:
            place = ops.cast(place_among(counted, span), smallest_int(0, volume(counted).high))
            monoid, terms = _SELECTING[kind], [value, place]
        else:
            monoid, terms = monoids.EXP_SUM, [value, ops.const(1, value.dtype)]
        terms[0] = monoid.masked(tuple(terms), guard)[0]
        statements = self._combining(axes, tuple(terms), reduced, monoid, self._precision(term.dtype))
        result = statements[-1].results[-1].read(axes)
        if monoid is monoids.EXP_SUM:
            peak = statements[-1].results[0].read(axes)
            result = ops.where(ops.is_inf(peak), peak, peak + ops.apply(Prim.LOG, result))
        elif span and kind in _SELECTING:
            result = ops.cast(result, INDEX) + position(counted) - place_among(counted, span)
        return statements, Value(result, dtype)

    def _combining(
        self,
        axes: tuple[Expr, ...],
        terms: tuple[Expr, ...],
        reduced: tuple[Expr, ...],
        monoid: monoids.Monoid,
        precision: DType | None,
    ) -> list[Statement]:
        def state(role: str) -> tuple[Tensor, ...]:
            return tuple(tensor_over(f"{self.name}.{role}{i}", t.dtype, axes) for i, t in enumerate(terms))

        if self.span:
            return [Ragged(state(""), axes, terms, reduced, monoid, self.span)]
        if (along := self._scanned(axes)) is None:
            return [Reduce(state(""), axes, terms, reduced, monoid, precision)]
        if not reduced:
            return [Scan(state(""), axes, terms, along, monoid)]
        first = Reduce(state("term"), axes, terms, reduced, monoid, precision)
        return [first, Scan(state(""), axes, tuple(part.read(axes) for part in first.results), along, monoid)]

    def _scanned(self, axes: tuple[Expr, ...]) -> Expr | None:
        if not (name := self.assignment.scan):
            return None
        if self.translator.axes.get(name.id) not in axes:
            cure = f"A scan has a result for each `{name.id}`: put it there."
            raise self.source.error(name, f"the axis `{name.id}` is not on the left", cure)
        return self.translator.axes[name.id]

    def _in_order_of_use(self, axes: tuple[Expr, ...]) -> tuple[Expr, ...]:
        names = [node.id for node in in_text_order(self.assignment.right) if isinstance(node, ast.Name)]
        return tuple(sorted(axes, key=lambda axis: [*names, str(axis)].index(str(axis))))

    def _precision(self, term: DType) -> DType | None:
        return term if term.is_narrow else TFLOAT32 if term is FLOAT32 and self.script.tf32 else None

    def _reduction_types(self, kind: str, operand: DType) -> tuple[DType, DType]:
        """The type of the result unless one is stated, and the type to accumulate in."""
        if kind in ("all", "any"):
            return operand, BOOL
        if operand is BOOL and kind not in ("max", "min"):
            operand = INT8
        if kind in _SELECTING:
            return INT64, operand
        if kind == "logsumexp" and not operand.is_float:
            operand = FLOAT32
        stated = self.annotation
        if stated and stated is not BOOL and (stated is FLOAT64 or not operand.is_float):
            return operand, stated
        return operand, operand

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
        monoid = _PLAIN.get(WRITES[self.assignment.operator] or "")
        expr = value.as_type(target.dtype) if monoid else ops.cast(value.expr, target.dtype)
        result = Tensor(self.name, target.dtype, target.shape, replaces=target)
        return Write(
            (result,), tuple(translator.ranges.domain), (expr,), tuple(indices), guard, monoid, self.span
        )
