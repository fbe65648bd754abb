"""Finds the axes of a statement, and their extents."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ricci.errors import ArgumentError, LimitError
from ricci.ir import ops
from ricci.ir.dtypes import BOOL, INDEX, INT32
from ricci.ir.expr import Expr, walk
from ricci.ir.prims import Prim
from ricci.ir.prover import of_sizes
from ricci.ir.tensor import ENDLESS, Tensor
from ricci.notation.expressions import Scope, Translator
from ricci.notation.limits import HIGHEST_RANK, LARGEST_SIZE
from ricci.notation.ranges import Ranges
from ricci.notation.source import Source
from ricci.notation.syntax import Assignment, in_text_order, is_axis_name, name_of, subscripts

if TYPE_CHECKING:
    from ricci.notation.script import Script

# Each kernel works out its extents from the sizes, so a longer chain of them would take quadratic time.
_DEEPEST = 32
_POLYNOMIAL = (Prim.POLY, Prim.PRODUCT, Prim.MUL)


def bind_axes(script: Script, statement: Assignment, translator: Translator) -> list[ast.Name]:
    """Gives the translator the statement's axes. Returns the first place at which it runs over each."""
    writes, source = script.writes(statement), script.source
    nodes = in_text_order(*([statement.left] if writes else subscripts(statement.left)), statement.right)
    bounded, ragged = {extent.axis.id for extent in statement.extents}, statement.range
    offsets = in_text_order(ragged.call) if ragged else []
    own = [] if writes else statement.own_reads
    extents = _Extents(script, bounded, translator)
    tables = {name_of(node) for node in offsets if isinstance(node, ast.Subscript)}
    reads = [node for node in nodes + offsets if isinstance(node, ast.Subscript) and node not in own]
    extents.from_reads([read for read in reads if name_of(read) not in tables])
    extents.from_offsets([read for read in reads if name_of(read) in tables])
    if ragged and ragged.axis.id not in translator.axes:
        translator.axes[ragged.axis.id] = ops.axis(ragged.axis.id, ENDLESS)
    for clause in statement.extents:
        name, node = clause.axis.id, clause.size or clause.value
        if name in translator.axes:
            raise source.error(clause.axis, f"`{name}` is given an extent twice", "Remove one.")
        extent = translator.extent(node)
        if not of_sizes(extent):
            raise source.error(
                node, "an extent must follow from sizes alone", "Use numbers, sizes and `x.size(0)`."
            )
        if _nesting(extent, translator.scope.nesting) > _DEEPEST:
            problem = f"the extent of `{name}` nests over {_DEEPEST} quotients, minima and the like"
            raise source.error(node, problem, "Compute the size outside, and pass it.", LimitError)
        cure = "An extent is at least 0: pass larger tensors, or bound it with `max(..., 0)`."
        fault = source.fault(ArgumentError, node, f"the extent of `{name}` would be ", extent, cure=cure)
        translator.ranges.require(extent >= 0, fault)
        _refuse_if_large(source, name, node, extent)
        translator.axes[name] = ops.axis(name, _bounded(extent, node, translator))
    if own:  # until its type is known, the result is only a shape
        left = [translator.index(node) for node in subscripts(statement.left)]
        shape = tuple(ops.extent(axis) if axis.op is Prim.AXIS else ops.ONE for axis in left)
        translator.scope.tensors[statement.name] = Tensor(statement.name, BOOL, shape)
        extents.from_reads(own)

    nodes += [*offsets, ragged.axis] if ragged else []
    measured = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "val"}
    uses = [node for node in nodes if isinstance(node, ast.Name) and node not in measured]
    if statement.operator != "=":
        uses += [clause.axis for clause in statement.extents]
    first = {use.id: use for use in reversed(uses) if use.id in translator.axes}
    if len(first) > HIGHEST_RANK:
        raise source.error(
            statement.left, f"the statement has more than {HIGHEST_RANK} axes", kind=LimitError
        )
    ordered = sorted(first.values(), key=lambda use: use.col_offset)
    translator.ranges.domain = [translator.axes[use.id] for use in ordered]
    return ordered


