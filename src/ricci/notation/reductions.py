"""The right side of an assignment such as `+=!`: a plain reduction, a ragged one, a scan or a ranking."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from ricci.errors import ArgumentError, LimitError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT8, INT64, TFLOAT32, DType, promote, smallest_int
from ricci.ir.expr import Expr
from ricci.ir.faults import without_checks
from ricci.ir.prims import Prim
from ricci.ir.ranking import MOST_RANKS, ranked
from ricci.ir.tensor import (
    Ragged,
    Reduce,
    Scan,
    Span,
    Statement,
    Tensor,
    place_among,
    position,
    tensor_over,
    volume,
)
from ricci.notation.expressions import Translator
from ricci.notation.syntax import REDUCTIONS, Assignment, in_text_order
from ricci.notation.values import Value

if TYPE_CHECKING:
    from ricci.notation.script import Script
PLAIN = {
    m.name: m for m in (monoids.SUM, monoids.PRODUCT, monoids.MAX, monoids.MIN, monoids.ALL, monoids.ANY)
}
_SELECTING = {m.name: m for m in (monoids.ARGMAX, monoids.ARGMIN)}


class Reduction:
    def __init__(
        self,
        script: Script,
        assignment: Assignment,
        translator: Translator,
        annotation: DType | None,
        span: Span | None,
    ) -> None:
        self.script, self.source, self.name = script, script.source, assignment.name
        self.assignment, self.translator, self.annotation, self.span = (
            assignment,
            translator,
            annotation,
            span,
        )

    def over(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> tuple[list[Statement], Value]:
        """The statements that make a monoid's states, and the result in terms of those."""
        return (self._top if self.assignment.operator == "argtop=" else self._reduce)(axes, reduced)

    def _top(self, axes: tuple[Expr, ...], reduced: tuple[Expr, ...]) -> tuple[list[Statement], Value]:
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
        return statements, Value(place, INT64)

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
        if kind in PLAIN:
            monoid, terms = PLAIN[kind], [value]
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
