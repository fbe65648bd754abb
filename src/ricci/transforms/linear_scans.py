"""Turns a recurrence `h[T] = a * h[T - 1] + b` into a scan, whose steps need not wait for each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from ricci.ir import monoids, ops
from ricci.ir.dtypes import INT32
from ricci.ir.expr import Expr, Rewriter, substitute, walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Recur, Reduce, Scan, Statement, own_indices, tensor_over, volume

_FEWEST_STEPS = 32
_STORING_COSTS = 16  # a scan stores a state that would stay on chip, which pays only on an emptier device


def scan_linear_recurrences(program: Program, filling_rows: int) -> Program:
    """`filling_rows` keep the device busy, even if each takes its steps in turn."""
    readers, kept = program.readers(), program.kept

    def faster(statement: Statement) -> Statement:
        if not isinstance(statement, Recur) or ops.hint(ops.extent(statement.along)) < _FEWEST_STEPS:
            return statement
        (result,), along = statement.results, statement.along
        rows = ops.hint(volume(axis for axis in statement.axes if axis is not along))
        if result not in kept and all(isinstance(reader, Reduce) for reader in readers[result]):
            rows *= _STORING_COSTS
        is_contiguous = result.strides[statement.axes.index(along)] is ops.ONE  # its rows then lie far apart
        return ((rows < filling_rows or is_contiguous) and _as_scan(statement)) or statement

    return program.with_statements(map(faster, program.statements))


def _as_scan(statement: Recur) -> Scan | None:
    (result,), (value,), axes, along = statement.results, statement.values, statement.axes, statement.along
    earlier = result.read(i - 1 if i is along else i for i in own_indices(axes))
    if statement.monoid or [read for read in statement.reads if read.attr is result] != [earlier]:
        return None
    later = ops.counter(Prim.VALUE, "later", 1, along.high + 1)  # so that conditions on the first step fold
    at_later, back = Rewriter(known={along: later}), Rewriter(known={later: along})
    if not (result.dtype.is_float or result.dtype.is_integer) or not (
        line := _line(*map(at_later, (value, earlier)))
    ):
        return None
    zero, origins = ops.const(0, value.dtype), statement.origins
    slope, rest = (zero if part is None else back(part) for part in (line.slope, line.rest))
    addend = ops.where(along < 1, substitute(value, {earlier: zero}), rest)
    if slope is ops.const(1, value.dtype) and line.reads is ops.TRUE:
        return Scan((result,), axes, (addend,), along, monoids.SUM, origins=origins)
    slope = ops.where(along < 1, zero, slope)
    terms = [ops.where(ops.is_nan(slope), slope, addend), slope]
    terms += [] if line.reads is ops.TRUE else [ops.cast((along > 0) & back(line.reads), INT32)]
    others = (tensor_over(f"{result.name}.factor{i}", term.dtype, axes) for i, term in enumerate(terms[1:]))
    return Scan((result, *others), axes, tuple(terms), along, monoids.LINEAR, origins=origins)


@dataclass(frozen=True)
class _Line:
    """`slope * h + rest`, where None is a part that is absent. Unless `reads` holds, `h` plays no part."""

    slope: Expr | None
    rest: Expr | None
    reads: Expr


def _line(value: Expr, earlier: Expr) -> _Line | None:
    lines = {earlier: _Line(ops.const(1, earlier.dtype), None, ops.TRUE)}
    for node in walk([value], [earlier]):
        if any(arg in lines for arg in node.args):
            operands = [lines.get(arg, _Line(None, arg, ops.FALSE)) for arg in node.args]
            if not (line := _applied(node, operands)):
                return None
            lines[node] = line
    return lines.get(value)


def _applied(node: Expr, operands: Sequence[_Line]) -> _Line | None:
    def each(parts: Sequence[Expr | None]) -> Expr | None:
        if all(part is None for part in parts):
            return None
        if node.op is Prim.ADD and None in parts:
            return next(part for part in parts if part is not None)
        filled = tuple(ops.const(0, node.dtype) if part is None else part for part in parts)
        return ops.rebuild(node, node.args[: len(node.args) - len(parts)] + filled)

    def scaled(line: _Line, place: int) -> _Line:
        def by_the_other(part: Expr | None) -> Expr | None:
            return (
                None
                if part is None
                else ops.rebuild(node, (*node.args[:place], part, *node.args[place + 1 :]))
            )

        return _Line(by_the_other(line.slope), by_the_other(line.rest), line.reads)

    match node.op, operands:
        case Prim.ADD | Prim.SUB | Prim.NEG, lines:
            reads = ops.any_of(line.reads for line in lines)
        case Prim.WHERE, [_Line(None), *lines]:
            reads = ops.where(node.args[0], lines[0].reads, lines[1].reads)
        case Prim.MUL | Prim.DIV, [line, _Line(None)]:
            return scaled(line, 0)
        case Prim.MUL, [_Line(None), line]:
            return scaled(line, 1)
        case _:
            return None
    return _Line(each([line.slope for line in lines]), each([line.rest for line in lines]), reads)