def check_constant_extents(source: Source, statement: Assignment) -> None:
    """An extent without names needs no other statement, so it can be refused before they are read."""
    translator = Translator(Scope(source, {}, {}), Ranges([]))
    for clause in statement.extents:
        if not any(isinstance(node, ast.Name) for node in ast.walk(clause.value)):
            _refuse_if_large(source, clause.axis.id, clause.value, translator.extent(clause.value))


def _refuse_if_large(source: Source, axis: str, node: ast.expr, extent: Expr) -> None:
    if extent.low > LARGEST_SIZE:
        raise source.error(node, f"the extent of `{axis}` is above the limit of 2**40", kind=LimitError)


def _bounded(extent: Expr, node: ast.expr, translator: Translator) -> Expr:
    """An axis takes its type from its extent's bounds, which say nothing once bits or powers are computed.

    So such an extent must fit int32, or else the op compiles for the one shape.
    """
    if INT32.holds(extent.low, extent.high) or all(part.dtype in (INDEX, BOOL) for part in walk([extent])):
        return extent
    most = ops.const(int(INT32.limits[1]))
    problem = "with variable sizes, this extent has a limit of 2**31 - 1"
    translator.ranges.require(extent <= most, translator.source.fault(LimitError, node, problem))
    return ops.apply(Prim.MIN, ops.apply(Prim.MAX, extent, ops.ZERO), most)


def _nesting(extent: Expr, known: dict[Expr, int]) -> int:
    """Sums and products do not count, since they flatten."""
    for part in walk([extent], known):
        step = 0 if part.op in _POLYNOMIAL else 1
        known[part] = max((known[arg] + step for arg in part.args), default=0)
    return known[extent]


class _Extents:
    """Those that follow from the dimensions which an axis indexes."""

    def __init__(self, script: Script, bounded: set[str], translator: Translator) -> None:
        self.script, self.bounded, self.translator = script, bounded, translator
        self.found: dict[str, tuple[Expr, str]] = {}

    def from_reads(self, reads: Sequence[ast.Subscript]) -> None:
        for index, size, place in self._dimensions(reads):
            if isinstance(index, ast.Name):
                self._add(index, size, place)

    def from_offsets(self, reads: Sequence[ast.Subscript]) -> None:
        """`ptr[R]` and `ptr[R + 1]` give `R` one point less than `ptr` has."""
        furthest: dict[tuple[str, str], tuple[int, ast.Name, Expr]] = {}
        for index, size, place in self._dimensions(reads):
            match index:
                case ast.Name() as axis:
                    ahead = 0
                case ast.BinOp(ast.Name() as axis, ast.Add(), ast.Constant(int(ahead))) | ast.BinOp(
                    ast.Constant(int(ahead)), ast.Add(), ast.Name() as axis
                ):
                    pass
                case _:
                    continue
            if ahead >= furthest.get((axis.id, place), (0,))[0]:
                furthest[axis.id, place] = ahead, axis, size
        for (_, place), (ahead, axis, size) in furthest.items():
            if ahead and self._is_open(axis):
                problem = "there are ", size, f" offsets{place}, and even no rows need {ahead}"
                self.translator.ranges.require(
                    size >= ahead, self.script.source.fault(ArgumentError, axis, *problem)
                )
            self._add(axis, size - ahead, f" by the offsets{place}" if ahead else place)

    def _dimensions(self, reads: Sequence[ast.Subscript]) -> Iterator[tuple[ast.expr, Expr, str]]:
        for read in reads:
            for dimension, (index, size) in enumerate(
                zip(subscripts(read), self.translator.tensor(read).shape)
            ):
                yield index, size, f" in dimension {dimension} of `{name_of(read)}`"

    def _is_open(self, name: ast.Name) -> bool:
        return is_axis_name(name.id) and name.id not in self.bounded and name.id not in self.script.constants

    def _add(self, axis: ast.Name, size: Expr, here: str) -> None:
        if not self._is_open(axis):
            return
        extent, there = self.found.setdefault(axis.id, (size, here))
        self.translator.axes[axis.id] = ops.axis(axis.id, extent)
        if extent is not size:
            problem = (f"the axis `{axis.id}` has size ", extent, f"{there}, but ", size, here)
            cure = f"Pass tensors that agree, or add `where {axis.id} in ...`."
            fault = self.script.source.fault(ArgumentError, axis, *problem, cure=cure)
            self.translator.ranges.require(ops.equal(extent, size), fault)
