"""Constructors for expressions. They fold constants, and apply only rules that keep NaN, inf and -0."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from ricci.ir import index, meaning
from ricci.ir.dtypes import BOOL, FLOAT32, INDEX, DType
from ricci.ir.expr import Expr, Operand, Symbol, node, substitute
from ricci.ir.prims import COMPARISONS, Prim

TRUE, FALSE = node(Prim.CONST, BOOL, (), True), node(Prim.CONST, BOOL, (), False)
ZERO, ONE = index.constant(0), index.constant(1)


def const(value: float, dtype: DType = INDEX) -> Expr:
    """The value as `dtype` holds it: rounded, or wrapped."""
    if dtype is INDEX:
        return index.constant(int(value))
    if dtype is BOOL:
        return TRUE if value else FALSE
    if dtype.is_float and value == 0:  # needs no rounding, and so no import of ml_dtypes
        return node(Prim.CONST, dtype, (), float(value))
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return node(Prim.CONST, dtype, (), float(meaning.convert(float(value), dtype)))
    low = dtype.limits[0]
    return node(Prim.CONST, dtype, (), (int(value) - low) % 2**dtype.bits + low)


def lift(value: Operand, dtype: DType = INDEX) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def symbol(op: Prim, name: str, dtype: DType, lanes: int = 1) -> Expr:
    return node(op, dtype, (), Symbol(name, *dtype.limits), lanes)


def counter(op: Prim, name: str, low: int, high: int, hint: int = 0) -> Expr:
    """An exact integer symbol in [low, high]."""
    return const(low) if low >= high else node(op, INDEX, (), Symbol(name, low, high, hint))


def axis(name: str, extent: Expr) -> Expr:
    return node(Prim.AXIS, INDEX, (), Symbol(name, 0, max(0, extent.high - 1), extent=extent))


def extent(of: Expr) -> Expr:
    found: Expr = of.attr.extent
    return found


def lane(lanes: int) -> Expr:
    return node(Prim.LANE, INDEX, (), Symbol("lane", 0, lanes - 1), lanes) if lanes > 1 else ZERO


def hint(size: Expr) -> int:
    """The value of an expression of sizes that schedules should plan for."""
    return int(substitute(size, {s: const(s.attr.hint) for s in size.free}).high)


def apply(op: Prim, *operands: Operand) -> Expr:
    """An operation on operands of one type, which Python numbers take on."""
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    args = tuple([lift(operand, dtype) for operand in operands])
    return make(op, BOOL if op in COMPARISONS else dtype, args)


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    if (value.dtype.is_narrow or dtype.is_narrow) and FLOAT32 not in (value.dtype, dtype):
        value = cast(value, FLOAT32)
    return make(Prim.CAST, dtype, (value,))


def bitcast(value: Expr, dtype: DType) -> Expr:
    return make(Prim.BITCAST, dtype, (value,))


def where(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    dtype = next((side.dtype for side in (chosen, other) if isinstance(side, Expr)), INDEX)
    return make(Prim.WHERE, dtype, (condition, lift(chosen, dtype), lift(other, dtype)))


def equal(a: Operand, b: Operand) -> Expr:
    return apply(Prim.EQ, a, b)


def unequal(a: Operand, b: Operand) -> Expr:
    return apply(Prim.NE, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(Prim.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply(Prim.MAX, a, b)


def is_nan(value: Expr) -> Expr:
    return unequal(value, value) if value.dtype.is_float else FALSE


def is_inf(value: Expr) -> Expr:
    return equal(abs(value), np.inf) if value.dtype.is_float else FALSE


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(Expr.__and__, conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(Expr.__or__, conditions, FALSE)


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(Expr.__mul__, factors, ONE)


def ceil_divide(a: Operand, b: Operand) -> Expr:
    return (lift(a) + b - 1) // b


def operands_of(op: Prim, expr: Expr) -> list[Expr]:
    """The leaves of a tree of one associative operation, left to right, without repeats of a condition."""
    leaves, stack, seen = [], [expr], set()
    while stack:
        top = stack.pop()
        if top.op is op and top not in seen:
            stack += reversed(top.args)
        elif top not in seen or top.dtype is not BOOL:
            leaves.append(top)
        seen.add(top)
    return leaves


def rebuild(old: Expr, args: tuple[Expr, ...]) -> Expr:
    if args == old.args:
        return old
    fixes_lanes = old.op in (Prim.PACK, Prim.SPLAT, Prim.EXTRACT, Prim.ANY, Prim.LOAD_RUN)
    return (
        node(old.op, old.dtype, args, old.attr, old.lanes)
        if fixes_lanes
        else make(old.op, old.dtype, args, old.attr)
    )


def make(op: Prim, dtype: DType, args: tuple[Expr, ...], attr: Any = None) -> Expr:
    if op is Prim.POLY:
        return index.weighted_sum(list(zip(attr[0], args)), attr[1])
    if args and args[0].dtype is INDEX and (normal := index.simplified(op, args)) is not None:
        return normal
    if op in meaning.COMPUTABLE and all(arg.op is Prim.CONST for arg in args):
        return _folded(op, dtype, args)
    simpler = _simplified(op, dtype, args)
    return node(op, dtype, args, attr) if simpler is None else simpler


def _folded(op: Prim, dtype: DType, args: tuple[Expr, ...]) -> Expr:
    if op is Prim.CAST and not args[0].dtype.is_float:
        return const(args[0].attr, dtype)
    with np.errstate(all="ignore"):
        value = meaning.compute(op, dtype, None, [np.asarray(arg.attr, arg.dtype.numpy) for arg in args])
    return const(value.item(), dtype)


def _is(expr: Expr, value: float) -> bool:
    return expr.op is Prim.CONST and bool(expr.attr == value)


def _simplified(op: Prim, dtype: DType, args: tuple[Expr, ...]) -> Expr | None:
    match op, args:
        case ((Prim.AND | Prim.OR), (a, b)):
            neutral, absorbing = (TRUE, FALSE) if op is Prim.AND else (FALSE, TRUE)
            if absorbing in args:
                return absorbing
            return (
                b if a is neutral else a if b is neutral or a is b or (a.op is op and b in a.args) else None
            )
        case Prim.NOT, (a,) if a.op is Prim.NOT:
            return a.args[0]
        case Prim.NOT, (a,) if a.op is Prim.NEGATIVE:
            return a.args[0] >= 0
        case Prim.WHERE, (condition, a, b):
            if condition.is_const or a is b:
                return b if condition is FALSE else a
            if dtype is BOOL:
                return (condition & a) | (~condition & b)
        case Prim.CHECK, (value, ok) if ok is TRUE:
            return value
        case Prim.LOAD, (_, mask) if mask is FALSE:
            return const(0, dtype)
        case ((Prim.CAST | Prim.BITCAST), (a,)):
            return _simplified_cast(op, dtype, a)
        case Prim.MUL, (a, b) if _is(a, 1) or _is(b, 1):
            return b if _is(a, 1) else a
        case ((Prim.ADD | Prim.BIT_OR | Prim.BIT_XOR), (a, b)) if not dtype.is_float:
            return b if _is(a, 0) else a if _is(b, 0) else None
        case ((Prim.SUB | Prim.SHL | Prim.SHR), (a, b)) if not dtype.is_float and _is(b, 0):
            return a
        case ((Prim.MAX | Prim.MIN), (a, b)):
            unit = dtype.limits[op is Prim.MIN]
            return b if _is(a, unit) else a if _is(b, unit) or a is b else None
        case ((Prim.LT | Prim.LE), (a, b)) if a.dtype.is_integer:
            strict = op is Prim.LT
            return TRUE if a.high + strict <= b.low else FALSE if a.low + strict > b.high else None
        case ((Prim.EQ | Prim.NE), (a, b)) if a.dtype.is_integer and (a.high < b.low or b.high < a.low):
            return const(op is Prim.NE, BOOL)
    return None


def _simplified_cast(op: Prim, dtype: DType, value: Expr) -> Expr | None:
    if value.dtype is dtype:
        return value
    if op is Prim.CAST and dtype is BOOL:
        return unequal(value, 0)
    if value.op is not op:
        return None
    inner = value.args[0]
    if op is Prim.BITCAST:
        return bitcast(inner, dtype)
    if inner.dtype.is_integer and value.dtype.is_integer and value.dtype.holds(inner.low, inner.high):
        return cast(inner, dtype)
    widened = inner.dtype.is_float and value.dtype.is_float and inner.dtype.bits < value.dtype.bits
    return inner if widened and inner.dtype is dtype else None
