"""The expression node. Nodes are immutable and interned, so equal expressions are one object."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from ricci import forks
from ricci.ir import intervals
from ricci.ir.dtypes import DType
from ricci.ir.prims import SYMBOLS, Prim

Operand: TypeAlias = "Expr | int | float"


class Symbol(NamedTuple):
    name: str
    low: Any  # inclusive bounds
    high: Any
    hint: int = 0  # the value of a size that schedules plan for
    extent: Expr | None = None  # of an axis


class Expr:
    """Build these with `ops`, which simplifies. `==` is identity; compare values with `ops.equal`."""

    __slots__ = (
        "__weakref__",
        "args",
        "attr",
        "dtype",
        "free",
        "high",
        "is_const",
        "lanes",
        "low",
        "op",
        "order",
    )

    op: Prim
    dtype: DType
    args: tuple[Expr, ...]
    attr: Any
    is_const: bool
    lanes: int  # a scalar operand of a vector operation is broadcast
    free: frozenset[Expr]  # the symbols that it depends on
    low: Any  # inclusive bounds of its value
    high: Any
    order: int  # a sort key that is the same in every process, so that generated text is too

    def __repr__(self) -> str:
        from ricci.ir.printer import show

        return show(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.dtype, self.args, self.attr, self.lanes)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; compare it with TRUE or FALSE")

    def __add__(self, other: Operand) -> Expr:
        return ops.apply(Prim.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return ops.apply(Prim.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return ops.apply(Prim.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return ops.apply(Prim.SUB, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return ops.apply(Prim.MUL, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return ops.apply(Prim.MUL, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return ops.apply(Prim.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return ops.apply(Prim.DIV, other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return ops.apply(Prim.FLOORDIV, self, other)

    def __mod__(self, other: Operand) -> Expr:
        return ops.apply(Prim.MOD, self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return ops.apply(Prim.SHL, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return ops.apply(Prim.SHR, self, other)

    def __neg__(self) -> Expr:
        return ops.apply(Prim.NEG, self)

    def __abs__(self) -> Expr:
        return ops.apply(Prim.ABS, self)

    def __and__(self, other: Operand) -> Expr:
        return ops.apply(Prim.AND if self.dtype.kind == "bool" else Prim.BIT_AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return ops.apply(Prim.OR if self.dtype.kind == "bool" else Prim.BIT_OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return ops.apply(Prim.BIT_XOR, self, other)

    def __invert__(self) -> Expr:
        return ops.apply(Prim.NOT if self.dtype.kind == "bool" else Prim.BIT_NOT, self)

    def __lt__(self, other: Operand) -> Expr:
        return ops.apply(Prim.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return ops.apply(Prim.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return ops.apply(Prim.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return ops.apply(Prim.LE, other, self)


# Written out, since a WeakValueDictionary would take a fifth of the time of a compilation.
_interned: dict[tuple[Any, ...], weakref.ref[Expr]] = {}
_interning = forks.brief_lock()
_NOTHING: frozenset[Expr] = frozenset()


def _forget(
    key: tuple[Any, ...], dead: weakref.ref[Expr], table: Any = _interned, lock: Any = _interning
) -> None:
    with lock:
        if table.get(key) is dead:
            del table[key]


@lru_cache(maxsize=4096)
def _label(op: Prim, attribute: str) -> int:
    return zlib.crc32(f"{op}{attribute}".encode())


def node(op: Prim, dtype: DType, args: tuple[Expr, ...] = (), attr: Any = None, lanes: int = 0) -> Expr:
    """The node exactly as given. `lanes` defaults to that of the widest operand."""
    if not lanes:
        lanes = 1
        for arg in args:
            if arg.lanes > lanes:
                lanes = arg.lanes
    # As floats, 0.0 equals -0.0 and NaN equals nothing.
    key = (op, dtype, args, repr(attr) if type(attr) is float else attr, lanes)
    if (known := _interned.get(key)) and (found := known()) is not None:
        return found
    new = Expr()
    new.op, new.dtype, new.args, new.attr, new.lanes = op, dtype, args, attr, lanes
    free = frozenset([new]) if op in SYMBOLS else _NOTHING
    order = [_label(op, str(getattr(attr, "name", attr)))]
    for arg in args:
        order.append(arg.order)
        if not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
    new.free, new.order, new.is_const = free, hash(tuple(order)), not args and op is Prim.CONST
    new.low, new.high = intervals.bounds(new)
    reference = weakref.ref(new, partial(_forget, key))
    with _interning:
        if (found := _interned.setdefault(key, reference)()) is None:
            _interned[key], found = reference, new
    return found


def walk(roots: Iterable[Expr], skip: Container[Expr] = ()) -> Iterator[Expr]:
    """Each node once, operands first. Iterative, since fused expressions can be very deep."""
    seen: set[Expr] = set()
    parents: list[Expr] = []
    pending = [iter(list(roots))]
    while pending:
        for expr in pending[-1]:
            if expr not in seen and expr not in skip:
                seen.add(expr)
                parents.append(expr)
                pending.append(iter(expr.args))
                break
        else:
            pending.pop()
            if parents:
                yield parents.pop()


def find(roots: Iterable[Expr], op: Prim) -> list[Expr]:
    return [expr for expr in walk(roots) if expr.op is op]


class Rewriter:
    """Rebuilds expressions bottom-up, simplifying. It remembers its work, so shared parts stay shared.

    `rule(old, new)` sees each node before and after its operands were rewritten, and gives the result.
    """

    def __init__(
        self, rule: Callable[[Expr, Expr], Expr] | None = None, known: Mapping[Expr, Expr] | None = None
    ) -> None:
        self.rule = rule
        self.done = dict(known or {})

    def __call__(self, root: Expr) -> Expr:
        done, rule = self.done, self.rule
        if root not in done:
            for old in walk([root], done):
                args = tuple(map(done.__getitem__, old.args))
                new = old if args == old.args else ops.rebuild(old, args)
                done[old] = rule(old, new) if rule else new
        return done[root]


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    changes = {old: new for old, new in replacements.items() if old is not new}
    return Rewriter(known=changes)(expr) if changes else expr


from ricci.ir import ops  # noqa: E402
