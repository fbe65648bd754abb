"""Turns a script's statements into tensor IR, given the types and sizes of its inputs."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ricci.errors import ArgumentError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT64, TFLOAT32, DType, promote, smallest_int
from ricci.ir.expr import Expr, substitute
from ricci.ir.prims import Prim
from ricci.ir.tensor import (
    Map,
    Program,
    Reduce,
    Requirement,
    Statement,
    Tensor,
    Write,
    position,
    tensor_over,
    volume,
)
from ricci.notation.axes import bind_axes
from ricci.notation.declarations import dtype_named
from ricci.notation.expressions import Scope, Translator
from ricci.notation.ranges import Ranges
from ricci.notation.syntax import REDUCTIONS, WRITES, Assignment, is_axis_name, subscripts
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
        statements += [replace(statement, origins=(assignment.name,)) for statement in made]
        scope.tensors[assignment.name] = made[-1].results[0]
    outputs = tuple(scope.tensors[name] for name in script.outputs)
    return Program(tuple(tensors.values()), tuple(statements), outputs, tuple(requirements))


class _Statement:
    def __init__(self, script: Script, assignment: Assignment, translator: Translator) -> None:
        self.script, self.source = script, script.source
        self.assignment, self.translator = assignment, translator
        self.name = assignment.name
        self.uses = bind_axes(script, assignment, translator)
        self.annotation: DType | None = None
        if span := assignment.dtype:
            self.annotation = dtype_named(self.source, span, self.source.quote(span))
            if self.annotation.is_float and self.annotation.bits == 8:
                raise self.source.error(span, f"{self.annotation} is for inputs only", "Use a wider type.")

    def build(self) -> Sequence[Statement]:
        if self.script.writes(self.assignment):
            return [self._write()]
        axes = self._left_axes()
        others = [use for use in self.uses if self.translator.axes[use.id] not in axes]
        if self.assignment.operator != "=":
            return self._reduce(axes, tuple(self.translator.axes[use.id] for use in others))
        if others:
            cure = "Put it there, or reduce over it with `+=!`."
            raise self.source.error(others[0], f"the axis `{others[0].id}` is not on the left", cure)
        return [self._map(axes, self.translator.value(self.assignment.right))]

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

    def _reduce(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> list[Statement]:
        kind = REDUCTIONS[self.assignment.operator]
        with self.translator.guarded(self.assignment.right) as (node, guard):
            term = self._term(node, kind)
        if kind in ("max", "min", *_SELECTING):
            problem = f"`{self.name}` is the {kind} of nothing: {', '.join(map(str, reduced))} has no points"
            fault = self.source.fault(ArgumentError, node, problem, cure="It needs at least one term.")
            self.translator.ranges.require(volume(reduced) > 0, fault)
        dtype, working = self._reduction_types(kind, term.dtype)
        value = term.as_type(working)
        monoid: monoids.Monoid
        if kind in _PLAIN:
            monoid, terms = _PLAIN[kind], [value]
        elif kind in _SELECTING:
            place = ops.cast(position(reduced), smallest_int(0, volume(reduced).high))
            monoid, terms = _SELECTING[kind], [value, place]
        else:
            monoid, terms = monoids.EXP_SUM, [value, ops.const(1, value.dtype)]
        terms[0] = monoid.masked(tuple(terms), guard)[0]
        how = axes, tuple(terms), reduced, monoid, self._precision(term.dtype)
        if len(terms) == 1 and self._stored_type(dtype) is value.dtype:
            return [Reduce((tensor_over(self.name, value.dtype, axes),), *how)]
        state = tuple(tensor_over(f"{self.name}.{i}", part.dtype, axes) for i, part in enumerate(terms))
        result = state[-1].read(axes)
        if monoid is monoids.EXP_SUM:
            peak = state[0].read(axes)
            result = ops.where(ops.is_inf(peak), peak, peak + ops.apply(Prim.LOG, result))
        return [Reduce(state, *how), self._map(axes, Value(result, dtype))]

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
        return Write((result,), tuple(translator.ranges.domain), (expr,), tuple(indices), guard, monoid)
