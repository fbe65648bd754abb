"""Finds the maxima that are subtracted only to keep exponentials in range.

No output depends on such a value, so its gradient would be a sum of terms that cancel. The proof adds an
unknown `c` to it, and follows what that does to every later value.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

from ricci.ir import monoids
from ricci.ir.expr import Expr, substitute, walk
from ricci.ir.prims import Prim
from ricci.ir.tensor import Map, Program, Ragged, Reduce, Scan, Statement, Tensor, Write


@dataclass(frozen=True)
class _Change:
    """Adds `amount * c`, or multiplies by `exp(amount * c)`. Each element of the maximum has its own `c`."""

    amount: Fraction = Fraction(0)
    scales: bool = False
    element: tuple[Expr, ...] = ()

    def by(self, factor: float) -> "_Change":
        return replace(self, amount=self.amount * Fraction(factor)) if factor and self.amount else _NONE


_NONE = _Change()


def find_stabilisers(program: Program) -> set[Tensor]:
    found = {
        s.results[0]
        for s in program.statements
        if isinstance(s, Reduce | Ragged | Scan) and s.monoid is monoids.EXP_SUM
    }
    for place, statement in enumerate(program.statements):
        is_maximum = (
            statement.monoid is monoids.MAX
            if isinstance(statement, Reduce)
            else isinstance(statement, Map) and statement.values[0].op is Prim.MAX
        )
        if is_maximum and statement.results[0].dtype.is_float and _is_stabiliser(program, place):
            found.add(statement.results[0])
    return found


def _is_stabiliser(program: Program, place: int) -> bool:
    first = program.statements[place]
    changes = {first.results[0]: (first.axes, _Change(Fraction(1), False, first.axes))}
    for statement in program.statements[place + 1 :]:
        if not changes.keys().isdisjoint(statement.sources):
            change = _of_statement(statement, changes)
            if change is None:
                return False
            if change.amount:
                changes[statement.results[0]] = statement.axes, change
    return program.kept.isdisjoint(changes)


def _of_statement(
    statement: Statement, changes: dict[Tensor, tuple[tuple[Expr, ...], _Change]]
) -> _Change | None:
    known: dict[Expr, _Change] = {}
    for node in walk(statement.exprs):
        if node.op is Prim.READ and node.attr in changes:
            axes, own = changes[node.attr]
            known[node] = replace(
                own, element=tuple(substitute(i, dict(zip(axes, node.args))) for i in own.element)
            )
        elif (found := _of_node(node, [known[arg] for arg in node.args])) is not None:
            known[node] = found
        else:
            return None
    change = known[statement.values[0]]
    if all(known[expr] == _NONE for expr in statement.exprs):
        return None if isinstance(statement, Write) and statement.target in changes else _NONE
    if isinstance(statement, Map):
        return change
    if not isinstance(statement, Reduce) or any(
        not i.free.isdisjoint(statement.reduced) for i in change.element
    ):
        return None
    passes = statement.monoid in (monoids.MAX, monoids.MIN) or (
        statement.monoid is monoids.SUM and change.scales
    )
    return change if passes else None


def _joined(a: _Change, b: _Change, scales: bool) -> _Change | None:
    """The sum of two shifts, or the product of two scalings."""
    present = [change for change in (a, b) if change.amount]
    if any(change.scales != scales or change.element != present[0].element for change in present):
        return None
    return replace(present[0], amount=a.amount + b.amount) if a.amount + b.amount else _NONE


def _is_fixed_by(value: Expr, change: _Change) -> bool:
    return value.is_const and abs(value.attr) == (0 if change.scales else float("inf"))


def _of_node(node: Expr, args: list[_Change]) -> _Change | None:
    if all(change == _NONE for change in args):
        return _NONE
    match node.op, args:
        case Prim.CAST, [a] if node.dtype.is_float:
            return a
        case Prim.NEG, [a]:
            return a if a.scales else a.by(-1)
        case Prim.EXP, [a] if not a.scales:
            return replace(a, scales=True)
        case Prim.LOG, [a] if a.scales:
            return replace(a, scales=False)
        case ((Prim.ADD | Prim.SUB), [a, b]):
            return (
                a if a == b and a.scales else _joined(a, b.by(1 if node.op is Prim.ADD else -1), scales=False)
            )
        case ((Prim.MUL | Prim.DIV), [a, b]):
            factor = node.args[1]
            if not a.scales and factor.is_const and 0 < abs(factor.attr) < float("inf"):
                return a.by(factor.attr if node.op is Prim.MUL else 1 / factor.attr)
            return _joined(a, b.by(1 if node.op is Prim.MUL else -1), scales=True)
        case ((Prim.MAX | Prim.MIN), [a, b]) if a == b:
            return a
        case Prim.WHERE, [_, a, b]:
            return (
                a if a == b or _is_fixed_by(node.args[2], a) else b if _is_fixed_by(node.args[1], b) else None
            )
        case ((Prim.EQ | Prim.NE), [a, _]) if _is_fixed_by(node.args[1], a):
            return _NONE
    return None
