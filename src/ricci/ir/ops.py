"""Constructors for expressions. They fold constants, and apply only rules that keep NaN, inf and -0."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ricci.ir import index, meaning
from ricci.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INDEX, UINT32, UNSIGNED, DType
from ricci.ir.expr import Expr, Operand, Symbol, node, substitute
from ricci.ir.prims import COMPARISONS, Prim

TRUE, FALSE = node(Prim.CONST, BOOL, (), True), node(Prim.CONST, BOOL, (), False)
ZERO, ONE = node(Prim.CONST, INDEX, (), 0), node(Prim.CONST, INDEX, (), 1)
MOST_POINTS = 2**62  # bounds a statement, and so its axes and subscripts: a kernel counts in 64 bits


def const(value: float, dtype: DType = INDEX) -> Expr:
    """The value as `dtype` holds it: rounded, or wrapped."""
    if dtype is INDEX:
        return index.constant(int(value))
    if dtype is BOOL:
        return TRUE if value else FALSE
    if dtype.is_float and value == 0:  # needs no rounding, and so no import of ml_dtypes
        return node(Prim.CONST, dtype, (), float(value))
    if dtype is BFLOAT16:
        rounded = np.uint32(meaning.bfloat16_bits(float(value)) << 16).view(np.float32)
        return node(Prim.CONST, dtype, (), float(rounded))
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return node(Prim.CONST, dtype, (), float(meaning.convert(float(value), dtype)))
    return node(Prim.CONST, dtype, (), dtype.wrapped(int(value)))


def lift(value: Operand, dtype: DType = INDEX) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def symbol(op: Prim, name: str, dtype: DType, lanes: int = 1) -> Expr:
    return node(op, dtype, (), Symbol(name, *dtype.limits), lanes)


def counter(op: Prim, name: str, low: int, high: int, hint: int = 0) -> Expr:
    """An exact integer symbol in [low, high]."""
    return const(low) if low >= high else node(op, INDEX, (), Symbol(name, low, high, hint))


def axis(name: str, extent: Expr) -> Expr:
    return node(
        Prim.AXIS, INDEX, (), Symbol(name, 0, max(0, min(extent.high, MOST_POINTS) - 1), extent=extent)
    )


def extent(of: Expr) -> Expr:
    found: Expr = of.attr.extent
    return found


def lane(lanes: int) -> Expr:
    return node(Prim.LANE, INDEX, (), Symbol("lane", 0, lanes - 1), lanes) if lanes > 1 else ZERO


def splat(value: Expr, lanes: int) -> Expr:
    return value if value.lanes == lanes else node(Prim.SPLAT, value.dtype, (value,), None, lanes)


@lru_cache(maxsize=1024)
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


def word_of(values: Sequence[Expr]) -> Expr:
    """Elements of one type as they would lie in a 32-bit word of memory."""
    dtype = values[0].dtype
    if dtype.is_narrow and len(values) == 2 == dtype.size and all(v.op is Prim.CAST for v in values):
        return node(Prim.NARROW_PAIR, UINT32, tuple(value.args[0] for value in values), dtype)
    return joined_bits(values)


def joined_bits(values: Sequence[Expr]) -> Expr:
    bits = values[0].dtype.bits
    parts = [cast(bitcast(value, UNSIGNED[bits]), UINT32) << i * bits for i, value in enumerate(values)]
    return reduce(Expr.__or__, parts)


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
    return _product(*factors)


@lru_cache(maxsize=1024)  # a model has few shapes, and passes ask for their volumes at every turn
def _product(*factors: Expr) -> Expr:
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
    if old.op in (Prim.ANY, Prim.EXTRACT) and args[0].lanes == 1:  # the vector has folded to one value
        return args[0]
    if old.op in _FIXED_LANES:
        return node(old.op, old.dtype, args, old.attr, old.lanes)
    return make(old.op, old.dtype, args, old.attr)


def make(op: Prim, dtype: DType, args: tuple[Expr, ...], attr: Any = None) -> Expr:
    if args[0].dtype is INDEX:
        if op is Prim.POLY:
            return index.weighted_sum(list(zip(attr[0], args)), attr[1])
        if (normal := index.simplified(op, args)) is not None:
            return normal
    if args[0].is_const and op in meaning.COMPUTABLE and all(arg.is_const for arg in args):
        return _folded(op, dtype, args)
    simpler = _RULES[op](op, dtype, *args) if op in _RULES else None
    return node(op, dtype, args, attr) if simpler is None else simpler


def _folded(op: Prim, dtype: DType, args: tuple[Expr, ...]) -> Expr:
    if op is Prim.CAST and (dtype.is_float or not args[0].dtype.is_float):
        return const(args[0].attr, dtype)
    with np.errstate(all="ignore"):
        value = meaning.compute(op, dtype, None, [np.asarray(arg.attr, arg.dtype.numpy) for arg in args])
    return const(value.item(), dtype)


def _is(expr: Expr, value: float) -> bool:
    return expr.is_const and bool(expr.attr == value)


def _logic(op: Prim, dtype: DType, a: Expr, b: Expr) -> Expr | None:
    neutral, absorbing = (TRUE, FALSE) if op is Prim.AND else (FALSE, TRUE)
    if absorbing in (a, b):
        return absorbing
    return b if a is neutral else a if b is neutral or a is b or (a.op is op and b in a.args) else None


def _negation(op: Prim, dtype: DType, a: Expr) -> Expr | None:
    return a.args[0] if a.op is op else a.args[0] >= 0 if a.op is Prim.NEGATIVE else None


def _choice(op: Prim, dtype: DType, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.is_const or a is b:
        return b if condition is FALSE else a
    return (condition & a) | (~condition & b) if dtype is BOOL else None


def _without_unit(op: Prim, dtype: DType, a: Expr, b: Expr) -> Expr | None:
    """Adding 0.0 would change -0.0, so it stays."""
    if not (a.is_const or b.is_const) or (dtype.is_float and op is not Prim.MUL):
        return None
    unit = int(op is Prim.MUL)
    return b if _is(a, unit) and op not in (Prim.SUB, Prim.SHL, Prim.SHR) else a if _is(b, unit) else None


def _extreme(op: Prim, dtype: DType, a: Expr, b: Expr) -> Expr | None:
    unit = dtype.limits[op is Prim.MIN]
    return b if _is(a, unit) else a if _is(b, unit) or a is b else None


def _comparison(op: Prim, dtype: DType, a: Expr, b: Expr) -> Expr | None:
    if not a.dtype.is_integer:
        return None
    if op in (Prim.EQ, Prim.NE):
        return const(op is Prim.NE, BOOL) if a.high < b.low or b.high < a.low else None
    strict = op is Prim.LT
    return TRUE if a.high + strict <= b.low else FALSE if a.low + strict > b.high else None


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


_FIXED_LANES = frozenset({Prim.PACK, Prim.SPLAT, Prim.EXTRACT, Prim.ANY, Prim.LOAD_RUN, Prim.WIDE_DIVIDE})
_WITH_UNITS = (Prim.ADD, Prim.SUB, Prim.MUL, Prim.SHL, Prim.SHR, Prim.BIT_OR, Prim.BIT_XOR)
# Each takes the primitive, the type and the operands, and gives a simpler expression or None.
_RULES: dict[Prim, Callable[..., Expr | None]] = {
    Prim.NOT: _negation,
    Prim.WHERE: _choice,
    Prim.CHECK: lambda op, dtype, value, ok: value if ok is TRUE else None,
    Prim.LOAD: lambda op, dtype, offset, mask: const(0, dtype) if mask is FALSE else None,
    **dict.fromkeys((Prim.AND, Prim.OR), _logic),
    **dict.fromkeys((Prim.CAST, Prim.BITCAST), _simplified_cast),
    **dict.fromkeys((Prim.MAX, Prim.MIN), _extreme),
    **dict.fromkeys(_WITH_UNITS, _without_unit),
    **dict.fromkeys(COMPARISONS, _comparison),
}


UNROLLED_POWERS = range(1, 5)


def power(x: Expr, y: Expr) -> Expr:
    """Small known exponents become products, quotients and roots."""
    known = y.attr if y.is_const else None
    if known in UNROLLED_POWERS:
        return reduce(Expr.__mul__, [x] * int(y.attr))
    if x.dtype.is_float and known in (0.5, -0.5):
        return apply(Prim.SQRT if known == 0.5 else Prim.RSQRT, x)
    if x.dtype.is_float and known in (-1, -2):
        return 1 / (x if known == -1 else x * x)
    return apply(Prim.POW, x, y)


def sign(x: Expr) -> Expr:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
