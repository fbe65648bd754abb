"""The work that a program asks for, whatever its kernels do: the numerators of GB/s and GFLOP/s."""

from collections import Counter
from collections.abc import Iterable

from ricci.ir.expr import Expr, walk
from ricci.ir.interpreter import Bindings, value_of
from ricci.ir.prims import TRANSCENDENTALS, Prim
from ricci.ir.tensor import Map, Program, Statement, Tensor, Write, volume

_ARITHMETIC = TRANSCENDENTALS | {
    *(Prim.ADD, Prim.SUB, Prim.MUL, Prim.DIV, Prim.FLOORDIV, Prim.MOD, Prim.NEG, Prim.ABS),
    *(Prim.MAX, Prim.MIN, Prim.SQRT, Prim.RSQRT, Prim.FLOOR, Prim.CEIL, Prim.RINT),
}


def _needed(program: Program) -> list[Statement]:
    wanted, needed = program.kept, []
    for statement in reversed(program.statements):
        if wanted.intersection(statement.results):
            needed.append(statement)
            wanted.update(statement.sources)
    return needed


def _points(statement: Statement, exprs: Iterable[Expr], sizes: Bindings) -> int:
    """Only the axes that the expressions depend on count: along the others their values repeat."""
    used = {symbol for expr in exprs for symbol in expr.free}
    return int(value_of(volume(axis for axis in statement.domain if axis in used), sizes))


def operations(program: Program, sizes: Bindings) -> int:
    """Each operator or function counts once, as does each term that is combined into a result."""
    total = 0
    for statement in _needed(program):
        for expr in walk(statement.values):
            if expr.op in _ARITHMETIC and expr.dtype.kind != "index":
                total += _points(statement, [expr], sizes)
        if not isinstance(statement, Map) and statement.monoid:
            total += _points(statement, statement.domain, sizes)
    return total


def bytes_moved(program: Program, sizes: Bindings) -> int:
    """Inputs read once and outputs written once. A gather or a scatter may touch only part of a tensor."""
    read: Counter[Tensor] = Counter()
    written = Counter({t.storage: int(value_of(t.count, sizes)) for t in program.outputs})
    for tensor in program.inputs:
        del written[tensor]
    for statement in _needed(program):
        for access in statement.reads:
            if access.attr.storage in program.inputs:
                read[access.attr.storage] += _points(statement, [access], sizes)
        if isinstance(statement, Write) and statement.target.storage in program.inputs:
            touched = _points(statement, statement.indices, sizes)
            written[statement.target.storage] += touched
            read[statement.target.storage] += touched if statement.monoid else 0
    counts = [*read.items(), *written.items()]
    return sum(min(count, int(value_of(t.count, sizes))) * t.dtype.size for t, count in counts)
